//! Our answers against those of real CoreDNS on a cluster of the workspace's own.
//!
//! The same Services exist twice: under their own names on a workspace API server, and renamed, beside a stranger's, on
//! the host. Each question goes to the workspace's CoreDNS and to dns-server, which has only the host's and a mapping.

use std::{
    io::{Read, Write},
    net::{IpAddr, TcpStream, UdpSocket},
    process::{Child, Command},
    time::Duration,
};

use hickory_proto::{
    op::{Edns, Message, Query, ResponseCode},
    rr::{Name, Record, RecordType, RecordType::*},
};
use workspace_dns_tests::*;

const MAPPING: [(&str, &str); 4] =
    [("d-shop", "d-h1"), ("d-data", "d-h2"), ("api.d-flat", "api-x.d-h3"), ("kv.d-flat", "kv-x.d-h3")];
const ZONES: [(&str, u16); 2] = [("cluster.local", 1053), ("tenant.internal", 1054)];

fn fixtures(on_host: bool) -> Vec<Value> {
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
            let slice = json!({"metadata": {"labels": {"kubernetes.io/service-name": service}}, "addressType": family, "ports": spec["ports"], "endpoints": Vec::from_iter(endpoints)});
            objects.push(object("EndpointSlice", namespace, &format!("{service}-{}", family.to_lowercase()), slice));
        }
    };
    let ports = json!([{"name": "http", "port": 80, "protocol": "TCP"}]);
    let fixed = |addresses: &[&str]| json!({"clusterIP": addresses[0], "clusterIPs": addresses, "ipFamilyPolicy": if addresses.len() > 1 { "RequireDualStack" } else { "SingleStack" }, "ports": ports});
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

fn questions(n: usize, zone: &str) -> Vec<(String, RecordType)> {
    let services = "web.d-shop WeB.D-sHoP dual.d-data six.d-data api.d-flat db.d-data p-0.db.d-data p-9.db.d-data p-0.kv.d-flat many.d-data \
        empty.d-data nope.d-shop nope.d-flat _http._tcp.web.d-shop _http._tcp.api.d-flat _http._tcp.db.d-data _nope._tcp.web.d-shop \
        site.d-shop cdn.d-shop dead.d-shop web.d-stranger _http._tcp.web.d-stranger neighbour.d-h3 d-stranger www.example.com.d-shop a.b.c.web.d-shop";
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
    let addresses = "10.96.0.111 10.96.0.114 fd00:96::12 10.246.0.1 fd00:246::2 10.246.1.1 10.96.0.115 fd00:96::15 10.96.0.116 10.9.9.9";
    questions
        .extend(addresses.split(' ').map(|address| (Name::from(address.parse::<IpAddr>().unwrap()).to_ascii(), PTR)));
    let internet = [("www", A), ("www", AAAA), ("dual", AAAA), ("cdn", A), ("note", TXT), ("nope", A)];
    questions.extend(internet.map(|(name, kind)| (format!("{name}.example.com."), kind)));
    questions
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Transport {
    Udp,
    Edns,
    Tcp,
}

/// Asks as a stub resolver does, with TCP after a truncated reply.
fn ask(server: (&str, u16), name: &str, kind: RecordType, transport: Transport) -> std::io::Result<Message> {
    let mut query = Message::query();
    query.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
    query.edns = (transport == Transport::Edns).then(|| Edns::new().set_max_payload(1232).clone());
    let (packet, mut reply, patience) = (query.to_vec().unwrap(), vec![0; 65535], Some(Duration::from_secs(10)));
    let length = if transport == Transport::Tcp {
        let mut stream = TcpStream::connect(server)?;
        stream.set_read_timeout(patience)?;
        stream.write_all(&[&(packet.len() as u16).to_be_bytes(), packet.as_slice()].concat())?;
        stream.read_exact(&mut reply[..2])?;
        let length = u16::from_be_bytes([reply[0], reply[1]]).into();
        stream.read_exact(&mut reply[..length]).map(|()| length)?
    } else {
        let socket = UdpSocket::bind((server.0, 0))?;
        socket.set_read_timeout(patience)?;
        socket.connect(server)?;
        socket.send(&packet)?;
        socket.recv(&mut reply)?
    };
    let reply = Message::from_vec(&reply[..length]).unwrap();
    assert_eq!(reply.queries[0].name.to_ascii(), name);
    if reply.truncation { ask(server, name, kind, Transport::Tcp) } else { Ok(reply) }
}

/// Everything that must agree. TTLs and the order of records need not.
fn essence(reply: &Message) -> (ResponseCode, [Vec<String>; 3]) {
    let lines = |records: &[Record]| {
        let mut lines: Vec<_> = records
            .iter()
            .map(|record| format!("{} {} {}", record.name, record.record_type(), record.data).to_lowercase())
            .collect();
        lines.sort();
        lines.dedup();
        lines
    };
    let zones = reply
        .authorities
        .iter()
        .filter(|record| record.record_type() == SOA)
        .map(|record| record.name.to_lowercase().to_ascii());
    (reply.response_code, [lines(&reply.answers), zones.collect(), lines(&reply.additionals)])
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn every_answer_is_the_one_that_coredns_gives_on_a_cluster_of_the_workspaces_own() {
    host().apply(json!(fixtures(true)));
    host().with(&format!("--kubeconfig={}", workspace_kubeconfig(1))).apply(json!(fixtures(false)));
    let mapping = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&mapping, Value::from_iter(MAPPING).to_string()).unwrap();
    let answers = |server, name: &str| {
        becomes(true, || ask(server, name, CNAME, Transport::Tcp).is_ok_and(|reply| !reply.answers.is_empty()))
    };
    answers(("10.200.0.1", 53), "peek1.d-h1.svc.cluster.local.");

    let mut differences = Vec::new();
    for (n, (zone, port)) in ZONES.into_iter().enumerate() {
        let flags =
            format!("--listen=5600 --http-listen=127.0.0.1:0 --upstream=10.200.0.1 --log-level=warn --zone={zone}");
        let _server = Running(
            Command::new(format!("{}/dns-server", setting("PROGRAMS")))
                .args(flags.split(' '))
                .arg("--mapping")
                .arg(mapping.path())
                .spawn()
                .unwrap(),
        );
        [("10.200.0.1", port), ("127.0.0.1", 5600)]
            .into_iter()
            .for_each(|server| answers(server, &format!("peek1.d-shop.svc.{zone}.")));
        for (name, kind) in questions(n, zone) {
            let expected = essence(&ask(("10.200.0.1", port), &name, kind, Transport::Tcp).unwrap());
            // The second question meets a warm cache.
            let ways = [
                ("127.0.0.1", Transport::Udp),
                ("127.0.0.1", Transport::Udp),
                ("::1", Transport::Edns),
                ("::1", Transport::Tcp),
            ];
            let actual = ways
                .into_iter()
                .map(|(address, transport)| essence(&ask((address, 5600), &name, kind, transport).unwrap()))
                .find(|actual| *actual != expected);
            differences
                .extend(actual.map(|actual| format!("{name} {kind}\n  ours    {actual:?}\n  CoreDNS {expected:?}")));
        }
        // This host's CoreDNS may be old enough to expand wildcards. No later one does.
        for name in ["any.d-shop", "*.d-shop", "web.any", "web.*", "any.db.d-data"] {
            let reply = ask(("127.0.0.1", 5600), &format!("{name}.svc.{zone}."), A, Transport::Udp).unwrap();
            assert_eq!(reply.response_code, ResponseCode::NXDomain, "{name}");
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
