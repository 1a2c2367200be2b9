//! The Services that exist on both sides, and the questions about them.

use std::net::IpAddr;

use hickory_proto::rr::{Name, RecordType, RecordType::*};
use workspace_dns_tests::*;

pub(super) const MAPPING: [(&str, &str); 4] =
    [("d-shop", "d-h1"), ("d-data", "d-h2"), ("api.d-flat", "api-x.d-h3"), ("kv.d-flat", "kv-x.d-h3")];
pub(super) const ZONES: [(&str, u16); 2] = [("cluster.local", 1053), ("tenant.internal", 1054)];

pub(super) fn fixtures(on_host: bool) -> Vec<Value> {
    let mut objects = Vec::new();
    let mut add = |name: &str, spec: Value, endpoints: &[(&str, Vec<String>)]| {
        let (service, namespace) = name.split_once('.').unwrap();
        let renamed = MAPPING.iter().filter(|_| on_host).find_map(|(own, host)| match *own {
            own if own == name => host.split_once('.'),
            own => (own == namespace).then_some((service, *host)),
        });
        let (service, namespace) = renamed.unwrap_or((service, namespace));
        objects.extend([
            object("Namespace", "", namespace, json!({})),
            object("Service", namespace, service, json!({"spec": spec})),
        ]);
        for (family, addresses) in endpoints {
            let endpoints = addresses
                .iter()
                .enumerate()
                .map(|(n, address)| json!({"addresses": [address], "hostname": format!("p-{n}")}));
            let slice = json!({
                "metadata": {"labels": {"kubernetes.io/service-name": service}},
                "addressType": family,
                "ports": spec["ports"],
                "endpoints": Vec::from_iter(endpoints),
            });
            objects.push(object("EndpointSlice", namespace, &format!("{service}-{}", family.to_lowercase()), slice));
        }
    };
    let ports = json!([{"name": "http", "port": 80, "protocol": "TCP"}]);
    let fixed = |addresses: &[&str]| {
        let policy = if addresses.len() > 1 { "RequireDualStack" } else { "SingleStack" };
        json!({"clusterIP": addresses[0], "clusterIPs": addresses, "ipFamilyPolicy": policy, "ports": ports})
    };
    let addresses = |prefix: &str, count| Vec::from_iter((1..=count).map(|n| format!("{prefix}{n}")));
    add("web.d-shop", fixed(&["10.96.0.111"]), &[]);
    add("dual.d-data", fixed(&["10.96.0.112", "fd00:96::12"]), &[]);
    add("six.d-data", fixed(&["fd00:96::13"]), &[]);
    add("api.d-flat", fixed(&["10.96.0.114"]), &[]);
    add("db.d-data", fixed(&["None"]), &[("IPv4", addresses("10.246.0.", 2)), ("IPv6", addresses("fd00:246::", 2))]);
    add("kv.d-flat", fixed(&["None"]), &[("IPv4", addresses("10.246.1.", 1))]);
    add("many.d-data", fixed(&["None"]), &[("IPv4", addresses("10.246.2.", 150))]);
    add("empty.d-data", fixed(&["None"]), &[]);
    let external = |target: &str| json!({"type": "ExternalName", "externalName": target});
    for (name, target) in [("site", "dual.example.com"), ("cdn", "cdn.example.com"), ("dead", "nope.example.com")] {
        add(&format!("{name}.d-shop"), external(target), &[]);
    }
    for (n, (zone, _)) in ZONES.iter().enumerate() {
        let chain = format!("alias{n}.d-shop");
        let circle = format!("circle{n}.d-shop");
        for (name, target) in [
            ("alias", "dual.d-data"),
            ("set", "db.d-data"),
            ("chain", &chain),
            ("out", "site.d-shop"),
            ("circle", &circle),
            ("dangling", "nope.d-data"),
            ("peek", "web.d-stranger"),
        ] {
            add(&format!("{name}{n}.d-shop"), external(&format!("{target}.svc.{zone}")), &[]);
        }
    }
    if on_host {
        add("web.d-stranger", fixed(&["10.96.0.115", "fd00:96::15"]), &[]);
        add("neighbour.d-h3", fixed(&["10.96.0.116"]), &[]);
    }
    objects
}

pub(super) fn questions(n: usize, zone: &str) -> Vec<(String, RecordType)> {
    let services = "web.d-shop WeB.D-sHoP dual.d-data six.d-data api.d-flat db.d-data p-0.db.d-data \
        p-9.db.d-data p-0.kv.d-flat many.d-data empty.d-data nope.d-shop nope.d-flat _http._tcp.web.d-shop \
        _http._tcp.api.d-flat _http._tcp.db.d-data _nope._tcp.web.d-shop site.d-shop cdn.d-shop dead.d-shop \
        web.d-stranger _http._tcp.web.d-stranger neighbour.d-h3 d-stranger www.example.com.d-shop a.b.c.web.d-shop";
    let aliases =
        ["alias", "set", "chain", "out", "circle", "dangling", "peek"].map(|name| format!("{name}{n}.d-shop"));
    let names =
        services.split_whitespace().chain(aliases.iter().map(String::as_str)).map(|name| format!("{name}.svc.{zone}."));
    let mut questions: Vec<_> = names.flat_map(|name| [A, AAAA, SRV].map(|kind| (name.clone(), kind))).collect();
    for (name, kind) in [
        ("d-shop.svc", A),
        ("d-flat.svc", A),
        ("svc", A),
        ("nope", A),
        ("web.d-shop.svc", MX),
        ("web.d-shop.svc", CNAME),
        (&format!("alias{n}.d-shop.svc"), CNAME),
        ("dns-version", TXT),
        ("10-1-2-3.d-shop.pod", A),
        ("10-1-2-3.d-shop.pod", AAAA),
        ("fd00--7.d-shop.pod", AAAA),
        ("10-1-2-3.d-flat.pod", A),
        ("10-1-2-3.d-stranger.pod", A),
    ] {
        questions.push((format!("{name}.{zone}."), kind));
    }
    let addresses = "10.96.0.111 10.96.0.114 fd00:96::12 10.246.0.1 fd00:246::2 10.246.1.1 10.96.0.115 \
        fd00:96::15 10.96.0.116 10.9.9.9";
    questions.extend(
        addresses.split_whitespace().map(|address| (Name::from(address.parse::<IpAddr>().unwrap()).to_ascii(), PTR)),
    );
    let internet = [("www", A), ("www", AAAA), ("dual", AAAA), ("cdn", A), ("note", TXT), ("nope", A)];
    questions.extend(internet.map(|(name, kind)| (format!("{name}.example.com."), kind)));
    questions
}
