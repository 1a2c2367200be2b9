//! An object as it is in the cluster.

use daemon::watch::ObjectKey;
use k8s_openapi::{
    api::networking::v1::{NetworkPolicyIngressRule, NetworkPolicyPort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::{DynamicObject, ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::model::{
    labels,
    marks::PackedMarks,
    names,
    pool::{PORTS, Pool, Seat},
};

/// Its body stays as text, which takes a fraction of the parsed form's memory.
#[derive(Debug, PartialEq)]
pub(crate) struct Live {
    /// Without its labels and annotations. [`Self::whole_meta`] has them too.
    pub(crate) meta: ObjectMeta,
    labels: PackedMarks,
    annotations: PackedMarks,
    /// The field manager that last wrote to it, other than ours.
    pub(crate) other_writer: Option<String>,
    body: Box<str>,
}

impl From<DynamicObject> for Live {
    fn from(object: DynamicObject) -> Self {
        let writers = object.metadata.managed_fields.iter().flatten();
        let others = writers.filter(|writer| writer.manager.as_deref() != Some(names::MANAGER));
        let latest = others.max_by_key(|writer| writer.time.as_ref().map(|time| time.0));
        Self {
            other_writer: latest.and_then(|writer| writer.manager.clone()),
            labels: PackedMarks::pack(object.metadata.labels),
            annotations: PackedMarks::pack(object.metadata.annotations),
            meta: ObjectMeta { managed_fields: None, labels: None, annotations: None, ..object.metadata },
            body: object.data.to_string().into(),
        }
    }
}

impl Live {
    pub(crate) fn whole_meta(&self) -> ObjectMeta {
        ObjectMeta { labels: self.labels.unpack(), annotations: self.annotations.unpack(), ..self.meta.clone() }
    }

    /// Everything but the metadata.
    pub(super) fn body(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// The field at a JSON pointer into the body, if it is there and has that type.
    pub(crate) fn field<T: DeserializeOwned>(&self, pointer: &str) -> Option<T> {
        serde_json::from_value(self.body().pointer_mut(pointer)?.take()).ok()
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        let mut object = self.body();
        object["metadata"] = json!(self.whole_meta());
        serde_json::from_value(object).ok()
    }

    pub(crate) fn namespace(&self) -> &str {
        self.meta.namespace.as_deref().unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn key(&self) -> ObjectKey {
        (self.namespace().to_owned(), self.name().to_owned())
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key)
    }

    /// The keys of its labels and of its annotations.
    pub(crate) fn mark_keys(&self) -> impl Iterator<Item = &str> {
        self.labels.iter().chain(self.annotations.iter()).map(|(key, _)| key)
    }

    /// For a nameserver's NetworkPolicy: whether its rule for DNS, which is its first, names no clients.
    pub(crate) fn admits_anyone(&self) -> bool {
        self.annotation(labels::OPEN_IN_POOL).is_some()
            || self.field::<Value>("/spec/ingress/0").is_some_and(|rule| rule["from"].is_null())
    }

    /// For a pool's NetworkPolicy: whether its rule for anyone, which is its first, has this port.
    pub(crate) fn opens(&self, port: u16) -> bool {
        let Some(rule) = self.field::<NetworkPolicyIngressRule>("/spec/ingress/0") else { return false };
        let holds = |range: &NetworkPolicyPort| match range.port {
            Some(IntOrString::Int(first)) => (first..=range.end_port.unwrap_or(first)).contains(&port.into()),
            _ => false,
        };
        rule.from.is_none() && rule.ports.iter().flatten().any(holds)
    }

    /// The seat that its marks claim.
    pub(crate) fn claim(&self) -> Option<Seat> {
        let port = self.annotation(labels::POOL_PORT)?.parse().ok().filter(|port| PORTS.contains(port))?;
        Some(Seat { pool: Pool::named(self.label(labels::POOL)?)?, port })
    }

    /// Whether a manager made it or adopted it.
    pub(crate) fn is_marked(&self) -> bool {
        self.annotation(labels::MANAGED).is_some()
    }
}
