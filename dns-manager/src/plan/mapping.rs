//! A workspace's mapping: its namespaces, its labelled Services, and what is shared with it.

use std::collections::{BTreeSet, btree_map};

use dns_mapping::{Entry, NO_SERVICE, WorkspaceKey, is_label};
use dns_record::MappingData;

use crate::model::{
    backend::Backend,
    names::CLUSTER_DNS,
    problem::{Problem, Reason, Remedy},
    settings::Settings,
    snapshot::{Member, Nameserver},
};

/// A ConfigMap's limit.
const LARGEST: usize = 1 << 20;

pub(super) fn fits(data: &MappingData) -> bool {
    data.iter().map(|(name, host)| name.len() + host.len()).sum::<usize>() <= LARGEST
}

pub(super) fn holds(data: &MappingData, entry: &Entry) -> bool {
    data.get(entry.workspace().as_str()).is_some_and(|host| host == entry.host().as_str())
}

/// The mapping without a base, and why it lacks whatever was asked for.
pub(super) fn desired(members: &[Member], settings: &Settings, nameserver: &Nameserver) -> (MappingData, Vec<Problem>) {
    let Backend { name: object_name, namespace: sync_target, .. } = &nameserver.dedicated;
    let published = nameserver.record().own_entries();
    let mut problems = Vec::new();
    let mut data = own_names(members, &published, &mut problems);

    problems.extend(settings.invalid_shares.iter().cloned());
    let mut shares = MappingData::new();
    for share in &settings.shares {
        let name = share.workspace();
        let host = share.host();
        if !is_own(members, &data, name) {
            shares.insert(name.to_string(), host.to_string());
        } else if !holds(&data, share) {
            let fault = format!("the share of {host} is left out, because the workspace has its own {name}");
            problems.push(Problem::new(Reason::ShareShadowed, fault, Remedy::RenameShare));
        }
    }
    // Charts give this name to nginx as its resolver, and a cluster of the workspace's own would have it.
    if CLUSTER_DNS.parse().is_ok_and(|name| !is_own(members, &data, &name)) {
        shares.entry(CLUSTER_DNS.into()).or_insert(format!("{object_name}.{sync_target}"));
    }
    data.append(&mut shares);
    if let Some(vcluster) = served_vcluster(members, &published).and_then(|member| member.vcluster.as_ref()) {
        add_namespaces(&vcluster.pods.namespaces, sync_target, &mut data);
    }

    if !fits(&data) {
        let entries = data.len();
        let fault = format!(
            "the mapping's {entries} entries do not fit the 1 MiB of ConfigMap {object_name}, so none is added"
        );
        problems.insert(0, Problem::new(Reason::MappingTooLarge, fault, Remedy::RemoveServices));
        // What has left must still go: it may be another tenant's by now.
        data.retain(|name, host| published.get(name) == Some(host));
    }
    (data, problems)
}

/// A vcluster's namespace exists only through its entries. One with pods and no Service still has their pod records,
/// so it gets an entry that leads nowhere.
fn add_namespaces(of_pods: &BTreeSet<String>, sync_target: &str, data: &mut MappingData) {
    let mapped = BTreeSet::from_iter(data.keys().filter_map(|name| name.rsplit('.').next()).map(str::to_owned));
    for namespace in of_pods.difference(&mapped).filter(|namespace| is_label(namespace)) {
        data.insert(format!("{NO_SERVICE}.{namespace}"), format!("{NO_SERVICE}.{sync_target}"));
    }
}

/// The vcluster that a workspace serves. Two would each take the other's Services and API server for their own.
///
/// The one that is published stays, even while its control plane's Service is missing: its pods are running.
fn served_vcluster<'a>(members: &'a [Member], published: &MappingData) -> Option<&'a Member> {
    let is_anchored = |member: &Member| member.anchor().is_some_and(|anchor| holds(published, anchor));
    let has_entries = |member: &Member| {
        let mut claims = member.services.values().filter_map(|service| service.claim.as_ref()?.as_ref().ok());
        claims.any(|claim| holds(published, claim))
    };
    let vclusters = members.iter().filter(|member| member.vcluster.is_some());
    let candidates = vclusters.filter(|member| member.anchor().is_some() || has_entries(member));
    candidates.min_by_key(|member| (!is_anchored(member), !has_entries(member), member.precedence, member.host()))
}

/// What keeps each namespace under the source `vcluster` from being served, if anything does.
fn vcluster_problems(members: &[Member], served: Option<&Member>) -> Vec<Problem> {
    let problem = |member: &Member| {
        let host = member.host();
        if member.anchor().is_none() {
            let fault = format!("namespace {host} has no vcluster, or lacks its control plane's Service");
            return Some(Problem::new(Reason::NoVcluster, fault, Remedy::InstallVcluster));
        }
        let holder = served.map(Member::host).filter(|holder| *holder != host)?;
        let fault = format!("namespace {host} is left out, because the workspace has the vcluster in {holder}");
        Some(Problem::new(Reason::NameConflict, fault, Remedy::RelabelOrDelete))
    };
    members
        .iter()
        .filter(|member| member.vcluster.is_some() && !member.precedence.terminating)
        .filter_map(problem)
        .collect()
}

