//! From a workspace object to its host copy, with no I/O.
//!
//! The source is a tenant's input. Each copy is built from named fields, so what is not named never reaches the host.

mod affinity;
mod claim;
mod config;
mod downward;
mod full_name;
pub(crate) mod links;
mod pod;
mod policy;
mod selector;
mod service;
#[cfg(test)]
mod tests;
mod volume;

use std::collections::{BTreeMap, BTreeSet};

use daemon::event::Event;
use dns_gate::{WorkspaceId, labels};
pub(crate) use full_name::give_full_name;
use k8s_openapi::api::core::v1::ServiceAccountTokenProjection;
use kube::{ResourceExt, api::DynamicObject};
pub(crate) use pod::use_nameserver;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use self::links::Links;
use crate::{
    kind::{Kind, SourceKey},
    names,
};

pub(crate) type Labels = BTreeMap<String, String>;
/// The workspace's namespaces, each with its labels, unless it has too many to be read.
pub(crate) type Namespaces = BTreeMap<String, Option<Labels>>;

/// Where the copies go.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) workspace: WorkspaceId,
    pub(crate) host_namespace: String,
    pub(crate) sync_target_namespace: String,
}

/// All that a copy depends on besides its source.
pub(crate) struct Context<'a> {
    pub(crate) target: &'a Target,
    pub(crate) namespaces: &'a Namespaces,
    /// `None` until the manager has said.
    pub(crate) isolated: Option<bool>,
    /// Whether pods get tokens, and the way to their workspace's API server.
    pub(crate) has_api: bool,
    /// Whether the object is on the host already.
    pub(crate) has_copy: bool,
    pub(crate) links: &'a Links,
    /// The keys of the pod labels that the copy also has as they are.
    pub(crate) kept_labels: &'a [&'a str],
}

pub(crate) struct Translation {
    pub(crate) wanted: Wanted,
    /// What the tenant should know.
    pub(crate) events: Vec<Event>,
    /// What a pod's copy expects in its Secret of tokens, each under its position.
    pub(crate) tokens: Vec<ServiceAccountTokenProjection>,
}

/// What the host should have.
pub(crate) enum Wanted {
    Copy(Box<DynamicObject>),
    NoCopy,
    /// Something that it depends on is not known yet. Any copy stays as it is.
    Undecided,
}

/// Why there is no copy to make.
enum Withheld {
    /// For a reason that the tenant is told.
    Refused(String),
    /// The host has its own.
    Shared,
    Undecided,
}

/// A copy in the making.
struct Draft<'a> {
    key: &'a SourceKey,
    context: &'a Context<'a>,
    labels: Labels,
    annotations: Labels,
    /// The fields that the tenant set and the copy lacks.
    ignored: Vec<&'static str>,
    events: Vec<Event>,
    tokens: Vec<ServiceAccountTokenProjection>,
}

impl Draft<'_> {
    /// Turns a reference to an object in the same namespace into one to its copy.
    fn rename(&self, name: &mut String) {
        *name = names::host_name(&self.key.namespace, name);
    }

    fn ignore(&mut self, field: &'static str, is_set: bool) {
        if is_set && !self.ignored.contains(&field) {
            self.ignored.push(field);
        }
    }

    fn finish(&mut self, source: &DynamicObject, body: Value) -> DynamicObject {
        let SourceKey { kind, namespace, name } = self.key;
        let target = self.context.target;
        let mut copy = DynamicObject::new(&names::host_name(namespace, name), &kind.resource())
            .within(&target.host_namespace)
            .data(body);
        self.labels.insert(names::SYNCED_FROM.into(), target.workspace.to_string());
        self.labels.insert(labels::NAMESPACE.into(), namespace.clone());
        let marks = [
            (names::SYNCED_FROM, target.workspace.to_string()),
            (names::SOURCE_NAMESPACE, namespace.clone()),
            (names::SOURCE_NAME, name.clone()),
            (names::SOURCE_UID, source.uid().unwrap_or_default()),
            (names::LABEL_KEYS, Vec::from_iter(self.labels.keys().map(String::as_str)).join(",")),
        ];
        self.annotations.extend(marks.map(|(key, value)| (key.to_owned(), value)));
        copy.labels_mut().append(&mut self.labels);
        copy.annotations_mut().append(&mut self.annotations);
        if !self.ignored.is_empty() {
            let note = format!("the host decides these, so the copy lacks them: {}", self.ignored.join(", "));
            self.events.push(Event::warning("FieldsIgnored", note));
        }
        copy
    }
}

pub(crate) fn translate(key: &SourceKey, source: &DynamicObject, context: &Context<'_>) -> Translation {
    let mut draft = Draft {
        key,
        context,
        labels: Labels::new(),
        annotations: Labels::new(),
        ignored: vec![],
        events: vec![],
        tokens: vec![],
    };
    let wanted = match body(source, &mut draft) {
        Ok(body) => Wanted::Copy(Box::new(draft.finish(source, body))),
        Err(Withheld::Refused(why)) => {
            draft.events.push(Event::warning("NotSynced", why));
            Wanted::NoCopy
        }
        Err(Withheld::Shared) => Wanted::NoCopy,
        Err(Withheld::Undecided) => Wanted::Undecided,
    };
    Translation { wanted, events: draft.events, tokens: draft.tokens }
}

/// Everything but the metadata.
fn body(source: &DynamicObject, draft: &mut Draft<'_>) -> Result<Value, Withheld> {
    Ok(match draft.key.kind {
        Kind::ConfigMap => config::config_map(&source.data),
        Kind::Secret => config::secret(&source.data),
        Kind::Claim => json!({"spec": claim::translate(spec(source, draft)?, draft)?}),
        Kind::Service => json!({"spec": service::translate(spec(source, draft)?, draft)?}),
        Kind::NetworkPolicy => json!({"spec": policy::translate(spec(source, draft)?, draft)?}),
        Kind::Pod => json!({"spec": pod::translate(source, spec(source, draft)?, draft)?}),
    })
}

/// Parsing drops any field newer than our API types, which nobody has judged to be safe.
fn spec<T: DeserializeOwned + Serialize>(source: &DynamicObject, draft: &mut Draft<'_>) -> Result<T, Withheld> {
    let own = &source.data["spec"];
    let parsed = T::deserialize(own).map_err(|error| Withheld::Refused(format!("cannot read the spec: {error}")))?;
    let mut dropped = BTreeSet::new();
    collect_dropped(own, &json!(parsed), &mut dropped);
    if !dropped.is_empty() {
        let fields = Vec::from_iter(dropped).join(", ");
        let note = format!("these are newer than the syncer, so the copy lacks them: {fields}");
        draft.events.push(Event::warning("FieldsIgnored", note));
    }
    Ok(parsed)
}

fn collect_dropped<'a>(own: &'a Value, parsed: &Value, dropped: &mut BTreeSet<&'a str>) {
    match own {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(position, item)| collect_dropped(item, &parsed[position], dropped));
        }
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                match parsed.get(name) {
                    Some(kept) => collect_dropped(value, kept, dropped),
                    None => _ = dropped.insert(name),
                }
            }
        }
        _ => {}
    }
}
