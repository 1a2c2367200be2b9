//! Which workspace a host namespace belongs to, and under what name.

use std::collections::BTreeMap;

use dns_gate::WorkspaceId;
use dns_mapping::Entry;
use kube::{
    api::ObjectMeta,
    core::{Expression, Selector, SelectorExt},
};

use super::{
    kcp, labels, names,
    problem::{Problem, Reason, Remedy},
    selector,
    vcluster::Original,
};

const CAPSULE_TENANT: &str = "capsule.clastix.io/tenant";
const LIQO_CLUSTER: &str = "liqo.io/remote-cluster-id";
const LIQO_NAME: &str = "liqo.io/original-name";
/// On the namespaces that hold Liqo's own gateways. They have [`LIQO_CLUSTER`] too.
const LIQO_TENANT_NAMESPACE: &str = "liqo.io/tenant-namespace";
/// The annotation is `CLUSTER:PROJECT`, and Rancher guards it. A label of this name has PROJECT, and is not guarded.
const RANCHER_PROJECT: &str = "field.cattle.io/projectId";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Source {
    /// The labels workspacedns.dev/workspace and workspacedns.dev/namespace
    Labels,
    /// Capsule's Tenant
    Capsule,
    /// Liqo's remote cluster label and original name
    Liqo,
    /// Rancher's project annotation
    Rancher,
    /// kcp's namespace locator
    Kcp,
    /// The label workspacedns.dev/workspace on a vcluster's host namespace, and vcluster's own marks inside it
    Vcluster,
}

