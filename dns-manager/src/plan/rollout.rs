//! Upgrades: which version of the fleet's settings a workspace runs, and whose turn it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::api::DynamicObject;

use super::pod_template;
use crate::{
    WorkspaceDNSSpec, WorkspaceId, id::short_hash, index::snapshot::Snapshot, labels, object::Kind, object::Live,
    settings::Nameserver,
};

/// Changes with the settings, and also when a new manager renders the same settings differently.
pub(crate) fn revision(fleet: &Nameserver) -> String {
    short_hash(&pod_template::template("", "", fleet, &WorkspaceDNSSpec::default()).to_string())
}

/// How far a Deployment is. For any other kind, all false.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// Its controller has yet to see its latest spec.
    unobserved: bool,
    has_old_pods: bool,
    available: bool,
}

impl Progress {
    pub(crate) fn of(deployment: &DynamicObject) -> Self {
        let status = |field: &str| deployment.data["status"][field].as_i64().unwrap_or(0);
        let available = status("availableReplicas") > 0;
        Self {
            unobserved: available && status("observedGeneration") < deployment.metadata.generation.unwrap_or(0),
            has_old_pods: status("replicas") > status("updatedReplicas"),
            available,
        }
    }

    /// Whether serving pods are being replaced. A workspace with none has nothing to lose, and holds up no other.
    pub(crate) fn rolling(self) -> bool {
        self.available && !self.settled()
    }

    pub(crate) fn settled(self) -> bool {
        !self.unobserved && !self.has_old_pods
    }
}

#[derive(Debug)]
pub(crate) enum Version {
    Current,
    /// It waits its turn. Meanwhile it is repaired, and its own settings apply, on the fleet settings that it has.
    Previous(Box<Nameserver>),
    /// It waits its turn, and this manager cannot reproduce its pods: they are kcp's, or an older manager's.
    Frozen,
}

/// Hands out turns. Between restarts it needs no memory, since the Deployments show who is upgrading.
pub(crate) struct Rollout {
    revision: String,
    limit: usize,
    /// The objects' names of those that have a turn, which their Deployments may not show yet.
    granted: BTreeSet<String>,
    /// With the Deployment last seen, so that deleting it does not put a bad image in its place.
    waiting: BTreeMap<WorkspaceId, Arc<Live>>,
}

impl Rollout {
    pub(crate) fn new(fleet: &Nameserver, limit: usize) -> Self {
        Self { revision: revision(fleet), limit, granted: BTreeSet::new(), waiting: BTreeMap::new() }
    }

    /// Decides for one reconcile, which must end with [`Self::release`].
    pub(crate) fn version<'a>(&mut self, snapshot: &Snapshot, rolling: impl Iterator<Item = &'a String>) -> Version {
        let remembered = self.waiting.remove(&snapshot.workspace.id);
        let deployment = snapshot.object(Kind::Deployment);
        let Some(last) = deployment.map(|deployment| deployment.live.clone()).or(remembered) else {
            return Version::Current;
        };
        // One that is stuck on a bad version already counts, so it may move on. That is how a revert recovers.
        let stuck =
            deployment.is_some_and(|deployment| deployment.progress.rolling() && !deployment.progress.unobserved);
        if last.annotation(labels::REVISION) == Some(&self.revision) || stuck {
            return Version::Current;
        }
        if self.free_turns(rolling) > 0 {
            self.granted.insert(snapshot.workspace.object_name.clone());
            return Version::Current;
        }
        let previous = last.annotation(labels::SETTINGS).and_then(|settings| serde_json::from_str(settings).ok());
        let version = match previous
            .filter(|previous| last.annotation(labels::REVISION) == Some(&revision(previous)) || deployment.is_none())
        {
            Some(previous) => Version::Previous(Box::new(previous)),
            None if deployment.is_some() => Version::Frozen,
            None => return Version::Current,
        };
        self.waiting.insert(snapshot.workspace.id.clone(), last);
        version
    }

    /// Ends a reconcile, and returns the workspaces that can have a turn now.
    pub(crate) fn release<'a>(
        &mut self,
        object_name: &str,
        rolling: impl Iterator<Item = &'a String>,
    ) -> Vec<WorkspaceId> {
        self.granted.remove(object_name);
        self.waiting.keys().take(self.free_turns(rolling)).cloned().collect()
    }

    /// For a workspace that cannot use a turn, and so must not stand first in line.
    pub(crate) fn withdraw(&mut self, id: &WorkspaceId) {
        self.waiting.remove(id);
    }

    fn free_turns<'a>(&self, rolling: impl Iterator<Item = &'a String>) -> usize {
        self.limit.saturating_sub(self.granted.len() + rolling.filter(|name| !self.granted.contains(*name)).count())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{index::tests::Cluster, settings::Settings};

    /// What release 0.1.0 stored. Every later release must read it.
    const STORED: &str = r#"{
        "image":"old:1","hostZone":"cluster.local","zone":"cluster.local","unmapped":"Hide",
        "stubZones":[["corp","192.0.2.1:53"]],"upstreams":[],"port":5353,"lameDuckSeconds":15,
        "pod":{"resources":null,"nodeSelector":{},"tolerations":[],"priorityClassName":"","imagePullSecrets":[],
            "imagePullPolicy":null,"extraArgs":[]}
    }"#;

    fn outdated(cluster: &mut Cluster, id: &str, revision: &str, replicas: i32) {
        let annotations = json!({labels::SETTINGS: STORED, labels::REVISION: revision});
        let status =
            json!({"observedGeneration": 1, "replicas": replicas, "updatedReplicas": 1, "availableReplicas": 1});
        cluster.object(
            Kind::Deployment,
            id,
            json!({"metadata": {"generation": 1, "annotations": annotations}, "status": status}),
        );
    }

    #[test]
    fn stored_settings_give_the_same_pod_so_that_a_new_manager_alone_restarts_no_nameserver() {
        assert_eq!(revision(&serde_json::from_str(STORED).unwrap()), "335f49cc3228");
    }

    #[test]
    fn turns_are_bounded_and_those_who_wait_keep_their_settings() {
        let (mut cluster, mut rollout) = (Cluster::new(""), Rollout::new(&Settings::for_test("").nameserver, 1));
        let old = revision(&serde_json::from_str(STORED).unwrap());
        for (id, revision) in [("a", old.as_str()), ("b", &old), ("c", "an older manager's")] {
            outdated(&mut cluster, id, revision, 1);
        }
        let mut version = |cluster: &mut Cluster, id| rollout.version(&cluster.snapshot(id), cluster.0.rolling());
        assert!(matches!(version(&mut cluster, "a"), Version::Current));
        assert!(matches!(version(&mut cluster, "b"), Version::Previous(fleet) if fleet.image == "old:1"));
        assert!(matches!(version(&mut cluster, "c"), Version::Frozen));
        assert!(matches!(version(&mut cluster, "new"), Version::Current));
        assert!(
            matches!(version(&mut Cluster::new(""), "b"), Version::Previous(_)),
            "a deleted Deployment keeps its place"
        );

        outdated(&mut cluster, "a", "bad", 2);
        assert_eq!(rollout.release("nameserver-a", cluster.0.rolling()), []);
        assert!(
            matches!(rollout.version(&cluster.snapshot("a"), cluster.0.rolling()), Version::Current),
            "a revert needs no turn"
        );
        outdated(&mut cluster, "a", "good", 1);
        assert_eq!(rollout.release("nameserver-a", cluster.0.rolling()), [WorkspaceId::of("b")]);
    }
}
