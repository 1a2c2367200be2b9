//! Which version of the fleet's settings a workspace or a pool runs.

use std::sync::Arc;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::pod_template;
use crate::model::{
    flags::{Flags, NameserverFlags},
    labels,
    object::{Kind, Live},
    pool::Pool,
    rollout::Place,
    snapshot::Snapshot,
};

/// Changes with the settings, and also when a new manager renders the same settings differently.
pub(crate) fn revision(fleet: &NameserverFlags) -> String {
    short_hash(&json!(pod_template::template("", "", fleet)))
}

pub(crate) fn pool_revision(fleet: &NameserverFlags) -> String {
    short_hash(&json!(pod_template::of_pool(Pool(0), fleet)))
}

pub(super) fn revision_for(snapshot: &Snapshot, fleet: &NameserverFlags) -> String {
    if snapshot.as_pool().is_some() { pool_revision(fleet) } else { revision(fleet) }
}

/// Changes with the defaults that reach a workspace apart from its pods' revision.
pub(crate) fn defaults_hash(flags: &Flags) -> String {
    let fleet = &flags.nameserver;
    short_hash(&json!([
        fleet.zone,
        fleet.unmapped,
        fleet.stub_zones,
        flags.pools.mode,
        flags.hosts,
        flags.permits().to_string()
    ]))
}

fn short_hash(value: &serde_json::Value) -> String {
    Sha256::digest(value.to_string()).iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Debug)]
pub(super) enum Version {
    Current,
    /// It has a turn: it runs the current settings, and counts against the limit until they have proved sound.
    Upgrading,
    /// It waits its turn. Meanwhile it is repaired, and its own settings apply, on the fleet settings that it has.
    Previous(Box<NameserverFlags>),
    /// It waits its turn, and this manager cannot reproduce its pods: they are kcp's, or an older manager's.
    Frozen,
}

/// The version that the workspace should run now, and its place in the rollout.
pub(super) fn decide(snapshot: &Snapshot) -> (Version, Place) {
    const CURRENT: (Version, Place) = (Version::Current, Place::None);
    const UPGRADING: (Version, Place) = (Version::Upgrading, Place::Turn);
    let (rollout, deployment) = (&snapshot.memory.rollout, snapshot.object(Kind::Deployment));
    let is_serving = deployment.is_some_and(|deployment| deployment.progress.available);
    let is_current = |live: &Live| live.annotation(labels::REVISION) == Some(&rollout.revision);

    // One that has a turn keeps it when the settings change again. That is how a revert recovers.
    if rollout.place == Place::Turn || has_turn(snapshot) {
        let rolled_out = deployment.is_some_and(|found| is_current(&found.live) && found.progress.settled());
        return if rolled_out && is_serving && !rollout.is_crashing { CURRENT } else { UPGRADING };
    }
    let Some(last) = last_deployment(snapshot).filter(|last| !is_current(last)) else { return CURRENT };
    // A Deployment that this reconcile has written cannot take up a turn before the next.
    let was_written = snapshot.memory.attempts.has_written(Kind::Deployment, &snapshot.sync_target.namespace);
    if rollout.has_free_turn && !was_written {
        // A workspace that does not serve has nothing to lose, and must not hold up the others.
        return if is_serving { UPGRADING } else { CURRENT };
    }

    let recorded = last.annotation(labels::SETTINGS).and_then(|flags| serde_json::from_str(flags).ok());
    let gives_same_pods =
        |flags: &NameserverFlags| last.annotation(labels::REVISION) == Some(&revision_for(snapshot, flags));
    let version = match (recorded, deployment) {
        (Some(flags), None) => Version::Previous(Box::new(flags)),
        (Some(flags), Some(_)) if gives_same_pods(&flags) => Version::Previous(Box::new(flags)),
        (_, Some(_)) => Version::Frozen,
        (None, None) => return CURRENT,
    };
    (version, Place::Waiting { deployment: Some(last.clone()), is_serving })
}

/// The Deployment or, if it or its record of the settings is gone, the one that the leader remembers.
fn last_deployment(snapshot: &Snapshot) -> Option<&Arc<Live>> {
    let live = snapshot.object(Kind::Deployment).map(|deployment| &deployment.live);
    let remembered = match &snapshot.memory.rollout.place {
        Place::Waiting { deployment, .. } => deployment.as_ref(),
        _ => None,
    };
    live.filter(|live| live.annotation(labels::SETTINGS).is_some()).or(remembered).or(live)
}

