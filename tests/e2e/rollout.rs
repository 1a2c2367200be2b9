//! The limit on how many workspaces a bad version reaches.

use std::os::unix::fs::PermissionsExt;

use workspace_dns_tests::*;

const WORKSPACES: [&str; 3] = ["a", "b", "c"];

fn fleet(name: &str, soak_seconds: u32) -> Release {
    let values = json!({
        "maxConcurrentRollouts": 1,
        "rolloutSoakSeconds": soak_seconds,
        "manager": {"replicas": 1},
        "nameserver": {"lameDuckSeconds": 0},
    });
    let release = Release::install(name, values);
    let namespaces = WORKSPACES.map(|id| release.join(id, "shop"));
    WORKSPACES.iter().zip(&namespaces).for_each(|(id, namespace)| drop(release.await_gate(id, namespace)));
    release
}

/// The Deployments that have `image`, and the others.
fn split_by(release: &Release, image: &str) -> (Vec<String>, Vec<String>) {
    let image_of = "-o jsonpath={.spec.template.spec.containers[0].image}";
    let names = WORKSPACES.iter().map(|id| format!("deployment/nameserver-{id}"));
    names.partition(|name| release.kubectl().ok(&format!("get {name} {image_of}")) == image)
}

/// An image whose dns-server is killed some seconds after each start.
fn crashing_image(seconds: u32) -> String {
    let name = image(&format!("-crash-{seconds}"));
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    let archive = folder.path().join("image.tar");
    std::fs::create_dir_all(root.join("bin")).unwrap();
    sh(&format!("tar -xf {} -C {}", setting("IMAGE_ARCHIVE"), folder.path().display())).ok();
    let manifest: Value = serde_json::from_slice(&std::fs::read(folder.path().join("manifest.json")).unwrap()).unwrap();
    let layer = folder.path().join(text(&manifest[0]["Layers"][0]));
    sh(&format!("tar -xf {} -C {} --strip-components=4 ./usr/local/bin/dns-server", layer.display(), root.display()))
        .ok();
    std::fs::copy(run(["sh", "-c", "command -v busybox.real"], "").ok(), root.join("bin/busybox")).unwrap();
    let script = root.join("bin/dns-server");
    std::fs::write(&script, format!("#!/bin/busybox sh\n/dns-server \"$@\" &\nbusybox sleep {seconds}\nexit 7\n"))
        .unwrap();
    std::fs::set_permissions(script, PermissionsExt::from_mode(0o755)).unwrap();
    sh(&format!("scripts/oci-image {name} {} {} []", root.display(), archive.display())).ok();
    cluster(&format!("load {}", archive.display()));
    name
}

#[test]
fn neither_a_restart_nor_an_edit_gets_a_bad_image_past_the_limit() {
    let release = fleet("limit", 0);
    release.upgrade(json!({"nameserver": {"image": image("-missing")}}));
    becomes(["Stalled", "Waiting", "Waiting"], || release.rollout_reasons());
    let kubectl = release.kubectl();
    let (stalled, waiting) = split_by(&release, &image("-missing"));
    kubectl.ok(&format!("rollout restart {}", waiting[0]));
    kubectl.ok(&format!("set env {} ADDED=1", waiting[1]));
    kubectl.ok(&format!("label {} workspacedns.dev/upgrading-", stalled[0]));
    until(|| kubectl.get(&waiting[1].replace('/', " ")).to_string(), |deployment| !deployment.contains("ADDED"));
    for deployment in &waiting {
        kubectl.ok(&format!("rollout status {deployment} --timeout=100s"));
    }
    assert_eq!(split_by(&release, &image("-missing")), (stalled, waiting));
}

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn an_image_that_turns_ready_and_then_crashes_stops_at_the_limit_beside_the_old_pod() {
    let release = fleet("crash", 30);
    let bad = crashing_image(12);
    let old_pods = Vec::from_iter(release.pods_of("dns-server").iter().map(name_of));
    release.upgrade(json!({"nameserver": {"image": bad}}));
    let is_ready_on_it =
        |pod: &Value| pod["spec"]["containers"][0]["image"] == bad && condition(pod, "Ready")["status"] == "True";
    becomes(true, || release.pods_of("dns-server").iter().any(is_ready_on_it));
    let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
    until(|| release.pods_of("dns-server").iter().filter_map(restarts).max(), |most| *most >= Some(2));

    assert_eq!(release.rollout_reasons(), ["Stalled", "Waiting", "Waiting"]);
    assert_eq!(split_by(&release, &bad).0.len(), 1);
    let pods = Vec::from_iter(release.pods_of("dns-server").iter().map(name_of));
    assert!(old_pods.len() == 3 && old_pods.iter().all(|old| pods.contains(old)), "{pods:?}");
    let alerted_on = r#"workspacedns_manager_rollout_workspaces{state="stalled"}"#;
    assert_eq!(metric(&release.metrics(&release.leader()), alerted_on), 1.0);
    assert!(release.manager("doctor").out.contains("exits with code 7"));

    release.upgrade(json!({"nameserver": {"image": ""}}));
    becomes(["Current"; 3], || release.rollout_reasons());
}
