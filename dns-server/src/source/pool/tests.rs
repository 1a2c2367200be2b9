//! A pool on real sockets, with its ConfigMaps given by hand.

use std::{net::UdpSocket, sync::Arc, thread};

use clap::Parser;
use daemon::http::Observed;
use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::{Name, RecordType},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use dns_mapping::Settings;

use super::*;
use crate::{
    Options,
    metrics::{self, UpstreamMetrics},
    rig,
    roster::Roster,
    server,
    upstream::Monitor,
};

const PORTS: [u16; 3] = [20001, 20002, 20003];

/// Its upstream gives `NAME.hN.svc.cluster.local` the address 10.0.0.N, and keeps the last reply back until the next
/// query, if its name starts with `late`. It never answers a name that starts with `silent`.
fn control() -> Control {
    let upstream = UdpSocket::bind("127.0.0.1:0").unwrap();
    let options = Options::parse_from(["", "--pool=p", &format!("--upstream={}", upstream.local_addr().unwrap())]);
    thread::spawn(move || {
        let mut packet = [0; 512];
        let mut replies = Vec::new();
        loop {
            let (length, server) = upstream.recv_from(&mut packet).unwrap();
            let mut reply = Message::from_vec(&packet[..length]).unwrap().into_response();
            let name = reply.queries[0].name.to_ascii();
            if name.starts_with("silent") {
                continue;
            }
            let number = &name.split('.').nth(1).unwrap()[1..];
            reply.answers = vec![rig::record(&format!("{name} 60 A 10.0.0.{number}"))];
            replies.push((reply.to_vec().unwrap(), server));
            if !name.starts_with("late") {
                replies.drain(..).for_each(|(reply, server)| _ = upstream.send_to(&reply, server));
            }
        }
    });
    let mut registry = metrics::registry();
    let metrics = UpstreamMetrics::new(&mut registry);
    let monitor =
        Arc::new(Monitor::new(&options.host_zone, &options.upstreams().unwrap(), options.trust().unwrap(), metrics));
    let (server, _) = server::start(monitor.clone(), tokio::sync::mpsc::unbounded_channel().0).unwrap();
    Control::new(Roster::new(&options, server, monitor.clone(), &mut registry).unwrap(), true, monitor, registry)
}

/// On an address of its own, so that the ports are free.
fn pool(control: &Control) -> Pool<'_> {
    Pool::new("p".into(), [127, rand::random_range(1..255), rand::random(), 1].into(), control)
}

fn configmap(name: &str, data: Value) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": name}, "data": data})).unwrap()
}

fn workspace(number: u8) -> ConfigMap {
    configmap(&format!("w{number}"), json!({"shop": format!("h{number}")}))
}

fn query(service: &str) -> Vec<u8> {
    let name = Name::from_ascii(format!("{service}.shop.svc.cluster.local.")).unwrap();
    Message::query().add_query(Query::query(name, RecordType::A)).to_vec().unwrap()
}

fn send(pool: &Pool<'_>, port: u16, service: &str) -> UdpSocket {
    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    client.connect((pool.address, port)).unwrap();
    client.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    client.send(&query(service)).unwrap();
    client
}

/// `None` if the port is closed, or the client does not wait and has no reply.
fn receive(client: &UdpSocket) -> Option<String> {
    let mut packet = [0; 512];
    let length = client.recv(&mut packet).ok()?;
    let reply = Message::from_vec(&packet[..length]).unwrap();
    Some(reply.answers.first().map_or(reply.response_code.to_string(), |record| record.data.to_string()))
}

