//! What the mapping and the cluster's objects say of one name. No I/O.

use std::collections::BTreeSet;

use dns_gate::WorkspaceDNS;
use dns_mapping::{
    Entry, HostPattern, HostTarget, Listing, Local, Lookup, OutsideMode, Route, Settings, Via, View, WorkspaceName,
    Zone, find_host, is_label,
};
use dns_record::DarkNames;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    preview::{self, Base},
    settings::FLEET,
    step::{Likelihood, Step},
};
use crate::{
    diagnose::{
        finding::{Finding, some_of},
        share::ServiceName,
    },
    model::{
        labels::{NAME, NAMESPACE},
        layers::Layers,
        membership::Source,
        names::CLUSTER_DNS,
        problem::Reason,
        rows::ServiceRow,
    },
};

/// The host's Service that a name leads to.
pub(super) struct HostService {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) found: Option<Service>,
    pub(super) serving: bool,
    /// The hostnames of its endpoints that are not ready.
    pub(super) unready: Vec<String>,
}

pub(super) struct Tracer<'a> {
    pub(super) resource: &'a WorkspaceDNS,
    pub(super) view: &'a View,
    pub(super) settings: &'a Settings,
    pub(super) layers: Layers<'a>,
    pub(super) base: &'a Base,
    pub(super) dark: &'a DarkNames,
    pub(super) source: Source,
}

