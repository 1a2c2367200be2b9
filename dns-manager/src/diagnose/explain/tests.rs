//! The cause that `explain` names, from plain objects and scripted answers.

use dns_mapping::{Mapping, View};
use serde_json::Value;

use super::*;

/// Namespace `shop` has the Services `web`, `idle`, `alias` and `route`. The nameserver gives `code` for `reached`
/// and NXDOMAIN for any other name.
fn causes(settings: &str, name: &str, reached: &str, code: &str) -> String {
    let settings = dns_mapping::Settings::default().with_json(settings).unwrap();
    let mapping = Mapping::parse([("shop", "h1"), ("api.flat", "api-x.h2")]).0;
    let view = View { mapping, unmapped: settings.unmapped, ..View::default() };
    let resource = WorkspaceDNS::new("a", Default::default());
    let layers = Layers { resource: &resource.spec, annotation: None, profile: None };
    let tracer = Tracer {
        resource: &resource,
        view: &view,
        settings: &settings,
        layers,
        base: &Default::default(),
        dark: &Default::default(),
        source: Source::Labels,
    };
    let service = |(namespace, name): (String, String)| {
        let spec: Option<Value> = match name.as_str() {
            "web" | "idle" => Some(json!({})),
            "alias" => Some(json!({"externalName": "db.example.com"})),
            "route" => Some(json!({"externalName": "gateway.platform.svc.cluster.local"})),
            _ => None,
        };
        let found = spec.map(|spec| serde_json::from_value(json!({"spec": spec})).unwrap());
        HostService { serving: name == "web", unready: vec!["db-0".into()], namespace, name, found }
    };
    let step = |name: &WorkspaceName| {
        let code = if name.to_string().starts_with(reached) { code } else { "NXDOMAIN" };
        Step {
            code: Some(code.into()),
            answers: Vec::from_iter((code == "NOERROR").then(|| "A 192.0.2.1".into())),
            ..tracer.trace(name, tracer.service_behind(name).map(service))
        }
    };
    let mut searches = PodDns::new(Vec::new(), "cluster.local", "shop").searches().to_vec();
    searches.push("node.internal".into());
    let steps: Vec<_> = search::path(name, &searches).unwrap().iter().map(step).collect();
    let verdict = verdict::of(&steps, RecordType::A).unwrap();
    let denial = verdict::denial_beside(&verdict, &steps);
    Vec::from_iter([verdict].into_iter().chain(denial).map(|finding| finding.cause)).join(" ")
}

#[test]
fn the_verdict_is_on_the_name_that_was_meant_and_not_on_the_search_paths_accidents() {
    let hosts = r#"{"hosts": {"pay.example": ["web.shop"], "*.pay.example": ["nope.shop"]}}"#;
    for (name, reached, code, expected) in [
        ("web", "web.shop.svc", "NOERROR", "Resolves"),
        ("web.shop", "web.shop.svc", "NODATA", "NoSuchType"),
        ("web.shop", "web.shop.svc", "NXDOMAIN", "HostDisagrees"),
        ("web.shop", "web.shop.svc", "SERVFAIL", "HostDisagrees"),
        ("idle", "idle.shop.svc", "NOERROR", "NoReadyEndpoints"),
        ("db-0.web.shop", "", "NXDOMAIN", "EndpointNotReady"),
        ("nope", "", "NXDOMAIN", "MissingService"),
        ("db.data", "", "NXDOMAIN", "UnmappedNamespace"),
        ("db.flat", "", "NXDOMAIN", "UnmappedService"),
        ("alias", "alias.shop.svc", "NODATA", "ExternalName"),
        ("alias", "alias.shop.svc", "NOERROR", "Resolves"),
        ("route", "route.shop.svc", "NODATA", "ExternalNameHidden"),
        ("route", "", "NXDOMAIN", "ExternalNameHidden"),
        ("pay.example", "pay.example.", "NOERROR", "Resolves"),
        ("v2.pay.example", "v2", "NODATA", "MissingService"),
        ("www.example.com", "", "NXDOMAIN", "NoSuchName"),
        ("www.example.com.", "www", "SERVFAIL", "LookupFails"),
    ] {
        assert_eq!(causes(hosts, name, reached, code), expected, "{name} {code}");
    }
}

#[test]
fn a_denied_name_is_called_so_with_or_without_its_last_dot() {
    for (unmapped, name, expected) in [
        ("Hide", "www.example.com", "NameDenied"),
        ("Forward", "www.example.com", "NameDenied"),
        ("Hide", "pypi.org.", "NameDenied"),
        ("Hide", "pypi.org", "UnmappedNamespace NameDenied"),
        ("Hide", "nope.shop", "MissingService"),
        ("Hide", "nope.listed.example", "NoSuchName"),
    ] {
        let settings = json!({"outside": {"allow": ["*.listed.example"]}, "unmapped": unmapped}).to_string();
        assert_eq!(causes(&settings, name, "", "NXDOMAIN"), expected, "{name} {unmapped}");
    }
}
