//! One name of the search path: where it leads, and what is there.

use std::fmt;

use dns_mapping::{Entry, Local, Lookup, Route, Via, WorkspaceName, parse_stub_zone};
use hickory_proto::{
    op::{Message, ResponseCode},
    rr::RecordType,
};
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::api::ListParams;
use serde::Serialize;

use crate::{
    WorkspaceDNS,
    diagnose::{Cluster, Finding, Severity, nameserver::Nameserver, some_of},
    index::rows::{ServiceRow, SliceRow},
    labels,
    plan::pod_template::flag,
};

pub(super) const HOST_DISAGREES: &str = "HostDisagrees";

/// How likely a name is to be the one that was meant.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likelihood {
    #[default]
    Accident,
    Outside,
    ServiceName,
    ExistingService,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Step {
    name: String,
    route: String,
    entry: Option<String>,
    origin: Option<String>,
    host_name: Option<String>,
    service: Option<String>,
    /// The running nameserver's code and answers.
    code: Option<String>,
    answers: Vec<String>,
    #[serde(skip)]
    pub(super) likelihood: Likelihood,
    /// What the cluster's objects say against this name.
    #[serde(skip)]
    fault: Option<Finding>,
    /// Whether those objects say that it has records.
    #[serde(skip)]
    expected: bool,
}

impl Step {
    pub(super) async fn explain(
        cluster: &Cluster,
        resource: &WorkspaceDNS,
        nameserver: &Nameserver,
        name: &WorkspaceName,
    ) -> anyhow::Result<Self> {
        let mut step = Self { name: name.to_string(), ..Self::default() };
        let view = &nameserver.view;
        let depth = |zone: &dns_mapping::Zone| name.iter().len() - zone.name().iter().len();
        match view.route(name) {
            Route::Outside => {
                let stubs = flag(&nameserver.args, "stub-zone")
                    .flat_map(parse_stub_zone)
                    .map(|(zone, _)| zone)
                    .filter(|zone| zone.contains(name));
                let server = stubs
                    .max_by_key(|zone| zone.name().len())
                    .map_or("the host's DNS".into(), |zone| format!("the servers of stub zone {zone}"));
                step.route = format!("outside the cluster zone, so forwarded to {server}");
                step.likelihood = Likelihood::Outside;
            }
            Route::Local(Local::Hidden, zone) => {
                // `svc` or `pod` is the label next to the zone, and the namespace is the one before it.
                let namespace =
                    String::from_utf8_lossy(name.iter().nth(depth(zone).saturating_sub(2)).unwrap_or_default())
                        .into_owned();
                step.hide(resource, nameserver, &namespace);
                step.likelihood = if depth(zone) == 3 { Likelihood::ServiceName } else { Likelihood::Accident };
            }
            Route::Local(Local::Impossible, _) => step.route = "no cluster has a name of this form".into(),
            Route::Local(local, _) => {
                step.route = "answered by the nameserver itself".into();
                step.expected = local != Local::Empty;
            }
            Route::Cluster(lookup) => {
                step.likelihood = if depth(lookup.zone) == 3 { Likelihood::ServiceName } else { Likelihood::Accident };
                step.follow(cluster, resource, nameserver, &lookup).await?;
            }
        }
        Ok(step)
    }

    fn hide(&mut self, resource: &WorkspaceDNS, nameserver: &Nameserver, namespace: &str) {
        let entries = nameserver.view.mapping.entries();
        let has_services = entries.iter().any(|entry| entry.workspace().namespace() == namespace);
        let (cause, why) = if has_services {
            (
                "UnmappedService",
                format!("namespace {namespace} is mapped only Service by Service, and no entry has this one"),
            )
        } else {
            ("UnmappedNamespace", format!("the mapping has no namespace {namespace}"))
        };
        let known: std::collections::BTreeSet<_> =
            entries.iter().map(|entry| entry.workspace().namespace().to_owned()).collect();
        let workspace = resource.spec.workspace.as_ref().or(resource.metadata.name.as_ref()).map_or("", String::as_str);
        let remedy = format!(
            "make its host namespace a member of workspace {workspace} under that name, or add it to spec.shares; mapped now: {}",
            some_of(&known)
        );
        self.fault = Some(Finding::error(cause, format!("{} is hidden: {why}", self.name), remedy));
        self.route = format!("hidden: {why}");
    }

