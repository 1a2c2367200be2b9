//! Pods: what runs is the tenant's to say; where, and as whom, is the host's.

use daemon::event::Event;
use dns_gate::PodDns;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;
use serde_json::json;

use super::{Draft, Withheld, affinity, downward, selector, volume};
use crate::{names, skim::shape::LONGEST_NAMESPACE_LABELS};

/// These say what an image can run on, and single out no node.
const PLATFORM_LABELS: &[&str] = &["kubernetes.io/arch", "kubernetes.io/os"];

pub(super) fn translate(pod: &DynamicObject, own: PodSpec, draft: &mut Draft<'_>) -> Result<PodSpec, Withheld> {
    refuse_node_access(&own)?;
    if own.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty()) {
        return Err(Withheld::Undecided);
    }
    // Without its namespace's labels, a pod would slip past the policies that select on them.
    let namespace = draft.context.namespaces.get(&draft.key.namespace).ok_or(Withheld::Undecided)?;
    let Some(namespace) = namespace else {
        let note = format!("this Pod waits until its namespace's labels take at most {LONGEST_NAMESPACE_LABELS} bytes");
        draft.events.push(Event::warning("NotSynced", note));
        return Err(Withheld::Undecided);
    };
    draft.labels = selector::pod_labels(pod.labels(), namespace);
    let is_kept = |key: &str| draft.context.kept_labels.contains(&key) && !names::is_ours(key);
    draft.labels.extend(Vec::from_iter(pod.labels().clone().into_iter().filter(|(key, _)| is_kept(key))));
    note_ignored(&own, draft);

    let volumes = own.volumes.map(|all| all.into_iter().map(|own| volume::translate(own, pod, draft)).collect());
    let spread = own.topology_spread_constraints;
    let mut spec = PodSpec {
        containers: own.containers,
        init_containers: own.init_containers,
        volumes: Option::transpose(volumes)?,
        image_pull_secrets: own.image_pull_secrets,
        hostname: own.hostname.or_else(|| Some(names::dns_label(&draft.key.name, 63))),
        subdomain: own.subdomain,
        host_aliases: own.host_aliases,
        dns_policy: own.dns_policy,
        dns_config: own.dns_config,
        affinity: own.affinity.map(|own| affinity::translate(own, pod.labels(), draft)),
        topology_spread_constraints: spread
            .map(|all| all.into_iter().map(|own| affinity::spread(own, pod.labels(), draft)).collect()),
        node_selector: own.node_selector,
        active_deadline_seconds: own.active_deadline_seconds,
        restart_policy: own.restart_policy,
        termination_grace_period_seconds: own.termination_grace_period_seconds,
        security_context: own.security_context,
        share_process_namespace: own.share_process_namespace,
        host_users: own.host_users,
        os: own.os,
        resources: own.resources,
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        ..PodSpec::default()
    };
    spec.node_selector.iter_mut().for_each(|labels| labels.retain(|key, _| PLATFORM_LABELS.contains(&key.as_str())));
    // An endpoint gets its pod's hostname only if the subdomain is the Service's name on the host.
    spec.subdomain.iter_mut().for_each(|service| draft.rename(service));
    spec.image_pull_secrets.iter_mut().flatten().for_each(|secret| draft.rename(&mut secret.name));
    let mut images = Vec::new();
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        redirect_environment(container, pod, draft);
        draft.events.extend(draft.context.links.give(container));
        container.resources.iter_mut().for_each(|resources| resources.claims = None);
        images.push(container.image.clone());
    }
    draft.annotations.extend([
        (names::SOURCE_ACCOUNT.into(), own.service_account_name.unwrap_or_default()),
        (names::IMAGES.into(), names::hash(&json!(images).to_string())),
        (names::AFFINITY.into(), names::hash(&json!(spec.affinity).to_string())),
    ]);
    Ok(spec)
}

/// Gives a translated pod the settings that came with the open gate.
pub(crate) fn use_nameserver(copy: &mut DynamicObject, dns: &PodDns) {
    if let Some(json) = copy.data.get_mut("spec")
        && let Ok(mut spec) = PodSpec::deserialize(&*json)
    {
        dns.apply(&mut spec);
        *json = json!(spec);
    }
}

