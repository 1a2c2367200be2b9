//! By default a nameserver refuses other workspaces' pods, and answers its own from their first act on.

use workspace_dns_tests::*;

pub(crate) const API: &str = "kubernetes.default.svc.cluster.local";

also_pooled!(another_workspaces_pod_is_refused_in_every_way_and_stays_so_while_no_manager_runs);

#[test]
fn another_workspaces_pod_is_refused_in_every_way_and_stays_so_while_no_manager_runs() {
    let release = Release::install("callers", json!({"manager": {"replicas": 1}}));
    let [ours, theirs] = ["a", "b"].map(|workspace| release.join(workspace, "shop"));
    host().apply(json!(release.namespace("outside", json!({}))));
    let [member, stranger, outsider] =
        [&ours, &theirs, &release.host_name("outside")].map(|at| Client::start(at, "pod"));
    let [v4, v6] = release.make_dual_stack("a").map(|address| format!("@{address}"));
    for way in [v4.clone(), format!("+tcp {v4}"), v6.clone(), format!("+tcp {v6}")] {
        let statuses = || [&member, &outsider, &stranger].map(|pod| pod.status_of(&format!("{way} {API}")));
        becomes(["NOERROR", "NOERROR", "REFUSED"].map(String::from), statuses);
    }
    let first_acts = faults::first_lookups(&theirs, 2, &v4);
    assert!(first_acts.iter().all(|lookup| lookup.status == "REFUSED"), "{first_acts:?}");

    let route = format!("http://{}:8081/callers", address_of(&release.home, "dns-manager-callers"));
    let question = json!([{"workspace": "a", "address": member.address()}]);
    stranger.exec(&format!("wget -qO- --post-data '{question}' {route}")).refused("403");

    // Each pod of a pool remembers its own refusals.
    (0..20).for_each(|_| assert_eq!(stranger.status_of(&format!("{v4} {API}")), "REFUSED"));
    let prober = Prober::watch(Prober::pod(&ours, "kubernetes.default"));
    release.stop_managers();
    assert_eq!([&member, &stranger].map(|pod| pod.status_of(&format!("{v4} {API}"))), ["NOERROR", "REFUSED"]);
    crate::diagnosis::names(&release, "explain a kubernetes.default", "CallersUnchecked");
    prober.lookups().assert_none_lost();
}
