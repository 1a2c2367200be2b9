//! Companions: the NetworkPolicies that lead to the nameserver wherever a tenant's own lead to the host's DNS.
//!
//! Nearly every default-deny policy allows port 53 of the host's DNS, and our nameserver is elsewhere. So each policy
//! that leads to the host's DNS gets a companion, with the same `podSelector` and one rule. The tenant's policy already
//! limits those pods, so a companion restricts no pod that was free, and it gives DNS to no pod that had none.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use daemon::network_policy::{Port, Protocols, Server, ServerPod, egress_rules, protocols_reaching};
use dns_gate::{Mode, WorkspaceId};
use k8s_openapi::{
    api::networking::v1::{NetworkPolicy, NetworkPolicyEgressRule as Egress, NetworkPolicySpec},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
    jiff::Timestamp,
};

use super::{
    change::{self, Change, Changes},
    pod_template, rules,
};
use crate::model::{
    host::HostNetwork,
    labels,
    memory::Attempts,
    object::{Desired, Kind, Live},
    pool::Seat,
    problem::{Problem, Reason, Remedy},
    snapshot::{Nameserver, NamespacePolicies, Tenure},
    undone::{Interference, Undone},
};

/// Pods outside any workspace are not watched, so we look at this interval whether a former namespace still has ours.
const FORMER_RECHECK: Duration = Duration::from_secs(30);

/// What a workspace's companions are made from.
pub(super) struct CompanionInputs<'a> {
    pub(super) workspace: &'a WorkspaceId,
    pub(super) policies: &'a [NamespacePolicies],
    pub(super) nameserver: &'a Nameserver,
    pub(super) host: &'a HostNetwork,
    pub(super) attempts: &'a Attempts,
}

#[derive(Default)]
pub(super) struct CompanionsPlan {
    /// The companions whose names a stranger's policy has.
    pub(super) refusals: Vec<Problem>,
    pub(super) recheck: Option<Duration>,
}

/// A tenant's policy that limits egress.
struct Limit<'a> {
    policy: &'a Live,
    pods: LabelSelector,
    rules: Vec<Egress>,
}

impl<'a> Limit<'a> {
    fn of(policy: &'a Live) -> Option<Self> {
        let spec: NetworkPolicySpec = policy.field("/spec")?;
        let rules = egress_rules(&spec)?.to_vec();
        Some(Self { policy, pods: spec.pod_selector.unwrap_or_default(), rules })
    }

    fn protocols_to(&self, servers: &[Server]) -> Protocols {
        protocols_reaching(&self.rules, self.policy.namespace(), servers)
    }
}

impl<'a> CompanionInputs<'a> {
    pub(super) fn plan(&self, seat: Option<Seat>, changes: &mut Changes<'_>) -> CompanionsPlan {
        let mut plan = CompanionsPlan::default();
        let mut unasked = Vec::new();
        for found in self.policies {
            let has_clients = self.attempts.with_clients.as_ref().map(|all| all.contains(&found.namespace));
            match (found.tenure, has_clients) {
                (Tenure::Member, _) => plan.refusals.extend(self.keep(found, seat, changes)),
                // A pod that stayed behind asks the nameserver for as long as it runs.
                (Tenure::Former, Some(true)) => {
                    plan.refusals.extend(self.keep(found, seat, changes));
                    plan.recheck = Some(FORMER_RECHECK);
                }
                (Tenure::Former, None) => unasked.push(found.namespace.clone()),
                (Tenure::Former, Some(false)) => delete_others(found, &BTreeSet::new(), changes),
            }
        }
        if !unasked.is_empty() {
            let addresses = self.nameserver.addresses.pinned_as_text();
            changes.list.push(Change::FindClients { namespaces: unasked, addresses });
        }
        plan
    }

    /// Whether a companion needs a write that this reconcile has not yet tried.
    pub(super) fn has_writes_to_try(&self, seat: Option<Seat>) -> bool {
        let mut changes = Changes::new(&self.nameserver.objects, self.attempts);
        self.plan(seat, &mut changes);
        changes.list.iter().any(|change| matches!(change, Change::Write(..)))
    }

