//! The MutatingWebhookConfiguration.

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MatchCondition, MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations, ServiceReference,
        WebhookClientConfig,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::path::secret_path;
use crate::model::{
    flags::Flags,
    labels, names,
    object::{Desired, Live},
    selector,
    sync_target::SyncTarget,
    vcluster,
};

/// Without this, AKS adds to every webhook's selector, and a tenant could label its namespace out of ours.
const AKS_OPT_OUT: &str = "admissions.enforcer/disabled";

pub(super) fn configuration(
    flags: &Flags,
    sync_target: &SyncTarget,
    trusted: ByteString,
    live: Option<&Live>,
) -> Desired {
    let namespace = &sync_target.namespace;
    let name = names::webhook_configuration(&sync_target.namespace);
    let members = flags.rules.all_members(namespace);
    let members_text = members.to_string();
    let members = selector::to_api(members);
    // Additions are kept only while the selector that they were added to is the one that we want.
    let live = live.filter(|live| live.annotation(labels::SELECTOR) == Some(&members_text));

    // However the product is removed, or admission turned off, this right goes. The webhook is then no longer called,
    // where it would otherwise deny every member's pods.
    let is_installed = sync_target.service_account.as_ref().map(|account| {
        let expression = format!(
            "authorizer.serviceAccount('{namespace}', '{account}').group('admissionregistration.k8s.io')\
             .resource('mutatingwebhookconfigurations').name('{name}').check('patch').allowed()"
        );
        condition(names::INSTALLED_CONDITION, &expression)
    });
    let is_no_mirror = condition(
        "not-a-mirror-pod",
        &format!("!has(object.metadata.annotations) || !('{}' in object.metadata.annotations)", labels::MIRROR_POD),
    );
    let changes_dns = condition(
        "changes-dns-settings",
        "oldObject.spec.dnsPolicy == 'None' && has(oldObject.spec.dnsConfig) && (object.spec.dnsPolicy != 'None' \
         || !has(object.spec.dnsConfig) || object.spec.dnsConfig != oldObject.spec.dnsConfig)",
    );

    let service = ServiceReference {
        namespace: namespace.clone(),
        name: names::MANAGER.into(),
        port: Some(443),
        path: Some(secret_path(sync_target)),
    };
    // A tenant could set any other label on a pod. A vcluster's control plane starts whether or not we are up.
    let pods_covered = if flags.rules.serves_vclusters() { vcluster::tenants_pods() } else { LabelSelector::default() };
    let on_create = MutatingWebhook {
        name: names::WEBHOOK.into(),
        client_config: WebhookClientConfig { service: Some(service), ca_bundle: Some(trusted), url: None },
        rules: Some(vec![pods("CREATE")]),
        namespace_selector: Some(with_additions(&members, live, 0)),
        object_selector: Some(pods_covered),
        match_conditions: Some([is_no_mirror].into_iter().chain(is_installed.clone()).collect()),
        failure_policy: Some("Fail".into()),
        match_policy: Some("Equivalent".into()),
        reinvocation_policy: Some("IfNeeded".into()),
        side_effects: "None".into(),
        timeout_seconds: Some(30),
        admission_review_versions: vec!["v1".into()],
    };
    // It sees only updates that the API server would refuse, so no other depends on our being up.
    let on_update = MutatingWebhook {
        name: format!("updates.{}", names::WEBHOOK),
        rules: Some(vec![pods("UPDATE")]),
        namespace_selector: Some(with_additions(&members, live, 1)),
        match_conditions: Some([changes_dns].into_iter().chain(is_installed).collect()),
        failure_policy: Some("Ignore".into()),
        timeout_seconds: Some(5),
        ..on_create.clone()
    };
    let configuration =
        MutatingWebhookConfiguration { webhooks: Some(vec![on_create, on_update]), ..Default::default() };
    Desired::new("", &name, &configuration)
        .owned_by(sync_target)
        .annotate(labels::SELECTOR, members_text)
        .annotate(AKS_OPT_OUT, "true")
}

fn condition(name: &str, expression: &str) -> MatchCondition {
    MatchCondition { name: name.into(), expression: expression.into() }
}

fn pods(operation: &str) -> RuleWithOperations {
    RuleWithOperations {
        operations: Some(vec![operation.into()]),
        api_groups: Some(vec![String::new()]),
        api_versions: Some(vec!["v1".into()]),
        resources: Some(vec!["pods".into()]),
        scope: Some("Namespaced".into()),
    }
}

/// The registered selector, if it is ours with more added. A condition says if that leaves a member out.
fn with_additions(ours: &LabelSelector, live: Option<&Live>, webhook: usize) -> LabelSelector {
    let registered =
        live.and_then(|live| live.field::<LabelSelector>(&format!("/webhooks/{webhook}/namespaceSelector")));
    let holds_ours = |registered: &LabelSelector| {
        let theirs = registered.match_expressions.as_deref().unwrap_or_default();
        ours.match_expressions.iter().flatten().all(|expression| theirs.contains(expression))
    };
    registered.filter(holds_ours).unwrap_or_else(|| ours.clone())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;

    #[test]
    fn what_another_writer_adds_to_the_selector_stays_until_our_own_changes() {
        let wanted =
            |flags, live| configuration(&Flags::for_test(flags), &SyncTarget::default(), ByteString(vec![1]), live);
        let mut object = wanted("", None).write(None).unwrap().object().clone();
        for webhook in 0..2 {
            let expressions = &mut object.data["webhooks"][webhook]["namespaceSelector"]["matchExpressions"];
            expressions.as_array_mut().unwrap().insert(0, json!({"key": "control-plane", "operator": "DoesNotExist"}));
        }
        let live = Arc::new(Live::from(object));
        assert!(wanted("", Some(&live)).write(Some(&live)).is_none());
        assert!(!wanted("--namespace-selector=a", Some(&live)).body.to_string().contains("control-plane"));
    }
}
