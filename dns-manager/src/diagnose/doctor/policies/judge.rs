//! Follows a pod's queries through the policies, before and after it has a nameserver, and finds the policy to change.

use std::collections::{BTreeMap, BTreeSet};

use daemon::network_policy::Port;
use dns_gate::Mode;
use serde_json::Value;

use super::{
    ends::{Home, Nameserver, Server},
    policy::{Action, Dialect, Direction, Packet, Policy, Rule, Ruling, Side},
    selector::{Endpoint, Selector},
};
use crate::diagnose::doctor::scope::Site;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Harm {
    /// A pod that has DNS cannot send to its nameserver.
    CutsPodOff,
    /// The nameserver cannot be asked, or cannot ask the host's DNS.
    CutsNameserverOff,
    /// The network plugin does not see the nameserver's answers.
    MissesAnswers,
}

/// One harm of one policy, over all the pods that it is done to.
pub(super) struct Fault<'a> {
    pub(super) policy: &'a Policy,
    /// Whether it breaks something in a workspace's present mode, and not only after a move.
    pub(super) is_acute: bool,
    /// The names that Cilium's proxy lets these pods ask the host's DNS for.
    pub(super) proxied_names: Option<&'a Value>,
    /// The ports of the workspaces that are in a pool.
    pub(super) seat_ports: BTreeSet<u16>,
    /// The names of the workspaces' Services.
    pub(super) nameservers: BTreeSet<String>,
}

/// All that the policies do to the pods that were judged.
#[derive(Default)]
pub(super) struct Judgement<'a> {
    /// By the policy's name.
    pub(super) faults: BTreeMap<(Harm, &'a str), Fault<'a>>,
    /// The policies under which a pod of a joining namespace has no DNS now.
    pub(super) without_dns: BTreeSet<&'a str>,
    /// The ordinary policies that isolate a pod which another kind of policy lets through.
    pub(super) overruled: BTreeSet<&'a str>,
    /// The ordinary policies that isolate a pod which does not reach its nameserver.
    pub(super) in_force: BTreeSet<&'a str>,
}

impl<'a> Judgement<'a> {
    fn blame(&mut self, harm: Harm, policy: &'a Policy, site: &Site, is_acute: bool) -> &mut Fault<'a> {
        let fault = self.faults.entry((harm, &policy.name)).or_insert_with(|| Fault {
            policy,
            is_acute,
            proxied_names: None,
            seat_ports: BTreeSet::new(),
            nameservers: BTreeSet::new(),
        });
        fault.is_acute |= is_acute;
        fault.seat_ports.extend(site.seat.map(|seat| seat.port));
        fault.nameservers.insert(site.workspace.object_name.clone());
        fault
    }
}

pub(super) struct Judge<'a> {
    /// By namespace, and under `None` the cluster-wide ones.
    policies: BTreeMap<Option<&'a str>, Vec<&'a Policy>>,
    host_dns: &'a [Server],
    home: &'a Home,
    /// The entries of Calico's `dnsTrustedServers`.
    trusted_servers: &'a [String],
}

/// One pod under examination.
struct Case<'a, 'b> {
    site: &'b Site,
    pod: &'b Endpoint,
    /// Those that apply to the pod, in their order.
    policies: Vec<&'a Policy>,
    nameservers: Vec<Nameserver>,
}

impl<'a> Case<'a, '_> {
    fn packet<'c>(&'c self, server: &'c Server, port: &'c Port) -> Packet<'c> {
        Packet { direction: Direction::Egress, subject: self.pod, peer: &server.endpoint, port }
    }

    fn ruling(&self, server: &Server, port: &Port) -> Ruling<'a> {
        Ruling::on(&self.packet(server, port), &self.policies)
    }

    /// The policy that sends the pod's queries for a server through Cilium's proxy, and the names that it allows.
    fn proxy_for(&self, server: &Server) -> Option<(&'a Policy, &'a Value)> {
        let packet = self.packet(server, &server.ports[0]);
        self.policies.iter().find_map(|policy| {
            let mut rules = policy.egress.rules.iter().filter(|rule| rule.matches(&packet));
            Some((*policy, rules.find_map(|rule| rule.proxied_names.as_ref())?))
        })
    }
}

/// Stands for the NetworkPolicy that the manager gives each nameserver, as far as other policies are concerned.
pub(super) fn nameservers_own_policy(home: &Home) -> Policy {
    let open = || Side { isolates: true, rules: vec![Rule::new(Action::Allow, Selector::EVERYTHING, Vec::new())] };
    let policy = Policy::new(String::new(), Dialect::Ordinary, Some(home.name.clone()), home.nameserver_pods());
    Policy { egress: open(), ingress: open(), ..policy }
}

