//! The check of callers where pods start by the hundred, and where an address passes from one tenant to another.

use std::{
    fs,
    net::Ipv4Addr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use workspace_dns_tests::{faults::FirstLookup, *};

use crate::callers::API;

also_pooled!(first_acts_are_answered_for_the_workspace_and_refused_to_another);

/// Workspaces `a` and `b`, and `dig`'s argument for the nameserver of `a`.
fn two_workspaces(name: &str, values: Value) -> (Release, [String; 2], String) {
    let release = Release::install(name, values);
    let namespaces = ["a", "b"].map(|workspace| release.join(workspace, "shop"));
    release.await_gate("b", &namespaces[1]);
    let nameserver = format!("@{}", release.await_gate("a", &namespaces[0]));
    (release, namespaces, nameserver)
}

fn answered(lookups: &[FirstLookup]) -> usize {
    lookups.iter().filter(|lookup| lookup.status == "NOERROR").count()
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn first_acts_are_answered_for_the_workspace_and_refused_to_another() {
    let (release, [ours, theirs], nameserver) = two_workspaces("first-acts", json!({}));
    let own = faults::first_lookups(&ours, 200, "");
    println!("the workspace's own pods got {} answers in 200 first acts", answered(&own));
    let strangers = faults::first_lookups(&theirs, 200, &nameserver);
    let running = Client::start(&theirs, "running");
    let ask_200_times = || {
        let printed =
            running.exec(&format!("for n in $(seq 200); do dig +tries=1 +time=5 {nameserver} {API} & done; wait"));
        printed.out.matches("status: NOERROR").count()
    };
    let of_running = ask_200_times();
    println!(
        "another workspace's pods got {} answers in 200 first acts, and {of_running} while running",
        answered(&strangers)
    );

    let is_over = AtomicBool::new(false);
    let (beside, of_running_beside) = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                assert_eq!(faults::failed_first_lookups(&ours, 2), 0);
            }
        });
        let measured = scope.spawn(|| (faults::first_lookups(&theirs, 60, &nameserver), ask_200_times())).join();
        is_over.store(true, Relaxed);
        measured.unwrap()
    });
    println!(
        "while the workspace starts pods: {} in 60 first acts, and {of_running_beside} while running",
        answered(&beside)
    );
    assert_eq!([answered(&own), answered(&strangers), of_running, of_running_beside], [200, 0, 0, 0]);
    release.remove();
}

/// Starts a pod on the first node that asks the nameserver as its first act, and then stays. Returns the reply's code.
fn start_asking(namespace: &str, nameserver: &str) -> (Client, String) {
    let script = format!(
        "dig +tries=1 +time=5 {nameserver} {API} >/tmp/draft; mv /tmp/draft /tmp/first; \
                          while sleep 0.2; do dig +tries=1 {nameserver} {API}; done"
    );
    let mut asking = pod(namespace, "asking", &script);
    asking["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": NODES[0]});
    let client = Client::create(asking);
    let first = until(|| client.exec("cat /tmp/first"), |ran| ran.code == 0).out;
    (client, status_in(&first))
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn an_address_that_passes_between_tenants_takes_neither_a_refusal_nor_an_answer_along() {
    // The bridge plugin does not announce a new pod's MAC address, so a pod on its node may reply to the last holder's.
    let on_other_node = json!({"nameserver": {"nodeSelector": {"kubernetes.io/hostname": NODES[1]}}});
    let (release, [ours, theirs], nameserver) = two_workspaces("passing", on_other_node);
    let (mut holder, _) = start_asking(&theirs, &nameserver);
    let address = holder.address();
    let before = Ipv4Addr::from_bits(address.parse::<Ipv4Addr>().unwrap().to_bits() - 1);
    let node = fs::read_to_string(format!("{}/{}/init.pid", setting("WORKSPACE_DNS_CLUSTER"), NODES[0])).unwrap();
    let given_last = format!("/proc/{}/root/run/node/ipam/pods/last_reserved_ip.0", node.trim());
    for (namespace, expected) in [(&ours, "NOERROR"), (&theirs, "REFUSED")].repeat(3) {
        // The node's allocator gives out the first free address after the one that it gave last.
        fs::write(&given_last, before.to_string()).unwrap();
        within(&holder.namespace).ok("delete pod asking");
        let (next, status) = start_asking(namespace, &nameserver);
        assert_eq!((next.address(), status.as_str()), (address.clone(), expected));
        holder = next;
    }
    release.remove();
}
