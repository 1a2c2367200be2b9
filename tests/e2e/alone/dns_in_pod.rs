//! The host's DNS as most clusters have it: a pod behind the Service `kube-dns`, which a policy can select.

use workspace_dns_tests::*;

/// While this lives, the Service leads to a CoreDNS pod, which forwards to the CoreDNS on the node.
pub(super) struct DnsInPod;

impl DnsInPod {
    pub(super) fn start() -> Self {
        let system = within("kube-system");
        let on_node = text(&system.get("endpointslice kube-dns")["endpoints"][0]["addresses"][0]);
        let script =
            format!("printf '.:53 {{\\n forward . {on_node}\\n}}\\n' >/tmp/file; exec /coredns -conf /tmp/file");
        let program = sh("which coredns").ok();
        let labels = json!({"k8s-app": "kube-dns"});
        let mut coredns = pod("kube-system", "coredns", &script);
        coredns["metadata"]["labels"] = labels.clone();
        coredns["spec"]["securityContext"] = json!({"runAsUser": 0});
        coredns["spec"]["volumes"] = json!([{"name": "program", "hostPath": {"path": program.trim()}}]);
        coredns["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "program", "mountPath": "/coredns"}]);
        let this = Self;
        let coredns = Client::create(coredns);
        becomes(true, || coredns.is_answered_by(&coredns.address()));

        system.patch("service kube-dns", json!({"spec": {"selector": labels}}));
        becomes(2, || system.items("endpointslices -l kubernetes.io/service-name=kube-dns").len());
        system.ok("delete endpointslice kube-dns");
        this
    }
}

impl Drop for DnsInPod {
    fn drop(&mut self) {
        let system = within("kube-system");
        system.run(r#"patch service kube-dns --type=merge -p {"spec":{"selector":null}}"#);
        system.run("apply -f tests/cluster/bootstrap.yaml");
        system.run("delete endpoints/kube-dns pod/coredns");
        system.run("delete endpointslices -l endpointslice.kubernetes.io/managed-by");
    }
}