#[tokio::test]
async fn no_answer_reaches_another_workspace_while_ports_change_hands_with_lookups_cached_and_under_way() {
    let control = control();
    let mut random = StdRng::seed_from_u64(1);
    let mut pool = pool(&control);
    let mut seats = BTreeMap::new();
    let mut waiting = Vec::new();
    for number in 1..=4 {
        pool.take(Change::Put(workspace(number))).await;
    }
    for step in 0..400 {
        // Unlike the manager, this gives a port out again at once.
        let port = PORTS[random.random_range(0..PORTS.len())];
        let number = random.random_range(0..=4u8);
        if let Some(owner) = seats.get(&port) {
            waiting.push((send(&pool, port, &format!("late{}", random.random_range(0..20))), *owner));
            // The late query has been read once this one has been answered, which asks no upstream.
            assert!(receive(&send(&pool, port, "none.none.none.none.none")).is_some());
        }
        seats.retain(|taken, owner| *taken != port && *owner != number);
        seats.extend((number > 0).then_some((port, number)));
        let data = BTreeMap::from_iter(seats.iter().map(|(port, owner)| (port.to_string(), format!("w{owner}"))));
        pool.take(Change::Put(configmap("p", json!(data)))).await;
        pool.settle(Instant::now()).await;

        for (port, service) in PORTS.into_iter().flat_map(|port| [(port, "web".into()), (port, format!("s{step}"))]) {
            let expected = seats.get(&port).map(|owner| format!("10.0.0.{owner}"));
            assert_eq!(receive(&send(&pool, port, &service)), expected, "step {step}, {service} at {port}");
        }
        for (client, owner) in waiting.drain(..) {
            client.set_nonblocking(true).unwrap();
            let allowed = [format!("10.0.0.{owner}"), "Server Failure".into()];
            assert!(receive(&client).is_none_or(|answer| allowed.contains(&answer)), "step {step}");
        }
    }
}

#[tokio::test]
async fn a_broken_or_missing_workspace_holds_a_new_pod_back_only_for_a_while_and_hurts_no_other() {
    let control = control();
    let now = Instant::now();
    let mut pool = pool(&control);
    let seats = configmap("p", json!({"20001": "w1", "20002": "broken", "20003": "missing", "resting-20004": "x"}));
    for configmap in [seats.clone(), workspace(1), configmap("broken", json!({"!": "?"}))] {
        pool.take(Change::Put(configmap)).await;
    }
    pool.take(Change::Only(["p", "w1", "broken"].map(|name| (String::new(), name.to_owned())).into())).await;
    for (time, has_loaded) in [(now, false), (now + PATIENCE, true)] {
        pool.settle(time).await;
        assert_eq!(control.has_loaded.load(Relaxed), has_loaded);
    }
    pool.take(Change::Gone(seats)).await;
    pool.take(Change::Gone(workspace(1))).await;
    pool.settle(now).await;
    let answers = PORTS.map(|port| receive(&send(&pool, port, "web")));
    assert_eq!(answers, [Some("10.0.0.1".into()), Some("Server Failure".into()), None]);
    let status = |name| control.status_of(name).map(|text| serde_json::from_str::<Value>(&text).unwrap());
    assert_eq!((status("w1").unwrap()["port"].as_u64(), status("missing")), (Some(20001), None));
    assert!(status("broken").unwrap()["mappingDigest"].is_null());
}

#[tokio::test]
async fn a_stub_zone_cannot_lead_to_a_neighbours_port() {
    let control = control();
    let mut pool = pool(&control);
    pool.take(Change::Put(configmap("p", json!({"20001": "w1"})))).await;
    for (server, is_taken) in [("127.0.0.1:20002", false), ("[::ffff:127.0.0.1]:20002", false), ("127.0.0.1:9", true)] {
        let mut configmap = workspace(1);
        let settings = json!({"stubZones": {"corp": [server]}});
        configmap.annotations_mut().insert(Settings::ANNOTATION.into(), settings.to_string());
        pool.take(Change::Put(configmap)).await;
        pool.settle(Instant::now()).await;
        assert_eq!(control.status_of("w1").unwrap().contains("corp"), is_taken, "{server}");
    }
}

