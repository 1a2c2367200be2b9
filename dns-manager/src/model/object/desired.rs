//! An object as it should be, and the write that makes it so.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use daemon::watch::ObjectKey;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use super::{
    Kind, Live, Written,
    normal::{comparable, pruned},
};
use crate::model::{labels, pool::Seat, sync_target::SyncTarget};

#[derive(Clone, Debug)]
pub(crate) struct Desired {
    pub(crate) kind: Kind,
    pub(crate) meta: ObjectMeta,
    /// The fields that we own, with the API server's defaults spelled out so that an untouched object compares equal.
    pub(crate) body: Value,
}

/// The request that takes an object to its desired state.
#[derive(Debug)]
pub(crate) enum Write {
    Create(DynamicObject),
    Replace(DynamicObject),
    /// A field that cannot change is wrong, so the object must go first.
    Recreate(Arc<Live>, DynamicObject),
}

impl Write {
    /// The object that is sent.
    pub(crate) fn object(&self) -> &DynamicObject {
        let (Self::Create(object) | Self::Replace(object) | Self::Recreate(_, object)) = self;
        object
    }

    /// The same for two writes that set the same values.
    pub(crate) fn content_hash(&self) -> u64 {
        let DynamicObject { metadata, data, .. } = self.object();
        let ours = [&metadata.labels, &metadata.annotations].into_iter().flatten().flatten();
        let marks = Vec::from_iter(ours.filter(|(key, _)| key.contains(labels::PREFIX)));
        let fields = Vec::from_iter(data.as_object().into_iter().flatten().filter(|(field, _)| *field != "status"));
        BuildHasherDefault::<DefaultHasher>::default().hash_one((marks, fields))
    }
}

impl Desired {
    /// Takes everything from `object` but its metadata. `namespace` is empty for a kind that has none.
    pub(crate) fn new<K: Written>(namespace: &str, name: &str, object: &K) -> Self {
        let kind = K::KIND;
        let mut body = json!(object);
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|field, _| kind.fields().contains(&field.as_str()));
        }
        let namespace = Some(namespace.to_owned()).filter(|namespace| !namespace.is_empty());
        Self { kind, meta: ObjectMeta { name: Some(name.into()), namespace, ..ObjectMeta::default() }, body }
            .annotate(labels::MANAGED, "true")
    }

    pub(crate) fn label(mut self, key: &str, value: impl Into<String>) -> Self {
        self.meta.labels.get_or_insert_default().insert(key.into(), value.into());
        self
    }

    pub(crate) fn annotate(mut self, key: &str, value: impl Into<String>) -> Self {
        self.meta.annotations.get_or_insert_default().insert(key.into(), value.into());
        self
    }

    pub(crate) fn annotate_some(self, key: &str, value: Option<impl ToString>) -> Self {
        match value {
            Some(value) => self.annotate(key, value.to_string()),
            None => self,
        }
    }

    pub(crate) fn annotate_all(mut self, annotations: BTreeMap<String, String>) -> Self {
        self.meta.annotations.get_or_insert_default().extend(annotations);
        self
    }

    pub(crate) fn claim(self, seat: Option<Seat>) -> Self {
        let Some(Seat { pool, port }) = seat else { return self };
        self.label(labels::POOL, pool.to_string()).annotate(labels::POOL_PORT, port.to_string())
    }

    /// For an object outside the sync-target namespace, which must go when that namespace does.
    pub(crate) fn owned_by(mut self, sync_target: &SyncTarget) -> Self {
        let owner = OwnerReference {
            api_version: "v1".into(),
            kind: "Namespace".into(),
            name: sync_target.namespace.clone(),
            uid: sync_target.uid.clone(),
            ..OwnerReference::default()
        };
        self.meta.owner_references = Some(vec![owner]);
        self.label(labels::MANAGER, &sync_target.namespace)
    }

    /// Has the object go with a ClusterRole instead.
    pub(crate) fn owned_by_role(mut self, name: &str, uid: &str) -> Self {
        let owner = OwnerReference {
            api_version: "rbac.authorization.k8s.io/v1".into(),
            kind: "ClusterRole".into(),
            name: name.into(),
            uid: uid.into(),
            ..OwnerReference::default()
        };
        self.meta.owner_references = Some(vec![owner]);
        self
    }

    /// Has the object go with a NetworkPolicy of its namespace instead.
    pub(crate) fn owned_by_policy(mut self, name: &str, uid: &str) -> Self {
        let owner = OwnerReference {
            api_version: "networking.k8s.io/v1".into(),
            kind: "NetworkPolicy".into(),
            name: name.into(),
            uid: uid.into(),
            ..OwnerReference::default()
        };
        self.meta.owner_references = Some(vec![owner]);
        self
    }

    pub(crate) fn key(&self) -> ObjectKey {
        (self.meta.namespace.clone().unwrap_or_default(), self.meta.name.clone().unwrap_or_default())
    }

    /// `None` if `live` is as it should be. Other people's labels and annotations stay.
    pub(crate) fn write(&self, live: Option<&Arc<Live>>) -> Option<Write> {
        let resource = self.kind.resource();
        let fields = self.kind.fields();
        let object = |metadata, data| DynamicObject { metadata, data, ..DynamicObject::new("", &resource) };
        let body = pruned(self.body.clone());
        let Some(live) = live else { return Some(Write::Create(object(self.meta.clone(), body))) };

        let current = pruned(live.body());
        if self.needs_recreation(&current, &body) {
            return Some(Write::Recreate(live.clone(), object(self.meta.clone(), body)));
        }
        let live_meta = live.whole_meta();
        let meta = ObjectMeta {
            labels: merge_marks(&live_meta.labels, &self.meta.labels),
            annotations: merge_marks(&live_meta.annotations, &self.meta.annotations),
            owner_references: self.meta.owner_references.clone(),
            ..live_meta.clone()
        };
        let stored = comparable(&current);
        let wanted = comparable(&body);
        if meta == live_meta && fields.iter().all(|field| stored[field] == wanted[field]) {
            return None;
        }
        let mut data = current;
        fields.iter().for_each(|field| data[field] = body[field].clone());
        Some(Write::Replace(object(meta, pruned(data))))
    }

    fn needs_recreation(&self, current: &Value, desired: &Value) -> bool {
        let differs = |path| current.pointer(path) != desired.pointer(path);
        match self.kind {
            Kind::Service => current.pointer("/spec/clusterIP").is_some() && differs("/spec/clusterIP"),
            Kind::ConfigMap => current["immutable"] == true,
            Kind::RoleBinding => differs("/roleRef"),
            Kind::Deployment => differs("/spec/selector"),
            _ => false,
        }
    }
}

