//! What is kept, and what is asked, before a workspace without namespaces goes.

use super::*;

#[test]
fn either_record_of_the_address_is_enough_for_the_grace_period() {
    for kind in [Kind::Service, Kind::ConfigMap] {
        let mut trial = Trial::ready("");
        trial.leave();
        trial.delete(kind);
        trial.reconcile();
        assert!(!trial.changes.contains('-'), "{kind:?}: {}", trial.changes);
    }
}

#[test]
fn a_resource_that_somebody_has_written_to_stays() {
    for (metadata, stays) in [
        (json!({}), false),
        (json!({"labels": {labels::HELM_LABEL.0: "Helm"}, "annotations": {labels::HELM_ANNOTATIONS[0]: "app"}}), false),
        (json!({"generation": 2}), true),
        (json!({"labels": {"team": "shop"}}), true),
    ] {
        let mut trial = Trial::ready("--deletion-grace=0s");
        trial.edit(Kind::WorkspaceDNS, json!({"metadata": metadata}));
        trial.leave();
        trial.reconcile();
        assert!(trial.object(Kind::Service).is_null());
        assert_eq!(trial.object(Kind::WorkspaceDNS).is_object(), stays, "{metadata}");
    }
}

#[test]
fn every_namespace_is_a_candidate_if_the_workspaces_name_is_not_known() {
    for (name, selects_all) in [("b", false), ("Team_B", true)] {
        let mut cluster = Cluster::new("--deletion-grace=0s");
        let id = WorkspaceId::of(name);
        cluster.object(Kind::ConfigMap, id.as_str(), json!({}));
        let plan = plan(&cluster.snapshot(id.as_str()), Timestamp::UNIX_EPOCH);
        let [Change::CheckUse(check)] = &plan.changes[..] else { panic!("{plan:?}") };
        assert_eq!(check.candidates.selects_all(), selects_all, "{name}");
    }
}

#[test]
fn the_resource_holds_a_name_that_its_id_does_not_show() {
    for (name, recorded) in [("b", Value::Null), ("Team_B", json!("Team_B"))] {
        let mut cluster = Cluster::new("");
        cluster.namespace("h1", name, "shop", json!({}));
        let workspace = cluster.snapshot(WorkspaceId::of(name).as_str()).workspace;
        assert_eq!(declaration::resource(&workspace, "home", None).body["spec"]["workspace"], recorded);
    }
}
