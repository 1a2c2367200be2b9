//! Whose an address is, as one workspace's nameserver may know it.
//!
//! A pod can send a query before its kubelet has reported its address. Such an address is judged by the pods that are
//! starting and could have it:
//!
//! | Starting | Verdict | The query |
//! |---|---|---|
//! | One of this workspace | `Starting` | Is answered. This is the one way in for a stranger |
//! | Only one of another workspace | `Undecided` | Waits until the address is known |
//! | Neither | `Nobody` | Is answered |

use std::net::IpAddr;

use daemon::callers::{PodName, Question, Verdict};
use dns_gate::WorkspaceId;
use k8s_openapi::jiff::Timestamp;

use super::{Index, table::Group};
use crate::model::{caller::CallerRow, membership::Membership, pod::PodRow};

/// How many pods are looked at to tell whether the network plugin keeps to the nodes' ranges.
const SAMPLE: usize = 16;

/// What a pod is to the workspace that asks about it.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Own,
    Stranger,
    Outsider,
}

impl Index {
    /// The verdicts for the nameserver pod at `asker`, and `None` for each workspace that it does not serve.
    ///
    /// `None` as a whole if no nameserver pod has that address.
    pub(crate) fn judge_callers(
        &self,
        asker: IpAddr,
        questions: &[Question],
        now: Timestamp,
    ) -> Option<Vec<Option<Verdict>>> {
        let asker = self.nameserver_pod(self.addresses.holder(asker)?)?;
        let ranges_hold = self
            .addresses
            .running()
            .take(SAMPLE)
            .all(|pod| pod.addresses().iter().all(|own| self.is_in_range(&pod.node, *own)));
        let judge = |question: &Question| {
            let id = WorkspaceId::stored(&question.workspace);
            self.serves(asker, &id).then(|| self.verdict(&id, question.address, ranges_hold, now))
        };
        Some(questions.iter().map(judge).collect())
    }

    fn nameserver_pod(&self, pod: &CallerRow) -> Option<&PodRow> {
        let pod = self.pods.get(pod.namespace(), &pod.key.1)?;
        let is_dedicated = pod.app.as_ref().is_some_and(|app| self.workspace_of_object(app).is_some());
        (is_dedicated || pod.pool.is_some()).then_some(pod)
    }

    fn serves(&self, nameserver: &PodRow, id: &WorkspaceId) -> bool {
        match nameserver.pool {
            Some(pool) => self.claims_of(id).iter().any(|seat| seat.pool == pool),
            None => nameserver.app.as_ref().and_then(|app| self.workspace_of_object(app)).as_ref() == Some(id),
        }
    }

    /// `ranges_hold` says that pods get their addresses from their node's `podCIDRs`, which some plugins ignore.
    fn verdict(&self, id: &WorkspaceId, address: IpAddr, ranges_hold: bool, now: Timestamp) -> Verdict {
        let could_have_it = |pod: &&CallerRow| !ranges_hold || self.is_in_range(&pod.node, address);
        let is_on = |side, pod: &CallerRow| self.side(pod, id) == side;
        let mut starting = self.addresses.starting().filter(could_have_it);
        if let Some(holder) = self.addresses.holder(address) {
            return match self.side(holder, id) {
                Side::Own => Verdict::Own(self.name_of(holder)),
                Side::Outsider => Verdict::Outsider,
                // The holder may have just ended, and its address have passed to one of these.
                Side::Stranger if starting.any(|pod| !is_on(Side::Stranger, pod)) => Verdict::Undecided,
                Side::Stranger => Verdict::Stranger,
            };
        }
        if self.is_a_nodes(address, ranges_hold) {
            return Verdict::Outsider;
        }
        let candidates = Vec::from_iter(starting);
        if let Some(own) = candidates.iter().find(|pod| is_on(Side::Own, pod)) {
            return Verdict::Starting((candidates.len() == 1).then(|| self.name_of(own)));
        }
        let mut suspects = candidates.into_iter().chain(self.addresses.late_holder(address, now));
        if !suspects.any(|pod| is_on(Side::Stranger, pod)) {
            return Verdict::Nobody;
        }
        // Under Cilium a pod on the host network asks from an address that its Node need not show.
        let mut on_host_network = self.addresses.on_host_network().filter(could_have_it);
        let may_be_own = self.host.has_cilium && on_host_network.any(|pod| is_on(Side::Own, pod));
        if may_be_own { Verdict::Starting(None) } else { Verdict::Undecided }
    }

