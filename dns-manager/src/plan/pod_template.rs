//! The nameserver's pod. It passes the `restricted` Pod Security level under any UID.
//!
//! The API server's defaults are spelled out, so that an untouched Deployment compares equal.

use std::collections::BTreeMap;

use daemon::network_policy::Port;
use k8s_openapi::{
    api::core::v1::{
        Capabilities, Container, ContainerPort, EnvVar, EnvVarSource, HTTPGetAction, ObjectFieldSelector,
        PodSecurityContext, PodSpec, PodTemplateSpec, Probe, ResourceRequirements, SeccompProfile, SecurityContext,
        Sysctl, Toleration, TopologySpreadConstraint,
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::api::ObjectMeta;

use crate::model::{
    flags::{HTTP_PORT, NameserverFlags},
    labels,
    pool::Pool,
    selector,
};

/// How long a pod stays on a node that is not ready. Kubernetes takes about 50 s more to notice, and would wait 300 s.
const LOST_NODE_SECONDS: i64 = 10;
/// What the server gets for finishing its queries, after its handover and lame-duck periods.
const EXIT_SECONDS: i64 = 10;

/// CoreDNS's class. Every cluster has it, so unlike one of ours it is still there after an uninstall.
const PRIORITY_CLASS: &str = "system-cluster-critical";

/// The labels of a workspace's dedicated pods. `name` is that of the workspace's objects.
pub(crate) fn labels(name: &str, id: &str) -> BTreeMap<String, String> {
    with_owner(name, labels::WORKSPACE, id)
}

pub(crate) fn pool_labels(pool: Pool) -> BTreeMap<String, String> {
    with_owner(&pool.to_string(), labels::POOL, &pool.to_string())
}

fn with_owner(name: &str, owner_key: &str, owner: &str) -> BTreeMap<String, String> {
    [("app", name), ("app.kubernetes.io/name", "dns-server"), (owner_key, owner)]
        .map(|(key, value)| (key.into(), value.into()))
        .into()
}

/// Selects a nameserver's pods, kcp's too.
pub(super) fn selector(name: &str) -> LabelSelector {
    selector::matching("app", name)
}

pub(super) fn of_workspace(name: &str, id: &str, fleet: &NameserverFlags) -> PodTemplateSpec {
    let args = args(&[format!("--configmap-name={name}"), format!("--listen={}", fleet.port)], fleet);
    let resources = fleet.pod.resources.clone().unwrap_or_else(|| resources("5m", "16Mi", "64Mi"));
    template(name, labels(name, id), container(args, &Port::dns(fleet.port), resources, fleet), fleet)
}

/// A pool's pod declares no port for DNS, since each workspace's comes from the ledger.
pub(super) fn of_pool(pool: Pool, fleet: &NameserverFlags) -> PodTemplateSpec {
    let args = args(&[format!("--pool={pool}")], fleet);
    let resources = fleet.pool_resources.clone().unwrap_or_else(|| resources("20m", "32Mi", "512Mi"));
    template(&pool.to_string(), pool_labels(pool), container(args, &[], resources, fleet), fleet)
}

fn template(
    name: &str,
    labels: BTreeMap<String, String>,
    server: Container,
    fleet: &NameserverFlags,
) -> PodTemplateSpec {
    let options = &fleet.pod;
    // A stopping pod waits first for a successor, then for the EndpointSlices, and then for kube-proxy.
    let waits = 2 * i64::from(fleet.handover_seconds) + i64::from(fleet.lame_duck_seconds);
    let mut node_selector = options.node_selector.clone();
    node_selector.insert("kubernetes.io/os".into(), "linux".into());
    let priority_class = match options.priority_class_name.as_str() {
        "" => PRIORITY_CLASS,
        named => named,
    };
    let spec = PodSpec {
        containers: vec![server],
        service_account: Some(name.into()),
        service_account_name: Some(name.into()),
        // Otherwise each pod gets variables for every other workspace's Service.
        enable_service_links: Some(false),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            sysctls: low_port_sysctl(fleet.port).map(|sysctl| vec![sysctl]),
            ..PodSecurityContext::default()
        }),
        termination_grace_period_seconds: Some(waits + EXIT_SECONDS),
        topology_spread_constraints: Some(spread(name)),
        node_selector: Some(node_selector),
        tolerations: Some(tolerations(fleet)),
        priority_class_name: Some(priority_class.into()),
        image_pull_secrets: Some(options.image_pull_secrets.clone()),
        dns_policy: Some("ClusterFirst".into()),
        restart_policy: Some("Always".into()),
        scheduler_name: Some("default-scheduler".into()),
        ..PodSpec::default()
    };
    let metadata = ObjectMeta { labels: Some(labels), ..ObjectMeta::default() };
    PodTemplateSpec { metadata: Some(metadata), spec: Some(spec) }
}

