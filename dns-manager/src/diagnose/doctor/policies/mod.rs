//! What network policies of every kind do to the queries of members' pods, and of the pods that would join.
//!
//! `read` fetches the policies, `dialect` puts each kind into the one form of `policy`, `judge` follows each pod's
//! queries to the servers in `ends`, and `advice` writes the rule to add.

mod advice;
mod dialect;
mod ends;
mod judge;
mod policy;
mod read;
mod selector;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use daemon::list;
use ipnet::IpNet;
use k8s_openapi::api::{core::v1::Pod, networking::v1::NetworkPolicy};
use kube::{ResourceExt, api::ListParams};

use self::{
    ends::{Home, Server},
    judge::{Judge, Judgement},
    policy::Policy,
    selector::Endpoint,
};
use super::{scope::Scope, tenants::Tenants};
use crate::{
    diagnose::{
        Cluster,
        finding::{Finding, merged},
    },
    model::{flags::Flags, pod_dns::DnsChoice},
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
}

/// All that a judgement rests on.
struct Evidence {
    ordinary: Vec<NetworkPolicy>,
    others: Vec<Policy>,
    trusted_servers: Vec<String>,
    host_dns: Vec<Server>,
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
    if others.policies.is_empty() && scope.places.values().all(|place| place.is_served) {
        return Ok(Outcome { findings: others.unchecked, ..Outcome::default() });
    }
    let in_scope = |policy: NetworkPolicy| scope.places.contains_key(&policy.namespace()?).then_some(policy);
    let host_dns = read::host_dns(cluster, flags, tenants).await?;
    let home = Home {
        name: cluster.sync_target.clone(),
        labels: tenants.sync_target_labels.clone(),
        port: flags.nameserver.port,
        pod_network: flags.network.pod_cidrs.first().copied().or_else(|| neighbourhood(&host_dns)),
    };
    let evidence = Evidence {
        ordinary: list::filter_map(&cluster.all(), ListParams::default(), in_scope).await?,
        others: others.policies,
        trusted_servers: others.trusted_servers,
        host_dns,
        home,
        has_companions: true,
    };
    let mut outcome = evaluate(evidence, scope, clients);
    outcome.findings.extend(others.unchecked);
    Ok(outcome)
}

/// The 256 addresses around a pod of the host's DNS. A block that holds the pod network holds them, and one that is
/// meant for that pod alone does not.
fn neighbourhood(host_dns: &[Server]) -> Option<IpNet> {
    let address = host_dns.iter().find(|server| server.endpoint.service.is_some())?.endpoint.network?;
    Some(IpNet::new(address.addr(), address.max_prefix_len() - 8).ok()?.trunc())
}

fn evaluate(evidence: Evidence, scope: &Scope, mut clients: Clients) -> Outcome {
    let Evidence { ordinary, others: mut policies, trusted_servers, host_dns, home, has_companions } = evidence;
    let mut findings = Vec::new();
    let mut accompanied = Vec::new();
    for policy in &ordinary {
        let namespace = policy.namespace().unwrap_or_default();
        let gets_companion = has_companions && reaches_host_dns(policy, &host_dns);
        if gets_companion && scope.places.get(&namespace).is_some_and(|place| !place.is_served) {
            accompanied.push(format!("{namespace}/{}", policy.name_any()));
        }
        match dialect::with_companion(policy, gets_companion.then(|| home.nameserver_pods())) {
            Ok(policy) => policies.push(policy),
            Err(error) => findings.push(Finding::not_checked(&format!("{namespace}/{}", policy.name_any()), &error)),
        }
    }
    policies.push(judge::nameservers_own_policy(&home));

    let judge = Judge::new(&policies, &host_dns, &home, &trusted_servers);
    let mut judgement = Judgement::default();
    for (namespace, place) in &scope.places {
        let placed = |pod| Endpoint { namespace_labels: place.labels.clone(), network: home.pod_network, ..pod };
        let pods = clients.0.remove(namespace).unwrap_or_default().into_iter().map(placed);
        judge.namespace(place, pods.collect(), &mut judgement);
    }

    let companions = "these NetworkPolicies allow the host's DNS, so each gets a companion that allows the nameserver";
    findings.extend(Finding::ok("CompanionPolicies", companions).about_any(accompanied));
    let without_dns = "under these policies some pods have no DNS now, and joining gives them none";
    findings.extend(Finding::ok("PodsWithoutDNS", without_dns).about_any(&judgement.without_dns));
    findings.extend(merged(judgement.faults.iter().map(|((harm, _), fault)| advice::finding(*harm, fault, &home))));
    let overruled = judgement.overruled.difference(&judgement.in_force).map(|name| (*name).to_owned());
    Outcome { findings, overruled: overruled.collect() }
}

fn reaches_host_dns(policy: &NetworkPolicy, host_dns: &[Server]) -> bool {
    let Ok(policy) = dialect::with_companion(policy, None) else { return false };
    host_dns.iter().any(|server| {
        let packet = policy::Packet {
            direction: policy::Direction::Egress,
            subject: &server.endpoint,
            peer: &server.endpoint,
            port: server.ports[0],
        };
        policy.egress.rules.iter().any(|rule| rule.matches(&packet))
    })
}