/// The flags that decide membership.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Rules {
    /// What says which workspace a namespace belongs to
    #[arg(long, env = "SOURCE", default_value = "labels", ignore_case = true)]
    pub(crate) source: Source,
    /// With --source kcp: the sync target whose namespaces to serve
    #[arg(long, env = "KCP_SYNC_TARGET_UID", value_name = "UID", required_if_eq("source", "kcp"))]
    kcp_sync_target_uid: Option<String>,
    /// With --source rancher: the ID of the System project, such as p-abcde, whose namespaces are never served
    #[arg(long, env = "RANCHER_SYSTEM_PROJECT", value_name = "ID", required_if_eq("source", "rancher"))]
    rancher_system_project: Option<String>,
    /// Serve only the namespaces that this label selector picks
    #[arg(long, env = "NAMESPACE_SELECTOR", value_name = "SELECTOR", default_value = "", hide_default_value = true)]
    #[arg(value_parser = selector::parse)]
    pub(crate) namespace_selector: Selector,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Workspace {
    pub(crate) id: WorkspaceId,
    pub(crate) name: String,
    /// What its objects are called.
    pub(crate) object_name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Membership {
    Outsider,
    /// With the namespace's entry in the workspace's mapping.
    Member(Workspace, Entry),
    /// It is meant to be a member, of this workspace if that much can be read.
    Broken(Option<WorkspaceId>, Problem),
}

impl Membership {
    /// The problem, if the namespace is broken and does not name another workspace. Only then may `id` keep it.
    pub(crate) fn broken_in(&self, id: &WorkspaceId) -> Option<&Problem> {
        match self {
            Self::Broken(named, problem) if named.as_ref().is_none_or(|named| named == id) => Some(problem),
            _ => None,
        }
    }
}

impl Rules {
    /// The sync-target namespace is never a member.
    pub(crate) fn membership(&self, namespace: &ObjectMeta, sync_target: &str) -> Membership {
        if self.selects(namespace) { self.by_marks(namespace, sync_target) } else { Membership::Outsider }
    }

    /// The workspace that a namespace would belong to, if only `--namespace-selector` picked it.
    pub(crate) fn passed_over(&self, namespace: &ObjectMeta, sync_target: &str) -> Option<WorkspaceId> {
        match self.by_marks(namespace, sync_target) {
            Membership::Member(workspace, _) if !self.selects(namespace) => Some(workspace.id),
            _ => None,
        }
    }

    fn selects(&self, namespace: &ObjectMeta) -> bool {
        self.namespace_selector.matches(namespace.labels.as_ref().unwrap_or(&BTreeMap::new()))
    }

    fn by_marks(&self, namespace: &ObjectMeta, sync_target: &str) -> Membership {
        let none = BTreeMap::new();
        let host = namespace.name.as_deref().unwrap_or_default();
        let labels = namespace.labels.as_ref().unwrap_or(&none);
        let annotations = namespace.annotations.as_ref().unwrap_or(&none);
        if host == sync_target {
            return Membership::Outsider;
        }
        let label = labels.get(self.label()).map(String::as_str);
        let (workspace, name, origin) = match self.source {
            Source::Kcp => return self.locate(host, annotations),
            Source::Rancher => return self.project(host, annotations),
            Source::Labels => (label, labels.get(labels::NAMESPACE).map_or(host, String::as_str), labels::NAMESPACE),
            Source::Vcluster => (label, host, "its name"),
            // A tenant may be able to change the label, but not the owner.
            Source::Capsule => (capsule_owner(namespace).or(label), host, "its name"),
            Source::Liqo if labels.contains_key(LIQO_TENANT_NAMESPACE) => return Membership::Outsider,
            Source::Liqo => (label, annotations.get(LIQO_NAME).map_or("", String::as_str), LIQO_NAME),
        };
        match workspace {
            None => Membership::Outsider,
            Some("") => broken(host, None, self.label(), "it is empty"),
            Some(workspace) => member(host, workspace, names::nameserver(&WorkspaceId::of(workspace)), name, origin),
        }
    }

    fn project(&self, host: &str, annotations: &BTreeMap<String, String>) -> Membership {
        let text = annotations.get(RANCHER_PROJECT).map_or("", String::as_str);
        match Vec::from_iter(text.split(':'))[..] {
            [""] => Membership::Outsider,
            [_, project] if Some(project) == self.rancher_system_project.as_deref() => Membership::Outsider,
            [_, project] if !project.is_empty() => {
                member(host, project, names::nameserver(&WorkspaceId::of(project)), host, "its name")
            }
            _ => broken(host, None, RANCHER_PROJECT, "it is not CLUSTER:PROJECT"),
        }
    }

    fn locate(&self, host: &str, annotations: &BTreeMap<String, String>) -> Membership {
        let Some((origin, text)) = kcp::LOCATORS.iter().find_map(|key| annotations.get_key_value(*key)) else {
            return Membership::Outsider;
        };
        match serde_json::from_str::<kcp::Locator>(text) {
            Err(error) => broken(host, None, origin, error),
            Ok(locator) if Some(&locator.sync_target.uid) != self.kcp_sync_target_uid.as_ref() => Membership::Outsider,
            Ok(locator) if locator.cluster.is_empty() => broken(host, None, origin, "its cluster is empty"),
            Ok(locator) if !dns_mapping::is_label(&locator.object_name()) => {
                broken(host, Some(&locator.cluster), origin, "its sync target's name does not fit in a Service's")
            }
            Ok(locator) => member(host, &locator.cluster, locator.object_name(), &locator.namespace, origin),
        }
    }

    /// Whether each member namespace holds a vcluster, whose tenant has names for single Services and pods in it.
    pub(crate) fn serves_vclusters(&self) -> bool {
        self.source == Source::Vcluster
    }

    /// Whether a pod of a member namespace is the workspace's. Those of a vcluster's control plane are not.
    pub(crate) fn covers_pod(&self, pod: &ObjectMeta) -> bool {
        !self.serves_vclusters() || Original::of(pod).is_some()
    }

    /// The label that every member carries.
    pub(crate) fn label(&self) -> &'static str {
        match self.source {
            Source::Labels | Source::Vcluster => labels::WORKSPACE,
            Source::Capsule => CAPSULE_TENANT,
            Source::Liqo => LIQO_CLUSTER,
            Source::Rancher => RANCHER_PROJECT,
            Source::Kcp => kcp::TENANT_LABEL,
        }
    }

    /// Selects the namespaces that may be members of any workspace.
    pub(crate) fn all_members(&self, sync_target: &str) -> Selector {
        self.narrowed(Expression::Exists(self.label().into()), sync_target)
    }

    /// Selects one workspace's namespaces, where labels alone can and tenants cannot write them.
    pub(crate) fn members_of(&self, workspace: &str, sync_target: &str) -> Option<Selector> {
        matches!(self.source, Source::Labels | Source::Liqo | Source::Vcluster)
            .then(|| self.narrowed(Expression::Equal(self.label().into(), workspace.into()), sync_target))
    }

    fn narrowed(&self, members: Expression, sync_target: &str) -> Selector {
        let not_sync_target = Expression::NotEqual(labels::NAMESPACE_NAME.into(), sync_target.into());
        let not_the_platforms = match (self.source, &self.rancher_system_project) {
            (Source::Liqo, _) => Some(Expression::DoesNotExist(LIQO_TENANT_NAMESPACE.into())),
            (Source::Rancher, Some(system)) => Some(Expression::NotEqual(RANCHER_PROJECT.into(), system.clone())),
            _ => None,
        };
        [members, not_sync_target].into_iter().chain(not_the_platforms).chain(self.namespace_selector.clone()).collect()
    }
}