/// Lets the pod listen below port 1024. Unlike a capability, this works without root, and `restricted` allows it.
fn low_port_sysctl(port: u16) -> Option<Sysctl> {
    (port < 1024).then(|| Sysctl { name: "net.ipv4.ip_unprivileged_port_start".into(), value: port.to_string() })
}

fn spread(name: &str) -> Vec<TopologySpreadConstraint> {
    let preferred = |key: &str| TopologySpreadConstraint {
        max_skew: 1,
        topology_key: key.into(),
        when_unsatisfiable: "ScheduleAnyway".into(),
        label_selector: Some(selector(name)),
        ..TopologySpreadConstraint::default()
    };
    // Unlike anti-affinity, this lets replicas share a node where there are fewer nodes than replicas.
    let by_node = TopologySpreadConstraint {
        when_unsatisfiable: "DoNotSchedule".into(),
        node_taints_policy: Some("Honor".into()),
        match_label_keys: Some(vec!["pod-template-hash".into()]),
        ..preferred("kubernetes.io/hostname")
    };
    vec![by_node, preferred("topology.kubernetes.io/zone")]
}

/// The operator's own, and short ones for a lost node unless those name its taints.
fn tolerations(fleet: &NameserverFlags) -> Vec<Toleration> {
    let mut tolerations = fleet.pod.tolerations.clone();
    for taint in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        if tolerations.iter().all(|own| own.key.as_deref() != Some(taint)) {
            tolerations.push(Toleration {
                key: Some(taint.into()),
                operator: Some("Exists".into()),
                effect: Some("NoExecute".into()),
                toleration_seconds: Some(LOST_NODE_SECONDS),
                value: None,
            });
        }
    }
    tolerations
}

fn container(
    args: Vec<String>,
    dns_ports: &[Port],
    resources: ResourceRequirements,
    fleet: &NameserverFlags,
) -> Container {
    let http = Port { protocol: "TCP", name: "http".into(), number: HTTP_PORT };
    let ports = dns_ports.iter().chain([&http]).map(|port| ContainerPort {
        name: Some(port.name.to_string()),
        container_port: port.number.into(),
        protocol: Some(port.protocol.into()),
        ..ContainerPort::default()
    });
    // A server that hangs has nothing to hand over.
    let liveness = Probe { termination_grace_period_seconds: Some(1), ..probe("/healthz", 20) };
    Container {
        name: "dns-server".into(),
        image: Some(fleet.image.clone()),
        image_pull_policy: Some(fleet.pod.image_pull_policy.clone().unwrap_or("IfNotPresent".into())),
        command: Some(vec!["dns-server".into()]),
        args: Some(args),
        env: Some(env()),
        ports: Some(ports.collect()),
        readiness_probe: Some(probe("/readyz", 3)),
        liveness_probe: Some(liveness),
        resources: Some(resources),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
            ..SecurityContext::default()
        }),
        termination_message_path: Some("/dev/termination-log".into()),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Container::default()
    }
}

/// `source` is the arguments that say what to serve.
fn args(source: &[String], fleet: &NameserverFlags) -> Vec<String> {
    let mut args = source.to_vec();
    args.push(format!("--host-zone={}", fleet.host_zone));
    args.push(format!("--lame-duck={}s", fleet.lame_duck_seconds));
    args.push(format!("--handover={}s", fleet.handover_seconds));
    args.extend(fleet.upstreams.iter().map(|upstream| format!("--upstream={upstream}")));
    args.extend(fleet.pod.extra_args.iter().cloned());
    args
}