type Marks = Option<BTreeMap<String, String>>;

fn merge_marks(live: &Marks, desired: &Marks) -> Marks {
    let theirs = live.iter().flatten().filter(|(key, _)| !key.starts_with(labels::PREFIX));
    let marks: BTreeMap<_, _> =
        theirs.chain(desired.iter().flatten()).map(|(key, value)| (key.clone(), value.clone())).collect();
    Some(marks).filter(|marks| !marks.is_empty())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    fn write(live: Value) -> Option<Write> {
        let configmap = ConfigMap { data: Some([("shop".into(), "h1".into())].into()), ..ConfigMap::default() };
        let desired = Desired::new("home", "x", &configmap).label(labels::WORKSPACE, "a");
        let mut object = json!({"metadata": desired.meta, "data": desired.body["data"]});
        json_patch::merge(&mut object, &live);
        desired.write(Some(&Arc::new(serde_json::from_value::<DynamicObject>(object).unwrap().into())))
    }

    #[test]
    fn other_peoples_marks_are_no_drift() {
        assert!(
            write(json!({"metadata": {"labels": {"team": "x"}, "annotations": {"note": "y"}, "resourceVersion": "7"}}))
                .is_none()
        );
    }

    #[test]
    fn additions_to_our_fields_and_marks_are_removed_under_the_resource_version() {
        let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u"}]);
        for mut edit in [
            json!({"data": {"extra": "h9"}}),
            json!({"binaryData": {"extra": "AA=="}}),
            json!({"metadata": {"labels": {labels::WORKSPACE: null}}}),
            json!({"metadata": {"annotations": {dns_record::keys::EMPTY_SINCE: "x"}}}),
            json!({"metadata": {"ownerReferences": owner}}),
        ] {
            edit["metadata"]["resourceVersion"] = json!("7");
            let Some(Write::Replace(object)) = write(edit.clone()) else { panic!("{edit}") };
            assert_eq!(object.metadata.resource_version.as_deref(), Some("7"));
            assert_eq!(object.data, json!({"data": {"shop": "h1"}}));
        }
        assert!(matches!(write(json!({"immutable": true})), Some(Write::Recreate(..))));
    }
}
