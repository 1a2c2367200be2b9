//! What the DNS of a hundred pooled vclusters takes in memory. Their objects are shaped as vcluster writes them.

use std::net::SocketAddr;

use workspace_dns_tests::*;

use crate::{api::ApiClient, heading, pools::has_only_its_own_names, process::of_running, row};

const TENANTS: usize = 100;
/// How many Services each tenant has, and how many pods.
const OBJECTS: usize = 10;

pub(crate) fn run() {
    // The pods of earlier parts would be counted too.
    becomes("", || host().ok("get namespaces -l test -o name"));
    let release = Release::install("vclusters", json!({"source": "vcluster", "defaults": {"mode": "Pooled"}}));
    let resident = |program| of_running(program, "VmRSS").iter().sum::<f64>();
    let managers_before = resident("dns-manager.run");

    let client = ApiClient::connect();
    let vcluster = |number: usize| Vcluster::of(&release, &format!("w{number}"));
    let tenant = |number: usize| {
        let workspace = format!("w{number}");
        let mut objects =
            release.namespace(&workspace, json!({"labels": {"workspacedns.dev/workspace": workspace}})).to_vec();
        // The controller manager makes the default ServiceAccount, and would race us for it.
        objects[1]["metadata"]["name"] = json!("workload");
        objects.extend(vcluster(number).installation());
        objects.extend((0..OBJECTS).map(|n| vcluster(number).copy(service(&format!("n{number}"), &format!("s{n}")))));
        objects
    };
    client.create((0..TENANTS).map(tenant).collect());
    let addresses = Vec::from_iter((0..TENANTS).map(|n| release.await_gate(&format!("w{n}"), &vcluster(n).host)));
    let pods_of = |number: usize| {
        let kube_dns = address_of(&vcluster(number).host, &Vcluster::host_name("kube-system", "kube-dns"));
        let unscheduled = |n: usize| {
            let mut pod = pod(&format!("n{number}"), &format!("p{n}"), "");
            pod["spec"]["schedulerName"] = json!("none");
            pod["spec"]["serviceAccountName"] = json!("workload");
            vcluster(number).copy_pod(pod, &kube_dns)
        };
        (0..OBJECTS).map(unscheduled).collect()
    };
    client.create((0..TENANTS).map(pods_of).collect());
    for (number, address) in addresses.iter().enumerate() {
        let server = SocketAddr::new(address.parse().unwrap(), 53);
        (0..OBJECTS).for_each(|n| becomes(true, || has_only_its_own_names(server, number, &format!("s{n}"))));
    }

    let servers = resident("dns-server.--pool");
    let growth = resident("dns-manager.run") - managers_before;
    heading("100 pooled vclusters, each with 10 Services and 10 pods");
    row("The pool's pods", release.pods_of("dns-server").len());
    row("Their RSS together, MiB", format!("{servers:.1}"));
    row("The growth of both managers' RSS, MiB", format!("{growth:.1}"));
    row("In all, MiB", format!("{:.1}", servers + growth));
    release.remove();
}
