//! Which of a namespace's gated pods may start.

use std::time::Duration;

use daemon::queue::{Next, Priority};
use dns_gate::WorkspaceId;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{
    hold,
    namespace::{self, EffectiveMembership},
    preview::Clearance,
};
use crate::{
    model::{problem::Problem, rows::GatedRow},
    replica::Replica,
};

/// `kubectl apply` creates objects in the order of their files, so a pod may come a moment before its Service. Creation
/// times are cut to whole seconds, so this is a wait of one to two.
const SERVICES_FIRST: SignedDuration = SignedDuration::from_secs(2);
const YOUNG_RECHECK: Duration = Duration::from_millis(500);

pub(super) struct Verdicts {
    pub(super) free: Vec<GatedRow>,
    pub(super) held: Vec<(GatedRow, Problem)>,
    /// When to look again, although no event may come.
    pub(super) next: Next,
}

pub(super) async fn on_gated_pods(replica: &Replica, namespace: &str) -> kube::Result<Verdicts> {
    let mut verdicts = Verdicts { free: Vec::new(), held: Vec::new(), next: Next::Idle };
    let pods = replica.index.lock().gated_pods(namespace);
    if pods.is_empty() {
        return Ok(verdicts);
    }
    let membership = namespace::membership(replica, namespace).await?;
    for pod in pods {
        match at_the_gate(replica, &pod, namespace, &membership) {
            Some(problem) => verdicts.held.push((pod, problem)),
            None => verdicts.free.push(pod),
        }
    }
    if let EffectiveMembership::Member(id, _) = &membership {
        let needs_clearance = !verdicts.free.is_empty() && replica.index.lock().overrides_names(id);
        if needs_clearance {
            verdicts.clear(replica, id, namespace).await;
        }
    }
    Ok(verdicts)
}

/// Why the workspace's gate does not let the pod through, if it does not.
fn at_the_gate(
    replica: &Replica,
    pod: &GatedRow,
    namespace: &str,
    membership: &EffectiveMembership,
) -> Option<Problem> {
    let index = replica.index.lock();
    match membership {
        EffectiveMembership::Member(id, _) => {
            hold::in_member(pod, namespace, index.resource(id).as_deref(), &index.served_zones(id))
        }
        EffectiveMembership::Broken(problem) => Some(because(problem)),
        EffectiveMembership::Outsider => hold::in_outsider(pod, |address| index.answers_anyone(address)),
    }
}

fn because(problem: &Problem) -> Problem {
    Problem { fault: format!("the pod waits, because {}", problem.fault), ..problem.clone() }
}

impl Verdicts {
    /// Holds back those of the free pods that could get the base's Service, or a real host, in place of their own.
    async fn clear(&mut self, replica: &Replica, id: &WorkspaceId, namespace: &str) {
        let asked_at = Timestamp::now();
        let mut clearance = Clearance::ask(replica, id, namespace).await;
        let mut has_young_pod = false;
        for pod in std::mem::take(&mut self.free) {
            // A time in the future comes from an API server whose clock is ahead, and must not hold the pod for ever.
            let is_young = asked_at.duration_since(pod.created).abs() < SERVICES_FIRST;
            if let Some(problem) = clearance.obstacle(&pod.origin).await {
                // `own` comes with an event, and may take a person days.
                if !clearance.waits_for_own(&problem) {
                    self.next = Next::Retry;
                }
                self.held.push((pod, because(&problem)));
            } else if is_young && clearance.needs_services_first {
                has_young_pod = true;
            } else {
                self.free.push(pod);
            }
        }
        if has_young_pod {
            self.next = Next::After(YOUNG_RECHECK, Priority::Urgent);
        }
    }
}