    /// A node without a range may give its pods any address.
    fn is_in_range(&self, node: &str, address: IpAddr) -> bool {
        let ranges = self.nodes.get("", node).map_or(&[][..], |node| &node.pod_cidrs);
        ranges.is_empty() || ranges.iter().any(|range| range.contains(&address))
    }

    /// Beside those that its object shows, a node has the first two of its range, for its tunnel and its bridge.
    fn is_a_nodes(&self, address: IpAddr, ranges_hold: bool) -> bool {
        let mut ranges = self.nodes.rows().flat_map(|node| &node.pod_cidrs).filter(|range| range.contains(&address));
        let bits = |address: IpAddr| match address {
            IpAddr::V4(address) => u128::from(address.to_bits()),
            IpAddr::V6(address) => address.to_bits(),
        };
        self.nodes.group_size(Group::Address(address)) > 0
            || (ranges_hold && ranges.any(|range| bits(address) - bits(range.network()) <= 1))
    }

    fn side(&self, pod: &CallerRow, id: &WorkspaceId) -> Side {
        // A nameserver with this one as its stub server would pass other workspaces' queries on.
        if self.nameserver_pod(pod).is_some() {
            return Side::Stranger;
        }
        match self.namespace(pod.namespace()).map(|namespace| &namespace.membership) {
            Some(Membership::Member(workspace, _)) if workspace.id == *id => Side::Own,
            Some(broken @ Membership::Broken(..)) if broken.broken_in(id).is_some() && self.has_served(id, pod) => {
                Side::Own
            }
            _ if self.started_as_a_member(pod, id) => Side::Own,
            Some(Membership::Member(..) | Membership::Broken(..)) => Side::Stranger,
            Some(Membership::Outsider) | None => Side::Outsider,
        }
    }

    fn has_served(&self, id: &WorkspaceId, pod: &CallerRow) -> bool {
        self.record(id).served_namespaces.as_ref().is_some_and(|served| served.contains(pod.namespace()))
    }

    /// Such a pod has the nameserver's address frozen in, and keeps it when its namespace leaves.
    fn started_as_a_member(&self, pod: &CallerRow, id: &WorkspaceId) -> bool {
        let record = self.record(id);
        let mut addresses = record.addresses.iter().flatten();
        self.has_served(id, pod)
            && addresses.any(|address| pod.asks == Some(*address))
            && record.departures.get(pod.namespace()).is_none_or(|left| pod.life.created <= *left)
    }

    /// A vcluster's pod goes by its tenant's name for it.
    fn name_of(&self, pod: &CallerRow) -> PodName {
        let (namespace, name) = &pod.key;
        match self.copies.get(namespace, name) {
            Some(copy) => PodName { namespace: copy.namespace.to_string(), name: copy.name.to_string() },
            None => PodName { namespace: namespace.clone(), name: name.clone() },
        }
    }
}