#[tokio::test]
async fn each_workspace_has_its_own_series_for_a_stub_server_and_they_go_with_it() {
    let control = control();
    let mut pool = pool(&control);
    for number in [1, 2] {
        let mut configmap = workspace(number);
        let settings = json!({"stubZones": {"corp": ["127.0.0.1:9"]}});
        configmap.annotations_mut().insert(Settings::ANNOTATION.into(), settings.to_string());
        pool.take(Change::Put(configmap)).await;
    }
    for (seats, expected) in
        [(json!({"20001": "w1", "20002": "w2"}), [true, true]), (json!({"20002": "w2"}), [false, true])]
    {
        pool.take(Change::Put(configmap("p", seats))).await;
        pool.settle(Instant::now()).await;
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, control.metrics()).unwrap();
        let series = |id| format!(r#"upstream_healthy{{upstream="127.0.0.1:9",stub_zone="corp",workspace="{id}"}}"#);
        assert_eq!(["w1", "w2"].map(|id| page.contains(&series(id))), expected, "{page}");
    }
}

#[tokio::test]
async fn a_pool_on_every_address_replies_from_the_address_that_was_asked() {
    let control = control();
    let mut pool = Pool::new("p".into(), std::net::Ipv6Addr::UNSPECIFIED.into(), &control);
    // The kernel picks the port, because a fixed one may be taken on some address.
    for configmap in [configmap("p", json!({"0": "w1"})), workspace(1)] {
        pool.take(Change::Put(configmap)).await;
    }
    pool.settle(Instant::now()).await;
    let port = control.roster.all()[0].address.port();
    for last_byte in [2, 3] {
        pool.address = [127, 0, 0, last_byte].into();
        assert_eq!(receive(&send(&pool, port, "web")).as_deref(), Some("10.0.0.1"));
    }
}

async fn write_query(stream: &mut TcpStream, service: &str) {
    let packet = query(service);
    stream.write_all(&[&(packet.len() as u16).to_be_bytes(), packet.as_slice()].concat()).await.unwrap();
}

/// The next reply's code, or `None` if the server closes the connection.
async fn read_code(stream: &mut TcpStream) -> Option<ResponseCode> {
    // This is less than the time after which the server closes an idle connection anyway.
    let length = timeout(Duration::from_secs(8), stream.read_u16()).await.expect("a reply or a close").ok()?;
    let mut packet = vec![0; length.into()];
    stream.read_exact(&mut packet).await.unwrap();
    Some(Message::from_vec(&packet).unwrap().response_code)
}

#[tokio::test]
async fn when_a_workspace_loses_its_port_its_waiting_clients_get_a_reply_and_its_connections_close() {
    /// A name that the server answers without its upstream.
    const LOCAL: &str = "none.none.none.none.none";
    for (case, seats) in [
        ("it leaves", json!({"20003": "w3"})),
        ("it moves to another port", json!({"20002": "w1", "20003": "w3"})),
        ("its port goes to another", json!({"20001": "w2", "20003": "w3"})),
    ] {
        let control = control();
        let mut pool = pool(&control);
        for configmap in
            [workspace(1), workspace(2), workspace(3), configmap("p", json!({"20001": "w1", "20003": "w3"}))]
        {
            pool.take(Change::Put(configmap)).await;
        }
        pool.settle(Instant::now()).await;

        let connect = async |port| TcpStream::connect((pool.address, port)).await.unwrap();
        let mut idle = connect(20001).await;
        let mut busy = connect(20001).await;
        let mut neighbour = connect(20003).await;
        let waiting = send(&pool, 20001, "silent");
        assert!(receive(&send(&pool, 20001, LOCAL)).is_some());
        write_query(&mut busy, "silent").await;
        // Queries are read in order, so the reply to this one shows that the one before is under way.
        for stream in [&mut idle, &mut busy] {
            write_query(stream, LOCAL).await;
            assert_eq!(read_code(stream).await, Some(ResponseCode::NXDomain), "{case}");
        }

        pool.take(Change::Put(configmap("p", seats))).await;
        pool.settle(Instant::now()).await;
        assert_eq!(read_code(&mut idle).await, None, "{case}");
        assert_eq!(read_code(&mut busy).await, Some(ResponseCode::ServFail), "{case}");
        assert_eq!(read_code(&mut busy).await, None, "{case}");
        assert_eq!(receive(&waiting).as_deref(), Some("Server Failure"), "{case}");
        write_query(&mut neighbour, "web").await;
        assert_eq!(read_code(&mut neighbour).await, Some(ResponseCode::NoError), "{case}");
    }
}
