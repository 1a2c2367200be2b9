//! Lets a pod with a `subdomain` know itself by its workspace's name, as a StatefulSet's must to find its peers.
//!
//! No field of a pod changes the name that the kubelet puts first in `/etc/hosts`. So an init container writes another
//! file, and every container mounts that in its place.

use dns_gate::PodDns;
use k8s_openapi::api::core::v1::{
    Capabilities, Container, EmptyDirVolumeSource, PodSpec, ResourceRequirements, SeccompProfile, SecurityContext,
    Volume, VolumeMount,
};
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::json;

use crate::{hosts_file::WriteHosts, names::HOSTS_WRITER};

const FOLDER: &str = "/workspacedns";
const FILE: &str = "hosts";
const ETC_HOSTS: &str = "/etc/hosts";
/// The user of our image.
const NON_ROOT: i64 = 65532;

/// Adds the init container to a pod's new copy. `image` holds `spec-syncer`.
pub(crate) fn give_full_name(copy: &mut DynamicObject, source: &DynamicObject, dns: &PodDns, image: &str) {
    if let Some(subdomain) = source.data["spec"]["subdomain"].as_str().filter(|subdomain| !subdomain.is_empty())
        && let Some(json) = copy.data.get_mut("spec")
        && let Ok(mut spec) = PodSpec::deserialize(&*json)
        && let Some(hostname) = &spec.hostname
        && can_run_writer(&spec)
    {
        let full_name = format!("{hostname}.{subdomain}.{}.svc.{}", dns.namespace, dns.zone);
        add_writer(&mut spec, &full_name, image);
        *json = json!(spec);
    }
}

/// Our image is for Linux, and a tenant that uses the writer's name for something of its own keeps it.
fn can_run_writer(spec: &PodSpec) -> bool {
    let mut containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let is_name_taken = containers.any(|container| container.name == HOSTS_WRITER)
        || spec.volumes.iter().flatten().any(|volume| volume.name == HOSTS_WRITER);
    let selected_os = spec.node_selector.as_ref().and_then(|labels| labels.get("kubernetes.io/os"));
    let mut systems = spec.os.iter().map(|os| &os.name).chain(selected_os);
    !is_name_taken && systems.all(|os| os == "linux")
}

fn add_writer(spec: &mut PodSpec, full_name: &str, image: &str) {
    let writer = writer(spec, full_name, image);
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        let mounts = container.volume_mounts.get_or_insert_default();
        if mounts.iter().all(|mount| mount.mount_path != ETC_HOSTS) {
            mounts.push(VolumeMount { sub_path: Some(FILE.into()), ..mount_at(ETC_HOSTS) });
        }
    }
    // It goes first, since peer finders mostly run in init containers.
    spec.init_containers.get_or_insert_default().insert(0, writer);
    // The cluster autoscaler does not remove a node whose pods have an emptyDir on disk.
    let empty_dir = Some(EmptyDirVolumeSource { medium: Some("Memory".into()), size_limit: None });
    spec.volumes.get_or_insert_default().push(Volume { name: HOSTS_WRITER.into(), empty_dir, ..Volume::default() });
}

fn mount_at(path: &str) -> VolumeMount {
    VolumeMount { name: HOSTS_WRITER.into(), mount_path: path.into(), ..VolumeMount::default() }
}

fn writer(spec: &PodSpec, full_name: &str, image: &str) -> Container {
    let command = vec![
        "spec-syncer".into(),
        WriteHosts::COMMAND.into(),
        format!("--name={full_name}"),
        format!("--output={FOLDER}/{FILE}"),
    ];
    Container {
        name: HOSTS_WRITER.into(),
        image: Some(image.into()),
        image_pull_policy: Some("IfNotPresent".into()),
        command: Some(command),
        volume_mounts: Some(vec![mount_at(FOLDER)]),
        resources: spec.containers.first().and_then(|first| first.resources.clone()).map(cpu_and_memory),
        security_context: Some(restricted(spec)),
        ..Container::default()
    }
}

