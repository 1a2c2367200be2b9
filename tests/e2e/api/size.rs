//! A mapping that outgrows its ConfigMap.
//! Every manager would see its thousands of Services, so it runs alone.

use workspace_dns_tests::*;

use super::{await_objects, install};

#[test]
#[ignore = "long: `make e2e-long` runs it"]
fn a_mapping_past_a_mebibyte_keeps_the_last_good_one_and_delays_nobody() {
    let (release, _manager) = install("size", json!({}));
    let shop = release.join("a", "shop");
    await_objects(&release, "a", &shop);
    let good = release.mapping("a");

    // Each entry takes 254 bytes, the most that one can.
    let suffix = "x".repeat(62 - release.home.len());
    let crowded = release.host_name(&suffix);
    host().apply(json!(release.namespace(&suffix, json!({}))));
    let claim = |n: usize| {
        let name = format!("s{n:0>62}");
        let labels = json!({"workspacedns.dev/name": name, "workspacedns.dev/namespace": "n".repeat(63)});
        object(
            "Service",
            &crowded,
            &name,
            json!({"metadata": {"labels": labels}, "spec": {"type": "ExternalName", "externalName": "example.com"}}),
        )
    };
    let claims: Vec<_> = (0..4200).map(claim).collect();
    std::thread::scope(|scope| {
        for part in claims.chunks(700) {
            scope.spawn(|| {
                host().feed("create --validate=false -f -", &String::from_iter(part.iter().map(Value::to_string))).ok()
            });
        }
    });
    host().ok(&format!("label namespace {crowded} workspacedns.dev/workspace=a"));

    assert!(release.await_condition("a", "MappingComplete", "MappingTooLarge").contains("ConfigMap nameserver-a"));
    assert_eq!(release.mapping("a"), good);
    await_objects(&release, "a", &shop);
    await_objects(&release, "b", &release.join("b", "shop"));
}