impl Tracer<'_> {
    /// The namespace and name of the Service that [`Self::trace`] needs to be told about.
    pub(super) fn service_behind(&self, name: &WorkspaceName) -> Option<(String, String)> {
        let stand_in = self.host(name).and_then(|(_, target)| self.name_of(target));
        let Route::Cluster(lookup) = self.view.route(stand_in.as_ref().unwrap_or(name)) else { return None };
        let (namespace, service) = self.view.service_of(&lookup.host_name)?;
        (is_label(namespace) && is_label(service)).then(|| (namespace.into(), service.into()))
    }

    fn host(&self, name: &WorkspaceName) -> Option<(&HostPattern, &HostTarget)> {
        if self.view.zone_of(name).is_some() { None } else { find_host(&self.settings.hosts, name) }
    }

    /// The full name of the Service that an entry of `hosts` leads to, if it leads to one.
    fn name_of(&self, target: &HostTarget) -> Option<WorkspaceName> {
        let HostTarget::Service(service) = target else { return None };
        format!("{service}.svc.{}", self.view.zone).parse().ok()
    }

    pub(super) fn trace(&self, name: &WorkspaceName, service: Option<HostService>) -> Step {
        let Some((pattern, target)) = self.host(name) else { return self.trace_route(name, service) };
        let of_service = self.name_of(target).map(|name| self.trace_route(&name, service));
        let own_origin = self.layers.origin("hosts", Some(&pattern.to_string()));
        let origin = own_origin.or_else(|| self.base.origin_of_host(&pattern.to_string())).unwrap_or(FLEET.into());
        let route =
            format!("answered from hosts[{pattern}], which leads to {} (from {origin})", target.items().join(", "));
        let step = of_service.unwrap_or(Step { expected: true, ..Step::default() });
        Step { name: name.to_string(), route, likelihood: Likelihood::ExistingService, ..step }
    }

    /// Says which entry of `outside.allow` lets an outside name through, or that none does.
    fn consult_list(&self, step: &mut Step, name: &WorkspaceName) {
        let origin = self.layers.origin("outside", None).unwrap_or("an annotation that cannot be used".into());
        let entry = match self.settings.listing(name) {
            Listing::NotNeeded => return,
            Listing::Listed(entry) => format!("{entry} in outside.allow"),
            Listing::Unlisted(OutsideMode::Audit) => "none in outside.allow, so the mode Enforce would deny it".into(),
            Listing::Unlisted(OutsideMode::Enforce) => {
                step.route = "outside the cluster zone, and denied".into();
                let fault = format!("no entry of outside.allow covers {name}");
                step.fault = Some(Finding::error(Reason::NameDenied, fault, format!("add it to the list in {origin}")));
                "none in outside.allow".into()
            }
        };
        step.entry = Some(entry);
        step.origin = Some(origin);
    }

    fn trace_route(&self, name: &WorkspaceName, service: Option<HostService>) -> Step {
        let mut step = Step { name: name.to_string(), ..Step::default() };
        let depth = |zone: &Zone| name.iter().len() - zone.name().iter().len();
        let likelihood = |zone| {
            let below_zone = Vec::from_iter(name.iter().take(depth(zone)));
            if matches!(below_zone[..], [_, _, b"svc"]) { Likelihood::ServiceName } else { Likelihood::Accident }
        };
        match self.view.route(name) {
            Route::Outside if self.view.hidden_zone(name).is_some() && !self.settings.has_own_stub_zone(name) => {
                step.route =
                    "hidden, since it holds every tenant's exported Services; a stub zone would open it".into();
                step.likelihood = Likelihood::Outside;
            }
            Route::Outside => {
                let stub = self.settings.stub_zone(name);
                let servers = stub.map_or("the host's DNS".into(), |zone| format!("the servers of stub zone {zone}"));
                step.route = format!("outside the cluster zone, so forwarded to {servers}");
                step.likelihood = Likelihood::Outside;
                self.consult_list(&mut step, name);
            }
            Route::Local(Local::Hidden, zone) => {
                step.likelihood = likelihood(zone);
                // `svc` or `pod` is the label next to the zone, and the namespace is the one before it.
                let namespace = name.iter().nth(depth(zone).saturating_sub(2)).unwrap_or_default();
                self.hide(
                    &mut step,
                    &namespace.escape_ascii().to_string(),
                    ServiceName::hidden_behind(name, self.view),
                );
            }
            Route::Local(Local::Impossible, _) => step.route = "no cluster has a name of this form".into(),
            Route::Local(local, _) => {
                step.route = "answered by the nameserver itself".into();
                step.expected = local != Local::Empty;
            }
            Route::Cluster(lookup) => {
                step.likelihood = likelihood(lookup.zone);
                self.follow(&mut step, &lookup, service.as_ref().and_then(|service| service.found.as_ref()));
                if let Some(service) = service {
                    let is_of_base = self.base.namespaces.contains_key(&service.namespace);
                    inspect(&mut step, service, is_of_base);
                    if let Some(fault) = self.hidden_target(&step) {
                        step.fault = Some(fault);
                    }
                }
            }
        }
        let is_missing = |fault: &Finding| {
            [Reason::MissingService, Reason::UnmappedNamespace, Reason::UnmappedService]
                .into_iter()
                .any(|reason| fault.is(reason))
        };
        if step.fault.as_ref().is_some_and(is_missing)
            && let Some(darkness) = self.darkness(name)
        {
            step.route = "dark, so that it does not lead to the base's Service".into();
            step.origin = step.origin.and(Some("the preview itself".into()));
            step.likelihood = Likelihood::ExistingService;
            step.fault = Some(darkness);
        }
        step
    }

    /// The nameserver follows an ExternalName in the workspace's terms, where its target may be hidden.
    fn hidden_target(&self, step: &Step) -> Option<Finding> {
        let target = step.alias_for.as_ref()?;
        let hidden = ServiceName::hidden_behind(target, self.view)?;
        let fault = format!("{} is an ExternalName for {target}, which is hidden, so it has no address", step.name);
        let remedy = hidden.remedy(&self.resource.name_any());
        Some(Finding::error(Reason::ExternalNameHidden, fault, remedy).adding(hidden.share()))
    }

    fn darkness(&self, name: &WorkspaceName) -> Option<Finding> {
        let status = self.resource.status.as_ref().filter(|status| status.base.is_some())?;
        let text = name.to_string();
        let mut labels = text.strip_suffix(&format!(".svc.{}.", self.view.zone))?.rsplit('.');
        let namespace = labels.next()?;
        let service = labels.next()?;
        // A pod may also ask by its host namespace's name.
        let namespace = status.namespaces.get(namespace).map_or(namespace, String::as_str);
        preview::darkness(&format!("{service}.{namespace}"), self.layers, self.dark)
    }

    fn hide(&self, step: &mut Step, namespace: &str, service: Option<ServiceName>) {
        let known = namespaces(self.view);
        let share = service.map_or(format!("`{namespace}: {namespace}`"), |service| format!("`{service}: {service}`"));
        let (cause, why, remedy) = if self.source == Source::Vcluster {
            let (cause, why) = if known.contains(namespace) {
                (Reason::UnmappedService, format!("the vcluster has copied no such Service of namespace {namespace}"))
            } else {
                (Reason::UnmappedNamespace, format!("the vcluster has copied nothing of a namespace {namespace}"))
            };
            let remedy = format!(
                "correct the name, create the Service in the vcluster, or for one of the host's add {share} to \
                 spec.shares"
            );
            (cause, why, remedy)
        } else if known.contains(namespace) {
            let why = format!("namespace {namespace} is mapped only Service by Service, and no entry has this one");
            let remedy = format!(
                "correct the name, give the host's Service the labels {NAME} and {NAMESPACE}, \
                 or add {share} to spec.shares"
            );
            (Reason::UnmappedService, why, remedy)
        } else {
            let workspace = self.resource.spec.workspace.clone().unwrap_or_else(|| self.resource.name_any());
            let remedy = format!(
                "make its host namespace a member of workspace {workspace} under that name, \
                 or add {share} to spec.shares; mapped now: {}",
                some_of(known)
            );
            (Reason::UnmappedNamespace, format!("the mapping has no namespace {namespace}"), remedy)
        };
        step.fault = Some(Finding::error(cause, format!("{} is hidden: {why}", step.name), remedy));
        step.route = format!("hidden: {why}");
    }

    fn follow(&self, step: &mut Step, lookup: &Lookup<'_>, service: Option<&Service>) {
        let (route, entry) = match lookup.via {
            Via::Entry(entry) => ("mapped", Some(entry)),
            Via::HostName(entry) => ("the host's name for something mapped, so asked as it is", Some(entry)),
            Via::Unmapped => ("outside the mapping, and forwarded because unmapped is Forward", None),
        };
        step.route = route.into();
        step.entry = entry.map(Entry::to_string);
        let service = service.map(|service| ServiceRow::under(self.source, service.clone()));
        step.origin = entry.map(|entry| self.origin(entry, service.as_ref()));
        step.host_name = Some(lookup.host_name.to_string());
    }

    /// Where an entry came from.
    fn origin(&self, entry: &Entry, service: Option<&ServiceRow>) -> String {
        let name = entry.workspace();
        let host = entry.host();
        let status = self.resource.status.as_ref();
        let own_name = status.and_then(|status| status.namespaces.get(host.namespace()));
        let is_claimed = service.is_some_and(|service| service.claim == Some(Ok(entry.clone())));
        let is_shared = |(name, host): (&String, &String)| Entry::new(name, host).as_ref() == Ok(entry);
        if is_claimed && (own_name.is_some() || status.is_none_or(|status| status.base.is_none())) {
            let marks = if self.source == Source::Vcluster { "vcluster's marks on" } else { "the labels of" };
            format!("{marks} Service {host}")
        } else if own_name.is_some_and(|own| own == name.namespace()) && name.service() == host.service() {
            format!("member namespace {}", host.namespace())
        } else if self.layers.merged().shares.iter().any(is_shared) {
            self.layers.origin("shares", Some(name.as_str())).unwrap_or_default()
        } else if let Some(base) = status.and_then(|status| status.base.as_ref())
            && self.base.namespaces.contains_key(host.namespace())
        {
            format!("the base, workspace {base}")
        } else if service.is_some_and(|service| service.api_server_of.is_some()) {
            "the Service of the workspace's syncer".into()
        } else if name.as_str() == CLUSTER_DNS {
            "the workspace's own nameserver".into()
        } else {
            "the fleet's shares".into()
        }
    }
}

