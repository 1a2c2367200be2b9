//! What faults cost a workspace, as seen by clients that do not retry.

use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use kube::api::DeleteParams;
use workspace_dns_tests::{
    faults::{self, LeaderFault, ROLLOUT_LIMIT},
    *,
};

use crate::{
    api::ApiClient,
    heading,
    pods::{await_answer, seconds},
    row,
};

pub(crate) fn run() {
    heading("Faults");
    first_lookups();

    let (lookups, took) = faults::drain(Duration::from_secs(40));
    row("Drain, with a successor held back for 40 s", format!("{lookups} lookups lost; the drain took {took:.0?}"));
    row("A lost node", format!("{:.0} s without DNS", faults::lose_a_node().outage_seconds()));

    for (name, fault) in [("killed", LeaderFault::Killed), ("frozen", LeaderFault::Frozen(Duration::from_secs(60)))] {
        let record = faults::strike_leader(name, fault);
        row(
            &format!("Leader {name} in a rollout"),
            format!(
                "at most {} upgrading, of {ROLLOUT_LIMIT} allowed; {} writes undone",
                record.most_at_once, record.undone
            ),
        );
    }

    let upgraded = faults::upgrade_from_the_last_release();
    let kept = if upgraded.stored[0] == upgraded.stored[1] { "unchanged" } else { "CHANGED" };
    row("Upgrade from the last release", format!("{} lookups lost; addresses {kept}", upgraded.lookups));
    drop(upgraded);

    api_outage();
    noisy_tenant();
}

fn first_lookups() {
    let release = Release::install("first", json!({}));
    let shop = release.join("a", "shop");
    release.await_gate("a", &shop);
    release.configure("a", json!({"clients": "Workspace"}));
    becomes(false, || release.kubectl().get("networkpolicy nameserver-a")["spec"]["ingress"][0]["from"].is_null());
    row(
        "First lookups that fail with clients: Workspace",
        format!("{} of 20", faults::failed_first_lookups(&shop, 20)),
    );
}

fn api_outage() {
    let release = Release::install("outage", json!({}));
    let shop = release.join("a", "shop");
    let prober = Prober::on_each_node(&shop, "kubernetes.default");
    // A real controller manager and scheduler exit when they cannot renew their leases. Ours have none.
    let parts = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
    parts.iter().for_each(|part| drop(cluster(&format!("stop {part}"))));
    thread::sleep(Duration::from_secs(300));
    cluster("start kube-apiserver");
    until(|| host().run("get --raw /readyz"), |ran| ran.code == 0);
    let converged = seconds(|| {
        parts[1..].iter().for_each(|part| drop(cluster(&format!("start {part}"))));
        let joined = [("a", release.join("a", "data")), ("b", release.join("b", "shop"))];
        for (workspace, namespace) in joined {
            await_answer(&release.await_gate(workspace, &namespace), "kubernetes.default.svc.cluster.local.");
        }
        becomes(false, || release.kubectl().ok("get wsdns -o jsonpath={..conditions[*].status}").contains(['F', 'U']));
    });
    let lookups = prober.lookups();
    row(
        "API server down for 5 minutes",
        format!("{lookups} lookups lost; converged {converged:.0} s after its return"),
    );
}

fn noisy_tenant() {
    let release = Release::install("noisy", json!({}));
    let noisy = release.join("noisy", "shop");
    release.await_gate("noisy", &noisy);
    let address = release.await_gate("quiet", &release.join("quiet", "shop"));
    let done = AtomicBool::new(false);
    let (slowest, rate) = thread::scope(|scope| {
        let churn = scope.spawn(|| churn(&noisy, &done));
        let _stop = Finally(|| done.store(true, Relaxed));
        until(|| release.mapping("noisy").to_string(), |mapping| mapping.contains("flat"));
        let changes = (0..30).map(|n| {
            seconds(|| {
                release.await_gate("quiet", &release.join("quiet", &format!("n{n}")));
                await_answer(&address, &format!("10-0-0-1.n{n}.pod.cluster.local."));
            })
        });
        let slowest = changes.fold(0.0, f64::max);
        done.store(true, Relaxed);
        (slowest, churn.join().unwrap())
    });
    row(
        &format!("Another tenant makes and deletes {rate:.0} Services a second"),
        format!("the slowest of 30 new namespaces took {slowest:.2} s"),
    );
}

/// Makes and deletes Services that each change the mapping, and returns how many in a second.
fn churn(namespace: &str, done: &AtomicBool) -> f64 {
    let client = ApiClient::connect();
    let count = Cell::new(0.0);
    let start = Instant::now();
    let numbers = (0..).take_while(|_| !done.load(Relaxed) && start.elapsed() < PATIENCE);
    client.block_on(client.for_each(numbers, async |n: u32| {
        let name = format!("s{n}");
        let mut service = service(namespace, &name);
        service["metadata"]["labels"] = json!({"workspacedns.dev/name": name, "workspacedns.dev/namespace": "flat"});
        client.create_one(service.clone()).await;
        client.typed(service).0.delete(&name, &DeleteParams::default()).await.unwrap();
        count.update(|count| count + 1.0);
    }));
    count.get() / start.elapsed().as_secs_f64()
}
