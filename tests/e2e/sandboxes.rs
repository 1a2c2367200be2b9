//! The page on sandboxes, run as it is written, and profiles.

use workspace_dns_tests::*;

#[test]
fn the_manuals_sandbox_is_audited_listed_enforced_and_isolated() {
    let release = Release::install("sandbox", json!({"manager": {"replicas": 1}}));
    let home = &release.home;
    let shell = |block: &str| {
        let block = block
            .replace("ci-jobs", &release.host_name("ci-jobs"))
            .replace("workspacedns.dev/workspace=ci", &format!("workspacedns.dev/workspace=ci test={home}"))
            .replace("upgrade workspace-dns", "upgrade dns")
            .replace(" workspace-dns ", &format!(" {home} "));
        run(["bash", "-eu"], &format!("export PATH={}:$PATH NAMESPACE={home}\n{block}", setting("PROGRAMS")))
    };
    let [audit, list, enforce, try_it, isolate] = &tested_blocks("sandboxes.md")[..] else {
        panic!("the manual has changed")
    };
    assert!(shell(audit).ok().ends_with("192.0.2.80"));
    let listed = until(|| shell(list).ok(), |out| out.contains(r#""pod":"job""#));
    assert!(listed.ends_with("outside:\n  allow:\n    - \"www.example.com\""), "{listed}");

    shell(enforce).ok();
    let tried = until(|| shell(try_it).out, |out| out.contains("EDE: 15") || out.contains("OPT=15"));
    assert!(
        tried.starts_with("192.0.2.80") && tried.contains("no entry of outside.allow covers dual.example.com"),
        "{tried}"
    );
    assert!(release.manager("explain ci www.example.com").ok().contains("www.example.com in outside.allow"));
    release.await_condition("ci", "OutsideEnforced", "NotIsolated");

    // The host's own CoreDNS would chase these, and knows the reverse names of Services.
    let jobs = release.host_name("ci-jobs");
    let alias = |name, target| {
        object("Service", &jobs, name, json!({"spec": {"type": "ExternalName", "externalName": target}}))
    };
    host().apply(json!([
        alias("listed", "www.example.com"),
        alias("denied", "dual.example.com"),
        service(&jobs, "web")
    ]));
    let job = Client::running(&jobs, "job");
    becomes("192.0.2.80", || job.resolve("listed"));
    let reverse = format!("-x {}", address_of(&jobs, "web"));
    let statuses =
        || [&format!("denied.{jobs}.svc.cluster.local"), &reverse, "-x 192.0.2.80"].map(|asked| job.status_of(asked));
    becomes(["NXDOMAIN", "NOERROR", "NXDOMAIN"].map(String::from), statuses);

    assert_eq!(job.status_of("@10.200.0.1 dual.example.com"), "NOERROR");
    shell(isolate).ok();
    becomes("", || job.status_of("+time=1 @10.200.0.1 dual.example.com"));
    assert_eq!(job.resolve("www.example.com"), "192.0.2.80");
}

#[test]
fn a_profile_closes_a_pooled_workspace_and_sends_its_outside_names_over_tcp() {
    let settings = json!({
        "mode": "Pooled",
        "clients": "Checked",
        "outside": {"allow": ["*.Example.com."]},
        "stubZones": {".": ["tcp://10.200.0.1"]},
    });
    let profiles = json!([{"name": "ci", "selector": "workspacedns.dev/workspace=a", "settings": settings}]);
    let release = Release::install(
        "profiled",
        json!({"manager": {"replicas": 1}, "pool": {"replicas": 1}, "profiles": profiles}),
    );
    let job = Client::start(&release.join("a", "shop"), "job");
    assert_eq!([job.status_of("www.example.com"), job.status_of("example.com")], ["NOERROR", "NXDOMAIN"]);
    let explained = release.manager("explain a www.example.com").ok();
    for line in
        ["*.example.com in outside.allow (from the profile ci)", "mode: Pooled (from the profile ci)", "stub zone ."]
    {
        assert!(explained.contains(line), "{explained}");
    }
    release.configure("a", json!({"outside": {"allow": ["example.com"]}}));
    becomes(["NXDOMAIN", "NOERROR"].map(String::from), || {
        ["www.example.com", "example.com"].map(|name| job.status_of(name))
    });
}
