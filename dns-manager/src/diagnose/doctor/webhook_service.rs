//! Why the API server's calls do not reach the webhook. A firewall is blamed only once all that we can see is in order.

use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::util::intstr::IntOrString};

use crate::{
    diagnose::finding::Finding,
    model::{labels::MANAGER_PODS, names::MANAGER, problem::Reason},
};

/// The Service's port that the webhook's configuration names.
const PORT: i32 = 443;

/// What is wrong with the manager's Service, if anything. The manager's pods listen on `pod_port`.
pub(super) fn fault(service: Option<&Service>, sync_target: &str, pod_port: u16) -> Option<Finding> {
    let broken = |what: &str| {
        let fault = format!("Service {sync_target}/{MANAGER} {what}, so members' new pods are refused");
        let remedy = format!("apply the chart again, to restore Service {sync_target}/{MANAGER}");
        Some(Finding::error(Reason::WebhookUnreachable, fault, remedy))
    };
    let Some(spec) = service.and_then(|service| service.spec.as_ref()) else { return broken("does not exist") };
    if !spec.selector.iter().flatten().any(|(key, value)| format!("{key}={value}") == MANAGER_PODS) {
        return broken("does not select the manager's pods");
    }
    let Some(port) = spec.ports.iter().flatten().find(|port| port.port == PORT) else {
        return broken(&format!("has no port {PORT}"));
    };
    match &port.target_port {
        Some(IntOrString::String(name)) if name == "webhook" => None,
        Some(IntOrString::Int(number)) if *number == i32::from(pod_port) => None,
        _ => broken("does not lead to the webhook's port"),
    }
}

/// For a call that failed with `error`, although the Service is as it should be.
pub(super) fn remedy(error: &str, has_ready_endpoint: bool, sync_target: &str) -> String {
    if !has_ready_endpoint {
        format!(
            "Service {sync_target}/{MANAGER} has no ready endpoint: get a pod of the manager ready, \
             and check that the Service's selector picks it"
        )
    } else if error.contains("x509") {
        "the API server reaches the manager but does not trust its certificate; read the manager's log".into()
    } else if error.contains("denied the request") {
        "the API server reaches the manager, which refuses the pod; mend what it says".into()
    } else {
        "let the API server reach the manager's pods on admission.port (10250 on a private GKE cluster); \
         with konnectivity, admission.peers must name its agents' pods"
            .into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_service_that_is_gone_or_changed_is_named() {
        let spec = |app: &str, port: u16, target: Value| {
            Some(json!({"selector": {"app.kubernetes.io/name": app}, "ports": [{"port": port, "targetPort": target}]}))
        };
        for (spec, expected) in [
            (None, Some("does not exist")),
            (spec("other", 443, json!("webhook")), Some("does not select")),
            (spec(MANAGER, 80, json!("webhook")), Some("has no port 443")),
            (spec(MANAGER, 443, json!(8080)), Some("does not lead")),
            (spec(MANAGER, 443, json!(8443)), None),
            (spec(MANAGER, 443, json!("webhook")), None),
        ] {
            let service = spec.map(|spec| serde_json::from_value(json!({"spec": spec})).unwrap());
            let found = fault(service.as_ref(), "home", 8443);
            assert_eq!(found.is_some(), expected.is_some(), "{found:?}");
            for (found, expected) in found.into_iter().zip(expected) {
                assert!(found.message.contains(expected), "{found:?}");
                assert!(found.remedy.unwrap().contains("Service home/dns-manager"));
            }
        }
    }

    #[test]
    fn only_a_call_that_is_lost_on_its_way_to_a_ready_pod_is_put_down_to_the_network() {
        for (error, has_ready_endpoint, expected) in [
            ("connection refused", false, "Service home/dns-manager has no ready endpoint"),
            ("tls: x509: unknown authority", true, "certificate"),
            ("admission webhook denied the request", true, "refuses the pod"),
            ("context deadline exceeded", true, "admission.port"),
        ] {
            assert!(remedy(error, has_ready_endpoint, "home").contains(expected), "{error}");
        }
    }
}
