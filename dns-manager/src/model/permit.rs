//! Which settings the operator lets a namespace's annotation give.

use std::fmt;

use anyhow::{anyhow, ensure};
use dns_gate::{WorkspaceDNSSpec, WorkspaceId};
use serde_json::{Map, Value, json};

use super::schema::Setting;

/// The fields that a spec sets, by their published names.
pub(crate) fn fields(spec: &WorkspaceDNSSpec) -> Map<String, Value> {
    if let Value::Object(fields) = json!(spec) { fields } else { Map::new() }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Permit {
    /// A setting, with any value.
    Setting(Setting),
    /// `base`, with this value only.
    Base(WorkspaceId),
}

impl Permit {
    /// An empty text is no permit.
    pub(super) fn parse(text: &str) -> anyhow::Result<Option<Self>> {
        if let Some(base) = text.strip_prefix("base=") {
            ensure!(!base.is_empty(), "expected a workspace after base=");
            return Ok(Some(Self::Base(WorkspaceId::from_name_or_id(base))));
        }
        if text.is_empty() {
            return Ok(None);
        }
        let setting = Setting::named(text).map_err(|unknown| anyhow!("{unknown}, or base=WORKSPACE"))?;
        Ok(Some(Self::Setting(setting)))
    }
}

pub(crate) struct Permits(pub(super) Vec<Permit>);

impl Permits {
    pub(super) fn all() -> Self {
        Self(Setting::all().map(Permit::Setting).collect())
    }

    pub(super) fn allow(&self, name: &str, value: &Value) -> bool {
        self.0.iter().any(|permit| match permit {
            // `own` only narrows what a base gives.
            Permit::Setting(Setting { name: "base", .. }) | Permit::Base(_) if name == "own" => true,
            Permit::Setting(setting) => setting.name == name,
            Permit::Base(id) => name == "base" && value.as_str().map(WorkspaceId::from_name_or_id).as_ref() == Some(id),
        })
    }

    /// The names of the fields that `spec` may not set as it does.
    pub(crate) fn forbidden(&self, spec: &WorkspaceDNSSpec) -> Vec<String> {
        fields(spec).into_iter().filter(|(name, value)| !self.allow(name, value)).map(|(name, _)| name).collect()
    }

    /// `spec` without those.
    pub(crate) fn narrow(&self, spec: &WorkspaceDNSSpec) -> WorkspaceDNSSpec {
        let allowed = fields(spec).into_iter().filter(|(name, value)| self.allow(name, value));
        serde_json::from_value(Value::Object(allowed.collect())).unwrap_or_default()
    }
}

impl fmt::Display for Permits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = Vec::from_iter(self.0.iter().map(|permit| match permit {
            Permit::Setting(setting) => setting.name.to_owned(),
            Permit::Base(id) => format!("base={id}"),
        }));
        f.write_str(&if words.is_empty() { "nothing".into() } else { words.join(", ") })
    }
}
