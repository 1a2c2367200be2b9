//! The source `vcluster`, from objects shaped as vcluster writes them.

use workspace_dns_tests::*;

also_pooled!(a_tenant_has_its_own_names_under_its_own_policies_and_nothing_of_the_control_plane);

struct Tenant {
    release: Release,
    vcluster: Vcluster,
    kube_dns: String,
}

impl Tenant {
    /// A vcluster whose namespace has yet to be labelled.
    fn install(name: &str) -> Self {
        let values = json!({"source": "vcluster", "manager": {"replicas": 1, "extraArgs": ["--admission-wait=3s"]}});
        let release = Release::install(name, values);
        let vcluster = Vcluster::of(&release, "a");
        host().apply(json!(release.namespace("a", json!({}))));
        host().apply(json!(vcluster.installation()));
        let kube_dns = address_of(&vcluster.host, &Vcluster::host_name("kube-system", "kube-dns"));
        Self { release, vcluster, kube_dns }
    }

    /// Returns the nameserver's address.
    fn join(&self) -> String {
        host().ok(&format!("label namespace {} workspacedns.dev/workspace=a", self.vcluster.host));
        self.release.await_gate("a", &self.vcluster.host)
    }

    fn peer(&self, name: &str) -> Value {
        let mut peer = pod("data", name, "");
        peer["metadata"]["labels"] = json!({"app": "db"});
        peer["spec"]["subdomain"] = json!("db");
        peer["spec"]["setHostnameAsFQDN"] = json!(true);
        self.vcluster.copy_pod(peer, &self.kube_dns)
    }

    fn nameserver_of_a_new_pod(&self) -> String {
        let admitted: Value = serde_json::from_str(&self.release.dry_run(&self.peer("new")).ok()).unwrap();
        text(&admitted["spec"]["dnsConfig"]["nameservers"][0])
    }

    fn recreate(&self, pod: Value) {
        within(&self.vcluster.host).ok(&format!("delete pod {}", name_of(&pod)));
        host().apply(pod);
    }
}

#[test]
fn a_tenant_has_its_own_names_under_its_own_policies_and_nothing_of_the_control_plane() {
    let tenant = Tenant::install("vcluster");
    let Tenant { release, vcluster, kube_dns } = &tenant;
    let mut db = service("data", "db");
    db["spec"]["clusterIP"] = json!("None");
    let mut forged = service("shop", "web");
    forged["metadata"]["labels"] = json!({
        "workspacedns.dev/name": "db",
        "workspacedns.dev/namespace": "data",
        "vcluster.loft.sh/service": "true",
    });
    let alias = json!({"spec": {"type": "ExternalName", "externalName": "db.data.svc.cluster.local"}});
    let copies = [db, forged, object("Service", "shop", "database", alias)].map(|service| vcluster.copy(service));
    host().apply(json!([&copies[..], &[vcluster.policy()]].concat()));
    let nameserver = tenant.join();

    let [first, second] = ["db-0", "db-1"].map(|name| Client::create(tenant.peer(name)));
    assert_eq!(first.exec("hostname; hostname -f").ok(), "db-0\ndb-0.db.data.svc.cluster.local");
    becomes(second.address(), || first.resolve("db-1.db"));
    let job = Client::create(vcluster.copy_pod(pod("jobs", "job", ""), kube_dns));
    let web = address_of(&vcluster.host, &Vcluster::host_name("shop", "web"));
    let api_server = address_of(&vcluster.host, "t1");
    for (asked, expected) in [
        ("web.shop", web.clone()),
        ("kubernetes.default", api_server.clone()),
        ("node2.nodes.vcluster.com", api_server.clone()),
        ("kube-dns.kube-system", nameserver),
        ("192-0-2-1.jobs.pod", "192.0.2.1".into()),
        ("database.shop CNAME", "db.data.svc.cluster.local.".into()),
        ("_http._tcp.web.shop SRV", "0 100 80 web.shop.svc.cluster.local.".into()),
        (&format!("-x {api_server}"), "kubernetes.default.svc.cluster.local.".into()),
        (&format!("-x {}", second.address()), "db-1.db.data.svc.cluster.local.".into()),
    ] {
        becomes(expected, || job.exec(&format!("dig +short +search +tries=1 {asked}")).out.trim().to_owned());
    }
    let by_host_name = |service: &str| format!("{service}.{}.svc.cluster.local", vcluster.host);
    let of_etcd = format!("-x {}", address_of(&vcluster.host, "t1-etcd"));
    for hidden in [by_host_name("t1-etcd"), by_host_name("t1"), by_host_name("web-x-shop-x-t1"), of_etcd] {
        assert_eq!(job.status_of(&hidden), "NXDOMAIN", "{hidden}");
    }
    assert!(release.dry_run(&pod(&vcluster.host, "control-plane", "")).ok().contains("ClusterFirst"));

    let settings = json!({"hosts": {"pay.example": "web.shop"}, "outside": {"allow": []}, "queryLog": "Denied"});
    release.configure("a", settings);
    becomes([web, String::new()], || ["pay.example", "www.example.com"].map(|name| job.resolve(name)));
    let log = || release.kubectl().ok("logs -l app.kubernetes.io/name=dns-server --tail=-1");
    until(log, |log| log.contains(r#""namespace":"jobs","pod":"job""#));
    assert!(release.manager("explain a web --from shop").out.contains("vcluster's marks on Service"));
    assert!(release.manager("lookups a --top 100").ok().contains("pay.example"));
    let examined = release.manager("doctor").ok();
    assert!(examined.contains("gets its DNS settings") && !examined.contains("PolicyBlocksDNS"), "{examined}");

    release.configure("a", json!({"base": "missing"}));
    let denial = until(|| release.dry_run(&tenant.peer("db-2")), |ran| ran.code != 0);
    denial.refused("base missing");
}

#[test]
fn a_running_vcluster_moves_in_stages_and_back() {
    let tenant = Tenant::install("vcluster-move");
    let Tenant { release, vcluster, kube_dns } = &tenant;
    let mut coredns = vcluster.copy(pod("kube-system", "coredns", ""));
    coredns["metadata"]["labels"]["k8s-app"] = json!("vcluster-kube-dns");
    coredns["spec"]["dnsPolicy"] = json!("Default");
    host().apply(json!([coredns, tenant.peer("db-0")]));
    let nameserver = tenant.join();
    let stage = |reason| {
        let message = release.await_condition("a", "Switched", reason);
        (message.contains("data/db-0"), tenant.nameserver_of_a_new_pod())
    };

    assert_eq!(stage("PodsLackSubdomain"), (true, kube_dns.clone()));
    host().apply(tenant.peer("db-1"));
    within(&vcluster.host).ok(&format!("delete pod {}", name_of(&tenant.peer("db-0"))));
    assert_eq!(stage("PodsOnCoreDNS"), (false, nameserver.clone()));
    tenant.recreate(tenant.peer("db-1"));
    assert_eq!(stage("CoreDNSUnused"), (false, nameserver.clone()));
    within(&vcluster.host).ok(&format!("delete pod {}", name_of(&coredns)));
    assert_eq!(stage("Replaced"), (false, nameserver.clone()));
    release.manager("restart --all").refused("restart them there");

    release.configure("a", json!({"vclusterDNS": "Keep"}));
    assert_eq!(stage("CoreDNSNotReady"), (false, nameserver));
    host().apply(coredns);
    assert_eq!(stage("PodsOnNameserver"), (false, kube_dns.clone()));
    tenant.recreate(tenant.peer("db-1"));
    assert_eq!(stage("Kept"), (false, kube_dns.clone()));
}