    /// Keeps the companions of one namespace. Returns a problem for each whose name is taken.
    fn keep(&self, found: &NamespacePolicies, seat: Option<Seat>, changes: &mut Changes<'_>) -> Vec<Problem> {
        let mut refusals = Vec::new();
        let mut wanted = BTreeSet::new();
        for limit in found.tenants.iter().filter_map(|policy| Limit::of(policy)) {
            let protocols = self.protocols_to_dns(&limit, found);
            if protocols.is_empty() {
                continue;
            }
            let name = found.names.of(limit.policy.name());
            if let Some(rule) = self.to_nameserver(&protocols, seat) {
                match found.companions.get(&name) {
                    None if found.is_terminating => {}
                    None => changes.write(&self.companion(&name, limit, rule), None),
                    Some(existing) if existing.ours => {
                        changes.write(&self.companion(&name, limit, rule), Some(&existing.live))
                    }
                    Some(_) => refusals.push(change::name_taken(Kind::NetworkPolicy, &found.namespace, &name)),
                }
            }
            wanted.insert(name);
        }
        delete_others(found, &wanted, changes);
        refusals
    }

    /// The protocols over which a policy leads to the DNS that its pods would have without us.
    fn protocols_to_dns(&self, limit: &Limit<'_>, found: &NamespacePolicies) -> Protocols {
        &limit.protocols_to(&self.host.dns_servers) | &limit.protocols_to(found.own_dns.as_slice())
    }

    /// It is owned by the tenant's policy, so it goes with that policy although no manager runs.
    fn companion(&self, name: &str, limit: Limit<'_>, rule: Egress) -> Desired {
        let spec = NetworkPolicySpec {
            pod_selector: Some(limit.pods),
            policy_types: Some(vec!["Egress".into()]),
            egress: Some(vec![rule]),
            ingress: None,
        };
        let uid = limit.policy.meta.uid.as_deref().unwrap_or_default();
        Desired::new(limit.policy.namespace(), name, &NetworkPolicy { spec: Some(spec), ..NetworkPolicy::default() })
            .label(labels::WORKSPACE, self.workspace.as_str())
            .label(labels::MANAGER, &self.nameserver.dedicated.namespace)
            .label(labels::COMPANION_OF, uid)
            .owned_by_policy(limit.policy.name(), uid)
    }

    /// To the pods of both back ends, and to the Service's address for the plugins that judge that.
    ///
    /// It names the ports, because a pool's other ports are other workspaces'. `None` while there is nowhere to go.
    fn to_nameserver(&self, protocols: &Protocols, seat: Option<Seat>) -> Option<Egress> {
        let Nameserver { dedicated, traffic, addresses, .. } = self.nameserver;
        let pods_of = |backend: &str| rules::pods(&dedicated.namespace, pod_template::selector(backend));
        let mut to = Vec::new();
        let mut ports = BTreeSet::new();
        if self.nameserver.may_have_dedicated_pods() {
            to.push(pods_of(&dedicated.name));
            ports.extend(&traffic.ports);
        }
        if let Some(seat) = seat {
            to.push(pods_of(&seat.pool.to_string()));
            ports.insert(seat.port);
        }
        for address in &addresses.live {
            to.push(rules::address(*address));
            ports.insert(53);
        }
        let protocols = Vec::from_iter(protocols.iter().copied());
        (!to.is_empty()).then(|| Egress { to: Some(to), ports: Some(rules::ports(&protocols, ports)) })
    }

