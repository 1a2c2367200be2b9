//! Which Secrets the workspace's pods use. Only those are copied, and each before the first pod that needs it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::kind::{Kind, SourceKey};

#[derive(Default)]
pub(crate) struct SecretUse {
    /// The Pods that use a Secret share its key, so that a Deployment's replicas do not each hold the names.
    by_pod: HashMap<SourceKey, Vec<Arc<SourceKey>>>,
    secrets: HashMap<Arc<SourceKey>, Use>,
    /// The Pods that were there when the term began, and whose Secrets no pass has reported yet.
    awaited: BTreeSet<SourceKey>,
}

/// Whether an object should be on the host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    Needed,
    Unneeded,
    /// A Pod that has not been read yet may be using it.
    Unknown,
}

#[derive(Default)]
struct Use {
    pods: usize,
    state: State,
}

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Changed,
    /// A pass has started since it last changed.
    Syncing,
    /// That pass has copied it, or found that it cannot.
    Synced,
}

impl SecretUse {
    pub(crate) fn await_pod(&mut self, pod: &SourceKey) {
        self.awaited.insert(pod.clone());
    }

    /// Returns the Secrets that have gained their first pod, or lost their last.
    pub(crate) fn set(&mut self, pod: &SourceKey, secrets: BTreeSet<SourceKey>) -> Vec<SourceKey> {
        self.awaited.remove(pod);
        let mut changed = Vec::new();
        let mut keys = Vec::new();
        for secret in secrets {
            let key = match self.secrets.get_key_value(&secret) {
                Some((shared, _)) => shared.clone(),
                None => {
                    changed.push(secret.clone());
                    Arc::new(secret)
                }
            };
            self.secrets.entry(key.clone()).or_default().pods += 1;
            keys.push(key);
        }
        let old = if keys.is_empty() { self.by_pod.remove(pod) } else { self.by_pod.insert(pod.clone(), keys) };
        for secret in old.into_iter().flatten() {
            match self.secrets.get_mut(&secret) {
                Some(using) if using.pods > 1 => using.pods -= 1,
                _ => {
                    self.secrets.remove(&secret);
                    changed.push(SourceKey::clone(&secret));
                }
            }
        }
        changed
    }

    /// A Pod can use only the Secrets of its own namespace.
    fn awaits_a_pod_in(&self, namespace: &str) -> bool {
        let first = SourceKey { kind: Kind::Pod, namespace: namespace.into(), name: String::new() };
        self.awaited.range(first..).next().is_some_and(|pod| pod.namespace == namespace)
    }

    pub(crate) fn start_pass(&mut self, secret: &SourceKey) -> Need {
        self.advance(secret, &State::Changed, State::Syncing);
        if self.secrets.contains_key(secret) {
            Need::Needed
        } else if self.awaits_a_pod_in(&secret.namespace) {
            Need::Unknown
        } else {
            Need::Unneeded
        }
    }

    pub(crate) fn finish_pass(&mut self, secret: &SourceKey) {
        self.advance(secret, &State::Syncing, State::Synced);
    }

    fn advance(&mut self, secret: &SourceKey, from: &State, to: State) {
        if let Some(using) = self.secrets.get_mut(secret).filter(|using| using.state == *from) {
            using.state = to;
        }
    }

    pub(crate) fn unsettle(&mut self, secret: &SourceKey) {
        if let Some(using) = self.secrets.get_mut(secret) {
            using.state = State::Changed;
        }
    }

    pub(crate) fn is_settled(&self, secret: &SourceKey) -> bool {
        self.secrets.get(secret).is_some_and(|using| using.state == State::Synced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_in_use_from_its_first_pod_to_its_last_and_must_then_settle_again() {
        let key = |name: &str| SourceKey { kind: Kind::Secret, namespace: "a".into(), name: name.into() };
        let mut uses = SecretUse::default();
        let secret = key("s");
        for (pod, is_user, changes) in
            [("p", true, 1), ("p", true, 0), ("q", true, 0), ("p", false, 0), ("q", false, 1)]
        {
            assert_eq!(uses.set(&key(pod), BTreeSet::from_iter(is_user.then(|| key("s")))).len(), changes);
            let is_used = uses.start_pass(&secret) == Need::Needed;
            uses.finish_pass(&secret);
            assert_eq!(uses.is_settled(&secret), is_used);
        }
        assert!(uses.start_pass(&secret) == Need::Unneeded && uses.by_pod.is_empty());
        uses.set(&key("p"), [key("s")].into());
        assert!(uses.start_pass(&secret) == Need::Needed && !uses.is_settled(&secret));
        uses.unsettle(&secret);
        uses.finish_pass(&secret);
        assert!(!uses.is_settled(&secret), "it changed during the pass");
    }

    #[test]
    fn no_secret_counts_as_unused_until_every_pod_has_been_read() {
        let key = |name: &str| SourceKey { kind: Kind::Secret, namespace: "a".into(), name: name.into() };
        let mut uses = SecretUse::default();
        let pod = SourceKey { kind: Kind::Pod, ..key("p") };
        uses.await_pod(&pod);
        assert_eq!(uses.start_pass(&SourceKey { namespace: "b".into(), ..key("s") }), Need::Unneeded);
        assert_eq!(uses.start_pass(&key("s")), Need::Unknown);
        uses.set(&pod, BTreeSet::new());
        assert_eq!(uses.start_pass(&key("s")), Need::Unneeded);
    }
}
