//! What to do next in one workload's restart, judged from its pods.

use std::collections::BTreeSet;

use super::workload::Method;

/// One of a workload's pods.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PodState {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) is_ready: bool,
    pub(super) is_terminating: bool,
    pub(super) lacks_settings: bool,
}

/// A workload as it was before its restart. It has come back when it is as healthy as that again.
pub(super) struct Before {
    /// The UIDs of the pods that lacked their settings.
    old: BTreeSet<String>,
    running: usize,
    ready: usize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Next<'a> {
    Done,
    Evict(&'a PodState),
    /// With what is waited for.
    Wait(String),
    /// Creating the pod again has not given it its settings.
    StillLacking(&'a PodState),
}

impl Before {
    pub(super) fn new(pods: &[PodState]) -> Self {
        let old = pods.iter().filter(|pod| pod.lacks_settings).map(|pod| pod.uid.clone()).collect();
        Self { old, running: running(pods).count(), ready: ready(pods) }
    }

    pub(super) fn old_pods_among(&self, pods: &[PodState]) -> usize {
        pods.iter().filter(|pod| self.old.contains(&pod.uid)).count()
    }

    /// `desired` is how many pods the workload should have now, since an autoscaler may have lowered that.
    pub(super) fn next<'a>(&self, method: Method, pods: &'a [PodState], desired: usize) -> Next<'a> {
        let (old, new): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| self.old.contains(&pod.uid));
        if let Some(pod) = new.into_iter().find(|pod| pod.lacks_settings) {
            return Next::StillLacking(pod);
        }
        let needed = self.ready.min(desired);
        if ready(pods) < needed {
            return Next::Wait(format!("{} of {needed} pods are ready", ready(pods)));
        }
        if running(pods).count() < self.running.min(desired) {
            return Next::Wait("a pod has not been created again".into());
        }
        // A pod that is not ready goes first, and otherwise the last of a StatefulSet, as in its own rollouts.
        let Some(first_to_go) = old.iter().max_by_key(|pod| (!pod.is_ready, pod.name.len(), &pod.name)) else {
            return Next::Done;
        };
        if method == Method::Evictions && !old.iter().any(|pod| pod.is_terminating) {
            return Next::Evict(first_to_go);
        }
        let unready = running(pods).find(|pod| !pod.is_ready);
        let cause = unready.map(|pod| format!(", and pod {} is not ready", pod.name)).unwrap_or_default();
        Next::Wait(format!("old pods left: {}{cause}", old.len()))
    }
}

fn running(pods: &[PodState]) -> impl Iterator<Item = &PodState> {
    pods.iter().filter(|pod| !pod.is_terminating)
}

pub(super) fn ready(pods: &[PodState]) -> usize {
    running(pods).filter(|pod| pod.is_ready).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pod whose name starts with `old` or `bad` lacks its settings. `?` marks it as not ready, and `!` as stopping.
    fn pods(words: &str) -> Vec<PodState> {
        let pod = |word: &str| {
            let name = word.trim_end_matches(['?', '!']);
            PodState {
                name: name.into(),
                uid: name.into(),
                is_ready: !word.ends_with('?'),
                is_terminating: word.ends_with('!'),
                lacks_settings: ["old", "bad"].iter().any(|prefix| word.starts_with(prefix)) && !word.ends_with('!'),
            }
        };
        words.split_whitespace().map(pod).collect()
    }

    #[test]
    fn one_pod_goes_at_a_time_and_only_while_the_workload_is_as_healthy_as_before() {
        for (case, before, now, desired, expected) in [
            ("the last goes first", "old9 old10", "old9 old10", 2, "evict old10"),
            ("a broken pod goes first", "old1? old2", "old1? old2", 2, "evict old1"),
            ("a pod is stopping", "old1 old2", "old1 old2! new", 2, "old pods left: 2"),
            ("its successor is starting", "old1 old2", "old1 new?", 2, "1 of 2 pods are ready"),
            ("its successor is ready", "old1 old2", "old1 new", 2, "evict old1"),
            ("all are replaced", "old1 old2", "new1 new2", 2, "done"),
            ("scaled down meanwhile", "old1 old2", "new1", 1, "done"),
            ("as broken as before", "old1?", "new1?", 1, "done"),
            ("broken, and never created again", "old1?", "", 1, "a pod has not been created again"),
            ("the webhook missed it", "old1 old2", "old1 bad", 2, "lacking bad"),
        ] {
            let now = pods(now);
            let next = match Before::new(&pods(before)).next(Method::Evictions, &now, desired) {
                Next::Done => "done".to_owned(),
                Next::Evict(pod) => format!("evict {}", pod.name),
                Next::Wait(cause) => cause,
                Next::StillLacking(pod) => format!("lacking {}", pod.name),
            };
            assert_eq!(next, expected, "{case}");
        }
    }

    #[test]
    fn a_rollout_evicts_nothing_and_names_the_pod_that_holds_it_up() {
        let now = pods("old new?");
        let next = Before::new(&pods("old")).next(Method::Rollout, &now, 1);
        assert_eq!(next, Next::Wait("old pods left: 1, and pod new is not ready".into()));
    }
}
