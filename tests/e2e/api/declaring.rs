//! A WorkspaceDNS that kubectl applies together with its namespaces.

use workspace_dns_tests::*;

use super::install;
use crate::declaring::declared;

#[test]
fn kubectl_applies_it_before_or_after_its_namespace() {
    let (release, _manager) = install("declare", json!({}));
    for n in 0..10 {
        let workspace = format!("k{n}");
        let [namespace, _] = release.member(&workspace, "shop");
        let mut objects = [namespace, declared(&release, &workspace)];
        objects.rotate_left(n % 2);
        host().feed("apply --validate=false -f -", &String::from_iter(objects.iter().map(Value::to_string))).ok();
        becomes("declared.example", || release.kubectl().get(&format!("wsdns {workspace}"))["status"]["zone"].take());
    }
}
