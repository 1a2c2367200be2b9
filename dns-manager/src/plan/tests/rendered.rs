//! Every object that the manager writes, field by field. A change of a pod's template restarts every nameserver, and a
//! change of a policy may open or close a path, so each must be seen in review.
//!
//! After a change that is meant, run this with `RENDER=write`, and read the difference in `rendered/`.

use super::*;
use crate::model::names::ISOLATION_POLICY;

const FLAGS: &str = "--isolation=opt-out --pod-cidr=10.244.0.0/16,fd00:244::/56 --service-cidr=10.96.0.0/16 \
    --host-dns-address=192.0.2.53,10.96.0.10 --api-server-address=192.0.2.1:6443";

/// A host with a DNS Service, and a workspace with shares and with a stub zone behind a Service.
fn with_everything(flags: &str) -> Trial {
    let mut trial = Trial::new(&format!("{FLAGS} {flags}"));
    for (namespace, name, address) in
        [("kube-system", "kube-dns", "10.96.0.10"), ("corp", "bind", "10.96.0.20"), ("common", "db", "10.96.0.30")]
    {
        let ports = json!([{"port": 53, "protocol": "UDP", "targetPort": 1053}]);
        let spec = json!({"clusterIPs": [address], "selector": {"app": name}, "ports": ports});
        trial.cluster.service(json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec}));
    }
    let shares = json!({"db.common": "db.common", "logs": "logging"});
    trial
        .cluster
        .resource("a", json!({"spec": {"replicas": 2, "shares": shares, "stubZones": {"corp": ["10.96.0.20"]}}}));
    trial
}

#[track_caller]
fn assert_renders(trial: &Trial, file: &str) {
    let mut places = Vec::new();
    for name in ["nameserver-a", "pool-0"] {
        places.extend(Kind::NAMESERVER.map(|kind| (kind, "home", name)));
    }
    places.push((Kind::NetworkPolicy, "h1", ISOLATION_POLICY));
    let mut rendered = String::new();
    for (kind, namespace, name) in places {
        if let Some(object) = trial.cluster.0.owned(kind, namespace, name) {
            rendered += &format!("---\n{}", serde_saphyr::to_string(&object.live.parse::<Value>()).unwrap());
        }
    }
    let path = format!("{}/src/plan/tests/rendered/{file}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var("RENDER").is_ok_and(|action| action == "write") {
        std::fs::write(&path, &rendered).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap();
    let difference = rendered.lines().zip(expected.lines()).enumerate().find(|(_, (new, old))| new != old);
    assert!(rendered == expected, "{file} differs: {difference:?}");
}

#[test]
fn a_dedicated_workspace_with_every_option_of_its_pods() {
    let pod = json!({
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}],
        "priorityClassName": "dns",
        "imagePullSecrets": [{"name": "registry"}],
        "imagePullPolicy": "Always",
        "extraArgs": ["--log-level=debug"],
    });
    let mut trial = with_everything(&format!("--nameserver-port=53 --nameserver-pod={pod}"));
    trial.reconcile();
    assert_renders(&trial, "dedicated.yaml");
}

#[test]
fn a_pooled_workspace_and_its_pool() {
    let mut trial = with_everything("--mode=pooled --upstream=192.0.2.54:1053");
    trial.seat();
    trial.hear_pool();
    assert_renders(&trial, "pooled.yaml");
}