    async fn follow(
        &mut self,
        cluster: &Cluster,
        resource: &WorkspaceDNS,
        nameserver: &Nameserver,
        lookup: &Lookup<'_>,
    ) -> anyhow::Result<()> {
        let (route, entry) = match lookup.via {
            Via::Entry(entry) => ("mapped", Some(entry)),
            Via::HostName(entry) => ("the host's name for something mapped, so asked as it is", Some(entry)),
            Via::Unmapped => ("outside the mapping, and forwarded because unmapped is Forward", None),
        };
        (self.route, self.entry, self.host_name) =
            (route.into(), entry.map(Entry::to_string), Some(lookup.host_name.to_string()));
        let place = nameserver
            .view
            .service_of(&lookup.host_name)
            .filter(|(namespace, name)| dns_mapping::is_label(namespace) && dns_mapping::is_label(name));
        let service = match place {
            Some((namespace, name)) => cluster.within::<Service>(namespace).get_opt(name).await?,
            None => None,
        };
        self.origin = entry.map(|entry| origin(entry, resource, service.clone().map(ServiceRow::from).as_ref()));
        let Some((namespace, name)) = place else { return Ok(()) };

        let shown = format!("{namespace}/{name}");
        let Some(spec) = service.and_then(|service| service.spec) else {
            self.service = Some(format!("{shown} does not exist"));
            let remedy =
                format!("create it, or correct the name; `kubectl -n {namespace} get services` lists what is there");
            self.fault = Some(Finding::error(
                "MissingService",
                format!("{} maps to Service {shown}, which does not exist", self.name),
                remedy,
            ));
            return Ok(());
        };
        let names_service =
            std::mem::replace(&mut self.likelihood, Likelihood::ExistingService) == Likelihood::ServiceName;
        if let Some(target) = spec.external_name {
            self.service =
                Some(format!("{shown} is an ExternalName for {target}, which is a name in the workspace's terms"));
            let remedy = format!("run `dns-manager explain` for {}.", target.trim_end_matches('.'));
            self.fault = Some(Finding::warning("ExternalName", format!("{} depends on {target}", self.name), remedy));
            return Ok(());
        }
        let slices = cluster
            .within::<EndpointSlice>(namespace)
            .list(&ListParams::default().labels(&format!("{}={name}", labels::SERVICE_NAME)))
            .await?;
        let serving = slices.into_iter().filter_map(SliceRow::new).any(|slice| slice.serving);
        let headless = spec.cluster_ip.as_deref() == Some("None");
        self.service = Some(format!("{shown} exists, {} ready endpoints", if serving { "with" } else { "without" }));
        // Whether an endpoint or a port below the Service exists is for the host's DNS to say.
        self.expected = (serving || !headless) && names_service;
        if !serving {
            let effect =
                if headless { "so the name has no records" } else { "so the name resolves but connections fail" };
            let remedy = format!("check its selector, and the readiness of its pods in namespace {namespace}");
            self.fault = Some(Finding::error(
                "NoReadyEndpoints",
                format!("Service {shown} has no ready endpoints, {effect}"),
                remedy,
            ));
        }
        Ok(())
    }

    pub(super) fn record(&mut self, reply: Option<Message>) {
        let Some(reply) = reply else { return };
        self.code = Some(match reply.response_code {
            ResponseCode::NoError if reply.answers.is_empty() => "NODATA".into(),
            code => format!("{code:?}").to_uppercase(),
        });
        self.answers = reply
            .answers
            .iter()
            .map(|record| format!("{} {}", record.record_type(), record.data).replace(char::is_control, " "))
            .collect();
    }

    pub(super) fn ends_search(&self) -> bool {
        if self.code.is_some() { !self.answers.is_empty() } else { self.expected }
    }

    pub(super) fn verdict(&self, kind: RecordType) -> Finding {
        let name = &self.name;
        match (&self.fault, self.code.as_deref()) {
            (_, Some(code)) if self.expected && !["NOERROR", "NODATA"].contains(&code) => {
                let message = format!(
                    "{name} should resolve, but the nameserver gets {code} for {}",
                    self.host_name.as_deref().unwrap_or(name)
                );
                Finding::error(
                    HOST_DISAGREES,
                    message,
                    "check the host's DNS, and that the chart value hostZone is its cluster domain",
                )
            }
            (Some(fault), _) if fault.severity == Severity::Error => fault.clone(),
            _ if !self.answers.is_empty() => {
                Finding::ok("Resolves", format!("{name} gives {}", some_of(&self.answers)))
            }
            (Some(fault), Some(_)) => Finding { severity: Severity::Error, ..fault.clone() },
            (_, Some("NODATA")) => {
                Finding::error("NoSuchType", format!("{name} exists, but has no {kind} record"), "ask for another type")
            }
            (_, Some(code)) => Finding::error(
                "NoSuchName",
                format!("no name on the search path resolves; {name} gives {code}"),
                "check the spelling, and --from",
            ),
            (_, None) => Finding::warning(
                "NotAsked",
                format!("no running nameserver could be asked for {name}"),
                "mend any fault above",
            ),
        }
    }
}

/// Where an entry came from.
fn origin(entry: &Entry, resource: &WorkspaceDNS, service: Option<&ServiceRow>) -> String {
    let (name, host) = (entry.workspace().as_str(), entry.host().as_str());
    if resource.status.as_ref().is_some_and(|status| status.namespaces.get(host).is_some_and(|own| own == name)) {
        format!("member namespace {host}")
    } else if service.is_some_and(|service| service.claim == Some(Ok(entry.clone()))) {
        format!("the labels of Service {host}")
    } else if resource.spec.shares.iter().any(|(name, host)| Entry::new(name, host).as_ref() == Ok(entry)) {
        "the WorkspaceDNS's spec.shares".into()
    } else {
        "the fleet's shares".into()
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n  route      {}", self.name, self.route)?;
        let entry =
            self.entry.as_ref().zip(self.origin.as_ref()).map(|(entry, origin)| format!("{entry} (from {origin})"));
        let answer = self.code.as_ref().map(|code| format!("{code} {}", some_of(&self.answers)).trim_end().to_owned());
        let lines =
            [("entry", &entry), ("host name", &self.host_name), ("Service", &self.service), ("answer", &answer)];
        lines
            .into_iter()
            .try_for_each(|(title, text)| text.iter().try_for_each(|text| writeln!(f, "  {title:<11}{text}")))
    }
}