fn capsule_owner(namespace: &ObjectMeta) -> Option<&str> {
    let mut owners = namespace.owner_references.iter().flatten();
    let tenant = owners.find(|owner| owner.kind == "Tenant" && owner.api_version.starts_with("capsule.clastix.io/"));
    tenant.map(|tenant| tenant.name.as_str())
}

/// The source for the platform that lets this namespace's tenant label it, if there is one.
pub(crate) fn tenant_labelled_by(namespace: &ObjectMeta) -> Option<&'static str> {
    let in_project = namespace.annotations.as_ref().is_some_and(|all| all.contains_key(RANCHER_PROJECT));
    capsule_owner(namespace).map(|_| "capsule").or(in_project.then_some("rancher"))
}

fn member(host: &str, workspace: &str, object_name: String, name: &str, origin: &str) -> Membership {
    match Entry::new(name, host) {
        Ok(entry) => {
            Membership::Member(Workspace { id: WorkspaceId::of(workspace), name: workspace.into(), object_name }, entry)
        }
        Err(_) if !dns_mapping::is_label(&name.to_ascii_lowercase()) => broken(
            host,
            Some(workspace),
            origin,
            format_args!("{name:.70?} is not a namespace's name (1 to 63 letters, digits and inner hyphens)"),
        ),
        Err(error) => broken(host, Some(workspace), "its name", error),
    }
}

