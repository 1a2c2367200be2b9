//! Previews: how soon a change shows, and what a base's new Service costs.

use std::{
    net::UdpSocket,
    time::{Duration, Instant},
};

use hickory_proto::{op::Message, rr::RecordType::A};
use workspace_dns_tests::*;

use crate::{api::ApiClient, heading, median, pods::seconds, row, server::client::query, writes::Writes};

const CHANGES: usize = 15;
const PREVIEWS: usize = 200;
const SERVICES: usize = 200;

fn address_for(server: &str, name: &str) -> Option<String> {
    let socket = UdpSocket::bind("0.0.0.0:0").ok()?;
    let mut packet = [0; 512];
    socket.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
    socket.send_to(&query(name, A), (server, 53)).ok()?;
    let length = socket.recv(&mut packet).ok()?;
    Some(Message::from_vec(&packet[..length]).ok()?.answers.first()?.data.to_string())
}

fn await_address(server: &str, name: &str, is_right: impl Fn(&str) -> bool) {
    let start = Instant::now();
    while !address_for(server, name).is_some_and(|address| is_right(&address)) {
        assert!(start.elapsed() < PATIENCE, "{name} never had the right address");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn report(what: &str, times: &[f64]) {
    let median = median(times.iter().copied());
    let slowest = times.iter().copied().fold(0.0, f64::max);
    row(what, format!("{median:.2} s, and {slowest:.2} s at most"));
}

pub(crate) fn run() {
    let release = Release::install("previews", json!({"defaults": {"mode": "Pooled"}, "manager": {"replicas": 1}}));
    let client = ApiClient::connect();
    let base = release.join("staging", "shop");
    client.create((0..SERVICES).map(|n| vec![service(&base, &format!("s{n}"))]).collect());
    let preview = |n: usize| {
        let [mut namespace, _] = release.member(&format!("p{n}"), "shop");
        namespace["metadata"]["annotations"] = json!({"workspacedns.dev/settings": "base: staging"});
        vec![namespace.clone(), service(&name_of(&namespace), "web")]
    };
    release.configure("p0", json!({"mode": "Dedicated"}));
    client.create((0..PREVIEWS).map(preview).collect());
    let namespaces = Vec::from_iter((0..PREVIEWS).map(|n| release.host_name(&format!("p{n}-shop"))));
    let servers =
        Vec::from_iter(namespaces.iter().zip(0..).map(|(host, n)| release.await_gate(&format!("p{n}"), host)));
    release.manager("wait --all").ok();
    heading("200 previews on a base of 200 Services");

    let pods = || release.kubectl().ok("get pods -o jsonpath={..metadata.uid},{..restartCount}");
    let pods_before = pods();
    for (mode, (own, server)) in ["dedicated", "pooled"].into_iter().zip(namespaces.iter().zip(&servers)) {
        let annotate = |n: usize| {
            seconds(|| {
                release.annotate(own, &format!("{{base: staging, hosts: {{pay.example: 192.0.2.{n}}}}}"));
                await_address(server, "pay.example.", |address| address == format!("192.0.2.{n}"));
            })
        };
        report(
            &format!("A changed annotation to the changed answer, {mode}"),
            &Vec::from_iter((0..CHANGES).map(annotate)),
        );
        let replace = |n: usize| {
            let name = format!("s{n}.shop.svc.cluster.local.");
            let bases = address_of(&base, &format!("s{n}"));
            await_address(server, &name, |address| address == bases);
            seconds(|| {
                client.create(vec![vec![service(own, &format!("s{n}"))]]);
                await_address(server, &name, |address| address != bases);
            })
        };
        report(
            &format!("A new Service to its winning over the base's, {mode}"),
            &Vec::from_iter((0..CHANGES).map(replace)),
        );
    }
    assert_eq!(pods(), pods_before);

    let writes = Writes::so_far().of_our_kinds();
    client.create(vec![vec![service(&base, "new")]]);
    let new = address_of(&base, "new");
    servers.iter().for_each(|server| await_address(server, "new.shop.svc.cluster.local.", |address| address == new));
    // Long enough for any write that the Service has led to.
    std::thread::sleep(Duration::from_secs(10));
    row("Writes when the base gains a Service, beside its own", Writes::so_far().of_our_kinds() - writes - 1.0);
    release.remove();
}
