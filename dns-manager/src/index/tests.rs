//! What the index makes of watch events.

use daemon::{queue::Priority, watch::Change};
use serde_json::json;

use super::*;
use crate::fixture::{Cluster, merged, object};

fn workspaces(ids: &[&str]) -> Vec<Task> {
    ids.iter().map(|id| Task::Workspace(WorkspaceId::stored(id))).collect()
}

#[test]
fn a_namespace_that_moves_wakes_both_workspaces_and_an_idle_update_wakes_none() {
    let mut cluster = Cluster::new("");
    assert_eq!(cluster.namespace("h1", "a", "shop", json!({})), workspaces(&["a"]));
    assert_eq!(cluster.namespace("h1", "a", "shop", json!({"annotations": {"note": "x"}})), []);
    assert_eq!(cluster.namespace("h1", "b", "shop", json!({})), workspaces(&["a", "b"]));
}

#[test]
fn only_a_completed_list_removes_what_it_lacks() {
    let mut cluster = Cluster::new("");
    cluster.namespace("h1", "a", "shop", json!({}));
    cluster.namespace("h2", "a", "data", json!({}));
    // A relist that fails after its first page delivers that page and nothing more.
    cluster.namespace("h1", "a", "shop", json!({}));
    assert_eq!(cluster.snapshot("a").namespaces.members.len(), 2);
    assert_eq!(
        cluster.0.apply(Event::Namespace(Change::Only([(String::new(), "h1".into())].into()))).urgent,
        workspaces(&["a"])
    );
    assert_eq!(cluster.snapshot("a").namespaces.members.len(), 1);
}

#[test]
fn an_object_stays_ours_when_its_marks_are_stripped_but_a_strangers_never_is() {
    let mut cluster = Cluster::new("");
    let bare = |uid| json!({"metadata": {"uid": uid, "labels": null, "annotations": null}});
    cluster.object(Kind::Role, "a", json!({"metadata": {"uid": "1"}}));
    cluster.object(Kind::Role, "a", bare("1"));
    assert!(cluster.snapshot("a").nameserver.objects.get(Kind::Role).is_some());
    cluster.object(Kind::Role, "a", bare("2"));
    assert!(cluster.snapshot("a").nameserver.objects.get(Kind::Role).is_none());
}

#[test]
fn our_own_write_is_neither_undone_by_a_late_event_nor_kept_past_a_later_one() {
    let mut cluster = Cluster::new("");
    let at = |version: &str| object("nameserver-a", "a", &json!({"metadata": {"resourceVersion": version}}));
    let version = |cluster: &mut Cluster| {
        cluster.snapshot("a").nameserver.objects.live(Kind::Role).and_then(|role| role.meta.resource_version.clone())
    };
    cluster.0.wrote(Kind::Role, at("10"));
    cluster.0.apply(Event::Owned(Kind::Role, Change::Put(at("9"))));
    assert_eq!(version(&mut cluster).as_deref(), Some("10"));
    cluster.0.apply(Event::Owned(Kind::Role, Change::Gone(at("12"))));
    cluster.0.wrote(Kind::Role, at("11"));
    assert_eq!(version(&mut cluster), None);
}

#[test]
fn a_shared_services_change_wakes_the_isolated_workspaces_that_see_it() {
    let mut cluster = Cluster::new("--isolation=opt-out --share=db.shared=pg.databases");
    cluster.namespace("h1", "a", "shop", json!({}));
    cluster.snapshot("a");
    assert_eq!(cluster.service(json!({"metadata": {"namespace": "databases", "name": "other"}})), []);
    assert_eq!(cluster.service(json!({"metadata": {"namespace": "databases", "name": "pg"}})), workspaces(&["a"]));
}

#[test]
fn kcp_mode_adopts_only_what_has_kcps_name() {
    let mut cluster = Cluster::new("--source=kcp --kcp-sync-target-uid=u");
    cluster.object(Kind::Deployment, "bind", json!({"metadata": {"labels": null, "annotations": null}}));
    assert!(cluster.snapshot("bind").nameserver.objects.get(Kind::Deployment).is_none());
}

