//! The names that a workspace needs and does not see: the targets of its ExternalNames and of its `hosts`, and the
//! Services that a candidate's pods name in their settings.

mod mentions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use daemon::list;
use dns_gate::WorkspaceId;
use dns_mapping::{HostTarget, Mapping, Route, Unmapped, View, WorkspaceName, Zone};
use dns_record::Record;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::{ResourceExt, api::ListParams};

use self::mentions::Form;
pub(super) use self::mentions::Mentions;
use super::scope::{Scope, Site};
use crate::{
    diagnose::{
        Cluster,
        finding::{Finding, merged},
        share::ServiceName,
    },
    model::{flags::Flags, labels, names::CLUSTER_DNS, problem::Reason},
};

/// Every Service of the host, with its target if it is an ExternalName.
type Services = BTreeMap<ServiceName, Option<WorkspaceName>>;

pub(super) async fn check(
    cluster: &Cluster,
    flags: &Flags,
    scope: &Scope,
    mentions: &Mentions,
) -> anyhow::Result<Vec<Finding>> {
    let row = |service: Service| {
        let name = ServiceName::new(&service.namespace()?, &service.name_any())?;
        Some((name, service.spec.and_then(|spec| spec.external_name?.parse().ok())))
    };
    let services = Services::from_iter(list::filter_map(&cluster.all(), ListParams::default(), row).await?);
    let record = |configmap: ConfigMap| {
        Some((configmap.name_any(), Record::read(&configmap.metadata, configmap.data.unwrap_or_default())))
    };
    let of_workspaces = ListParams::default().labels(labels::WORKSPACE);
    let records = list::filter_map(&cluster.within(&cluster.sync_target), of_workspaces, record).await?;
    Ok(findings(scope, &BTreeMap::from_iter(records), &flags.nameserver.host_zone.parse()?, &services, mentions))
}

/// `records` are by the name of their ConfigMap.
fn findings(
    scope: &Scope,
    records: &BTreeMap<String, Record>,
    host_zone: &Zone,
    services: &Services,
    mentions: &Mentions,
) -> Vec<Finding> {
    let mut workspaces = BTreeMap::<(bool, &WorkspaceId), Vec<(&String, &Site)>>::new();
    for (namespace, site) in &scope.sites {
        workspaces.entry((site.is_marked, &site.workspace.id)).or_default().push((namespace, site));
    }
    let aliases = Vec::from_iter(services.iter().filter_map(|(name, target)| Some((name, target.as_ref()?))));
    let mut findings = Vec::new();
    for sites in workspaces.values() {
        let Some((_, first)) = sites.first() else { continue };
        let record = records.get(&first.workspace.object_name).filter(|_| first.is_marked);
        let workspace = Workspace { view: view(sites, first, record, host_zone), first, scope, services };
        let hides_now =
            first.settings.server.unmapped == Unmapped::Hide && sites.iter().any(|(_, site)| site.is_served);
        if hides_now || sites.iter().any(|(_, site)| site.is_candidate) {
            let hidden = workspace.hidden_targets(&aliases);
            findings.extend(hidden.into_iter().map(|finding| finding.only_warning_if(!hides_now)));
        }
        for (namespace, site) in sites {
            let mentioned = mentions.found.get(*namespace).into_iter().flatten();
            let hidden = mentioned.filter(|((name, form), _)| workspace.loses(name, *form, site));
            findings.extend(hidden.map(|((name, _), found_in)| workspace.for_mention(name).about(found_in)));
        }
    }
    merged(findings)
}

/// What a workspace sees once its candidates have joined, and all else is hidden.
fn view(sites: &[(&String, &Site)], first: &Site, record: Option<&Record>, host_zone: &Zone) -> View {
    let shares = first.settings.shares.iter().map(|share| (share.workspace().as_str(), share.host().as_str()));
    let own = sites.iter().map(|(namespace, site)| (site.name.as_str(), namespace.as_str()));
    let published =
        record.into_iter().flat_map(|record| &record.entries).map(|(name, host)| (name.as_str(), host.as_str()));
    // Of two entries for one name, the later stays.
    let entries = BTreeMap::from_iter(shares.chain(own).chain(published));
    let own_namespaces = record.map(Record::own_namespaces_text).unwrap_or_default();
    let mapping = Mapping::parse(entries).0.with_own_namespaces(&own_namespaces);
    View { unmapped: Unmapped::Hide, ..View::new(mapping, &first.settings.server, host_zone.clone()) }
}

