//! What `restart` decides before any pod is replaced.

use workspace_dns_tests::*;

use super::{await_objects, install};

#[test]
fn backing_out_fails_while_a_pod_that_it_cannot_recreate_asks_a_nameserver() {
    let (release, manager) = install("staying", json!({"admission": {"enabled": false}}));
    let shop = release.join("a", "shop");
    let address = await_objects(&release, "a", &shop);
    let mut synced = pod(&shop, "synced", "");
    synced["spec"]["dnsPolicy"] = json!("None");
    synced["spec"]["dnsConfig"] = json!({"nameservers": [address]});
    host().apply(synced);
    drop(manager);
    release.kubectl().ok("delete wsdns a");

    let listed = format!("left Pod {shop}/synced: its own spec, or its syncer, names the nameserver");
    assert!(release.manager("restart --all --dry-run").ok().contains(&listed));
    release.manager("restart --all").refused("would lose their DNS");
    within(&shop).ok("delete pod synced");
    release.manager("restart a").ok();
}
