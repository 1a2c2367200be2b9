//! What a back end's stopping pods are told. Until they read their names in the ConfigMap, they keep serving.

use dns_record::Handover;
use k8s_openapi::jiff::Timestamp;

use crate::model::{
    backend::{Backend, Endpoints},
    pod::PodRow,
};

/// `successors` are the pods that the Services lead to. After a move, they are another back end's.
pub(super) fn of(backend: &Backend, successors: &[PodRow], endpoints: &Endpoints, now: Timestamp) -> Handover {
    // A pod that is ready only between two crashes is no successor.
    let has_successor = endpoints.serving && successors.iter().any(|pod| pod.ready && !pod.has_crashed_lately(now));
    let mut handover = Handover::default();
    for pod in backend.pods.iter().filter(|pod| pod.terminating) {
        if has_successor && !endpoints.ready.contains(&pod.name) {
            handover.replaced_pods.insert(pod.name.clone());
        }
        if !endpoints.routed.contains(&pod.name) {
            handover.unrouted_pods.insert(pod.name.clone());
        }
    }
    handover
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixture::Cluster,
        model::{
            pod::Crash,
            problem::{Problem, Reason},
        },
    };

    #[test]
    fn a_terminating_pod_is_named_as_replaced_only_once_another_is_ready_and_in_the_service() {
        let mut backend = Cluster::new("").snapshot("a").nameserver.dedicated;
        backend.pods = vec![PodRow { name: "old".into(), terminating: true, ..PodRow::default() }];
        let crash = Crash { at: Timestamp::UNIX_EPOCH, problem: Problem::new(Reason::Crashing, "", None) };
        for (ready, serving, last_crash, is_replaced) in [
            (false, false, None, false),
            (false, true, None, false),
            (true, false, None, false),
            (true, true, None, true),
            (true, true, Some(crash), false),
        ] {
            let successors = [PodRow { ready, last_crash, ..PodRow::default() }];
            let handover =
                of(&backend, &successors, &Endpoints { serving, ..Endpoints::default() }, Timestamp::UNIX_EPOCH);
            assert_eq!(handover.replaced_pods.contains("old"), is_replaced, "serving {serving}, {successors:?}");
        }
    }
}
