//! The nameserver's pod. It passes the `restricted` Pod Security level under any UID.

use std::collections::BTreeMap;

use daemon::network_policy::Port;
use serde_json::{Value, json};

use super::server_args;
use crate::{
    WorkspaceDNSSpec,
    settings::{HTTP_PORT, Nameserver},
};

pub(crate) fn labels(name: &str, id: &str) -> BTreeMap<String, String> {
    [("app", name), ("app.kubernetes.io/name", "dns-server"), (crate::labels::WORKSPACE, id)]
        .map(|(key, value)| (key.into(), value.into()))
        .into()
}

pub(crate) fn template(name: &str, id: &str, fleet: &Nameserver, spec: &WorkspaceDNSSpec) -> Value {
    let options = &fleet.pod;
    let spread = |key| {
        json!({
            "maxSkew": 1,
            "topologyKey": key,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {"app": name}},
        })
    };
    json!({
        "metadata": {"labels": labels(name, id)},
        "spec": {
            "containers": [container(name, fleet, spec)],
            "serviceAccount": name,
            "serviceAccountName": name,
            // Otherwise each pod gets variables for every other workspace's Service.
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "terminationGracePeriodSeconds": u32::from(fleet.lame_duck_seconds) + 10,
            "topologySpreadConstraints": [spread("kubernetes.io/hostname"), spread("topology.kubernetes.io/zone")],
            "nodeSelector": Some(&options.node_selector).filter(|selector| !selector.is_empty()),
            "tolerations": options.tolerations,
            "priorityClassName": Some(&options.priority_class_name).filter(|class| !class.is_empty()),
            "imagePullSecrets": options.image_pull_secrets,
            "dnsPolicy": "ClusterFirst",
            "restartPolicy": "Always",
            "schedulerName": "default-scheduler",
        },
    })
}

fn container(name: &str, fleet: &Nameserver, spec: &WorkspaceDNSSpec) -> Value {
    let probe = |path, period| {
        json!({
            "httpGet": {"path": path, "port": "http", "scheme": "HTTP"},
            "periodSeconds": period,
            "timeoutSeconds": 3,
            "failureThreshold": 3,
            "successThreshold": 1,
        })
    };
    let [udp, tcp] = Port::dns(fleet.port);
    let ports = [udp, tcp, Port { protocol: "TCP", name: "http", number: HTTP_PORT }]
        .map(|Port { protocol, name, number }| json!({"name": name, "containerPort": number, "protocol": protocol}));
    let resources = fleet.pod.resources.as_ref().map_or_else(
        || json!({"requests": {"cpu": "5m", "memory": "16Mi"}, "limits": {"cpu": "1", "memory": "64Mi"}}),
        |resources| json!(resources),
    );
    json!({
        "name": "dns-server",
        "image": fleet.image,
        "imagePullPolicy": fleet.pod.image_pull_policy.as_deref().unwrap_or("IfNotPresent"),
        "command": ["dns-server"],
        "args": server_args::write(name, fleet, spec),
        "env": [{
            "name": "NAMESPACE",
            "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}},
        }],
        "ports": ports,
        "readinessProbe": probe("/readyz", 3),
        "livenessProbe": probe("/healthz", 20),
        "resources": resources,
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}