#[test]
fn a_broken_namespace_keeps_its_membership_unless_it_names_another_workspace() {
    for (workspace, kept) in [("a", true), ("b", false)] {
        let mut cluster = Cluster::new("");
        cluster.resource("a", json!({"spec": {}, "status": {"namespaces": {"h1": "shop"}}}));
        cluster.namespace("h1", workspace, "not_a_name", json!({}));
        assert_eq!(cluster.snapshot("a").namespaces.members.len(), usize::from(kept));
        assert_eq!(cluster.0.last_membership("h1", &cluster.0.namespace("h1").unwrap().membership).is_some(), kept);
    }
}

#[test]
fn the_service_remembers_former_namespaces_when_the_configmap_is_gone() {
    let mut cluster = Cluster::new("");
    cluster.namespace("h1", "a", "shop", json!({"labels": null}));
    cluster.object(
        Kind::Service,
        "a",
        json!({"metadata": {"annotations": {dns_record::keys::SERVED_NAMESPACES: "h1,deleted"}}}),
    );
    assert_eq!(Vec::from_iter(cluster.snapshot("a").namespaces.former), ["h1"]);
}

#[test]
fn a_strangers_object_blocks_only_itself_and_what_would_use_it() {
    let mut cluster = Cluster::new("");
    cluster.object(Kind::ServiceAccount, "a", json!({"metadata": {"labels": null, "annotations": null}}));
    let snapshot = cluster.snapshot("a");
    let blocked: Vec<_> =
        Kind::NAMESERVER.into_iter().filter(|kind| !snapshot.nameserver.objects.may_write(*kind)).collect();
    assert_eq!(blocked, [Kind::ServiceAccount, Kind::RoleBinding, Kind::Deployment]);
}

#[test]
fn an_edit_or_deletion_is_urgent_but_a_new_status_or_the_echo_of_our_write_is_not() {
    let mut cluster = Cluster::new("");
    let at = |version: &str, generation: i64| {
        object("nameserver-a", "a", &json!({"metadata": {"resourceVersion": version, "generation": generation}}))
    };
    cluster.0.wrote(Kind::Deployment, at("1", 1));
    for (case, change, urgent) in [
        ("echo", Change::Put(at("1", 1)), false),
        ("status", Change::Put(at("2", 1)), false),
        ("edit", Change::Put(at("3", 2)), true),
        ("deletion", Change::Gone(at("4", 2)), true),
    ] {
        let work = cluster.0.apply(Event::Owned(Kind::Deployment, change));
        assert_eq!((!work.urgent.is_empty(), !work.bulk.is_empty()), (urgent, !urgent), "{case}");
    }
}

#[test]
fn a_new_leader_starts_with_the_workspaces_that_are_damaged_or_waited_for() {
    let mut cluster = Cluster::new("");
    for id in ["damaged", "fine", "joined"] {
        cluster.namespace(id, id, "shop", json!({}));
        cluster.resource(id, json!({"spec": {}, "status": {"namespaces": {id: "shop"}}}));
        let kinds = Kind::NAMESERVER.into_iter().filter(|kind| (id, *kind) != ("damaged", Kind::Service));
        kinds.for_each(|kind| cluster.object(kind, id, json!({})));
    }
    cluster.namespace("new", "joined", "data", json!({}));
    assert_eq!(cluster.0.all_work(), Work { urgent: workspaces(&["damaged", "joined"]), bulk: workspaces(&["fine"]) });
}

#[test]
fn a_workspaces_next_step_goes_first_until_its_gate_is_open() {
    let mut cluster = Cluster::new("");
    cluster.namespace("h1", "a", "shop", json!({}));
    for (ready, namespaces, priority) in [
        ("True", json!({}), Priority::Begun),
        ("False", json!({"h1": "shop"}), Priority::Begun),
        ("True", json!({"h1": "shop"}), Priority::Bulk),
    ] {
        let time = "2026-01-01T00:00:00Z";
        let ready = json!({"type": "Ready", "status": ready, "reason": "R", "message": "", "lastTransitionTime": time});
        cluster.resource("a", json!({"spec": {}, "status": {"namespaces": namespaces, "conditions": [ready]}}));
        assert_eq!(cluster.0.priority(&WorkspaceId::stored("a")), priority, "{ready} {namespaces}");
    }
}

