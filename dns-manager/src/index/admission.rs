//! What the index knows of tenants' pods, and of the webhook that should have seen them.

use std::net::IpAddr;

use dns_gate::{WorkspaceDNS, WorkspaceId};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{Index, table::Group};
use crate::model::{
    flags::Feature,
    names,
    object::{Kind, Owned},
    parse::parse_all,
    pod_dns::{Asks, DnsChoice, both_spellings_agree},
    rows::GatedRow,
    snapshot::Admission,
};

impl Index {
    pub(crate) fn gated_pods(&self, namespace: &str) -> Vec<GatedRow> {
        self.gated_pods.in_namespace(namespace).map(|(_, pod)| pod.clone()).collect()
    }

    pub(crate) fn gated_count(&self) -> usize {
        self.gated_pods.rows().count()
    }

    /// One item for each gated pod. `None` for one whose namespace is no member now.
    pub(crate) fn workspaces_of_gated_pods(&self) -> impl Iterator<Item = Option<WorkspaceId>> {
        self.gated_pods.iter().map(|((namespace, _), _)| self.workspace_of_namespace(namespace))
    }

    /// Whether one of our nameservers has this address, and takes queries from any namespace.
    pub(crate) fn answers_anyone(&self, address: &str) -> bool {
        let Ok(address) = address.parse() else { return false };
        let mut services =
            self.services.group(Group::Address(address)).filter(|(key, _)| key.0 == self.sync_target.namespace);
        services.any(|((namespace, name), _)| {
            let ours = |kind| self.owned(kind, namespace, name).filter(|object| object.ours);
            ours(Kind::Service).is_some() && ours(Kind::NetworkPolicy).is_none_or(|policy| policy.live.admits_anyone())
        })
    }

    /// Whether an address is a workspace's nameserver's, under this manager or another.
    pub(crate) fn is_nameserver(&self, address: &str) -> bool {
        let Ok(address) = address.parse() else { return false };
        self.services.group(Group::Address(address)).any(|(_, service)| service.is_nameserver)
    }

    /// Whether a pod of the member `name` gets the same Services under its host namespace as under that name.
    pub(crate) fn both_spellings_agree(&self, id: &WorkspaceId, name: &str, host_namespace: &str) -> bool {
        let services = self.services.in_namespace(host_namespace).map(|(service, _)| service.as_str());
        both_spellings_agree(&self.record(id).entries, name, host_namespace, services)
    }

    fn webhook(&self) -> Option<&Owned> {
        self.owned(Kind::MutatingWebhookConfiguration, "", &names::webhook_configuration(&self.sync_target.namespace))
    }

    pub(crate) fn admission(&self) -> Admission {
        if !self.flags.enables(Feature::Admission) {
            Admission::Off
        } else if !self.runs(Feature::Admission) {
            Admission::Retired
        } else if self.may_admit && self.webhook().is_some() {
            Admission::On
        } else {
            Admission::Missing
        }
    }

    pub(super) fn webhook_selector(&self) -> Option<LabelSelector> {
        self.webhook()?.live.field("/webhooks/0/namespaceSelector")
    }

    /// How a pod of this workspace fails to ask its nameserver, if it does.
    pub(super) fn fault_of(&self, choice: &DnsChoice, nameservers: &[IpAddr]) -> Option<Asks> {
        let is_host_dns = |address| self.host.dns_addresses.iter().any(|server| server.ip() == address);
        choice.asks(nameservers, is_host_dns).filter(|asks| *asks != Asks::ItsNameserver)
    }

    /// The pods of a member namespace that want cluster DNS, and do not ask `nameservers`.
    pub(super) fn unserved_in<'a>(
        &'a self,
        namespace: &'a str,
        nameservers: &'a [IpAddr],
    ) -> impl Iterator<Item = (&'a String, Asks)> {
        let pods = (!self.keeps_coredns(namespace)).then(|| self.dns_choices.in_namespace(namespace));
        pods.into_iter().flatten().filter_map(|(pod, choice)| Some((pod, self.fault_of(choice, nameservers)?)))
    }

    /// The pods that were given another name than `name` for their namespace.
    pub(super) fn renamed_in<'a>(&'a self, namespace: &'a str, name: &'a str) -> impl Iterator<Item = &'a String> {
        let renamed =
            self.dns_choices.in_namespace(namespace).filter(|(_, choice)| choice.searches_a_former_name(name));
        renamed.map(|(pod, _)| pod)
    }

    /// One item for each pod of any workspace that does not ask its nameserver.
    pub(crate) fn unserved_pods(&self) -> Vec<Asks> {
        let mut unserved = Vec::new();
        for resource in self.resources() {
            let nameservers = nameservers_of(resource);
            for namespace in resource.status.iter().flat_map(|status| status.namespaces.keys()) {
                unserved.extend(self.unserved_in(namespace, &nameservers).map(|(_, asks)| asks));
            }
        }
        unserved
    }
}

pub(super) fn nameservers_of(resource: &WorkspaceDNS) -> Vec<IpAddr> {
    parse_all(resource.status.iter().flat_map(|status| &status.nameservers))
}
