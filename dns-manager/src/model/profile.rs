//! Profiles: settings that the operator gives to every workspace whose namespaces have certain labels.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use daemon::network_policy::{Labels, selects};
use dns_gate::{WorkspaceDNSSpec, WorkspaceId};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::Selector;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{labels, membership::Source, selector, written};

#[derive(Debug, Serialize)]
pub(crate) struct Profile {
    /// What the operator calls it, or else its position, as in `profiles[0]`.
    pub(crate) name: String,
    selector: LabelSelector,
    pub(crate) settings: WorkspaceDNSSpec,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: Option<String>,
    selector: Value,
    settings: Value,
}

/// A `LabelSelector` that refuses a misspelt field, which would leave it selecting everything.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenSelector {
    match_labels: Option<Labels>,
    match_expressions: Option<Vec<LabelSelectorRequirement>>,
}

impl Profile {
    fn read(name: String, written: Written) -> anyhow::Result<Self> {
        let selector = match written.selector {
            Value::String(text) => selector::to_api(selector::parse(&text).map_err(|error| anyhow!(error))?),
            object => {
                let WrittenSelector { match_labels, match_expressions } =
                    serde_json::from_value(object).context("selector")?;
                LabelSelector { match_labels, match_expressions }
            }
        };
        Selector::try_from(selector.clone()).context("selector")?;
        Ok(Self { name, selector, settings: written::parse(&written.settings.to_string())? })
    }

    /// Where tenants may label their namespaces, a selector may go only by the workspace, which the platform guards.
    pub(super) fn check_selector(&self, source: Source) -> anyhow::Result<()> {
        let by_value = self.selector.match_labels.iter().flat_map(|labels| labels.keys());
        let by_expression = self.selector.match_expressions.iter().flatten().map(|expression| &expression.key);
        for key in by_value.chain(by_expression) {
            ensure!(
                key == labels::WORKSPACE || !matches!(source, Source::Capsule | Source::Rancher),
                "with the source {source:?} a tenant can set or remove the label {key}, and so choose its profile; \
                 select by {}, which stands for the workspace's ID whatever the namespace's labels say",
                labels::WORKSPACE
            );
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Profiles(Arc<[Profile]>);

impl Profiles {
    pub(super) fn parse(json: &str) -> Result<Self, String> {
        let written: Vec<Written> = serde_json::from_str(json).map_err(|error| error.to_string())?;
        let mut profiles = Vec::<Profile>::new();
        for (position, written) in written.into_iter().enumerate() {
            let name = written.name.clone().unwrap_or_else(|| format!("profiles[{position}]"));
            if profiles.iter().any(|earlier| earlier.name == name) {
                return Err(format!("two profiles are named {name}"));
            }
            profiles.push(Profile::read(name.clone(), written).map_err(|error| format!("profile {name}: {error:#}"))?);
        }
        Ok(Self(profiles.into()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Profile> {
        self.0.iter()
    }

    pub(crate) fn named(&self, name: Option<&str>) -> Option<&Profile> {
        self.iter().find(|profile| Some(profile.name.as_str()) == name)
    }

    /// The first profile that picks any of a workspace's namespaces, which have these labels.
    pub(crate) fn picking<'a>(
        &self,
        id: &WorkspaceId,
        namespaces: impl Iterator<Item = &'a Labels>,
    ) -> Option<&Profile> {
        if self.0.is_empty() {
            return None;
        }
        let as_seen = |own: &Labels| {
            let mut labels = own.clone();
            labels.insert(labels::WORKSPACE.into(), id.to_string());
            labels
        };
        let namespaces = Vec::from_iter(namespaces.map(as_seen));
        self.iter().find(|profile| namespaces.iter().any(|labels| selects(&profile.selector, labels)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_that_picks_any_namespace_counts_and_the_workspace_label_cannot_be_forged() {
        let profiles = json!([
            {"name": "trusted", "selector": "workspacedns.dev/workspace=ops", "settings": {}},
            {"selector": {"matchLabels": {"tier": "ci"}}, "settings": {"QueryLog": "all"}},
            {"name": "rest", "selector": {}, "settings": {}},
        ]);
        let profiles = Profiles::parse(&profiles.to_string()).unwrap();
        for (id, key, value, expected) in [
            ("ops", "tier", "ci", "trusted"),
            ("a", "tier", "ci", "profiles[1]"),
            ("a", labels::WORKSPACE, "ops", "rest"),
        ] {
            let namespaces = [Labels::new(), [(key.into(), value.into())].into()];
            assert_eq!(profiles.picking(&WorkspaceId::of(id), namespaces.iter()).unwrap().name, expected);
        }
        let safe = Vec::from_iter(profiles.iter().map(|profile| profile.check_selector(Source::Capsule).is_ok()));
        assert_eq!(safe, [true, false, true]);
    }

    #[test]
    fn a_mistake_is_named_and_never_selects_everything() {
        for (profile, cause) in [
            (json!({"settings": {}}), "missing field `selector`"),
            (json!({"selector": null, "settings": {}}), "selector"),
            (json!({"selector": {"tier": "ci"}, "settings": {}}), "unknown field `tier`"),
            (json!({"selector": "tier ci", "settings": {}}), "not a label selector"),
            (json!({"selector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}, "settings": {}}), "selector"),
            (json!({"selector": "", "settings": {"outsid": {}}}), "profiles[0]: "),
        ] {
            let error = Profiles::parse(&json!([profile]).to_string()).unwrap_err();
            assert!(error.contains(cause), "{profile}: {error}");
        }
    }
}
