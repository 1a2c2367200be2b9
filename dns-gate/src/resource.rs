//! The WorkspaceDNS resource: a workspace's settings, and the status that syncers read.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, api::DynamicObject};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{OneOrMany, condition::ISOLATED};

/// The one reason for which [`ISOLATED`] is false with no policy in place.
const NOT_ENABLED: &str = "NotEnabled";

/// One workspace's settings. Every field is optional, and falls back on a namespace's annotation, then on a profile,
/// and then on the fleet's default.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "workspacedns.dev",
    version = "v1alpha1",
    kind = "WorkspaceDNS",
    plural = "workspacednses",
    shortname = "wsdns",
    namespaced,
    derive = "PartialEq",
    status = "WorkspaceDNSStatus",
    doc = "The nameserver of one workspace. It is named with the workspace's ID.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Address","type":"string","jsonPath":".status.nameservers[0]"}"#,
    printcolumn = r#"{"name":"Namespaces","type":"integer","jsonPath":".status.namespaceCount"}"#,
    printcolumn = r#"{"name":"Rollout","type":"string","priority":1,
        "jsonPath":".status.conditions[?(@.type==\"UpToDate\")].reason"}"#,
    printcolumn = r#"{"name":"Pool","type":"string","priority":1,"jsonPath":".status.pool"}"#,
    printcolumn = r#"{"name":"Base","type":"string","priority":1,"jsonPath":".status.base"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkspaceDNSSpec {
    /// The workspace's name, only where it differs from the ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub workspace: Option<String>,
    /// Host namespaces and Services that the workspace may see, as mapping entries. Its own names win over them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "shares_schema")]
    pub shares: BTreeMap<String, String>,
    /// What becomes of cluster names outside the mapping. Forward shows other tenants' names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmapped: Option<Unmapped>,
    /// The workspace's cluster domain. After a change, the old one is served too while a pod searches it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), regex(pattern = ZONE))]
    pub zone: Option<String>,
    /// Zones whose questions go to servers of their own, each given as IP, IP:PORT, tcp://IP or tls://IP#NAME. The zone
    /// . takes all outside names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "stub_zones_schema")]
    pub stub_zones: BTreeMap<String, Vec<String>>,
    /// How many nameserver pods to run, in the mode Dedicated.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 50))]
    pub replicas: Option<i32>,
    /// Whether a NetworkPolicy confines the workspace's pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<bool>,
    /// Who may query the nameserver. With stub zones of the workspace's own, the default is Workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clients: Option<Clients>,
    /// Whether the workspace has nameserver pods of its own, or a port on a pool's. A change keeps its address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// The name or ID of a workspace whose Services stand in for those that this one lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub base: Option<String>,
    /// Services, as SERVICE.NAMESPACE, and whole namespaces that never come from the base. A hook that runs before its
    /// chart's Services exist waits until this is given, even as an empty list.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), inner(length(max = 127), regex(pattern = KEY)))]
    pub own: Option<Vec<String>>,
    /// Names outside the cluster zones, or *. and such a name. Each leads to SERVICE.NAMESPACE in the workspace, to an
    /// address, or to a list of addresses.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "hosts_schema")]
    pub hosts: BTreeMap<String, OneOrMany>,
    /// The names outside the cluster that may be looked up. Without this, all may.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside: Option<Outside>,
    /// Which queries the nameserver logs, each with the pod that sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query_log: Option<QueryLog>,
    /// With Short, a new pod's resolver needs one round of queries for a name, where with Full it may need four.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
    /// With the source vcluster: whether new pods get the workspace's nameserver in place of the vcluster's own
    /// CoreDNS, as soon as that is safe. The default is Replace.
    #[serde(rename = "vclusterDNS", skip_serializing_if = "Option::is_none")]
    pub vcluster_dns: Option<VclusterDns>,
}

/// Who walks a pod's search path: with Full its resolver, and with Short the nameserver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[allow(missing_docs, reason = "documented variants would make the CRD's schema a oneOf")]
pub enum Search {
    Full,
    Short,
}

/// With Replace a vcluster's pods move to the workspace's nameserver. With Keep they stay on its CoreDNS, or move back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "documented variants would make the CRD's schema a oneOf")]
pub enum VclusterDns {
    Replace,
    Keep,
}

/// A list of the outside names that may be looked up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Outside {
    /// Names, or *. and a name for every name below that one. A name in hosts needs no entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 2048), inner(length(max = 254), regex(pattern = PATTERN)))]
    pub allow: Vec<String>,
    /// What becomes of any other name. The default is Enforce.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<OutsideMode>,
}

/// With Enforce an outside name that is not listed does not exist. With Audit it is answered, and only recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "documented variants would make the CRD's schema a oneOf")]
pub enum OutsideMode {
    Enforce,
    Audit,
}

/// Which queries are logged. Denied stands for those that need an outside name which is not listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "documented variants would make the CRD's schema a oneOf")]
pub enum QueryLog {
    None,
    Denied,
    All,
}

/// Where a workspace is served: with Dedicated by pods of its own, with Pooled by pods that serve others too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[allow(missing_docs, reason = "documented variants would make the CRD's schema a oneOf")]
pub enum Mode {
    Dedicated,
    Pooled,
}

/// Who may query a nameserver. With Checked it refuses other workspaces' pods. With Workspace a NetworkPolicy also
/// keeps all others out, and a network plugin that learns of pods late drops their first lookups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[allow(missing_docs, reason = "documented variants would make the CRD's schema a oneOf")]
pub enum Clients {
    Anyone,
    Checked,
    Workspace,
}