/// Whether the workspace has this namespace or Service itself. An entry for `db.shop` would hide a `db` in its `shop`.
fn is_own(members: &[Member], own_names: &MappingData, name: &WorkspaceKey) -> bool {
    let host_namespace = own_names.get(name.namespace());
    let member = || members.iter().find(|member| Some(member.host()) == host_namespace.map(String::as_str));
    own_names.contains_key(name.as_str())
        || name.service().is_some_and(|service| member().is_some_and(|member| member.services.contains_key(service)))
}

/// The published mapping without the namespaces that have left, for when the settings cannot be read.
pub(super) fn without_departed(published: &MappingData, departed: &BTreeSet<String>) -> MappingData {
    let mut data = published.clone();
    data.retain(|_, host| !departed.contains(host.rsplit('.').next().unwrap_or_default()));
    data
}

pub(super) fn own_names(members: &[Member], published: &MappingData, problems: &mut Vec<Problem>) -> MappingData {
    let mut claims = Vec::new();
    let served_vcluster = served_vcluster(members, published);
    problems.extend(vcluster_problems(members, served_vcluster));
    for member in members.iter().filter(|member| member.vcluster.is_none()).chain(served_vcluster) {
        if member.vcluster.is_none() {
            claims.push((member.precedence, &member.entry));
        }
        if let Some(problem) = &member.broken {
            let fault = format!("{problem}; it keeps its last name");
            problems.push(Problem::new(Reason::InvalidEntry, fault, Remedy::CorrectLabels));
        }
        for (name, service) in &member.services {
            match &service.claim {
                Some(Ok(entry)) => {
                    let mut precedence = service.precedence;
                    precedence.terminating |= member.precedence.terminating;
                    claims.push((precedence, entry));
                }
                Some(Err(error)) => {
                    let fault = format!("Service {}/{name} gets no entry: {error}", member.host());
                    problems.push(Problem::new(Reason::InvalidEntry, fault, Remedy::CorrectLabels));
                }
                None => {}
            }
        }
    }
    // Creation times have whole seconds. In a tie the holder keeps the name.
    claims.sort_by_key(|(precedence, entry)| (*precedence, !holds(published, entry), entry.host()));

    let mut data = MappingData::new();
    for (precedence, entry) in claims {
        match data.entry(entry.workspace().to_string()) {
            btree_map::Entry::Vacant(free) => _ = free.insert(entry.host().to_string()),
            btree_map::Entry::Occupied(held) if !precedence.terminating => {
                let kind = if entry.host().service().is_some() { "Service" } else { "namespace" };
                let loser = entry.host();
                let name = held.key();
                let holder = held.get();
                let fault = format!("{kind} {loser} is left out, because the older {holder} has the name {name}");
                problems.push(Problem::new(Reason::NameConflict, fault, Remedy::RelabelOrDelete));
            }
            btree_map::Entry::Occupied(_) => {}
        }
    }
    data
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{fixture::Cluster, model::object::Kind};

    fn desired_in(cluster: &mut Cluster) -> (MappingData, Vec<Problem>) {
        let snapshot = cluster.snapshot("a");
        desired(&snapshot.namespaces.members, &snapshot.settings, &snapshot.nameserver)
    }

    fn mapping(cluster: &mut Cluster) -> (String, String) {
        let (mut data, problems) = desired_in(cluster);
        data.remove(CLUSTER_DNS);
        let entries: Vec<_> = data.iter().map(|(name, host)| format!("{name}={host}")).collect();
        (entries.join(" "), Problem::summary(&problems).map(|problem| problem.message()).unwrap_or_default())
    }

    #[test]
    fn the_older_claim_wins_unless_it_is_terminating() {
        let mut cluster = Cluster::new("--share=");
        cluster.namespace("young", "a", "shop", json!({"creationTimestamp": "2026-02-01T00:00:00Z"}));
        cluster.namespace("old", "a", "shop", json!({}));
        let (entries, problem) = mapping(&mut cluster);
        assert_eq!(entries, "shop=old");
        assert!(problem.starts_with("namespace young is left out"), "{problem}");
        cluster.namespace("old", "a", "shop", json!({"deletionTimestamp": "2026-03-01T00:00:00Z"}));
        assert_eq!(mapping(&mut cluster), ("shop=young".into(), String::new()));
    }

    #[test]
    fn a_service_changes_only_its_own_workspaces_view() {
        let mut cluster = Cluster::new("--share=");
        cluster.namespace("mine", "a", "shop", json!({}));
        cluster.namespace("theirs", "b", "shop", json!({}));
        cluster.claim("mine", "api-x", "api", "flat");
        cluster.claim("mine", "bad", "a.b", "flat");
        cluster.claim("theirs", "web", "web", "shop");
        let (entries, problem) = mapping(&mut cluster);
        assert_eq!(entries, "api.flat=api-x.mine shop=mine");
        assert!(problem.contains("Service mine/bad"), "{problem}");
    }

    #[test]
    fn shares_merge_with_the_fleets_and_lose_to_own_names() {
        let mut cluster = Cluster::new("");
        cluster.namespace("h1", "a", "default", json!({}));
        cluster.resource(
            "a",
            json!({"spec": {"shares": {"default": "other", "db.default": "db.shared", "logs": "logging"}}}),
        );
        assert_eq!(
            mapping(&mut cluster).0,
            "db.default=db.shared default=h1 kubernetes.default=kubernetes.default logs=logging"
        );
        cluster.service(json!({"metadata": {"namespace": "h1", "name": "db"}}));
        assert_eq!(mapping(&mut cluster).0, "default=h1 kubernetes.default=kubernetes.default logs=logging");
    }

    #[test]
    fn only_a_service_of_the_sync_target_can_stand_for_a_workspaces_api_server() {
        let mut cluster = Cluster::new("");
        for (namespace, tasks, expected) in [("h1", 0, "kubernetes.default"), ("home", 1, "relay.home")] {
            let metadata =
                json!({"namespace": namespace, "name": "relay", "labels": {dns_gate::labels::API_SERVER: "a"}});
            assert_eq!(cluster.service(json!({"metadata": metadata})).len(), tasks);
            assert_eq!(mapping(&mut cluster).0, format!("kubernetes.default={expected}"));
        }
    }

    #[test]
    fn a_share_that_loses_to_an_own_name_is_named() {
        let mut cluster = Cluster::new("--share=");
        cluster.namespace("h1", "a", "shop", json!({}));
        cluster.resource("a", json!({"spec": {"shares": {"shop": "common"}}}));
        let (entries, problem) = mapping(&mut cluster);
        assert_eq!(entries, "shop=h1");
        assert!(problem.starts_with("the share of common is left out, because the workspace has its own shop"));
    }

    #[test]
    fn the_nameserver_is_kube_dns_unless_the_workspace_has_or_shares_another() {
        let entry = |cluster: &mut Cluster| desired_in(cluster).0.remove(CLUSTER_DNS);
        assert_eq!(entry(&mut Cluster::new("--share=kube-dns.kube-system=x.y")).unwrap(), "x.y");
        let mut cluster = Cluster::new("");
        cluster.namespace("h1", "a", "kube-system", json!({}));
        assert_eq!(entry(&mut cluster).unwrap(), "nameserver-a.home");
        cluster.service(json!({"metadata": {"namespace": "h1", "name": "kube-dns"}}));
        assert_eq!(entry(&mut cluster), None);
    }

    #[test]
    fn a_mapping_past_the_limit_keeps_what_was_published_and_is_still_wanted() {
        let mut cluster = Cluster::new("--share=");
        cluster.namespace("h1", "a", "shop", json!({}));
        cluster.object(Kind::ConfigMap, "a", json!({"data": {"shop": "h1", "left": "h2"}}));
        (0..5600).for_each(|n| cluster.claim("h1", &format!("s{n:0>62}"), &format!("s{n:0>62}"), &"n".repeat(63)));
        let (entries, problem) = mapping(&mut cluster);
        assert_eq!(entries, "shop=h1");
        assert!(problem.contains("1 MiB of ConfigMap nameserver-a"), "{problem}");
    }

    #[test]
    fn a_member_whose_marks_break_keeps_its_last_name() {
        let mut cluster = Cluster::new("--share=");
        cluster.resource("a", json!({"spec": {}, "status": {"namespaces": {"h1": "shop"}}}));
        cluster.namespace("h1", "a", "not_a_name", json!({}));
        let (entries, problem) = mapping(&mut cluster);
        assert_eq!(entries, "shop=h1");
        assert!(problem.contains("namespace h1") && problem.contains("not_a_name"), "{problem}");
    }

    #[test]
    fn a_mapping_fits_up_to_the_last_byte() {
        let of_size = |bytes: usize| MappingData::from([("ab".into(), "x".repeat(bytes - 2))]);
        assert!(fits(&of_size(LARGEST)) && !fits(&of_size(LARGEST + 1)));
    }

    #[test]
    fn in_a_tie_the_holder_keeps_a_name_and_a_service_that_goes_with_its_namespace_loses() {
        let mut cluster = Cluster::new("--share=");
        for host in ["h1", "h2"] {
            cluster.namespace(host, "a", "shop", json!({}));
        }
        cluster.object(Kind::ConfigMap, "a", json!({"data": {"shop": "h2"}}));
        assert_eq!(mapping(&mut cluster).0, "shop=h2");
        cluster.namespace("h1", "a", "shop", json!({"deletionTimestamp": "2026-03-01T00:00:00Z"}));
        for host in ["h1", "h2"] {
            cluster.claim(host, "db", "db", "flat");
        }
        assert_eq!(mapping(&mut cluster), ("db.flat=db.h2 shop=h2".into(), String::new()));
    }
}
