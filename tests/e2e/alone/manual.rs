//! What we ship and document works as written.

use std::{collections::BTreeSet, fs::read_to_string};

use workspace_dns_tests::*;

also_with_helm_3!(
    #[ignore = "long: `make e2e-long` runs it"]
    getting_started_runs_with_the_packaged_chart_and_every_named_metric_exists,
);

pub(super) fn uninstall() {
    delete_home("workspace-dns");
    // With the manager going too, a nameserver may wait minutes for a successor, and the next test needs the name.
    within("workspace-dns").ok("delete pods --all --force");
    host().ok("delete namespaces workspace-dns team-a-shop team-b-shop --ignore-not-found --timeout=150s");
    host().ok("delete clusterrole,clusterrolebinding workspace-dns-workspace-dns --ignore-not-found");
}

/// The metric names in a text.
fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| ["workspacedns_server_", "workspacedns_manager_"].iter().any(|prefix| word.starts_with(prefix)))
        .collect()
}

#[test]
fn getting_started_runs_with_the_packaged_chart_and_every_named_metric_exists() {
    let folder = tempfile::tempdir().unwrap();
    sh(&format!("scripts/chart {} {}", image(""), folder.path().display())).ok();
    let chart = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let script = tested_blocks("getting-started.md")
        .concat()
        .replace("manifests/chart", chart.to_str().unwrap())
        .replace("--set image.repository=registry.example/workspace-dns --set image.tag=0.1.0", "");
    let output = run(["bash", "-eu"], &format!("PATH={}:$PATH\n{script}", setting("PROGRAMS"))).ok();
    assert!(output.lines().any(|line| line == address_of("team-a-shop", "web")), "{output}");

    // A family with labels shows once it has a member, so make a pod pass through one of the managers.
    host().apply(pod("team-a-shop", "client", ""));
    let pages = || String::from_iter(within("workspace-dns").items("pods").iter().map(metrics_of));
    let named = sh("helm template manifests/chart --set monitoring.alerts=true,monitoring.podMonitor=true").ok()
        + &read_to_string(repository().join("docs/reference.md")).unwrap();
    assert!(metric_names(&named).len() > 20);
    let missing = || {
        let pages = pages();
        let served = metric_names(&pages);
        // The monitoring test sees these, which exist only for a workspace with a fault, a list or a log.
        let occasional =
            ["workspace_problem", "workspace_gated_pods", "unlisted_queries_total", "unlogged_queries_total"];
        let is_due = |name: &&str| !occasional.iter().any(|ending| name.ends_with(ending));
        Vec::from_iter(metric_names(&named).into_iter().filter(is_due).filter(|name| !served.contains(name)))
    };
    becomes([""; 0], missing);
    uninstall();
}

/// The demo's workspaces each resolve their own `web`.
fn runs_the_demos_workspaces() -> Client {
    await_managers("workspace-dns");
    // Releases of earlier tests may still be going, but none selects these namespaces.
    host().ok("apply -f manifests/examples/two-workspaces.yaml");
    for namespace in ["team-a-shop", "team-b-shop"] {
        assert_eq!(Client::running(namespace, "web").resolve("web.shop"), address_of(namespace, "web"));
    }
    host().ok("delete namespace team-b-shop --wait=false");
    Client::running("team-a-shop", "web")
}

/// After a removal: a running pod keeps its answers, and a new pod starts with the host's.
fn is_removed_safely(running: &Client) {
    becomes(0, || within("workspace-dns").items("pods -l app.kubernetes.io/name=dns-manager").len());
    assert_eq!(running.resolve("web.shop"), address_of("team-a-shop", "web"));
    assert_eq!(Client::start("team-a-shop", "later").resolve("web"), address_of("team-a-shop", "web"));
    uninstall();
}

#[test]
fn the_plain_manifest_runs_the_demos_workspaces_and_is_removed_safely() {
    let manifest = read_to_string(repository().join("manifests/install.yaml")).unwrap();
    let released = format!("localhost/workspace-dns:{}", env!("CARGO_PKG_VERSION"));
    host().feed("apply --server-side --force-conflicts -f -", &manifest.replace(&released, &image(""))).ok();
    let client = runs_the_demos_workspaces();
    host().ok("delete -f manifests/install.yaml -l app.kubernetes.io/part-of=workspace-dns");
    is_removed_safely(&client);
}

/// Flux's controllers need images that we cannot pull, so its own program builds, and kubectl applies and prunes.
#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn kustomize_and_flux_install_upgrade_and_remove_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    let flux_file = folder.path().join("flux.json");
    sh(&format!("install -D -t {path}/base manifests/install.yaml manifests/kustomization.yaml")).ok();
    let set_tag = |suffix: &str| {
        let tag = setting("IMAGE_TAG") + suffix;
        let overlay = json!({"resources": ["base"], "images": [{"name": "localhost/workspace-dns", "newTag": tag}]});
        std::fs::write(folder.path().join("kustomization.yaml"), overlay.to_string()).unwrap();
    };
    set_tag("");
    host().ok(&format!("apply --server-side --force-conflicts -k {path}"));
    let client = runs_the_demos_workspaces();

    set_tag("-next");
    let kustomization = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": "dns", "namespace": "flux-system"},
        "spec": {"path": "./", "prune": true, "interval": "1m", "sourceRef": {"kind": "GitRepository", "name": "dns"}},
    });
    std::fs::write(&flux_file, kustomization.to_string()).unwrap();
    let built =
        sh(&format!("flux build kustomization dns --dry-run --path {path} --kustomization-file {path}/flux.json")).ok();
    host().feed("apply --server-side --force-conflicts --field-manager=kustomize-controller -f -", &built).ok();
    sh(&format!("{} wait --all --timeout 150s", program_path("dns-manager"))).ok();
    let nameserver = within("workspace-dns").get("deployment nameserver-team-a");
    assert_eq!(nameserver["spec"]["template"]["spec"]["containers"][0]["image"], image("-next"));

    let pruned =
        built.split("\n---\n").filter(|object| !object.contains("kustomize.toolkit.fluxcd.io/prune: disabled"));
    host().feed("delete -f -", &Vec::from_iter(pruned).join("\n---\n")).ok();
    is_removed_safely(&client);
}
