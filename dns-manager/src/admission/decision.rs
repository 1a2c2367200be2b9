//! What to do with one pod of a member namespace.

use std::net::IpAddr;

use dns_gate::{PodDns, Shut, WorkspaceDNS, WorkspaceDNSStatus};
use k8s_openapi::api::core::v1::{PodSchedulingGate, PodSpec};
use serde_json::{Value, json};

use super::{given, review::Review};
use crate::model::{labels, pod, problem::Reason, rows::is_gated};

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    /// With a JSON Patch, which may leave the pod behind our scheduling gate.
    Admit { patch: Vec<Value>, gated: bool, warnings: Vec<String> },
    /// It cannot be admitted yet, for this reason.
    Wait(String),
}

/// The spec to give DNS settings to, as its author wrote it. `None` for a pod that is to be left alone.
pub(super) fn authors_spec(review: &Review, is_nameserver: impl Fn(&str) -> bool) -> Option<PodSpec> {
    let is_given = |address: &str| review.given.as_deref() == Some(address) || is_nameserver(address);
    let spec = given::without_given(&review.spec, is_given).unwrap_or_else(|| review.spec.clone());
    Some(spec).filter(|spec| !review.is_exempt && PodDns::applies_to(spec))
}

/// Whether a syncer has already pointed the pod at this workspace's nameserver, for a namespace that only it knows.
fn is_a_syncers(review: &Review, status: &WorkspaceDNSStatus) -> bool {
    let first = pod::nameservers(&review.spec).first();
    let has_our_address = first.is_some_and(|first| status.nameservers.contains(first));
    review.given.is_none() && !PodDns::applies_to(&review.spec) && has_our_address
}

/// The patch that keeps a pod's DNS settings through an update that would only undo ours, and so be refused.
pub(super) fn keep_settings(
    review: &Review,
    old: &PodSpec,
    dns: &PodDns,
    is_nameserver: impl Fn(&str) -> bool,
) -> Vec<Value> {
    let is_given = |address: &str| review.given.as_deref() == Some(address) || is_nameserver(address);
    if given::only_undoes_ours(old, &review.spec, dns, is_given) { set_dns(old).into() } else { Vec::new() }
}

pub(super) fn set(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

fn set_dns(spec: &PodSpec) -> [Value; 2] {
    [set("/spec/dnsPolicy", json!(spec.dns_policy)), set("/spec/dnsConfig", json!(spec.dns_config))]
}

/// Sets annotations, in a map that may not exist yet.
fn annotate(review: &Review, annotations: &[(&str, &str)]) -> Vec<Value> {
    let mut patch = Vec::new();
    if !review.has_annotations && !annotations.is_empty() {
        patch.push(set("/metadata/annotations", json!({})));
    }
    for (key, value) in annotations {
        patch.push(set(&format!("/metadata/annotations/{}", key.replace('/', "~1")), json!(value)));
    }
    patch
}

/// Why the pod cannot wait behind a scheduling gate, and so must wait in admission.
pub(super) fn why_no_gate(review: &Review) -> Option<&'static str> {
    if review.spec.node_name.as_ref().is_some_and(|node| !node.is_empty()) {
        Some("a pod with nodeName cannot wait behind a scheduling gate")
    } else if review.needs_creators_rights {
        Some("a pod that only its creator's SCC admits cannot wait behind a scheduling gate")
    } else {
        None
    }
}

/// A member namespace, as admission knows it.
pub(super) struct Namespace<'a> {
    /// The workspace's name for it.
    pub(super) name: &'a str,
    pub(super) resource: Option<&'a WorkspaceDNS>,
    /// Whether each of its pods needs the leader's leave to start, although the gate is open. A preview's do.
    pub(super) holds_every_pod: bool,
    /// The host's cluster domain, if the pod is to search its host namespace there.
    pub(super) host_zone: Option<&'a str>,
}

