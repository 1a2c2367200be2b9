//! An upgrade from the last release, with its objects and its running pods.

use crate::*;

/// What an upgrade left.
pub struct Upgraded {
    /// The installation, now of this version.
    pub release: Release,
    /// Of pods that the last release admitted, in workspaces `plain` and `custom`.
    pub lookups: Lookups,
    /// What was stored for users before the upgrade, and after: settings, addresses and mappings.
    pub stored: [Value; 2],
    /// The metrics of a manager and a nameserver, before and after.
    pub metrics: [String; 2],
}

fn stored(release: &Release) -> Value {
    let workspace = |resource: &Value| {
        let id = name_of(resource);
        let status = &resource["status"];
        let service = release.kubectl().get(&format!("service nameserver-{id}"));
        json!({
            "id": id,
            "spec": resource["spec"],
            "status": [status["nameservers"], status["zone"], status["namespaces"]],
            "service": [service["metadata"]["uid"], service["spec"]["clusterIPs"]],
            "mapping": release.mapping(&id),
        })
    };
    release.kubectl().items("wsdns").iter().map(workspace).collect()
}

fn metrics(release: &Release) -> String {
    let mut nameservers = release.pods_of("dns-server");
    nameservers.retain(|pod| pod["metadata"]["labels"]["app"] == "nameserver-plain");
    release.metrics(&release.leader()) + &release.metrics(&name_of(&nameservers[0]))
}

/// Installs the last release, uses it, and upgrades it as the manual says.
pub fn upgrade_from_the_last_release() -> Upgraded {
    let mut release = Release::prepare("released");
    let chart = release.chart.clone();
    let tag = release.tag.clone();
    release.chart = format!("{}/manifests/chart", setting("LAST_RELEASE"));
    release.tag = "last-release".into();
    let _current_crd = Finally(install_crd);
    host().ok(&format!("apply --server-side --force-conflicts -f {}/crds", release.chart));
    release.upgrade(json!({"isolation": {"mode": "opt-in"}}));
    let custom = json!({
        "shares": {"system": "kube-system"},
        "stubZones": {"example.com": ["10.200.0.1"]},
        "unmapped": "Forward",
        "replicas": 2,
        "isolation": true,
    });
    release.configure("custom", custom);
    let namespaces = ["plain", "custom"].map(|workspace| release.join(workspace, "shop"));
    let probers = namespaces.each_ref().map(|namespace| Prober::on_each_node(namespace, "kubernetes.default"));
    // A nameserver with stub zones is closed to a new pod until the network plugin has learnt of that pod.
    let while_starting: Lookups = probers.iter().map(Prober::lookups).sum();
    let before = (stored(&release), metrics(&release));

    install_crd();
    release.chart = chart;
    release.tag = tag;
    release.upgrade(json!({}));
    let images = || release.kubectl().ok("get pods -l app.kubernetes.io/name=dns-server -o jsonpath={..spec..image}");
    becomes(vec![image(""); 3].join(" "), images);
    becomes(["Current"; 2], || release.rollout_reasons());

    let lookups = probers.iter().map(Prober::lookups).sum::<Lookups>().since(&while_starting);
    Upgraded { lookups, stored: [before.0, stored(&release)], metrics: [before.1, metrics(&release)], release }
}
