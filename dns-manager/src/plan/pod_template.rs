//! The nameserver's pod. It passes the `restricted` Pod Security level under any UID.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use dns_mapping::{Zone, parse_server};
use serde_json::{Value, json};

use super::Problem;
use crate::{
    Unmapped, WorkspaceDNSSpec,
    settings::{HTTP_PORT, Nameserver},
};

/// The workspace's cluster domain.
pub(crate) fn zone(fleet: &Nameserver, spec: &WorkspaceDNSSpec) -> Zone {
    spec.zone.iter().chain([&fleet.zone]).find_map(|zone| zone.parse().ok()).unwrap_or_default()
}

/// The fleet's stub zones and the workspace's, which win. One that would stop the server from starting is left out.
pub(crate) fn stub_zones(
    fleet: &Nameserver,
    spec: &WorkspaceDNSSpec,
    problems: &mut Vec<Problem>,
) -> Vec<(Zone, SocketAddr)> {
    let mut stubs = Vec::new();
    for (name, server) in
        spec.stub_zones.iter().flat_map(|(name, servers)| servers.iter().map(move |server| (name, server)))
    {
        match name.parse::<Zone>().and_then(|stub| Ok((stub, parse_server(server)?))) {
            Ok(stub) => stubs.push(stub),
            Err(error) => {
                problems.push(Problem::new("InvalidSetting", format!("correct spec.stubZones.{name}: {error}")))
            }
        }
    }
    let own: BTreeSet<_> = stubs.iter().map(|(stub, _)| stub.clone()).collect();
    let inherited = fleet.stub_zones.iter().filter_map(|(name, server)| Some((name.parse().ok()?, *server)));
    stubs.extend(inherited.filter(|(stub, _)| !own.contains(stub)));

    let cluster_zones = [zone(fleet, spec), fleet.host_zone.parse().unwrap_or_default()];
    stubs.retain(|(stub, _)| {
        let clash = cluster_zones.iter().find(|zone| zone.contains(stub.name()));
        problems.extend(clash.map(|zone| {
            Problem::new("InvalidSetting", format!("remove stubZones.{stub}: it lies inside the cluster zone {zone}"))
        }));
        clash.is_none()
    });
    stubs
}

pub(crate) fn args(name: &str, fleet: &Nameserver, spec: &WorkspaceDNSSpec) -> Vec<String> {
    let unmapped = match spec.unmapped.unwrap_or(fleet.unmapped) {
        Unmapped::Hide => "hide",
        Unmapped::Forward => "forward",
    };
    let mut args = vec![
        format!("--configmap-name={name}"),
        format!("--listen={}", fleet.port),
        format!("--zone={}", zone(fleet, spec)),
        format!("--host-zone={}", fleet.host_zone),
        format!("--unmapped={unmapped}"),
        format!("--lame-duck={}s", fleet.lame_duck_seconds),
    ];
    args.extend(fleet.upstreams.iter().map(|upstream| format!("--upstream={upstream}")));
    args.extend(
        stub_zones(fleet, spec, &mut Vec::new()).iter().map(|(zone, server)| format!("--stub-zone={zone}={server}")),
    );
    args.extend(fleet.pod.extra_args.iter().cloned());
    args
}

/// The values of one flag among arguments in the form that [`args`] writes.
pub(crate) fn flag<'a>(args: &'a [String], name: &'a str) -> impl Iterator<Item = &'a str> {
    args.iter().filter_map(move |arg| arg.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('='))
}

pub(crate) fn labels(name: &str, id: &str) -> BTreeMap<String, String> {
    [("app", name), ("app.kubernetes.io/name", "dns-server"), (crate::labels::WORKSPACE, id)]
        .map(|(key, value)| (key.into(), value.into()))
        .into()
}

pub(crate) fn template(name: &str, id: &str, fleet: &Nameserver, spec: &WorkspaceDNSSpec) -> Value {
    let options = &fleet.pod;
    let spread = |key| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": {"app": name}}});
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
    let probe = |path, period, failures| {
        let get = json!({"path": path, "port": "http", "scheme": "HTTP"});
        json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 3, "failureThreshold": failures, "successThreshold": 1})
    };
    let resources = fleet.pod.resources.as_ref().map_or_else(
        || json!({"requests": {"cpu": "5m", "memory": "16Mi"}, "limits": {"cpu": "1", "memory": "64Mi"}}),
        |resources| json!(resources),
    );
    json!({
        "name": "dns-server",
        "image": fleet.image,
        "imagePullPolicy": fleet.pod.image_pull_policy.as_deref().unwrap_or("IfNotPresent"),
        "command": ["dns-server"],
        "args": args(name, fleet, spec),
        "env": [{"name": "NAMESPACE", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}}],
        "ports": [
            {"name": "dns", "containerPort": fleet.port, "protocol": "UDP"},
            {"name": "dns-tcp", "containerPort": fleet.port, "protocol": "TCP"},
            {"name": "http", "containerPort": HTTP_PORT, "protocol": "TCP"},
        ],
        "readinessProbe": probe("/readyz", 3, 3),
        "livenessProbe": probe("/healthz", 20, 3),
        "resources": resources,
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}
