//! The conditions of a workspace that call for a person.

use dns_gate::{WorkspaceDNS, condition::READY};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use super::finding::Finding;
use crate::model::problem::{Problem, Reason, is_alarming};

pub(super) fn findings(resource: &WorkspaceDNS) -> Vec<Finding> {
    let name = resource.name_any();
    let Some(status) = &resource.status else {
        let remedy = "check that dns-manager is running, and read its log";
        return vec![Finding::error(Reason::NotReconciled, format!("workspace {name} has no status"), remedy)];
    };
    let is_unready = |condition: &Condition| condition.type_ == READY && condition.status != "True";
    let finding = |condition: &Condition| {
        let reason = Reason::of(condition);
        let is_outage = is_unready(condition) && (!status.namespaces.is_empty() || is_alarming(condition));
        // A later release's reason is shown as it is, with its whole message.
        let problem = Problem::of_condition(condition)
            .unwrap_or_else(|| Problem::new(Reason::NotReconciled, &condition.message, None));
        let problem = Problem { fault: format!("workspace {name}: {}", problem.fault), ..problem };
        let finding = Finding::of(problem, "see `kubectl describe` of the nameserver's pods");
        Finding { cause: condition.reason.clone(), ..finding }.only_warning_if(
            !is_outage
                && !matches!(
                    reason,
                    Some(Reason::Behind | Reason::WebhookMissing | Reason::WebhookBypassed | Reason::CallersUnchecked)
                ),
        )
    };
    let is_worth_saying = |condition: &&Condition| {
        is_alarming(condition) || is_unready(condition) || Reason::of(condition) == Some(Reason::NotIsolated)
    };
    status.conditions.iter().filter(is_worth_saying).map(finding).collect()
}
