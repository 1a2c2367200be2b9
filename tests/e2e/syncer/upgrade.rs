//! From the last release's syncer to this one: it waits while a right is missing, and then takes over.

use workspace_dns_tests::*;

use super::{
    app::{self, App},
    tenant::{RIGHTS, Tenant, source},
};

#[test]
fn running_pods_keep_running_and_reaching_each_other_and_missing_rights_are_named_once() {
    let mut release = Release::prepare("old-syncer");
    let last = setting("LAST_RELEASE");
    let tenant = Tenant::alone(&release, &format!("{last}/{RIGHTS}"));
    let new = [(&mut release.chart, format!("{last}/manifests/chart")), (&mut release.tag, "last-release".into())]
        .map(|(field, old)| std::mem::replace(field, old));
    release.upgrade(json!({"syncers": [tenant.chart_value()], "manager": {"replicas": 1}}));
    let App { shop, data } = app::running(&tenant);
    let web = json!({"matchLabels": {"app": "web"}});
    let from_caller = json!([{"from": [{"podSelector": {"matchLabels": {"role": "caller"}}}]}]);
    let calls = "until wget -qO- web; do sleep 0.2; done
        while sleep 0.1; do timeout 5 wget -qO/dev/null web || echo lost; done";
    let mut caller = pod(&shop, "caller", calls);
    caller["metadata"]["labels"] = json!({"role": "caller"});
    let policy = object("NetworkPolicy", &shop, "web", json!({"spec": {"podSelector": web, "ingress": from_caller}}));
    tenant.workspace.apply(json!([policy, caller]));
    let caller = tenant.await_running(&shop, "caller");
    let said = until(|| tenant.host.ok(&format!("logs {}", caller.name)), |log| log.lines().any(|line| line == "a"));
    let copies = || {
        let old = [&shop, &data].map(|namespace| tenant.copies("pods", namespace)).concat().into_iter();
        let old = old.filter(|copy| source(copy, "name") != "new");
        Vec::from_iter(old.map(|copy| (copy["metadata"]["uid"].clone(), copy["status"]["containerStatuses"].clone())))
    };
    let before = copies();
    let claim = tenant.copy("pvc", &data, "store-db-0")["metadata"]["uid"].take();

    tenant.workspace.run("-n kube-node-lease delete rolebinding spec-syncer --ignore-not-found").ok();
    [release.chart, release.tag] = new;
    release.upgrade(json!({}));
    let lack = "create leases.coordination.k8s.io in the workspace";
    let log = |pod: &Value| release.kubectl().run(&format!("logs {}", name_of(pod))).out;
    let is_new = |pod: &Value| pod["spec"]["containers"][0]["image"] == image("");
    let waiting = || tenant.syncers(&release).into_iter().find(|pod| is_new(pod) && log(pod).contains(lack));
    let waiting = until(waiting, Option::is_some).unwrap();
    assert_eq!(condition(&waiting, "Ready")["status"], "False");
    assert_eq!(copies(), before);

    tenant.workspace.ok(&format!("apply -f {RIGHTS}"));
    release.kubectl().ok(&format!("rollout status deployment/spec-syncer-{} --timeout=150s", tenant.host_namespace));
    let mut later = pod(&shop, "new", "");
    later["metadata"]["labels"] = json!({"role": "caller"});
    tenant.workspace.apply(later);
    let later = tenant.await_running(&shop, "new");
    becomes("a\n", || later.exec("timeout 2 wget -qO- web").out);
    becomes(said.as_str(), || tenant.workspace.within(&shop).run("logs caller").out.trim().to_owned());
    let finalizers = || tenant.workspace.within(&data).ok("get pvc store-db-0 -o jsonpath={.metadata.finalizers}");
    until(finalizers, |finalizers| finalizers.contains("workspacedns.dev/host-copy"));
    assert_eq!(tenant.copy("pvc", &data, "store-db-0")["metadata"]["uid"], claim);
    assert_eq!(copies(), before);
    assert_eq!(log(&waiting).matches(lack).count(), 1);
}