impl<'a> Judge<'a> {
    pub(super) fn new(
        all: &'a [Policy],
        host_dns: &'a [Server],
        home: &'a Home,
        trusted_servers: &'a [String],
    ) -> Self {
        let mut policies = BTreeMap::<_, Vec<_>>::new();
        for policy in all {
            policies.entry(policy.namespace.as_deref()).or_default().push(policy);
        }
        Self { policies, host_dns, home, trusted_servers }
    }

    /// Judges a namespace's pods, and those that it may have later.
    pub(super) fn namespace(&self, site: &Site, mut pods: BTreeSet<Endpoint>, judgement: &mut Judgement<'a>) {
        let plain = Endpoint {
            namespace_labels: site.labels.clone(),
            account: "default".into(),
            network: self.home.pod_network,
            ..Endpoint::default()
        };
        for policy in self.around(plain.namespace()) {
            let mut pod = plain.clone();
            policy.subject.dress(&mut pod);
            pods.insert(pod);
        }
        pods.insert(plain);
        for pod in &pods {
            self.pod(site, pod, judgement);
        }
    }

    /// The policies that may apply to a namespace's pods.
    fn around(&self, namespace: Option<&str>) -> Vec<&'a Policy> {
        let policies: &BTreeMap<Option<&str>, Vec<&'a Policy>> = &self.policies;
        [None, namespace].iter().filter_map(|key| policies.get(key)).flatten().copied().collect()
    }

    fn applying_to(&self, pod: &Endpoint) -> Vec<&'a Policy> {
        let mut policies = self.around(pod.namespace());
        policies.retain(|policy| policy.applies_to(pod));
        policies.sort_by(|one, other| one.precedence(other));
        policies
    }

    fn pod(&self, site: &Site, pod: &Endpoint, judgement: &mut Judgement<'a>) {
        let policies = self.applying_to(pod);
        let at_either_end = [policies.clone(), self.around(Some(&self.home.name))].concat();
        let mut case = Case { site, pod, policies, nameservers: self.home.nameservers(site, &at_either_end) };
        let proxy = self.host_dns.iter().find_map(|server| case.proxy_for(server));
        // No rule for Cilium's proxy can cover a pool's range of ports, so the remedy is to pin the mode.
        if proxy.is_some() && site.is_pinned_to_dedicated {
            case.nameservers.retain(|nameserver| nameserver.mode == Mode::Dedicated || nameserver.is_in_use);
        }
        note_ordinary_policies(&case, judgement);
        if !self.check_way_out(&case, proxy, judgement) {
            let blocker = self.host_dns.iter().find_map(|server| case.ruling(server, &server.ports[0]).blocker());
            if !site.is_served {
                judgement.without_dns.extend(blocker.map(|policy| policy.name.as_str()));
            }
            return;
        }
        self.check_nameservers(&case, judgement);
        self.check_learning(&case, proxy, judgement);
    }

    /// Returns whether the pod has DNS at all. One that has none loses nothing, and no rule should give it any.
    fn check_way_out(
        &self,
        case: &Case<'a, '_>,
        proxy: Option<(&'a Policy, &'a Value)>,
        judgement: &mut Judgement<'a>,
    ) -> bool {
        for (protocol, is_udp) in [(0, true), (1, false)] {
            let servers = self.host_dns.iter().chain(case.nameservers.iter().map(|nameserver| &nameserver.server));
            let mut rulings = servers.map(|server| case.ruling(server, &server.ports[protocol]));
            let Some(Ruling::Allowed(granter)) = rulings.find(|ruling| ruling.blocker().is_none()) else {
                return !is_udp;
            };
            let granter = proxy.map(|(policy, _)| policy).or(granter);
            let culprit = |nameserver: &Nameserver| {
                to_change(case.ruling(&nameserver.server, &nameserver.server.ports[protocol]), granter)
            };
            // What ordinary policies do to a member now is checked elsewhere, against the companions that exist.
            let mut in_use = case.nameservers.iter().filter(|nameserver| nameserver.is_in_use).filter_map(culprit);
            if case.site.is_served && in_use.any(|policy| policy.dialect == Dialect::Ordinary) {
                return true;
            }
            for nameserver in &case.nameservers {
                let Some(policy) = culprit(nameserver) else { continue };
                let fault = judgement.blame(Harm::CutsPodOff, policy, case.site, nameserver.is_in_use && is_udp);
                fault.proxied_names = fault.proxied_names.or(proxy.map(|(_, names)| names));
            }
        }
        true
    }

    /// Cluster-wide policies apply to the nameserver's pods too, and some outrank its own policy.
    fn check_nameservers(&self, case: &Case<'a, '_>, judgement: &mut Judgement<'a>) {
        for Nameserver { server, is_in_use, .. } in &case.nameservers {
            let subject = &server.endpoint;
            let policies = self.applying_to(subject);
            let blocker =
                |direction, peer, port| Ruling::on(&Packet { direction, subject, peer, port }, &policies).blocker();
            let on_way_in = blocker(Direction::Ingress, case.pod, &server.ports[0]);
            let upstreams = self.host_dns.iter().map(|host| blocker(Direction::Egress, &host.endpoint, &host.ports[0]));
            let of_every_upstream: Option<Vec<_>> = upstreams.collect();
            for policy in on_way_in.into_iter().chain(of_every_upstream.into_iter().flatten()) {
                judgement.blame(Harm::CutsNameserverOff, policy, case.site, *is_in_use);
            }
        }
    }

    /// A policy that allows by DNS name learns addresses from the answers that its network plugin sees.
    fn check_learning(
        &self,
        case: &Case<'a, '_>,
        proxy: Option<(&'a Policy, &'a Value)>,
        judgement: &mut Judgement<'a>,
    ) {
        let by_name = || case.policies.iter().copied().filter(|policy| policy.allows_by_name);
        if let Some((policy, names)) = proxy {
            let needs_answers = by_name().any(|policy| policy.dialect == Dialect::Cilium);
            for unseen in case.nameservers.iter().filter(|nameserver| case.proxy_for(&nameserver.server).is_none()) {
                let fault = judgement.blame(Harm::MissesAnswers, policy, case.site, unseen.is_in_use && needs_answers);
                fault.proxied_names = fault.proxied_names.or(Some(names));
            }
        }
        for policy in by_name() {
            match policy.dialect {
                Dialect::Cilium => {}
                Dialect::Calico if self.calico_trusts(case.site) => {}
                Dialect::Calico | Dialect::Gke => _ = judgement.blame(Harm::MissesAnswers, policy, case.site, true),
                // Each network plugin has its own way to learn `domainNames`, so we cannot tell that it will fail.
                _ => _ = judgement.blame(Harm::MissesAnswers, policy, case.site, false),
            }
        }
    }

    fn calico_trusts(&self, site: &Site) -> bool {
        let service = format!("k8s-service:{}/{}", self.home.name, site.workspace.object_name);
        let mut servers = self.trusted_servers.iter().map(|server| server.strip_suffix(":53").unwrap_or(server));
        servers.any(|server| server == service || site.addresses.iter().any(|address| address == server))
    }
}