/// The workspace's namespaces in the mapping.
pub(super) fn namespaces(view: &View) -> BTreeSet<&str> {
    view.mapping.entries().iter().map(|entry| entry.workspace().namespace()).collect()
}

fn inspect(step: &mut Step, HostService { namespace, name, found, serving, unready }: HostService, is_of_base: bool) {
    let shown = format!("{namespace}/{name}");
    let Some(spec) = found.and_then(|service| service.spec) else {
        step.service = Some(format!("{shown} does not exist"));
        let message = format!("{} maps to Service {shown}, which does not exist", step.name);
        let place = if is_of_base { " in the preview's own namespace, or in the base for all previews" } else { "" };
        let remedy =
            format!("create it{place}, or correct the name; `kubectl -n {namespace} get services` lists what is there");
        step.fault = Some(Finding::error(Reason::MissingService, message, remedy));
        return;
    };
    // Whether an endpoint or a port below the Service exists is for the host's DNS to say.
    let names_the_service = step.likelihood == Likelihood::ServiceName;
    step.likelihood = Likelihood::ExistingService;
    if let Some(target) = spec.external_name {
        step.alias_for = target.parse().ok();
        step.service =
            Some(format!("{shown} is an ExternalName for {target}, which is a name in the workspace's terms"));
        let remedy = format!("run `dns-manager explain` for {}.", target.trim_end_matches('.'));
        step.fault = Some(Finding::warning(Reason::ExternalName, format!("{} depends on {target}", step.name), remedy));
        return;
    }
    let headless = spec.cluster_ip.as_deref() == Some("None");
    step.service = Some(format!("{shown} exists, {} ready endpoints", if serving { "with" } else { "without" }));
    step.expected = (serving || !headless) && names_the_service;
    if let Some(pod) =
        unready.iter().find(|hostname| !names_the_service && step.name.starts_with(&format!("{hostname}.")))
    {
        let fault = format!("{} has no address until pod {pod} is ready, not even for that pod itself", step.name);
        let remedy = format!("set publishNotReadyAddresses on Service {shown}");
        step.fault = Some(Finding::error(Reason::EndpointNotReady, fault, remedy));
    } else if !serving {
        let effect = if headless { "the name has no records" } else { "the name resolves but connections fail" };
        let message = format!("Service {shown} has no ready endpoints, so {effect}");
        let remedy = format!("check its selector, and the readiness of its pods in namespace {namespace}");
        step.fault = Some(Finding::error(Reason::NoReadyEndpoints, message, remedy));
    }
}