#[test]
fn a_gate_that_opens_wakes_the_pods_of_a_namespace_whose_marks_have_broken() {
    let mut cluster = Cluster::new("--admission");
    cluster.namespace("h1", "a", "not_a_name", json!({}));
    let metadata = json!({"namespace": "h1", "name": "p", "annotations": {labels::MANAGER: "home"}});
    let spec = json!({"schedulingGates": [{"name": labels::SCHEDULING_GATE}]});
    cluster.0.apply(Event::AnyPod(Change::Put(merged(json!({"metadata": metadata, "spec": spec}), &json!({})))));
    let resource = object("a", "a", &json!({"spec": {}, "status": {"namespaces": {"h1": "shop"}}}));
    let work = cluster.0.apply(Event::Owned(Kind::WorkspaceDNS, Change::Put(resource)));
    assert!(work.urgent.contains(&Task::Release("h1".into())), "{work:?}");
}

#[test]
fn an_isolation_policy_goes_with_its_namespace_and_stays_while_the_marks_are_broken() {
    for (case, labels, keepers) in [
        ("moved", json!({labels::WORKSPACE: "b"}), [0, 1]),
        ("moved and broken", json!({labels::WORKSPACE: "b", labels::NAMESPACE: "not_a_name"}), [0, 0]),
        ("left", json!(null), [1, 0]),
    ] {
        let mut cluster = Cluster::new("--isolation=opt-out");
        let marks = json!({"metadata": {"namespace": "h1", "labels": {labels::MANAGER: "home"}}});
        cluster.0.apply(Event::Owned(Kind::NetworkPolicy, Change::Put(object(ISOLATION_POLICY, "a", &marks))));
        cluster.namespace("h1", "a", "shop", json!({"labels": labels}));
        assert_eq!(["a", "b"].map(|id| cluster.snapshot(id).isolation.policies.len()), keepers, "{case}");
    }
}

#[test]
fn a_resource_that_cannot_be_read_keeps_its_status_and_names_the_field() {
    let mut cluster = Cluster::new("");
    cluster
        .resource("a", json!({"spec": {"zone": "z", "unmapped": "Later"}, "status": {"nameservers": ["10.96.0.5"]}}));
    let snapshot = cluster.snapshot("a");
    assert!(snapshot.declared.unreadable.unwrap().starts_with("spec.unmapped: unknown variant `Later`"));
    assert_eq!(snapshot.declared.status.nameservers, ["10.96.0.5"]);
}

#[test]
fn only_a_recent_crash_on_the_given_revision_counts() {
    let now = "2026-01-01T01:00:00Z".parse().unwrap();
    for (revision, reason, finished, counts) in [
        ("new", "Error", "00:55", true),
        ("new", "Completed", "00:55", true),
        ("old", "Error", "00:55", false),
        ("new", "Error", "00:45", false),
        ("new", "Unknown", "00:55", false),
    ] {
        let mut cluster = Cluster::new("");
        cluster.object(Kind::Deployment, "a", json!({"metadata": {"annotations": {labels::REVISION: "new"}}}));
        let exit = json!({"reason": reason, "finishedAt": format!("2026-01-01T{finished}:00Z")});
        let status =
            json!({"phase": "Running", "containerStatuses": [{"ready": true, "lastState": {"terminated": exit}}]});
        let pod = json!({"metadata": {"namespace": "home", "name": "p", "labels": {"app": "nameserver-a"}}});
        cluster.0.apply(Event::Pod(Change::Put(merged(
            pod,
            &json!({"metadata": {"annotations": {labels::REVISION: revision}}, "status": status}),
        ))));
        assert_eq!(cluster.0.crashing("new", now).len(), usize::from(counts), "{revision} {reason} {finished}");
    }
}