fn broken(host: &str, workspace: Option<&str>, origin: &str, cause: impl std::fmt::Display) -> Membership {
    let fault = format!("namespace {host} cannot join a workspace");
    // A JSON parser's error may quote a whole annotation.
    let remedy = Remedy::Text(format!("correct {origin}: {:.300}", cause.to_string().replace(char::is_control, " ")));
    Membership::Broken(workspace.map(WorkspaceId::of), Problem::new(Reason::InvalidMembership, fault, remedy))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::flags::Flags;

    fn membership(flags: &str, meta: serde_json::Value) -> String {
        let mut meta: ObjectMeta = serde_json::from_value(meta).unwrap();
        meta.name.get_or_insert("host".into());
        match Flags::for_test(flags).rules.membership(&meta, "home") {
            Membership::Outsider => "outsider".into(),
            Membership::Member(workspace, entry) => format!("{} {entry}", workspace.object_name),
            Membership::Broken(_, problem) => problem.message(),
        }
    }

    #[test]
    fn each_source_reads_its_own_marks() {
        for (flags, meta, expected) in [
            ("", json!({"labels": {labels::WORKSPACE: "a", labels::NAMESPACE: "Shop"}}), "nameserver-a shop: host"),
            ("", json!({"labels": {labels::WORKSPACE: "123"}}), "nameserver-123 host: host"),
            ("", json!({"labels": {labels::WORKSPACE: "a"}, "name": "home"}), "outsider"),
            ("", json!({"labels": {CAPSULE_TENANT: "a"}}), "outsider"),
            ("", json!({"labels": {labels::WORKSPACE: ""}}), "correct workspacedns.dev/workspace: it is empty"),
            (
                "",
                json!({"labels": {labels::WORKSPACE: "a", labels::NAMESPACE: "a.b"}}),
                "correct workspacedns.dev/namespace",
            ),
            ("", json!({"labels": {labels::WORKSPACE: "a"}, "name": "any"}), "correct its name"),
            ("--namespace-selector=stage=1", json!({"labels": {labels::WORKSPACE: "a", "stage": "2"}}), "outsider"),
            (
                "--source=capsule",
                json!({"labels": {CAPSULE_TENANT: "a", labels::NAMESPACE: "x"}}),
                "nameserver-a host: host",
            ),
            (
                "--source=liqo",
                json!({"labels": {LIQO_CLUSTER: "a"}, "annotations": {LIQO_NAME: "no"}}),
                "nameserver-a no: host",
            ),
            ("--source=liqo", json!({"labels": {LIQO_CLUSTER: "a"}}), "correct liqo.io/original-name"),
        ] {
            let actual = membership(flags, meta);
            assert!(actual.contains(expected), "{actual}");
        }
    }

    #[test]
    fn a_tenants_own_labels_join_no_other_workspace_and_the_platforms_namespaces_join_none() {
        let rancher = "--source=rancher --rancher-system-project=p-sys";
        let owner = json!([{"apiVersion": "capsule.clastix.io/v1beta2", "kind": "Tenant", "name": "a", "uid": "u"}]);
        let project = |text: &str| json!({"labels": {RANCHER_PROJECT: "p-b"}, "annotations": {RANCHER_PROJECT: text}});
        for (flags, meta, expected) in [
            ("--source=capsule", json!({"labels": {CAPSULE_TENANT: "b"}, "ownerReferences": owner}), "nameserver-a "),
            ("--source=liqo", json!({"labels": {LIQO_CLUSTER: "a", LIQO_TENANT_NAMESPACE: "true"}}), "outsider"),
            (rancher, project("c-1:p-a"), "nameserver-p-a host: host"),
            (rancher, project(""), "outsider"),
            (rancher, project("c-1:p-sys"), "outsider"),
            (rancher, project("c-1:p-a:p-b"), "it is not CLUSTER:PROJECT"),
        ] {
            let actual = membership(flags, meta);
            assert!(actual.contains(expected), "{actual}");
        }
        for flags in [rancher, "--source=capsule"] {
            assert!(Flags::for_test(flags).rules.members_of("a", "home").is_none(), "{flags}");
        }
    }

    #[test]
    fn kcp_objects_keep_the_names_that_kcp_gave_them() {
        let locator = |uid: &str, key: &str, cluster: &str| {
            let target = json!({"cluster": "root:org:ws", "name": "us-west1", "uid": uid});
            json!({"syncTarget": target, key: cluster, "namespace": "test"}).to_string()
        };
        for (key, text, expected) in [
            (0, locator("syncTargetUID", "cluster", "root:org:ws"), "kcp-dns-us-west1-1nuzj7pw-2fcy2vpi test: host"),
            (0, locator("syncTargetUID", "cluster", "root:org:ws35"), "kcp-dns-us-west1-1nuzj7pw-049xv0sn test: host"),
            (1, locator("syncTargetUID", "workspace", "root:org:ws"), "kcp-dns-us-west1-1nuzj7pw-2fcy2vpi test: host"),
            (0, locator("another", "cluster", "root:org:ws"), "outsider"),
            (0, "{".into(), "correct kcp.io/namespace-locator"),
        ] {
            let actual = membership(
                "--source=kcp --kcp-sync-target-uid=syncTargetUID",
                json!({"annotations": {kcp::LOCATORS[key]: text}}),
            );
            assert!(actual.contains(expected), "{actual}");
        }
    }
}