/// The policy that needs a rule, if the verdict is against the packet. `granter` is the one that gives the pod DNS.
///
/// A rule in the granter gives DNS to no pod that had none, so we choose it wherever it is tried early enough.
fn to_change<'a>(ruling: Ruling<'a>, granter: Option<&'a Policy>) -> Option<&'a Policy> {
    let blocker = ruling.blocker()?;
    let is_early_enough = |granter: &&Policy| match ruling {
        Ruling::Denied(_) => granter.precedence(blocker).is_le(),
        _ => granter.tier.order <= blocker.tier.order,
    };
    Some(granter.filter(is_early_enough).unwrap_or(blocker))
}

fn note_ordinary_policies<'a>(case: &Case<'a, '_>, judgement: &mut Judgement<'a>) {
    let is_let_through_by_another = |nameserver: &Nameserver| {
        let others = Vec::from_iter(case.policies.iter().copied().filter(|policy| policy.dialect != Dialect::Ordinary));
        let packet = case.packet(&nameserver.server, &nameserver.server.ports[0]);
        matches!(Ruling::on(&packet, &others), Ruling::Allowed(Some(_)))
            && Ruling::on(&packet, &case.policies).blocker().is_none()
    };
    let is_overruled = case.nameservers.iter().filter(|nameserver| nameserver.is_in_use).all(is_let_through_by_another);
    let ordinary = case.policies.iter().filter(|policy| policy.dialect == Dialect::Ordinary && policy.egress.isolates);
    let noted = if is_overruled { &mut judgement.overruled } else { &mut judgement.in_force };
    noted.extend(ordinary.map(|policy| policy.name.as_str()));
}