/// With a container's own amounts, the pod keeps its QoS class, passes the same LimitRange, and needs no more quota.
fn cpu_and_memory(mut resources: ResourceRequirements) -> ResourceRequirements {
    for amounts in resources.requests.iter_mut().chain(&mut resources.limits) {
        amounts.retain(|name, _| matches!(name.as_str(), "cpu" | "memory" | "ephemeral-storage"));
    }
    resources
}

/// What the restricted level of Pod Security asks of a container.
fn restricted(spec: &PodSpec) -> SecurityContext {
    let inherits_root = spec.security_context.as_ref().is_some_and(|pod| pod.run_as_user == Some(0));
    SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
        read_only_root_filesystem: Some(true),
        run_as_non_root: Some(true),
        // Otherwise the user is left open, because OpenShift assigns one and refuses any other.
        run_as_user: inherits_root.then_some(NON_ROOT),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..SecurityContext::default()
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::Value;

    use super::*;

    /// The copy's spec, for a StatefulSet's pod with these further fields.
    fn named(fields: Value) -> Value {
        let mut spec = json!({"hostname": "db-0", "subdomain": "db", "containers": [{"name": "main"}]});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let source: DynamicObject = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let mut copy = source.clone();
        copy.data["spec"]["subdomain"] = json!("db-data-hash");
        give_full_name(&mut copy, &source, &PodDns::new(Vec::new(), "z", "data"), "ours:1");
        copy.data["spec"].take()
    }

    #[test]
    fn the_writer_runs_first_and_each_container_without_a_hosts_file_of_its_own_mounts_the_result() {
        let own = json!([{"name": "own", "mountPath": "/etc/hosts"}]);
        let spec = named(json!({"initContainers": [{"name": "find"}, {"name": "odd", "volumeMounts": own}]}));
        let [writer, find, odd] = &spec["initContainers"].as_array().unwrap()[..] else { panic!("{spec}") };
        let command: Vec<String> = serde_json::from_value(writer["command"].clone()).unwrap();
        assert_eq!(command[2..], ["--name=db-0.db.data.svc.z", "--output=/workspacedns/hosts"]);
        WriteHosts::try_parse_from(&command[1..]).unwrap();
        let ours = json!([{"name": HOSTS_WRITER, "mountPath": "/etc/hosts", "subPath": "hosts"}]);
        assert_eq!([find, &spec["containers"][0], odd].map(|one| &one["volumeMounts"]), [&ours, &ours, &own]);
        assert_eq!(spec["volumes"], json!([{"name": HOSTS_WRITER, "emptyDir": {"medium": "Memory"}}]));
    }

    #[test]
    fn a_pod_that_needs_no_writer_or_cannot_run_one_is_left_alone() {
        for (case, fields) in [
            ("no subdomain", json!({"subdomain": null})),
            ("Windows", json!({"os": {"name": "windows"}})),
            ("a Windows node", json!({"nodeSelector": {"kubernetes.io/os": "windows"}})),
            ("a container of that name", json!({"containers": [{"name": HOSTS_WRITER}]})),
            ("a volume of that name", json!({"volumes": [{"name": HOSTS_WRITER}]})),
        ] {
            assert_eq!(named(fields)["initContainers"], Value::Null, "{case}");
        }
    }

    #[test]
    fn the_writer_has_the_first_containers_cpu_and_memory_and_is_never_root() {
        let limits = json!({"cpu": "1", "memory": "1Gi", "example.com/gpu": "1"});
        let containers = json!([{"name": "main", "resources": {"limits": limits}}]);
        for (pods_user, writers_user) in [(0, json!(NON_ROOT)), (1000, Value::Null)] {
            let spec = named(json!({"containers": containers, "securityContext": {"runAsUser": pods_user}}));
            let writer = &spec["initContainers"][0];
            assert_eq!(writer["resources"], json!({"limits": {"cpu": "1", "memory": "1Gi"}}));
            assert_eq!(writer["securityContext"]["runAsUser"], writers_user);
        }
    }
}
