//! The lookup that a new pod makes before the network plugin, or its own kubelet, has told anyone of its address.

use crate::*;

/// What came of one such lookup.
#[derive(Debug)]
pub struct FirstLookup {
    /// The response code, or "" if no reply came.
    pub status: String,
    /// How long the reply took.
    pub milliseconds: u64,
}

/// Starts pods that each look a name up as their first act, ten at a time on alternate nodes.
///
/// `server` is `dig`'s argument for a nameserver, or "" for the pod's own.
pub fn first_lookups(namespace: &str, pods: usize, server: &str) -> Vec<FirstLookup> {
    let kubectl = within(namespace);
    let first_act = format!("dig +tries=1 +time=5 {server} kubernetes.default.svc.cluster.local >/dev/termination-log");
    let batch = |numbers: &[usize]| {
        let pods = numbers.iter().map(|n| {
            let mut pod = pod(namespace, &format!("first-{n}"), &first_act);
            pod["metadata"]["labels"] = json!({"app": "first"});
            pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": NODES[n % 2]});
            pod
        });
        kubectl.apply(pods.collect());
        let has_ended = |pod: &Value| pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed";
        let ended = until(|| kubectl.items("pods -l app=first"), |pods| pods.iter().all(has_ended));
        kubectl.ok("delete pods -l app=first");
        ended
    };
    let read = |pod: Value| {
        let printed = text(&pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"]);
        let time = printed.split("Query time: ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok());
        FirstLookup { status: status_in(&printed), milliseconds: time.unwrap_or(5000) }
    };
    Vec::from_iter(0..pods).chunks(10).flat_map(batch).map(read).collect()
}

/// How many of the first lookups of so many pods fail at their own nameserver.
pub fn failed_first_lookups(namespace: &str, pods: usize) -> usize {
    first_lookups(namespace, pods, "").iter().filter(|lookup| lookup.status != "NOERROR").count()
}
