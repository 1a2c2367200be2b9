//! What network policies of every kind do to the queries of members' pods, and of the pods that would join.
//!
//! `read` fetches the policies, `dialect` puts each kind into the one form of `policy`, `judge` follows each pod's
//! queries to the servers in `ends`, and `advice` writes the rule to add.

mod advice;
mod dialect;
mod ends;
mod host_dns;
mod judge;
mod policy;
mod read;
mod selector;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use daemon::{list, network_policy::Server};
use k8s_openapi::api::{core::v1::Pod, networking::v1::NetworkPolicy};
use kube::{ResourceExt, api::ListParams};

pub(super) use self::advice::ordinary_egress;
use self::{
    ends::Home,
    host_dns::HostDns,
    judge::{Judge, Judgement},
    policy::Policy,
    selector::{Endpoint, Selector},
};
use super::{scope::Scope, tenants::Tenants};
use crate::{
    diagnose::{
        Cluster,
        finding::{Finding, merged},
    },
    model::{flags::Flags, labels, names::ISOLATION_POLICY, pod_dns::DnsChoice},
};

/// The pods that use cluster DNS, by namespace. Pods that no policy can tell apart count as one.
#[derive(Default)]
pub(super) struct Clients(BTreeMap<String, BTreeSet<Endpoint>>);

impl Clients {
    pub(super) fn add(&mut self, pod: &Pod) {
        let Some(spec) = &pod.spec else { return };
        let uses_cluster_dns = matches!(
            DnsChoice::of(pod),
            Some(DnsChoice::Kubelets | DnsChoice::Server { has_cluster_search: true, .. })
        );
        // No policy for pods applies on the host's network.
        if uses_cluster_dns && spec.host_network != Some(true) {
            let account = spec.service_account_name.clone().unwrap_or_default();
            let client = Endpoint { labels: pod.labels().clone(), account, ..Endpoint::default() };
            self.0.entry(pod.namespace().unwrap_or_default()).or_default().insert(client);
        }
    }
}

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) findings: Vec<Finding>,
    /// The ordinary policies that cut no pod off, whatever they say, because another kind of policy lets it through.
    pub(super) overruled: BTreeSet<String>,
    /// The servers by which the manager decides on companions.
    pub(super) host_dns: Vec<Server>,
}

/// All that a judgement rests on.
struct Evidence {
    ordinary: Vec<NetworkPolicy>,
    others: Vec<Policy>,
    trusted_servers: Vec<String>,
    host_dns: HostDns,
    home: Home,
    has_companions: bool,
}

pub(super) async fn check(
    cluster: &Cluster,
    flags: &Flags,
    tenants: &Tenants,
    scope: &Scope,
    clients: Clients,
) -> anyhow::Result<Outcome> {
    let others = read::others(cluster, scope).await;
    // Each policy is judged with the companion that it should have, in place of the one that it has.
    let in_scope = |policy: NetworkPolicy| {
        let is_companion = policy.labels().contains_key(labels::COMPANION_OF);
        (!is_companion && scope.sites.contains_key(&policy.namespace()?)).then_some(policy)
    };
    let host_dns = HostDns::read(cluster, flags, tenants).await?;
    let home = Home {
        name: cluster.sync_target.clone(),
        labels: tenants.sync_target_labels.clone(),
        port: flags.nameserver.port,
        pod_network: flags.network.pod_cidrs.first().copied().or_else(|| host_dns.neighbourhood()),
    };
    let evidence = Evidence {
        ordinary: list::filter_map(&cluster.all(), ListParams::default(), in_scope).await?,
        others: others.policies,
        trusted_servers: others.trusted_servers,
        host_dns,
        home,
        has_companions: flags.network.companion_policies,
    };
    let mut outcome = evaluate(evidence, scope, clients);
    outcome.findings.extend(others.unchecked);
    Ok(outcome)
}

fn evaluate(evidence: Evidence, scope: &Scope, mut clients: Clients) -> Outcome {
    let Evidence { ordinary, others: mut policies, trusted_servers, host_dns, home, has_companions } = evidence;
    let mut findings = Vec::new();
    let mut accompanied = Vec::new();
    let blocks_pick = if host_dns.has_cilium { Selector::pods().negated() } else { Selector::EVERYTHING };
    for policy in &ordinary {
        let namespace = policy.namespace().unwrap_or_default();
        let gets_companion = has_companions && host_dns.is_reached_by(policy);
        if gets_companion && scope.sites.get(&namespace).is_some_and(|site| !site.is_served) {
            accompanied.push(format!("{namespace}/{}", policy.name_any()));
        }
        // The manager keeps its own isolation policy pointed at the nameserver, as it does a companion.
        let follows_nameserver = gets_companion || policy.name_any() == ISOLATION_POLICY;
        match dialect::parse_ordinary(policy, follows_nameserver.then(|| home.nameserver_pods()), &blocks_pick) {
            Ok(policy) => policies.push(policy),
            Err(error) => findings.push(Finding::not_checked(&format!("{namespace}/{}", policy.name_any()), &error)),
        }
    }
    policies.push(judge::nameservers_own_policy(&home));

    let judge = Judge::new(&policies, &host_dns.servers, &home, &trusted_servers);
    let mut judgement = Judgement::default();
    for (namespace, site) in &scope.sites {
        let placed = |pod| Endpoint { namespace_labels: site.labels.clone(), network: home.pod_network, ..pod };
        let pods = clients.0.remove(namespace).unwrap_or_default().into_iter().map(placed);
        judge.namespace(site, pods.collect(), &mut judgement);
    }

    let companions = "these NetworkPolicies allow the host's DNS, so each gets a companion that allows the nameserver";
    findings.extend(Finding::ok("CompanionPolicies", companions).about_any(accompanied));
    let without_dns = "under these policies some pods have no DNS now, and joining gives them none";
    findings.extend(Finding::ok("PodsWithoutDNS", without_dns).about_any(&judgement.without_dns));
    findings.extend(merged(judgement.faults.iter().map(|((harm, _), fault)| advice::finding(*harm, fault, &home))));
    let overruled = judgement.overruled.difference(&judgement.in_force).map(|name| (*name).to_owned());
    Outcome { findings, overruled: overruled.collect(), host_dns: host_dns.as_the_manager_sees }
}
