//! Which version of the fleet's settings a workspace or a pool runs.

use std::sync::Arc;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::pod_template;
use crate::model::{
    backend::Backend,
    flags::{Flags, NameserverFlags},
    labels,
    memory::Attempts,
    object::{Kind, Live, NamedObjects},
    owner::Owner,
    pool::Pool,
    rollout::{Place, RolloutState},
};

/// Changes with the settings, and also when a new manager renders the same settings differently.
pub(crate) fn revision(fleet: &NameserverFlags) -> String {
    short_hash(&json!(pod_template::of_workspace("", "", fleet)))
}

pub(crate) fn pool_revision(fleet: &NameserverFlags) -> String {
    short_hash(&json!(pod_template::of_pool(Pool(0), fleet)))
}

pub(super) fn revision_for(owner: &Owner, fleet: &NameserverFlags) -> String {
    match owner {
        Owner::Workspace(_) => revision(fleet),
        Owner::Pool(_) => pool_revision(fleet),
    }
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
        flags.clients,
        flags.search,
        Vec::from_iter(flags.profiles.iter()),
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

/// The version that a back end should run now, and its owner's place in the rollout.
///
/// Say that the image changes from 1 to 2, for workspaces `a`, `b` and `c`, with a limit of 2 and a soak of 30 s:
///
/// | Time | `a` | `b` | `c` |
/// |---|---|---|---|
/// | 0 s | `Upgrading`: takes a turn | `Upgrading`: takes the other | `Previous`: waits on image 1 |
/// | 5 s | Its new pod is ready | Its new pod crashes | Its Deployment is deleted, and comes back with image 1 |
/// | 35 s | `Current`: the old pod has gone | `Upgrading`: the old pod serves on | `Upgrading`: takes `a`'s turn |
pub(super) fn decide(
    backend: &Backend,
    is_turn_recorded: bool,
    rollout: &RolloutState,
    attempts: &Attempts,
) -> (Version, Place) {
    const CURRENT: (Version, Place) = (Version::Current, Place::None);
    const UPGRADING: (Version, Place) = (Version::Upgrading, Place::Turn);
    let deployment = backend.deployment.as_ref();
    let is_serving = deployment.is_some_and(|deployment| deployment.progress.available);
    let is_current = |live: &Live| live.annotation(labels::REVISION) == Some(&rollout.revision);

    // An owner that has a turn keeps it when the settings change again. That is how a revert recovers.
    if rollout.place == Place::Turn || is_turn_recorded {
        let rolled_out = deployment.is_some_and(|found| is_current(&found.live) && found.progress.is_rolled_out());
        return if rolled_out && is_serving && !rollout.is_crashing { CURRENT } else { UPGRADING };
    }
    let Some(last) = last_deployment(backend, &rollout.place).filter(|last| !is_current(last)) else { return CURRENT };
    // A turn is recorded on the Deployment, which one reconcile writes only once.
    if rollout.has_free_turn && !attempts.has_written(Kind::Deployment, &backend.namespace) {
        // A back end that does not serve has nothing to lose, and must not hold up the others.
        return if is_serving { UPGRADING } else { CURRENT };
    }
    match version_while_waiting(backend, last) {
        Some(version) => (version, Place::Waiting { deployment: Some(last.clone()), is_serving }),
        None => CURRENT,
    }
}

/// What keeps the pods of the `last` Deployment. `None` if it is gone, and nothing tells what they were.
fn version_while_waiting(backend: &Backend, last: &Live) -> Option<Version> {
    let recorded = last.annotation(labels::SETTINGS).and_then(|flags| serde_json::from_str(flags).ok());
    let gives_same_pods =
        |flags: &NameserverFlags| last.annotation(labels::REVISION) == Some(&revision_for(&backend.owner, flags));
    match (recorded, &backend.deployment) {
        (Some(flags), None) => Some(Version::Previous(Box::new(flags))),
        (Some(flags), Some(_)) if gives_same_pods(&flags) => Some(Version::Previous(Box::new(flags))),
        (_, Some(_)) => Some(Version::Frozen),
        (None, None) => None,
    }
}

/// The Deployment or, if it or its record of the settings is gone, the one that the leader remembers.
fn last_deployment<'a>(backend: &'a Backend, place: &'a Place) -> Option<&'a Arc<Live>> {
    let live = backend.deployment.as_ref().map(|deployment| &deployment.live);
    let remembered = match place {
        Place::Waiting { deployment, .. } => deployment.as_ref(),
        _ => None,
    };
    live.filter(|live| live.annotation(labels::SETTINGS).is_some()).or(remembered).or(live)
}

/// The place to remember after a plan. A turn that could not be recorded must not hold up the others.
pub(super) fn place_to_keep(place: Place, objects: &NamedObjects, has_changes: bool) -> Place {
    let is_unused = place == Place::Turn && !has_changes && !is_turn_recorded(objects);
    if is_unused { Place::None } else { place }
}

/// Whether the owner's crashing pods keep others from upgrading.
pub(super) fn holds_others_back(rollout: &RolloutState, has_turn: bool) -> bool {
    rollout.is_crashing && (has_turn || rollout.has_waiting)
}

/// Whether the Deployment, or in a move the ConfigMap, says that their owner has a turn.
pub(super) fn is_turn_recorded(objects: &NamedObjects) -> bool {
    let mut marked = [Kind::Deployment, Kind::ConfigMap].into_iter().filter_map(|kind| objects.live(kind));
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
        crashing: BTreeSet<Owner>,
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
            let nameserver = self.cluster.snapshot(id).nameserver;
            let state = self.rollout.state(&nameserver.dedicated.owner, &self.crashing);
            let (version, place) =
                decide(&nameserver.dedicated, is_turn_recorded(&nameserver.objects), &state, &Attempts::default());
            self.rollout.set_place(&nameserver.dedicated.owner, place);
            match version {
                Version::Previous(fleet) => fleet.image,
                version => format!("{version:?}"),
            }
        }

        fn next_in_line(&self) -> Vec<String> {
            self.rollout.next_in_line(&self.crashing).iter().map(Owner::to_string).collect()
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
        fleet.crashing.insert(Owner::Workspace(WorkspaceId::of("a")));
        assert_eq!(["a", "b"].map(|id| fleet.version(id)), ["Upgrading", "old:1"]);
        fleet.rollout.set_place(&Owner::Workspace(WorkspaceId::of("a")), Place::None);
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

    #[test]
    fn crashes_hold_others_back_during_a_turn_or_while_any_wait() {
        for (is_crashing, has_turn, has_waiting, holds_back) in [
            (true, true, false, true),
            (true, false, true, true),
            (true, false, false, false),
            (false, true, true, false),
        ] {
            let rollout = RolloutState { is_crashing, has_waiting, ..RolloutState::default() };
            assert_eq!(holds_others_back(&rollout, has_turn), holds_back);
        }
    }
}