fn env() -> Vec<EnvVar> {
    let from_field = |name: &str, path: &str| {
        let field = ObjectFieldSelector { api_version: Some("v1".into()), field_path: path.into() };
        let source = EnvVarSource { field_ref: Some(field), ..EnvVarSource::default() };
        EnvVar { name: name.into(), value: None, value_from: Some(source) }
    };
    vec![from_field("NAMESPACE", "metadata.namespace"), from_field("POD_NAME", "metadata.name")]
}

fn probe(path: &str, period_seconds: i32) -> Probe {
    let request = HTTPGetAction {
        path: Some(path.into()),
        port: IntOrString::String("http".into()),
        scheme: Some("HTTP".into()),
        ..HTTPGetAction::default()
    };
    Probe {
        http_get: Some(request),
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(3),
        failure_threshold: Some(3),
        success_threshold: Some(1),
        ..Probe::default()
    }
}

fn resources(cpu: &str, memory: &str, most_memory: &str) -> ResourceRequirements {
    let amounts = |cpu: &str, memory: &str| {
        Some([("cpu".into(), Quantity(cpu.into())), ("memory".into(), Quantity(memory.into()))].into())
    };
    ResourceRequirements { requests: amounts(cpu, memory), limits: amounts("1", most_memory), claims: None }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{flags::Flags, server::ServerArguments, settings::Settings};

    #[test]
    fn what_is_written_reads_back() {
        let fleet = Flags::for_test("--nameserver-port=1053 --host-zone=host --upstream=192.0.2.1").nameserver;
        let upstreams = vec!["192.0.2.1:53".parse().unwrap()];
        let expected = ServerArguments { port: 1053, host_zone: "host".parse().unwrap(), upstreams };
        assert_eq!(ServerArguments::of_pod(of_workspace("n", "a", &fleet).spec.as_ref()), expected);
    }

    #[test]
    fn a_setting_in_the_extra_arguments_is_a_default_that_the_workspaces_own_wins_over() {
        let extra = json!(["--unmapped=forward", "--log-queries", "--zone", "fleet", "--stub-zone=a=::1,b=::2"]);
        let flags = Flags::for_test(&format!("--nameserver-pod={}", json!({"extraArgs": extra})));
        let served = |spec| Settings::resolve(&flags, &serde_json::from_value(spec).unwrap()).server.to_json();
        assert_eq!(
            served(json!({})),
            json!({"zone": "fleet", "unmapped": "Forward", "stubZones": {"a": ["[::1]:53"], "b": ["[::2]:53"]}})
                .to_string()
        );
        assert_eq!(
            served(json!({"zone": "own", "unmapped": "Hide", "stubZones": {"a": ["::3"]}})),
            json!({"zone": "own", "unmapped": "Hide", "stubZones": {"a": ["[::3]:53"], "b": ["[::2]:53"]}}).to_string()
        );
        assert_eq!(flags.nameserver.pod.extra_args, ["--log-queries"]);
    }

    #[test]
    fn every_pod_outranks_tenants_and_runs_only_on_linux() {
        for (options, class) in [("{}", PRIORITY_CLASS), (r#"{"priorityClassName":"x","nodeSelector":{"a":"b"}}"#, "x")]
        {
            let fleet = Flags::for_test(&format!("--nameserver-pod={options}")).nameserver;
            for template in [of_workspace("n", "a", &fleet), of_pool(Pool(0), &fleet)] {
                let pod = template.spec.unwrap();
                assert_eq!(pod.priority_class_name.unwrap(), class);
                assert_eq!(pod.node_selector.unwrap()["kubernetes.io/os"], "linux");
            }
        }
    }

    #[test]
    fn only_a_port_below_1024_needs_the_sysctl() {
        assert!(low_port_sysctl(1023).is_some() && low_port_sysctl(1024).is_none());
    }
}
