//! The Services that pods name in their variables, their arguments and their ConfigMaps.
//!
//! A value may hold a password, so we keep only what has the form of a Service's name. Secrets are not read.

use std::collections::{BTreeMap, BTreeSet};

use daemon::{list, watch::ObjectKey};
use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod, PodSpec};
use kube::{ResourceExt, api::ListParams};

use crate::{
    diagnose::{Cluster, doctor::scope::Scope, share::ServiceName},
    model::pod_dns::DnsChoice,
};

/// How much of a Service's full name a text gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Form {
    /// `db.data`, which may just as well be a file's name or part of a password.
    Short,
    /// `db.data.svc`.
    Svc,
    /// With the host's zone.
    Full,
}

pub(super) type Mention = (ServiceName, Form);

pub(in crate::diagnose::doctor) struct Mentions {
    host_zone: String,
    /// By ConfigMap, and then by key.
    in_configmaps: BTreeMap<ObjectKey, BTreeMap<String, BTreeSet<Mention>>>,
    /// Where each name was found, by the namespace of the pods that have it.
    pub(super) found: BTreeMap<String, BTreeMap<Mention, BTreeSet<String>>>,
}

impl Mentions {
    pub(in crate::diagnose::doctor) fn new(host_zone: &str) -> Self {
        Self { host_zone: host_zone.into(), in_configmaps: BTreeMap::new(), found: BTreeMap::new() }
    }

    pub(in crate::diagnose::doctor) async fn read_configmaps(
        &mut self,
        cluster: &Cluster,
        scope: &Scope,
    ) -> kube::Result<()> {
        for (namespace, _) in scope.candidates() {
            let note = |configmap: ConfigMap| {
                self.add_configmap(&configmap);
                None::<()>
            };
            list::filter_map(&cluster.within(namespace), ListParams::default(), note).await?;
        }
        Ok(())
    }

    pub(super) fn add_configmap(&mut self, configmap: &ConfigMap) {
        let by_key = configmap.data.iter().flatten().map(|(key, text)| (key.clone(), in_text(text, &self.host_zone)));
        self.in_configmaps.insert(daemon::watch::key(configmap), by_key.collect());
    }

    /// The pod's ConfigMaps must have been added before.
    pub(in crate::diagnose::doctor) fn add(&mut self, pod: &Pod) {
        let (Some(spec), Some(_)) = (&pod.spec, DnsChoice::of(pod)) else { return };
        let namespace = pod.namespace().unwrap_or_default();
        let found = self.found.entry(namespace.clone()).or_default();
        let mut note = |mentions: BTreeSet<Mention>, site: String| {
            for mention in mentions {
                found.entry(mention).or_default().insert(site.clone());
            }
        };
        let of_pod = |part: &str| format!("pod {namespace}/{} ({part})", pod.name_any());
        for container in containers(spec) {
            for variable in container.env.iter().flatten() {
                let value = variable.value.as_deref().unwrap_or_default();
                note(in_text(value, &self.host_zone), of_pod(&format!("variable {}", variable.name)));
            }
            for word in container.command.iter().chain(&container.args).flatten() {
                note(in_text(word, &self.host_zone), of_pod("arguments"));
            }
        }
        for (name, only_key) in configmaps(spec) {
            let keys = self.in_configmaps.get(&(namespace.clone(), name.clone())).into_iter().flatten();
            for (key, mentions) in keys.filter(|(key, _)| only_key.is_none_or(|only| only == *key)) {
                note(mentions.clone(), format!("ConfigMap {namespace}/{name} (key {key})"));
            }
        }
    }
}

fn containers(pod: &PodSpec) -> impl Iterator<Item = &Container> {
    pod.containers.iter().chain(pod.init_containers.iter().flatten())
}

/// The ConfigMaps that a pod uses, each with a key if it uses only that one.
fn configmaps(pod: &PodSpec) -> Vec<(&String, Option<&String>)> {
    let mut used = Vec::new();
    for container in containers(pod) {
        let sources = container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref());
        used.extend(
            sources.filter_map(|source| source.config_map_key_ref.as_ref()).map(|one| (&one.name, Some(&one.key))),
        );
        let whole = container.env_from.iter().flatten().filter_map(|source| source.config_map_ref.as_ref());
        used.extend(whole.map(|configmap| (&configmap.name, None)));
    }
    for volume in pod.volumes.iter().flatten() {
        used.extend(volume.config_map.iter().map(|configmap| (&configmap.name, None)));
        let projected = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        used.extend(projected.filter_map(|source| source.config_map.as_ref()).map(|configmap| (&configmap.name, None)));
    }
    used
}

fn in_text(text: &str, host_zone: &str) -> BTreeSet<Mention> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    words.filter(|word| word.contains('.')).filter_map(|word| in_word(word, host_zone)).collect()
}

fn in_word(word: &str, host_zone: &str) -> Option<Mention> {
    // A shell's default, as in `${HOST:-db.data}`, leaves a hyphen in front.
    let word = word.trim_matches(['-', '.']).to_ascii_lowercase();
    let full = word.strip_suffix(host_zone).and_then(|rest| rest.strip_suffix(".svc."));
    let (name, form) = match (full, word.strip_suffix(".svc")) {
        (Some(name), _) => (name, Form::Full),
        (None, Some(name)) => (name, Form::Svc),
        // This is what is left of a name whose namespace is a variable.
        (None, None) if word.ends_with(host_zone) => return None,
        (None, None) => (word.as_str(), Form::Short),
    };
    // An endpoint, or a port and a protocol, may stand before the Service.
    match Vec::from_iter(name.rsplit('.'))[..] {
        [namespace, service, ref before @ ..] if before.len() <= 2 => {
            Some((ServiceName::new(namespace, service)?, form))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_services_name_is_found_in_every_usual_form() {
        for (text, expected) in [
            ("postgres://admin:hunter2@db.data:5432/shop?ssl=on", "db.data Short"),
            ("--peer=DB-0.db.data.svc", "db.data Svc"),
            ("a.x.svc.cluster.local.:9092,b.x.svc.cluster.local:9092", "a.x Full, b.x Full"),
            ("_http._tcp.web.shop.svc.cluster.local", "web.shop Full"),
            ("${HOST:-db.data}", "db.data Short"),
            ("web.$(POD_NAMESPACE).svc.cluster.local", ""),
            ("web ... é.é a.b.c.d.e", ""),
        ] {
            let found = in_text(text, "cluster.local").into_iter().map(|(name, form)| format!("{name} {form:?}"));
            assert_eq!(Vec::from_iter(found).join(", "), expected, "{text}");
        }
    }
}