    /// The namespaces with pods that may reach the host's DNS, but not the back end of this mode.
    ///
    /// This reads the policies as they are. So a missing companion holds nothing up where the tenant's own policies
    /// lead to the nameserver already.
    pub(super) fn cut_off(&self, mode: Mode) -> BTreeSet<&'a str> {
        let Some(backend) = self.server(mode) else { return BTreeSet::new() };
        let cut_off = self.policies.iter().filter(|found| !found.is_terminating && !self.lets_through(found, &backend));
        cut_off.map(|found| found.namespace.as_str()).collect()
    }

    fn lets_through(&self, found: &NamespacePolicies, backend: &Server) -> bool {
        let backend = std::slice::from_ref(backend);
        let companions = found.companions.values().map(|companion| &companion.live);
        let mut allowed = BTreeMap::<String, Protocols>::new();
        for limit in found.tenants.iter().chain(companions).chain(&found.isolation).filter_map(|live| Limit::of(live)) {
            allowed.entry(key_of(&limit.pods)).or_default().extend(limit.protocols_to(backend));
        }
        let allowed_to = |pods: &LabelSelector| allowed.get(&key_of(pods)).cloned().unwrap_or_default();
        let for_all_pods = allowed_to(&LabelSelector::default());
        let mut limits = found.tenants.iter().filter_map(|policy| Limit::of(policy));
        limits.all(|limit| self.protocols_to_dns(&limit, found).is_subset(&(&for_all_pods | &allowed_to(&limit.pods))))
    }

    /// The back end of a mode, as policies see it. `None` if the workspace has no such back end.
    fn server(&self, mode: Mode) -> Option<Server> {
        let Nameserver { dedicated, traffic, .. } = self.nameserver;
        let (pod_labels, ports) = match mode {
            Mode::Dedicated if !self.nameserver.may_have_dedicated_pods() => return None,
            Mode::Dedicated => {
                let ports = traffic.ports.iter().copied().flat_map(Port::dns).collect();
                (pod_template::labels(&dedicated.name, self.workspace.as_str()), ports)
            }
            Mode::Pooled => {
                let seat = self.nameserver.held_seat()?;
                (pod_template::pool_labels(seat.pool), Port::unnamed_dns(seat.port).into())
            }
        };
        let pod = ServerPod::new(&dedicated.namespace, &self.host.sync_target_labels, pod_labels);
        // The pods' addresses keep changing, so only a block of every address counts. Under Cilium no block does.
        Some(Server { pod: Some(pod), addresses: self.host.has_cilium.then(Vec::new), ports })
    }

    /// Says which companions another writer keeps undoing, and which writer that is as far as the cluster shows.
    pub(super) fn interference(&self, undone: &[Undone]) -> Vec<Problem> {
        let problem = |Undone { companion: (namespace, name), by, .. }: &Undone| {
            let found = self.policies.iter().find(|found| found.namespace == *namespace)?;
            let followed = found.tenants.iter().find(|policy| found.names.of(policy.name()) == *name)?;
            let companion = format!("NetworkPolicy {namespace}/{name}");
            let fault = match (by, &followed.other_writer) {
                (Interference::Changed(Some(writer)), _) => format!("{writer} keeps changing {companion}"),
                // The API server records no writer for an edit that only takes fields away.
                (Interference::Changed(None), Some(writer)) => {
                    format!("{companion} keeps being changed, perhaps by {writer}, which wrote the policy it follows")
                }
                (Interference::Changed(None), None) => format!("another writer keeps changing {companion}"),
                (Interference::Deleted, Some(writer)) => {
                    format!("{companion} keeps being deleted, perhaps by {writer}, which wrote the policy it follows")
                }
                (Interference::Deleted, None) => format!("{companion} keeps being deleted"),
            };
            let fault = format!("{fault}, and each time its pods lose their DNS");
            Some(Problem::new(Reason::Contested, fault, Remedy::ExemptCompanions))
        };
        undone.iter().filter_map(problem).collect()
    }
}

/// A selector in a form that a map can have as its key.
fn key_of(pods: &LabelSelector) -> String {
    serde_json::json!(pods).to_string()
}

/// How long until the first of these stops counting.
pub(super) fn until_forgotten(undone: &[Undone], now: Timestamp) -> Option<Duration> {
    undone.iter().map(|undone| undone.until.duration_since(now).unsigned_abs()).min()
}

/// Deletes the workspace's companions in a namespace, but for the `wanted` ones.
fn delete_others(found: &NamespacePolicies, wanted: &BTreeSet<String>, changes: &mut Changes<'_>) {
    for (name, companion) in &found.companions {
        if companion.ours && !wanted.contains(name) {
            changes.delete(Kind::NetworkPolicy, &companion.live);
        }
    }
}