/// A pod that asks for these cannot work without them, so it is refused and not quietly changed.
fn refuse_node_access(spec: &PodSpec) -> Result<(), Withheld> {
    let containers = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let mut ports = containers().flat_map(|container| container.ports.iter().flatten());
    let asked = [
        ("hostNetwork", spec.host_network == Some(true)),
        ("hostPID", spec.host_pid == Some(true)),
        ("hostIPC", spec.host_ipc == Some(true)),
        ("hostPort", ports.any(|port| port.host_port.is_some_and(|port| port != 0))),
        ("a probe's or hook's host", containers().any(aims_the_kubelet)),
    ];
    match asked.into_iter().find(|(_, is_set)| *is_set) {
        Some((field, _)) => Err(Withheld::Refused(format!("{field} would reach into the host's node; remove it"))),
        None => Ok(()),
    }
}

/// The kubelet makes these requests from the node's network. Pod Security forbids it only from Kubernetes 1.34.
fn aims_the_kubelet(container: &Container) -> bool {
    let probes = [&container.liveness_probe, &container.readiness_probe, &container.startup_probe];
    let probes = probes.into_iter().flatten().map(|probe| (&probe.http_get, &probe.tcp_socket));
    let hooks = container.lifecycle.iter().flat_map(|hooks| [&hooks.post_start, &hooks.pre_stop]).flatten();
    probes.chain(hooks.map(|hook| (&hook.http_get, &hook.tcp_socket))).any(|(http, tcp)| {
        http.as_ref().is_some_and(|http| http.host.is_some()) || tcp.as_ref().is_some_and(|tcp| tcp.host.is_some())
    })
}

fn note_ignored(own: &PodSpec, draft: &mut Draft<'_>) {
    let mut node_labels = own.node_selector.iter().flatten().map(|(key, _)| key.as_str());
    let mut tolerated =
        own.tolerations.iter().flatten().map(|toleration| toleration.key.as_deref().unwrap_or_default());
    draft.ignore("nodeName", own.node_name.as_ref().is_some_and(|name| name != names::NODE));
    draft.ignore("nodeSelector", node_labels.any(|key| !PLATFORM_LABELS.contains(&key)));
    draft.ignore("nodeAffinity", own.affinity.as_ref().is_some_and(|affinity| affinity.node_affinity.is_some()));
    draft.ignore("tolerations", tolerated.any(|key| !names::NODE_TAINTS.contains(&key)));
    let has_account = own.service_account_name.as_ref().is_some_and(|name| name != "default");
    draft.ignore("serviceAccountName", has_account && !draft.context.has_api);
    draft.ignore("schedulerName", own.scheduler_name.as_ref().is_some_and(|name| name != "default-scheduler"));
    draft.ignore("priorityClassName", own.priority_class_name.is_some());
    draft.ignore("runtimeClassName", own.runtime_class_name.is_some());
    draft.ignore("resourceClaims", own.resource_claims.is_some());
    draft.ignore("readinessGates", own.readiness_gates.is_some());
    draft.ignore("ephemeralContainers", own.ephemeral_containers.is_some());
    draft.ignore("setHostnameAsFQDN", own.set_hostname_as_fqdn == Some(true));
}

fn redirect_environment(container: &mut Container, pod: &DynamicObject, draft: &mut Draft<'_>) {
    for from in container.env_from.iter_mut().flatten() {
        from.config_map_ref.iter_mut().for_each(|from| draft.rename(&mut from.name));
        from.secret_ref.iter_mut().for_each(|from| draft.rename(&mut from.name));
    }
    for from in container.env.iter_mut().flatten().filter_map(|variable| variable.value_from.as_mut()) {
        from.config_map_key_ref.iter_mut().for_each(|from| draft.rename(&mut from.name));
        from.secret_key_ref.iter_mut().for_each(|from| draft.rename(&mut from.name));
        from.field_ref.iter_mut().for_each(|field| downward::redirect(field, pod, draft));
    }
}