#[cfg(test)]
mod tests {
    use daemon::watch::Change;
    use dns_record::keys;
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        fixture::{Cluster, merged},
        index::Event,
        model::{labels, object::Kind},
    };

    const NAMESERVER: &str = "10.1.0.2";

    fn pod(namespace: &str, name: &str, node: &str, address: &str, changes: &Value) -> Pod {
        let addresses = Vec::from_iter(address.split_whitespace().map(|address| json!({"ip": address})));
        let metadata = json!({"namespace": namespace, "name": name, "uid": name, "labels": {"app": name}});
        merged(json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"podIPs": addresses}}), changes)
    }

    impl Cluster {
        /// Workspace `a` in `h1`, workspace `b` in `h2`, and nodes `n1` and `n2` with 10.1.0.0/24 and 10.2.0.0/24.
        fn with_two_workspaces() -> Self {
            let mut cluster = Self::new("");
            cluster.namespace("h1", "a", "shop", json!({}));
            cluster.namespace("h2", "b", "shop", json!({}));
            cluster.namespace("infra", "", "", json!({"labels": null}));
            let record = json!({keys::ADDRESSES: "10.96.0.5", keys::SERVED_NAMESPACES: "h1"});
            cluster.object(Kind::ConfigMap, "a", json!({"metadata": {"annotations": record}}));
            for number in [1, 2] {
                let node = json!({
                    "metadata": {"name": format!("n{number}")},
                    "spec": {"podCIDRs": [format!("10.{number}.0.0/24"), format!("fd00:{number}::/64")]},
                    "status": {"addresses": [{"type": "InternalIP", "address": format!("192.0.2.{number}")}]},
                });
                cluster.0.apply(Event::Node(Change::Put(merged(node, &json!({})))));
            }
            cluster.run("home", "nameserver-a", "n1", NAMESERVER);
            cluster
        }

        fn run(&mut self, namespace: &str, name: &str, node: &str, address: &str) -> &mut Self {
            self.run_with(namespace, name, node, address, &json!({}))
        }

        fn run_with(&mut self, namespace: &str, name: &str, node: &str, address: &str, changes: &Value) -> &mut Self {
            if namespace == "home" {
                self.0.apply(Event::Pod(Change::Put(pod(namespace, name, node, address, changes))));
            }
            self.0.apply(Event::AnyPod(Change::Put(pod(namespace, name, node, address, changes))));
            self
        }

        fn ask(&self, asker: &str, workspace: &str, address: &str) -> Option<Option<Verdict>> {
            let question = Question { workspace: workspace.into(), address: address.parse().unwrap() };
            self.0.judge_callers(asker.parse().unwrap(), &[question], Timestamp::UNIX_EPOCH)?.pop()
        }

        fn whose(&self, address: &str) -> Verdict {
            self.ask(NAMESERVER, "a", address).unwrap().unwrap()
        }
    }

    fn web() -> PodName {
        PodName { namespace: "h1".into(), name: "web".into() }
    }

    #[test]
    fn a_known_address_goes_by_its_pods_namespace_and_only_the_workspaces_own_pods_are_named() {
        let mut cluster = Cluster::with_two_workspaces();
        cluster.run("h1", "web", "n1", "10.1.0.5 fd00:1::5").run("h2", "web", "n1", "10.1.0.6 fd00:1::6");
        cluster.run("infra", "monitor", "n2", "10.2.0.7").run("home", "nameserver-b", "n2", "10.2.0.8");
        cluster.run_with("h2", "agent", "n2", "192.0.2.2", &json!({"spec": {"hostNetwork": true}}));
        for (address, expected) in [
            ("10.1.0.5", Verdict::Own(web())),
            ("fd00:1::5", Verdict::Own(web())),
            ("10.1.0.6", Verdict::Stranger),
            ("fd00:1::6", Verdict::Stranger),
            ("10.2.0.8", Verdict::Stranger),
            ("10.2.0.7", Verdict::Outsider),
            ("192.0.2.2", Verdict::Outsider),
            ("10.2.0.1", Verdict::Outsider),
            ("10.2.0.99", Verdict::Nobody),
        ] {
            assert_eq!(cluster.whose(address), expected, "{address}");
        }
    }

    #[test]
    fn an_unknown_address_goes_by_the_pods_that_are_starting_in_its_nodes_range() {
        let mut cluster = Cluster::with_two_workspaces();
        cluster.run("h2", "job", "n2", "");
        assert_eq!([cluster.whose("10.1.0.9"), cluster.whose("10.2.0.9")], [Verdict::Nobody, Verdict::Undecided]);
        cluster.run("h1", "web", "n1", "");
        assert_eq!(cluster.whose("10.1.0.9"), Verdict::Starting(Some(web())));
        assert_eq!(cluster.whose("10.2.0.9"), Verdict::Undecided);
        // This plugin ignores the nodes' ranges, so either pod may have any address.
        cluster.run("infra", "monitor", "n1", "172.16.0.1");
        assert_eq!(cluster.whose("10.2.0.9"), Verdict::Starting(None));
    }

    #[test]
    fn an_address_that_passes_on_is_refused_to_no_new_pod_and_opens_nothing_to_the_old() {
        let mut cluster = Cluster::with_two_workspaces();
        cluster.run("h2", "old", "n1", "10.1.0.5").run("h1", "web", "n1", "");
        assert_eq!(cluster.whose("10.1.0.5"), Verdict::Undecided);
        let younger = json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}});
        cluster.run_with("h1", "web", "n1", "10.1.0.5", &younger).run("h2", "listed-later", "n1", "10.1.0.5");
        assert_eq!(cluster.whose("10.1.0.5"), Verdict::Own(web()));

        cluster.run("h2", "forced", "n2", "10.2.0.5");
        let deleted = json!({"metadata": {"deletionTimestamp": Timestamp::UNIX_EPOCH}});
        cluster.0.apply(Event::AnyPod(Change::Gone(pod("h2", "forced", "n2", "10.2.0.5", &deleted))));
        assert_eq!(cluster.whose("10.2.0.5"), Verdict::Undecided);

        let rebooted = json!({"status": {"conditions": [{"type": "PodReadyToStartContainers", "status": "False"}]}});
        cluster.run_with("h1", "web", "n1", "10.1.0.5", &rebooted);
        assert_eq!(cluster.whose("10.1.0.77"), Verdict::Starting(Some(web())));
    }

    #[test]
    fn a_pod_keeps_its_nameserver_when_its_namespace_moves_and_a_later_one_cannot_pass_for_it() {
        let mut cluster = Cluster::with_two_workspaces();
        let record = json!({
            keys::ADDRESSES: "10.96.0.5",
            keys::SERVED_NAMESPACES: "h1",
            keys::DEPARTURES: json!({"h1": "2026-01-02T00:00:00Z"}).to_string(),
        });
        cluster.object(Kind::ConfigMap, "a", json!({"metadata": {"annotations": record}}));
        cluster.namespace("h1", "b", "data", json!({}));
        for (name, address, created) in [("web", "10.1.0.5", "2026-01-01"), ("later", "10.1.0.6", "2026-01-03")] {
            let metadata = json!({"creationTimestamp": format!("{created}T00:00:00Z")});
            let asks_a = json!({"metadata": metadata, "spec": {"dnsConfig": {"nameservers": ["10.96.0.5"]}}});
            cluster.run_with("h1", name, "n1", address, &asks_a);
        }
        assert_eq!([cluster.whose("10.1.0.5"), cluster.whose("10.1.0.6")], [Verdict::Own(web()), Verdict::Stranger]);
    }

    #[test]
    fn a_members_pod_on_the_host_network_is_answered_from_calicos_tunnel_and_from_any_address_of_ciliums() {
        let mut cluster = Cluster::with_two_workspaces();
        let annotations = json!({"projectcalico.org/IPv4VXLANTunnelAddr": "172.16.0.64"});
        let node = merged(json!({"metadata": {"name": "n3", "annotations": annotations}}), &json!({}));
        cluster.0.apply(Event::Node(Change::Put(node)));
        let agent = json!({"spec": {"hostNetwork": true, "dnsConfig": {"nameservers": ["10.96.0.5"]}}});
        cluster.run("h2", "job", "n3", "").run_with("h1", "agent", "n3", "192.0.2.3", &agent);
        assert_eq!(
            [cluster.whose("172.16.0.64"), cluster.whose("172.16.0.9")],
            [Verdict::Outsider, Verdict::Undecided]
        );
        let cilium = merged(json!({"metadata": {"name": "cilium", "labels": {"k8s-app": "cilium"}}}), &json!({}));
        cluster.0.apply(Event::NodeAgent(Change::Put(cilium)));
        assert_eq!(cluster.whose("172.16.0.9"), Verdict::Starting(None));
    }

    #[test]
    fn only_a_nameserver_may_ask_and_only_about_a_workspace_that_it_serves() {
        let mut cluster = Cluster::with_two_workspaces();
        cluster.run("h2", "nameserver-a", "n1", "10.1.0.6").run("home", "pool-0", "n1", "10.1.0.7");
        let seat = json!({"labels": {labels::POOL: "pool-0"}, "annotations": {labels::POOL_PORT: "10000"}});
        cluster.object(Kind::ConfigMap, "b", json!({"metadata": seat}));
        assert_eq!(cluster.ask("10.1.0.6", "a", "10.1.0.6"), None);
        assert_eq!(cluster.ask("192.0.2.1", "a", "10.1.0.6"), None);
        assert_eq!(cluster.ask(NAMESERVER, "b", "10.1.0.6"), Some(None));
        assert_eq!(cluster.ask("10.1.0.7", "a", "10.1.0.6"), Some(None));
        assert!(matches!(cluster.ask("10.1.0.7", "b", "10.1.0.6"), Some(Some(Verdict::Own(_)))));
    }
}
