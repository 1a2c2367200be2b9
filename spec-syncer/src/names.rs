//! What a workspace's names and label keys become on the host, and the marks by which a copy is known.

use dns_gate::WorkspaceId;
use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use sha2::{Digest, Sha256};

use crate::kind::{Kind, SourceKey};

/// Label and annotation on every copy: the workspace's ID. The annotation outlasts the loss of the label.
pub(crate) const SYNCED_FROM: &str = dns_gate::labels::SYNCED_FROM;
/// Annotations on every copy: its source.
pub(crate) const SOURCE_NAMESPACE: &str = "workspacedns.dev/source-namespace";
pub(crate) const SOURCE_NAME: &str = "workspacedns.dev/source-name";
pub(crate) const SOURCE_UID: &str = "workspacedns.dev/source-uid";
/// Annotation on a host Pod: its service account in the workspace, for the downward API.
pub(crate) const SOURCE_ACCOUNT: &str = "workspacedns.dev/source-service-account";
/// Annotation on a host Pod: the downward API's file of all its labels.
pub(crate) const SOURCE_LABELS: &str = "workspacedns.dev/source-labels";
/// Annotation on a host Pod: the downward API's file of all its annotations.
pub(crate) const SOURCE_ANNOTATIONS: &str = "workspacedns.dev/source-annotations";
/// Annotation on every copy: the label keys that we wrote, so that the host's own labels survive an update.
pub(crate) const LABEL_KEYS: &str = "workspacedns.dev/label-keys";
/// Annotations on a host Pod: hashes of what we asked for, since the host's admission may have changed it.
pub(crate) const IMAGES: &str = "workspacedns.dev/images";
pub(crate) const AFFINITY: &str = "workspacedns.dev/affinity";
/// Holds a workspace's Pod, claim or Node until a syncer has dealt with its deletion.
pub(crate) const FINALIZER: &str = "workspacedns.dev/host-copy";
/// Annotation on the Secret with a Pod's tokens: when to ask for new ones.
pub(crate) const RENEW_AT: &str = "workspacedns.dev/renew-at";

/// The init container that writes a pod's `/etc/hosts`, and its volume.
pub(crate) const HOSTS_WRITER: &str = "workspacedns-hosts";

/// The Lease in the host namespace that the leader holds.
pub(crate) const LEASE: &str = "spec-syncer";
/// The name under which Events are recorded.
pub(crate) const REPORTER: &str = "spec-syncer";
/// The workspace's one Node, and the namespace of its lease.
pub(crate) const NODE: &str = "spec-syncer";
pub(crate) const NODE_LEASES: &str = "kube-node-lease";
/// The taints of a Node that is not ready or not heard from. The API server gives every pod tolerations of them.
pub(crate) const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub(crate) const NODE_TAINTS: [&str; 2] = [NOT_READY, "node.kubernetes.io/unreachable"];

const DOMAIN: &str = "workspacedns.dev";
const LONGEST_LABEL: usize = 63;
const HASH_BYTES: usize = 10;

/// The name of a copy. It is a DNS label, so it suits every kind.
pub(crate) fn host_name(namespace: &str, name: &str) -> String {
    hashed(&format!("{name}-{namespace}"), &format!("{namespace}/{name}"))
}

/// The name of the Secret with a Pod's tokens. No copy has it, since no namespace's name has a colon.
pub(crate) fn tokens_name(namespace: &str, pod: &str) -> String {
    hashed(&format!("tokens-{pod}-{namespace}"), &format!("tokens:{namespace}/{pod}"))
}

/// The key of a pod's own label, where it still selects, but forges nothing and steers none of the host's controllers.
pub(crate) fn pod_label(key: &str) -> String {
    moved("label", key)
}

pub(crate) fn is_ours(key: &str) -> bool {
    key.split_once('/').is_some_and(|(prefix, _)| prefix.ends_with(DOMAIN))
}

/// The tenant's label keys that a copy has as they are.
pub(crate) fn plain_label_keys(copy: &ObjectMeta) -> impl Iterator<Item = &str> {
    let written = copy.annotations.as_ref().and_then(|all| all.get(LABEL_KEYS));
    written.into_iter().flat_map(|keys| keys.split(',')).filter(|key| !is_ours(key))
}

/// The key under which a pod carries a label of its namespace.
pub(crate) fn namespace_label(key: &str) -> String {
    moved("namespace", key)
}

/// The key of a pod's own annotation, where none of the host's controllers will act on it.
pub(crate) fn pod_annotation(key: &str) -> String {
    moved("annotation", key)
}

/// Whose copy a host object is. `None` if this workspace's syncer did not create it.
pub(crate) fn source_of(kind: Kind, copy: &ObjectMeta, workspace: &WorkspaceId) -> Option<SourceKey> {
    marked_source(kind, copy, workspace).filter(|key| copy.name == Some(host_name(&key.namespace, &key.name)))
}

/// The workspace's Pod whose tokens this host Secret holds.
pub(crate) fn pod_of_tokens(secret: &ObjectMeta, workspace: &WorkspaceId) -> Option<SourceKey> {
    marked_source(Kind::Pod, secret, workspace)
        .filter(|key| secret.name == Some(tokens_name(&key.namespace, &key.name)))
}

fn marked_source(kind: Kind, copy: &ObjectMeta, workspace: &WorkspaceId) -> Option<SourceKey> {
    let annotations = copy.annotations.as_ref()?;
    let namespace = annotations.get(SOURCE_NAMESPACE)?.clone();
    let name = annotations.get(SOURCE_NAME)?.clone();
    (annotations.get(SYNCED_FROM)? == workspace.as_str()).then_some(SourceKey { kind, namespace, name })
}

/// Whether `copy` was made from this very object, and not from an earlier one of its name.
pub(crate) fn is_copy_of(copy: &DynamicObject, source: &DynamicObject) -> bool {
    copy.annotations().get(SOURCE_UID) == source.metadata.uid.as_ref()
}

/// Some text as a DNS label of at most `longest` characters.
pub(crate) fn dns_label(text: &str, longest: usize) -> String {
    let legal = text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    legal.take(longest).collect::<String>().trim_matches('-').to_owned()
}

pub(crate) fn hash(text: &str) -> String {
    Sha256::digest(text).iter().take(HASH_BYTES).map(|byte| format!("{byte:02x}")).collect()
}

fn moved(group: &str, key: &str) -> String {
    format!("{group}.{DOMAIN}/{}", hashed(key, key))
}

/// The stem is only for people. The hash keeps names apart.
fn hashed(stem: &str, identity: &str) -> String {
    let stem = dns_label(stem, LONGEST_LABEL - 2 * HASH_BYTES - 1);
    format!("{}-{}", if stem.is_empty() { "x" } else { &stem }, hash(identity))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn host_names_never_change_because_running_copies_are_found_by_them() {
        assert_eq!(host_name("data", "db-0"), "db-0-data-9c336f0e8d2276d065d5");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn names_that_read_alike_get_different_dns_labels(a in "[a-z]{1,63}", b in "[a-z]{1,9}", c in "\\PC{0,253}") {
            let name = host_name(&a, &format!("{c}-{b}"));
            prop_assert_ne!(&name, &host_name(&format!("{b}-{a}"), &c));
            prop_assert_eq!(&dns_label(&name, 63), &name);
        }
    }
}
