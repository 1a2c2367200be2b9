//! Fetches the policies of the kinds that are installed.

use daemon::list;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::{Value, json};

use super::{
    dialect::{CALICO, OTHER_KINDS},
    policy::{Dialect, Policy},
};
use crate::{
    diagnose::{Cluster, doctor::scope::Scope, finding::Finding},
    model::problem::Reason,
};

/// The policies that are not ordinary ones.
#[derive(Default)]
pub(super) struct Others {
    pub(super) policies: Vec<Policy>,
    /// The entries of Calico's `dnsTrustedServers`.
    pub(super) trusted_servers: Vec<String>,
    /// What could not be read or understood.
    pub(super) unchecked: Vec<Finding>,
}

pub(super) async fn others(cluster: &Cluster, scope: &Scope) -> Others {
    let mut others = Others::default();
    let tiers = others.list(cluster, CALICO, "Tier", "Calico Tier").await.1;
    let matters = |object: &&Value| {
        let namespace = object["metadata"]["namespace"].as_str();
        namespace.is_none_or(|namespace| namespace == cluster.sync_target || scope.sites.contains_key(namespace))
    };
    let mut puzzles = Vec::new();
    for kind in &OTHER_KINDS {
        let (api_version, objects) = others.list(cluster, kind.api_versions, kind.kind, kind.title).await;
        for object in objects.iter().filter(matters) {
            match kind.read(api_version, object, &tiers) {
                Ok(policies) => others.policies.extend(policies),
                Err(error) => puzzles.push(format!("{error:#}")),
            }
        }
    }
    let remedy = "see for yourself that they let members' pods reach the nameservers' pods";
    others.unchecked.extend(Finding::warning(Reason::NotChecked, "could not understand", remedy).about_any(puzzles));
    if others.policies.iter().any(|policy| policy.dialect == Dialect::Calico && policy.allows_by_name) {
        let configurations = others.list(cluster, CALICO, "FelixConfiguration", "FelixConfiguration").await.1;
        let default = configurations.iter().filter(|object| object["metadata"]["name"] == "default");
        let servers = default.filter_map(|object| object["spec"]["dnsTrustedServers"].as_array()).flatten();
        others.trusted_servers = servers.filter_map(Value::as_str).map(str::to_owned).collect();
    }
    others
}

impl Others {
    /// The objects of a kind, from the first of its API versions that has any. A failure is noted, and gives none.
    async fn list<'a>(
        &mut self,
        cluster: &Cluster,
        versions: &[&'a str],
        kind: &str,
        title: &str,
    ) -> (&'a str, Vec<Value>) {
        let mut failure = None;
        for api_version in versions {
            match list_if_installed(cluster, api_version, kind).await {
                Ok(objects) if objects.is_empty() => {}
                Ok(objects) => return (api_version, objects),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        self.unchecked.extend(failure.map(|error| Finding::not_checked(&format!("the kind {title}"), &error.into())));
        ("", Vec::new())
    }
}

/// A list is refused to those without the right even if its kind does not exist, so we ask discovery, as anyone may.
async fn list_if_installed(cluster: &Cluster, api_version: &str, kind: &str) -> kube::Result<Vec<Value>> {
    let served = match cluster.client.list_api_group_resources(api_version).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(Vec::new()),
        served => served?.resources,
    };
    let found = served.into_iter().find(|resource| resource.kind == kind && !resource.name.contains('/'));
    let Some((found, (group, version))) = found.zip(api_version.split_once('/')) else { return Ok(Vec::new()) };
    let resource = ApiResource {
        group: group.into(),
        version: version.into(),
        api_version: api_version.into(),
        kind: kind.into(),
        plural: found.name,
    };
    let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &resource);
    list::filter_map(&api, ListParams::default(), |object| Some(json!(object))).await
}