/// `spec` is from [`authors_spec`].
///
/// The patch sets single fields, so that whatever a newer API server knows of pods and we do not is left alone.
pub(super) fn decide(review: &Review, spec: &PodSpec, namespace: &Namespace<'_>, sync_target: &str) -> Decision {
    let resource = namespace.resource;
    let shut = resource.map_or(Some(Shut::NoWorkspace), |resource| resource.gate(&review.namespace).err());
    let status = resource.and_then(|resource| resource.status.as_ref()).filter(|status| !status.nameservers.is_empty());
    // Until the manager has seen the new member, it may be about to give this address up.
    let looks_empty =
        matches!(&shut, Some(Shut::NotReady { reason, .. }) if *reason == Reason::NoNamespaces.to_string());
    let (Some(status), false) = (status, looks_empty) else {
        let cause = shut.unwrap_or(Shut::Unobserved);
        return Decision::Wait(format!("its workspace's nameserver has no address yet: {cause}"));
    };
    let why_no_gate = why_no_gate(review);
    if let (Some(shut), Some(why_no_gate)) = (&shut, why_no_gate) {
        return Decision::Wait(format!("{why_no_gate}, and {shut}"));
    }

    let mut patch = Vec::new();
    let mut annotations = Vec::new();
    let mut warnings = Vec::new();
    // A syncer has waited for the gate itself.
    let mut must_wait = namespace.holds_every_pod && why_no_gate.is_none();
    if !is_a_syncers(review, status) {
        let mut changed = spec.clone();
        let mut dns = PodDns::of_status(status, namespace.name);
        if let Some(host_zone) = namespace.host_zone {
            dns = dns.with_host_domain(&review.namespace, host_zone);
        }
        dns.apply(&mut changed);
        patch.extend(set_dns(&changed));
        annotations.push((labels::NAMESERVER, status.nameservers.first().map_or("", String::as_str)));
        warnings.extend(further_nameservers(&changed, status));
        must_wait |= shut.is_some();
    }

    let had_gate = is_gated(spec);
    if must_wait && !had_gate {
        let mut gates = spec.scheduling_gates.clone().unwrap_or_default();
        gates.push(PodSchedulingGate { name: labels::SCHEDULING_GATE.into() });
        patch.push(set("/spec/schedulingGates", json!(gates)));
    }
    let gated = must_wait || had_gate;
    if gated {
        // This is no label, since `kubectl expose` would copy one into a Service's selector.
        annotations.push((labels::MANAGER, sync_target));
    }
    if gated && namespace.holds_every_pod {
        annotations.push((labels::NEEDS_CLEARANCE, "true"));
    }
    patch.extend(annotate(review, &annotations));
    Decision::Admit { patch, gated, warnings }
}

