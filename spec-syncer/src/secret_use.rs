//! Which Secrets the workspace's pods use. Only those are copied, and each before the first pod that needs it.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::kind::SourceKey;

#[derive(Default)]
pub(crate) struct SecretUse {
    by_pod: HashMap<SourceKey, BTreeSet<SourceKey>>,
    secrets: HashMap<SourceKey, Use>,
    /// The Pods that were there when the term began, and whose Secrets no pass has reported yet.
    awaited: HashSet<SourceKey>,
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
    Settled,
}

impl SecretUse {
    pub(crate) fn await_pod(&mut self, pod: &SourceKey) {
        self.awaited.insert(pod.clone());
    }

    /// Returns the Secrets that have gained their first pod, or lost their last.
    pub(crate) fn set(&mut self, pod: &SourceKey, secrets: BTreeSet<SourceKey>) -> Vec<SourceKey> {
        self.awaited.remove(pod);
        let old = self.by_pod.remove(pod).unwrap_or_default();
        let mut changed = Vec::new();
        for secret in secrets.difference(&old) {
            let using = self.secrets.entry(secret.clone()).or_default();
            using.pods += 1;
            changed.extend((using.pods == 1).then(|| secret.clone()));
        }
        for secret in old.difference(&secrets) {
            match self.secrets.get_mut(secret) {
                Some(using) if using.pods > 1 => using.pods -= 1,
                _ => changed.extend(self.secrets.remove_entry(secret).map(|(secret, _)| secret)),
            }
        }
        if !secrets.is_empty() {
            self.by_pod.insert(pod.clone(), secrets);
        }
        changed
    }

    pub(crate) fn start_pass(&mut self, secret: &SourceKey) -> Need {
        self.advance(secret, &State::Changed, State::Syncing);
        if self.secrets.contains_key(secret) {
            Need::Needed
        } else if self.awaited.is_empty() {
            Need::Unneeded
        } else {
            Need::Unknown
        }
    }

    pub(crate) fn finish_pass(&mut self, secret: &SourceKey) {
        self.advance(secret, &State::Syncing, State::Settled);
    }

    fn advance(&mut self, secret: &SourceKey, from: &State, to: State) {
        if let Some(using) = self.secrets.get_mut(secret).filter(|using| using.state == *from) {
            using.state = to;
        }
    }

    pub(crate) fn unsettle(&mut self, secret: &SourceKey) {
        self.secrets.get_mut(secret).into_iter().for_each(|using| using.state = State::Changed);
    }

    pub(crate) fn is_settled(&self, secret: &SourceKey) -> bool {
        self.secrets.get(secret).is_some_and(|using| using.state == State::Settled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kind::Kind;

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
        uses.await_pod(&key("p"));
        assert_eq!(uses.start_pass(&key("s")), Need::Unknown);
        uses.set(&key("p"), BTreeSet::new());
        assert_eq!(uses.start_pass(&key("s")), Need::Unneeded);
    }
}