/// What becomes of cluster names outside the mapping: with Hide they do not exist, with Forward the host is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[allow(missing_docs, reason = "documented variants would make the CRD's schema a oneOf")]
pub enum Unmapped {
    Hide,
    Forward,
}

/// The whole contract for a syncer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkspaceDNSStatus {
    /// The nameserver's addresses. Pods get the first, which is of the primary IP family.
    #[serde(default)]
    pub nameservers: Vec<String>,
    /// The cluster domain for pods' search paths.
    #[serde(default)]
    pub zone: String,
    /// The addresses of the host's DNS. They are taken out of a pod's own nameservers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_nameservers: Vec<String>,
    /// The nodes' own search domains, which follow the cluster's in a pod's search path.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_searches: Vec<String>,
    /// Under search Short: the label in the search domain NAMESPACE.LABEL.ZONE, which new pods get before the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_search_label: Option<String>,
    /// The member host namespaces that the nameserver has in its mapping, each with its name in the workspace.
    #[serde(default)]
    pub namespaces: BTreeMap<String, String>,
    /// How many there are.
    #[serde(default)]
    pub namespace_count: i32,
    /// The pool that serves the workspace, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The workspace's port on that pool's pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_port: Option<i32>,
    /// The ID of the workspace's base, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// Ready, Reconciled, MappingComplete, MappingCurrent, UpToDate and, where they apply, PodsServed, Isolated,
    /// OutsideEnforced, AnnotationAccepted and Switched.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl WorkspaceDNS {
    /// Reads any stored object, such as one that a later release's CRD let in.
    ///
    /// A spec that this release cannot read comes out empty, with the fault beside it. A status that it cannot read
    /// comes out as `None`, since the manager writes that anew.
    pub fn read(object: &DynamicObject) -> (Self, Option<String>) {
        let spec = &object.data["spec"];
        let fault_in = |(field, value): (&String, &Value)| {
            WorkspaceDNSSpec::deserialize(json!({field: value})).err().map(|error| format!("spec.{field}: {error}"))
        };
        let (spec, fault) = match Option::<WorkspaceDNSSpec>::deserialize(spec) {
            Ok(spec) => (spec.unwrap_or_default(), None),
            Err(error) => {
                let fault = spec.as_object().into_iter().flatten().find_map(fault_in);
                (WorkspaceDNSSpec::default(), Some(fault.unwrap_or_else(|| format!("spec: {error}"))))
            }
        };
        let mut metadata = object.metadata.clone();
        metadata.managed_fields = None;
        (Self { metadata, spec, status: WorkspaceDNSStatus::deserialize(&object.data["status"]).ok() }, fault)
    }

    /// The condition of the given type.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// Whether isolation policies confine the workspace's pods.
    pub fn is_isolated(&self) -> bool {
        self.condition(ISOLATED).is_some_and(|isolated| isolated.reason != NOT_ENABLED)
    }
}

macro_rules! label {
    () => {
        "[a-zA-Z0-9]([-a-zA-Z0-9]{0,61}[a-zA-Z0-9])?"
    };
}
const ZONE: &str = concat!("^", label!(), "([.]", label!(), ")*[.]?$");
const KEY: &str = concat!("^", label!(), "([.]", label!(), ")?$");
const PATTERN: &str = "^([*][.])?[-_a-zA-Z0-9]{1,63}([.][-_a-zA-Z0-9]{1,63})*[.]?$";

fn shares_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 256,
        "additionalProperties": {"type": "string", "maxLength": 127, "pattern": KEY},
        "x-kubernetes-validations": [
            {
                "rule": format!("self.all(key, key.matches('{KEY}'))"),
                "message": "each key must be NAMESPACE or SERVICE.NAMESPACE",
            },
            {
                "rule": "self.all(key, key.contains('.') == self[key].contains('.'))",
                "message": "a namespace must map to a namespace, and a SERVICE.NAMESPACE to a SERVICE.NAMESPACE",
            },
        ],
    })
}

fn hosts_schema(_: &mut SchemaGenerator) -> Schema {
    // A CRD has no type for a string or a list, so the manager checks the entries.
    json_schema!({
        "type": "object",
        "maxProperties": 128,
        "additionalProperties": {"x-kubernetes-preserve-unknown-fields": true},
    })
}

fn stub_zones_schema(_: &mut SchemaGenerator) -> Schema {
    // A pattern, because CEL's IP and URL functions exceed the API server's cost budget. The manager checks the rest.
    let octet = "(25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])";
    let port = "(:(6553[0-5]|655[0-2][0-9]|65[0-4][0-9]{2}|6[0-4][0-9]{3}|[1-5][0-9]{4}|[1-9][0-9]{0,3}))?";
    let v6 = "([0-9a-fA-F]{0,4}:){2,8}[0-9a-fA-F.]*";
    let address = format!(r"(({octet}[.]){{3}}{octet}{port}|{v6}|\[{v6}\]{port})");
    let server = format!("^(([tT][cC][pP]://)?{address}|[tT][lL][sS]://{address}#[-.a-zA-Z0-9]+)$");
    json_schema!({
        "type": "object",
        "maxProperties": 32,
        "additionalProperties": {
            "type": "array",
            "minItems": 1,
            "maxItems": 8,
            "items": {"type": "string", "maxLength": 160, "pattern": server},
        },
        "x-kubernetes-validations": [
            {
                "rule": format!("self.all(key, key == '.' || (key.size() <= 128 && key.matches('{ZONE}')))"),
                "message": "each key must be a DNS zone of at most 128 characters, or .",
            },
        ],
    })
}