/// Whether the Deployment, or in a move the ConfigMap, says that the workspace has a turn.
pub(super) fn has_turn(snapshot: &Snapshot) -> bool {
    let mut marked = [Kind::Deployment, Kind::ConfigMap].into_iter().filter_map(|kind| snapshot.live(kind));
    marked.any(|live| live.label(labels::UPGRADING).is_some())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use dns_gate::WorkspaceId;
    use serde_json::Value;

    use super::*;
    use crate::{fixture::Cluster, model::rollout::Rollout};

    /// What release 0.1.0 stored. Every later release must read it.
    const STORED: &str = r#"{
        "image":"old:1","hostZone":"cluster.local","zone":"cluster.local","unmapped":"Hide",
        "stubZones":[["corp","192.0.2.1:53"]],"upstreams":[],"port":5353,"lameDuckSeconds":15,
        "pod":{"resources":null,"nodeSelector":{},"tolerations":[],"priorityClassName":"","imagePullSecrets":[],
            "imagePullPolicy":null,"extraArgs":[]}
    }"#;

    struct Fleet {
        cluster: Cluster,
        rollout: Rollout,
        crashing: BTreeSet<WorkspaceId>,
    }

    impl Fleet {
        /// Workspaces `a`, `b` and `c` serve on the stored settings, and one may upgrade at a time.
        fn new() -> Self {
            let rollout = Rollout::new(revision(&Flags::for_test("").nameserver), 1, BTreeSet::new());
            let mut fleet = Self { cluster: Cluster::new(""), rollout, crashing: BTreeSet::new() };
            ["a", "b", "c"].into_iter().for_each(|id| fleet.deployment(id, json!({})));
            fleet
        }

        fn deployment(&mut self, id: &str, change: Value) {
            let annotations =
                json!({labels::SETTINGS: STORED, labels::REVISION: revision(&serde_json::from_str(STORED).unwrap())});
            let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
            let mut deployment = json!({"metadata": {"generation": 1, "annotations": annotations}, "status": status});
            json_patch::merge(&mut deployment, &change);
            self.cluster.object(Kind::Deployment, id, deployment);
        }

        /// The Deployment has the current settings and a turn, and this many pods.
        fn upgraded(&mut self, id: &str, replicas: i32) {
            let metadata = json!({
                "labels": {labels::UPGRADING: "true"},
                "annotations": {labels::REVISION: self.rollout.revision()},
            });
            self.deployment(id, json!({"metadata": metadata, "status": {"replicas": replicas}}));
        }

        fn version(&mut self, id: &str) -> String {
            let mut snapshot = self.cluster.snapshot(id);
            snapshot.memory.rollout = self.rollout.state(&snapshot.workspace.id, &self.crashing);
            let (version, place) = decide(&snapshot);
            self.rollout.set_place(&snapshot.workspace.id, place);
            match version {
                Version::Previous(fleet) => fleet.image,
                version => format!("{version:?}"),
            }
        }

        fn next_in_line(&self) -> Vec<String> {
            self.rollout.next_in_line(&self.crashing).iter().map(WorkspaceId::to_string).collect()
        }
    }

    #[test]
    fn turns_are_bounded_and_those_who_wait_keep_their_settings() {
        let mut fleet = Fleet::new();
        fleet.deployment("c", json!({"metadata": {"annotations": {labels::REVISION: "an older manager's"}}}));
        assert_eq!(["a", "b", "c", "new"].map(|id| fleet.version(id)), ["Upgrading", "old:1", "Frozen", "Current"]);
        fleet.upgraded("a", 2);
        assert_eq!((fleet.version("a").as_str(), fleet.next_in_line()), ("Upgrading", vec![]));
        fleet.upgraded("a", 1);
        assert_eq!((fleet.version("a").as_str(), fleet.next_in_line()), ("Current", vec!["b".into()]));
    }

    #[test]
    fn no_restart_edit_or_deletion_gets_a_waiting_workspace_past_the_limit() {
        let mut fleet = Fleet::new();
        assert_eq!(["a", "b"].map(|id| fleet.version(id)), ["Upgrading", "old:1"]);
        for change in [
            json!({"status": {"replicas": 2}}),
            json!({"status": {"availableReplicas": 0}}),
            json!({"metadata": {"annotations": {labels::SETTINGS: null, labels::REVISION: null}}}),
        ] {
            fleet.deployment("b", change.clone());
            assert_eq!(fleet.version("b"), "old:1", "{change}");
        }
        fleet.cluster = Cluster::new("");
        assert_eq!(["a", "b"].map(|id| fleet.version(id)), ["Upgrading", "old:1"], "both Deployments are deleted");
    }

    #[test]
    fn a_revert_needs_no_new_turn() {
        let mut fleet = Fleet::new();
        assert_eq!(fleet.version("a"), "Upgrading");
        let metadata = json!({"labels": {labels::UPGRADING: "true"}, "annotations": {labels::REVISION: "bad"}});
        fleet.deployment("b", json!({"metadata": metadata, "status": {"replicas": 2}}));
        assert_eq!(fleet.version("b"), "Upgrading");
    }

    #[test]
    fn pods_that_crash_on_the_current_settings_hold_a_turn_even_after_their_own_has_ended() {
        let mut fleet = Fleet::new();
        fleet.upgraded("a", 1);
        fleet.crashing.insert(WorkspaceId::of("a"));
        assert_eq!(["a", "b"].map(|id| fleet.version(id)), ["Upgrading", "old:1"]);
        fleet.rollout.set_place(&WorkspaceId::of("a"), Place::None);
        assert_eq!(fleet.version("b"), "old:1");
        fleet.crashing.clear();
        assert_eq!(fleet.next_in_line(), ["b"]);
    }

    #[test]
    fn a_workspace_that_does_not_serve_holds_no_turn() {
        let mut fleet = Fleet::new();
        fleet.deployment("a", json!({"status": {"availableReplicas": 0}}));
        assert_eq!(["a", "b"].map(|id| fleet.version(id)), ["Current", "Upgrading"]);
    }

    #[test]
    fn a_workspace_that_does_not_serve_is_first_in_line() {
        let mut fleet = Fleet::new();
        fleet.deployment("c", json!({"status": {"availableReplicas": 0}}));
        assert_eq!(["a", "b", "c"].map(|id| fleet.version(id)), ["Upgrading", "old:1", "old:1"]);
        fleet.upgraded("a", 1);
        assert_eq!((fleet.version("a").as_str(), fleet.next_in_line()), ("Current", vec!["c".into()]));
    }
}