/// One workspace under examination.
struct Workspace<'a> {
    view: View,
    /// Any of its namespaces, for what they have in common.
    first: &'a Site,
    scope: &'a Scope,
    services: &'a Services,
}

impl Workspace<'_> {
    /// The nameserver follows an ExternalName in the workspace's terms, even one that is shared or is the base's.
    fn hidden_targets(&self, aliases: &[(&ServiceName, &WorkspaceName)]) -> Vec<Finding> {
        let visible = BTreeSet::from_iter(self.view.mapping.entries().iter().map(|entry| entry.host().as_str()));
        let mut findings = Vec::new();
        for (alias, target) in aliases {
            if (visible.contains(alias.namespace.as_str()) || visible.contains(alias.to_string().as_str()))
                && let Some(hidden) = ServiceName::hidden_behind(target, &self.view)
            {
                let finding = self.for_target(Reason::ExternalNameHidden, &hidden, "these ExternalName Services");
                findings.push(finding.about([format!("{}/{}", alias.namespace, alias.service)]));
            }
        }
        for (pattern, target) in &self.first.settings.server.hosts {
            if let HostTarget::Service(service) = target
                && let Ok(name) = format!("{service}.svc.{}", self.view.zone).parse()
                && let Some(hidden) = ServiceName::hidden_behind(&name, &self.view)
                && self.services.contains_key(&hidden)
            {
                findings.push(self.for_target(Reason::HostsTargetHidden, &hidden, "these hosts").about([pattern]));
            }
        }
        findings
    }

    /// Whether a name that a pod of `place` has would lead nowhere.
    fn loses(&self, name: &ServiceName, form: Form, site: &Site) -> bool {
        let exists = self.services.contains_key(name);
        if (form == Form::Short && !exists) || name.to_string() == CLUSTER_DNS {
            return false;
        }
        let zone = if form == Form::Full { &self.view.host_zone } else { &self.view.zone };
        let Ok(asked) = format!("{name}.svc.{zone}").parse::<WorkspaceName>() else { return false };
        let Route::Cluster(lookup) = self.view.route(&asked) else { return true };
        // The workspace may give a host namespace's name to one of its own, which lacks the Service.
        let reached = self
            .view
            .service_of(&lookup.host_name)
            .and_then(|(namespace, service)| ServiceName::new(namespace, service));
        exists && !site.is_served && !reached.is_some_and(|reached| self.services.contains_key(&reached))
    }

    fn for_target(&self, reason: Reason, hidden: &ServiceName, what: &str) -> Finding {
        let id = self.first.workspace.id.as_str();
        let fault = format!("{}, so {what} have no address in workspace {id}", self.describe(hidden));
        let finding = Finding::error(reason, fault, hidden.remedy(id)).adding(hidden.share());
        finding.only_warning_if(!self.services.contains_key(hidden))
    }

    fn for_mention(&self, hidden: &ServiceName) -> Finding {
        let remedy = format!(
            "have namespace {} join the same workspace under that name, or add this to the workspace's settings or to \
             the chart value defaults",
            hidden.namespace
        );
        let fault = format!("{}, and is named in", self.describe(hidden));
        Finding::warning(Reason::NameHidden, fault, remedy).adding(hidden.share())
    }

    /// A tenant chooses these names, so an operator must know whose Service a share would show.
    fn describe(&self, hidden: &ServiceName) -> String {
        let owner = self.scope.sites.get(&hidden.namespace).filter(|site| site.is_marked);
        match owner.map(|site| &site.workspace.id) {
            _ if !self.services.contains_key(hidden) => format!("{hidden} is not shared, nor a Service of the host"),
            Some(owner) => format!("{hidden}, which belongs to workspace {owner}, is not shared"),
            None => format!("{hidden} is not shared"),
        }
    }
}
