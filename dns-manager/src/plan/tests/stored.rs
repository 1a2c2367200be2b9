//! What earlier releases stored opens whole.
//!
//! Each file in `stored/` holds the objects that one release's manager wrote on a real API server, with the members
//! and the WorkspaceDNS that it was given. Commit 2b7fe8a wrote format 1, and commit 8d76d5a format 2.

use dns_record::Record;

use super::*;
use crate::model::{names::CLUSTER_DNS, object::Write};

fn load(lines: &str) -> Trial {
    let mut trial = Trial::new("");
    for line in lines.lines() {
        let object: Value = serde_json::from_str(line).unwrap();
        let is_kind = |kind: &Kind| object["kind"] == kind.name() && object["metadata"]["namespace"] == "home";
        if object["kind"] == "Namespace" {
            trial.cluster.0.apply(Event::Namespace(watch::Change::Put(merged(object.clone(), &json!({})))));
        } else if object["kind"] == "Service" {
            trial.cluster.service(object.clone());
        }
        if let Some(kind) = Kind::NAMESERVER.into_iter().chain([Kind::WorkspaceDNS]).find(is_kind) {
            trial.cluster.0.apply(Event::Owned(kind, watch::Change::Put(merged(object, &json!({})))));
        }
    }
    trial
}

/// What the workspace's ConfigMap holds before this release's first plan, and after it.
fn upgrade(trial: &mut Trial, id: &str) -> [Record; 2] {
    let snapshot = trial.cluster.snapshot(id);
    assert_eq!(snapshot.declared.unreadable, None);
    let plan = plan(&snapshot, Timestamp::now());
    for change in &plan.changes {
        let Change::Write(kind, write) = change else { panic!("{id}: {change:?}") };
        assert!(matches!(**write, Write::Replace(_)), "{id}: {kind:?} is made anew");
        assert!(![Kind::Service, Kind::WorkspaceDNS].contains(kind), "{id}: {kind:?} changes");
        trial.make(change);
    }
    assert_eq!(
        plan.status.unwrap_or(snapshot.declared.status.clone()).nameservers,
        snapshot.declared.status.nameservers
    );
    [snapshot.nameserver.record().clone(), trial.cluster.snapshot(id).nameserver.record().clone()]
}

#[test]
fn addresses_mappings_and_settings_of_every_format_are_kept() {
    for lines in [include_str!("stored/format-1.jsonl"), include_str!("stored/format-2.jsonl")] {
        let mut trial = load(lines);
        for (id, entry) in [("plain", "api.flat"), ("custom", "system")] {
            let [mut before, mut after] = upgrade(&mut trial, id);
            assert!(before.addresses.as_ref().is_some_and(|addresses| addresses.len() == 2));
            assert_eq!(before.addresses, after.addresses);
            assert_eq!(before.served_namespaces, after.served_namespaces);
            // Format 1 lacks this entry.
            before.entries.remove(CLUSTER_DNS);
            after.entries.remove(CLUSTER_DNS);
            assert!(before.entries.contains_key(entry) && before.entries == after.entries, "{after:?}");
        }
        let expected = json!({"zone": "own.example", "unmapped": "Forward", "stubZones": {"corp": ["192.0.2.1:53"]}});
        assert_eq!(
            trial.cluster.snapshot("custom").nameserver.record().settings.as_ref().unwrap().json,
            expected.to_string()
        );
    }
}

#[test]
fn a_pooled_preview_of_format_2_keeps_its_base_its_hosts_and_its_seat() {
    let mut trial = load(include_str!("stored/format-2.jsonl"));
    let seat = trial.cluster.snapshot("preview").nameserver.held_seat();
    let [before, after] = upgrade(&mut trial, "preview");
    assert!(seat.is_some() && trial.cluster.snapshot("preview").nameserver.held_seat() == seat);
    assert_eq!(before.base, Some(WorkspaceId::of("plain")));
    assert_eq!(before.parsed_settings().unwrap().hosts.len(), 1);
    assert_eq!(before.accepted.as_ref().unwrap().settings, after.accepted.as_ref().unwrap().settings);
    let kept = |record: Record| (record.entries, record.own_namespaces, record.base, record.settings);
    assert_eq!(kept(before), kept(after));
}

#[test]
fn a_record_writes_every_annotation_back_as_it_was_stored() {
    for line in include_str!("stored/format-2.jsonl").lines() {
        let object: kube::api::DynamicObject = serde_json::from_str(line).unwrap();
        if object.types.unwrap().kind == "ConfigMap" {
            let mut stored = object.metadata.annotations.clone().unwrap();
            stored.retain(|key, _| ![labels::MANAGED, labels::POOL_PORT].contains(&key.as_str()));
            assert_eq!(Record::read(&object.metadata, Default::default()).annotations(), stored);
        }
    }
}