/// The warning for a pod that keeps nameservers of its own beside the workspace's.
pub(super) fn further_nameservers(pod: &PodSpec, status: &WorkspaceDNSStatus) -> Option<String> {
    let others = pod::nameservers(pod).iter().filter(|address| !status.nameservers.contains(address));
    let others = Vec::from_iter(others.filter_map(|address| Some(address.parse::<IpAddr>().ok()?.to_string())));
    if others.is_empty() {
        return None;
    }
    Some(format!(
        "dnsConfig names {}, which does not know the workspace's names; musl, and glibc with rotate, fail those \
         lookups at random. Use stubZones instead",
        others.join(" and ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{pod_dns::LIQO_OFFLOADED, rows::GatedRow};

    fn admit(mut pod: Value, ready: &str, nameservers: &[&str]) -> Result<Value, String> {
        let resource = crate::fixture::resource(ready, nameservers);
        let review = Review::of(&pod).unwrap();
        let Some(spec) = authors_spec(&review, |address| address.starts_with("10.96.")) else { return Ok(pod) };
        let holds_every_pod = pod["metadata"]["name"] == "of-a-preview";
        let namespace = Namespace { name: "shop", resource: Some(&resource), holds_every_pod, host_zone: Some("host") };
        match decide(&review, &spec, &namespace, "home") {
            Decision::Admit { patch, warnings, .. } => {
                if !warnings.is_empty() {
                    pod["warnings"] = json!(warnings);
                }
                json_patch::patch(&mut pod, &serde_json::from_value::<json_patch::Patch>(json!(patch)).unwrap())
                    .unwrap()
            }
            Decision::Wait(reason) => return Err(reason),
        }
        Ok(pod)
    }

    #[test]
    fn a_shut_gate_adds_ours_to_the_pods_own_and_unknown_fields_survive() {
        let pod = json!({"metadata": {}, "spec": {"schedulingGates": [{"name": "theirs"}], "newField": 1}});
        let gated = admit(pod.clone(), "False", &["10.96.0.5"]).unwrap();
        assert_eq!(gated["spec"]["schedulingGates"], json!([{"name": "theirs"}, {"name": "workspacedns.dev/ready"}]));
        assert_eq!(
            (&gated["spec"]["newField"], &gated["spec"]["dnsConfig"]["searches"][0]),
            (&json!(1), &json!("shop.svc.z"))
        );
        assert_eq!(admit(gated.clone(), "False", &["10.96.0.5"]).unwrap(), gated);
        assert_eq!(admit(pod, "True", &["10.96.0.5"]).unwrap()["spec"]["schedulingGates"], json!([{"name": "theirs"}]));
    }

    #[test]
    fn a_pod_with_a_subdomain_searches_its_host_namespace_first_however_often_it_is_admitted() {
        let pod = json!({"metadata": {}, "spec": {"subdomain": "db"}});
        let admitted = admit(pod, "True", &["10.96.0.5"]).unwrap();
        assert_eq!(admitted["spec"]["dnsConfig"]["searches"], json!(["h1.svc.host", "shop.svc.z", "svc.z", "z"]));
        assert_eq!(admit(admitted.clone(), "True", &["10.96.0.5"]).unwrap(), admitted);
    }

    #[test]
    fn a_copied_pod_is_patched_anew_but_not_a_syncers_a_mirror_pod_or_one_that_liqo_offloads() {
        let pointed = |annotations: Value, address: &str| {
            let config = json!({"nameservers": [address], "searches": ["x.svc.z", "svc.z", "z"]});
            json!({"metadata": {"annotations": annotations}, "spec": {"dnsPolicy": "None", "dnsConfig": config}})
        };
        for (case, pod, is_patched) in [
            ("from another workspace", pointed(json!({}), "10.96.0.9"), true),
            ("from another cluster", pointed(json!({labels::NAMESERVER: "192.0.2.1"}), "192.0.2.1"), true),
            ("from another namespace", pointed(json!({labels::NAMESERVER: "10.96.0.5"}), "10.96.0.5"), true),
            ("its own server", pointed(json!({}), "192.0.2.1"), false),
            ("a syncer's", pointed(json!({}), "10.96.0.5"), false),
            ("mirror", json!({"metadata": {"annotations": {labels::MIRROR_POD: "x"}}, "spec": {}}), false),
            ("offloaded", json!({"metadata": {}, "spec": {"tolerations": [{"key": LIQO_OFFLOADED}]}}), false),
        ] {
            let admitted = admit(pod.clone(), "True", &["10.96.0.5"]).unwrap();
            let config = &admitted["spec"]["dnsConfig"];
            let has_ours = config["nameservers"] == json!(["10.96.0.5"]) && config["searches"][0] == "shop.svc.z";
            assert_eq!((has_ours, admitted == pod), (is_patched, !is_patched), "{case}");
        }
    }

    #[test]
    fn a_gated_pod_gets_no_label_and_a_previews_is_gated_although_the_gate_is_open() {
        for (name, ready) in [("plain", "False"), ("of-a-preview", "True")] {
            let pod = admit(json!({"metadata": {"name": name}, "spec": {}}), ready, &["10.96.0.5"]).unwrap();
            assert!(pod["metadata"]["labels"].is_null());
            let row = GatedRow::of(&serde_json::from_value(pod).unwrap(), "home").unwrap();
            assert_eq!(row.needs_clearance, name == "of-a-preview");
        }
    }

    #[test]
    fn a_further_nameserver_gets_a_warning() {
        let pod = json!({"metadata": {}, "spec": {"dnsConfig": {"nameservers": ["192.0.2.1"]}}});
        assert!(admit(pod, "True", &["10.96.0.5"]).unwrap()["warnings"].to_string().contains("names 192.0.2.1"));
    }

    #[test]
    fn a_pod_that_only_its_creators_scc_admits_is_never_gated() {
        let subject = "security.openshift.io/validated-scc-subject-type";
        let owned = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web"}]);
        for (metadata, waits_in_admission) in [
            (json!({"annotations": {"openshift.io/scc": "anyuid"}}), true),
            (json!({"annotations": {"openshift.io/scc": "anyuid", subject: "user"}, "ownerReferences": owned}), true),
            (json!({"annotations": {"openshift.io/scc": "anyuid", subject: "serviceaccount"}}), false),
            (json!({"annotations": {"openshift.io/scc": "anyuid"}, "ownerReferences": owned}), false),
        ] {
            let admitted = admit(json!({"metadata": metadata, "spec": {}}), "False", &["10.96.0.5"]);
            assert_eq!(admitted.is_err(), waits_in_admission, "{metadata}");
        }
    }

    #[test]
    fn a_pod_waits_without_an_address_or_with_a_node_name_while_the_gate_is_shut() {
        let pinned = json!({"metadata": {}, "spec": {"nodeName": "n"}});
        assert!(admit(json!({"metadata": {}, "spec": {}}), "False", &[]).unwrap_err().contains("no address yet"));
        assert!(admit(pinned.clone(), "False", &["10.96.0.5"]).unwrap_err().contains("(Why)"));
        assert!(admit(pinned, "True", &["10.96.0.5"]).is_ok());
    }

    #[test]
    fn an_update_keeps_the_settings_that_admission_gave_and_no_others() {
        let dns = PodDns::new(Vec::new(), "z", "shop");
        let config = json!({"nameservers": ["10.96.0.5"], "searches": ["shop.svc.z", "svc.z", "z"]});
        let old: PodSpec = serde_json::from_value(json!({"dnsPolicy": "None", "dnsConfig": config})).unwrap();
        for (annotated, is_nameserver, is_kept) in
            [("10.96.0.5", false, true), ("10.96.0.9", true, true), ("10.96.0.9", false, false)]
        {
            let pod = json!({"metadata": {"annotations": {labels::NAMESERVER: annotated}}, "spec": {}});
            let patch = keep_settings(&Review::of(&pod).unwrap(), &old, &dns, |_| is_nameserver);
            assert_eq!(patch, if is_kept { set_dns(&old).to_vec() } else { Vec::new() }, "{annotated}");
        }
    }

    #[test]
    fn a_pods_own_annotations_survive() {
        let pod = json!({"metadata": {"annotations": {"own": "1"}}, "spec": {}});
        assert_eq!(admit(pod, "True", &["10.96.0.5"]).unwrap()["metadata"]["annotations"]["own"], "1");
    }
}
