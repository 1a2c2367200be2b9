//! The variables that a kubelet makes for Services, such as `WEB_SERVICE_PORT`.
//!
//! The host's kubelet would make them for the host's Services. So a container is given those of its own API server,
//! and those that its spec mentions. They hold a Service's name, since its address in the workspace means nothing.

use std::collections::{BTreeMap, BTreeSet};

use daemon::event::Event;
use k8s_openapi::api::core::v1::{Container, EnvVar};
use serde_json::{Value, json};

/// Each costs a request when the Pod's copy is made.
const MOST_SERVICES: usize = 64;
/// Each may be added to every container.
const MOST_VARIABLES: usize = 128;
const LONGEST_SERVICE_NAME: usize = 63;
/// What follows the Service's name in a variable's name.
const ENDINGS: [&str; 3] = ["_SERVICE_HOST", "_SERVICE_PORT", "_PORT"];
/// A container's fields whose text may read a variable.
const READERS: [&str; 4] = ["value", "command", "args", "subPathExpr"];

type Variables = BTreeMap<String, String>;

/// The Services' variables that one Pod mentions.
#[derive(Default)]
pub(crate) struct Links {
    mentioned: BTreeSet<String>,
    /// Whether the Pod mentions more variables than `mentioned` holds.
    has_more: bool,
    found: Variables,
}

impl Links {
    pub(crate) fn mentioned_in(pod_spec: &Value) -> Self {
        let mut mentioned = BTreeSet::new();
        if pod_spec["enableServiceLinks"] != false {
            collect_mentions("", &pod_spec["containers"], &mut mentioned);
            collect_mentions("", &pod_spec["initContainers"], &mut mentioned);
        }
        let has_more = mentioned.len() > MOST_VARIABLES;
        let mentioned = mentioned.into_iter().take(MOST_VARIABLES).map(str::to_owned).collect();
        Self { mentioned, has_more, found: Variables::new() }
    }

    /// The names of the Services to look for. An Event tells of any that are left out.
    pub(crate) fn services(&self) -> (Vec<String>, Option<Event>) {
        let names = BTreeSet::from_iter(self.mentioned.iter().flat_map(|variable| services_of(variable)));
        let event = (self.has_more || names.len() > MOST_SERVICES).then(|| {
            let note = format!(
                "this Pod mentions more than {MOST_VARIABLES} variables of Services, or more than {MOST_SERVICES} \
                Services, and gets only the first in the alphabet"
            );
            Event::warning("NoServiceLink", note)
        });
        (names.into_iter().take(MOST_SERVICES).collect(), event)
    }

    pub(crate) fn add(&mut self, namespace: &str, service: &str, spec: &Value) {
        // A headless Service and an ExternalName have no variables.
        if spec["clusterIP"].as_str().is_some_and(|address| !["", "None"].contains(&address)) {
            let all = variables(namespace, service, &spec["ports"]);
            self.found.extend(all.into_iter().filter(|(name, _)| self.mentioned.contains(name)));
        }
    }

    /// Puts the variables before the container's own, which can then refer to them and override them.
    pub(super) fn give(&self, container: &mut Container) -> Vec<Event> {
        let mut given = variables("default", "kubernetes", &json!([{"name": "https", "port": 443}]));
        let mut withheld = Vec::new();
        let own = if self.mentioned.is_empty() { Value::Null } else { json!(container) };
        let mut mentioned = BTreeSet::new();
        collect_mentions("", &own, &mut mentioned);
        for (name, value) in self.found.iter().filter(|(name, _)| mentioned.contains(name.as_str())) {
            if !may_come_from_a_source(container, name) {
                given.insert(name.clone(), value.clone());
            } else if !defines_before_use(container, name) {
                withheld.push(name.as_str());
            }
        }
        let text = own.to_string();
        let is_unset = |name: &&str| {
            let has_a_value = self.found.contains_key(*name) || given.contains_key(*name);
            let is_its_own = container.env.iter().flatten().any(|variable| variable.name == *name);
            // A shell's `$DB_PORT` may well be set by the image, but `$(DB_PORT)` is the kubelet's to replace.
            let is_meant = name.contains("_SERVICE_") || text.contains(&format!("$({name})"));
            is_meant && !has_a_value && !is_its_own && !may_come_from_a_source(container, name)
        };
        let looked_for = self.mentioned.iter().map(String::as_str).filter(|name| mentioned.contains(name));
        let unset = Vec::from_iter(looked_for.filter(is_unset));
        given.retain(|name, _| !defines_before_use(container, name));
        let given = given.into_iter().map(|(name, value)| EnvVar { name, value: Some(value), value_from: None });
        container.env.get_or_insert_default().splice(0..0, given);
        let mut notes = Vec::new();
        if !withheld.is_empty() {
            notes.push(format!(
                "container {} gets no Service's value for {}, since that would override its envFrom. Unless envFrom \
                has the variable, set it under env",
                container.name,
                withheld.join(", ")
            ));
        }
        if !unset.is_empty() {
            notes.push(format!(
                "container {} gets no value for {}, since no Service gave one when the Pod started. If the Service has \
                come since, recreate the Pod",
                container.name,
                unset.join(", ")
            ));
        }
        notes.into_iter().map(|note| Event::warning("NoServiceLink", note)).collect()
    }
}

/// As a kubelet makes them, but with a name for the address.
fn variables(namespace: &str, service: &str, ports: &Value) -> Variables {
    let in_capitals = |name: &str| name.to_ascii_uppercase().replace('-', "_");
    let stem = in_capitals(service);
    let host = format!("{service}.{namespace}.svc");
    let mut all = Variables::from([(format!("{stem}_SERVICE_HOST"), host.clone())]);
    for (position, port) in ports.as_array().into_iter().flatten().enumerate() {
        let number = port["port"].to_string();
        let protocol = port["protocol"].as_str().unwrap_or("TCP");
        let scheme = protocol.to_ascii_lowercase();
        let url = format!("{scheme}://{host}:{number}");
        if position == 0 {
            all.insert(format!("{stem}_SERVICE_PORT"), number.clone());
            all.insert(format!("{stem}_PORT"), url.clone());
        }
        if let Some(name) = port["name"].as_str() {
            all.insert(format!("{stem}_SERVICE_PORT_{}", in_capitals(name)), number.clone());
        }
        let link = format!("{stem}_PORT_{number}_{protocol}");
        all.insert(format!("{link}_PROTO"), scheme);
        all.insert(format!("{link}_PORT"), number);
        all.insert(format!("{link}_ADDR"), host.clone());
        all.insert(link, url);
    }
    all
}

/// The Services that could have a variable of this name.
fn services_of(variable: &str) -> impl Iterator<Item = String> {
    let stems = ENDINGS.into_iter().flat_map(|ending| variable.match_indices(ending)).map(|(end, _)| &variable[..end]);
    let is_name = |stem: &&str| (1..=LONGEST_SERVICE_NAME).contains(&stem.len()) && !stem.starts_with('_');
    stems.filter(is_name).map(|stem| stem.to_ascii_lowercase().replace('_', "-")).filter(|name| name != "kubernetes")
}

/// Any word counts, so that `$(NAME)`, a shell's `${NAME}` and a script's `getenv("NAME")` all do.
fn collect_mentions<'a>(field: &str, value: &'a Value, found: &mut BTreeSet<&'a str>) {
    match value {
        Value::String(text) if READERS.contains(&field) => {
            let is_link = |word: &&str| {
                word.len() <= 3 * LONGEST_SERVICE_NAME
                    && !word.contains(|c: char| c.is_ascii_lowercase())
                    && services_of(word).next().is_some()
            };
            found.extend(words(text).filter(is_link));
        }
        Value::Array(items) => items.iter().for_each(|item| collect_mentions(field, item, found)),
        Value::Object(fields) => fields.iter().for_each(|(field, value)| collect_mentions(field, value, found)),
        _ => {}
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

/// Whether the container's own `env` surely sets the variable, and does so before any other entry reads it.
fn defines_before_use(container: &Container, name: &str) -> bool {
    for variable in container.env.iter().flatten() {
        if variable.value.as_deref().is_some_and(|value| value.contains(name)) {
            return false;
        }
        if variable.name == name {
            let from = variable.value_from.as_ref();
            let from_map = from.and_then(|from| from.config_map_key_ref.as_ref()?.optional);
            let from_secret = from.and_then(|from| from.secret_key_ref.as_ref()?.optional);
            return from_map.or(from_secret) != Some(true);
        }
    }
    false
}

/// `envFrom` outranks a Service's variable, but not an entry of `env`, which is all that a copy can be given.
fn may_come_from_a_source(container: &Container, name: &str) -> bool {
    container.env_from.iter().flatten().any(|from| name.starts_with(from.prefix.as_deref().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the container's `env` starts with, and the text of any Event.
    fn given(mut container: Value, prefix: &str) -> (Vec<String>, String) {
        container["name"] = json!("c");
        let mut links = Links::mentioned_in(&json!({"initContainers": [container]}));
        let ports = json!([{"name": "http-alt", "port": 80}, {"port": 53, "protocol": "UDP"}]);
        for service in links.services().0 {
            match service.as_str() {
                "web" | "my-port" => links.add("shop", &service, &json!({"clusterIP": "10.0.0.1", "ports": ports})),
                "headless" => links.add("shop", &service, &json!({"clusterIP": "None", "ports": ports})),
                _ => {}
            }
        }
        let mut container: Container = serde_json::from_value(container).unwrap();
        let own = container.env.as_ref().map_or(0, Vec::len);
        let event = links.give(&mut container);
        let all = container.env.unwrap();
        let added = all[..all.len() - own].iter().filter(|variable| variable.name.starts_with(prefix));
        let shown = added.map(|variable| format!("{}={}", variable.name, variable.value.as_ref().unwrap()));
        (shown.collect(), event.into_iter().map(|event| event.note).collect())
    }

    #[test]
    fn every_variable_of_the_hosts_api_server_is_overridden() {
        let expected = [
            "KUBERNETES_PORT=tcp://kubernetes.default.svc:443",
            "KUBERNETES_PORT_443_TCP=tcp://kubernetes.default.svc:443",
            "KUBERNETES_PORT_443_TCP_ADDR=kubernetes.default.svc",
            "KUBERNETES_PORT_443_TCP_PORT=443",
            "KUBERNETES_PORT_443_TCP_PROTO=tcp",
            "KUBERNETES_SERVICE_HOST=kubernetes.default.svc",
            "KUBERNETES_SERVICE_PORT=443",
            "KUBERNETES_SERVICE_PORT_HTTPS=443",
        ];
        assert_eq!(given(json!({}), "").0, expected);
    }

    #[test]
    fn the_hosts_value_does_not_show_through_a_containers_own_variable() {
        let name = "KUBERNETES_SERVICE_HOST";
        let own = json!({"name": name, "value": "own"});
        let optional = json!({"secretKeyRef": {"name": "s", "key": "k", "optional": true}});
        for (env, is_given) in [
            (json!([own]), false),
            (json!([{"name": "EARLIER", "value": "$(KUBERNETES_SERVICE_HOST)"}, own]), true),
            (json!([{"name": name, "value": "$(KUBERNETES_SERVICE_HOST)"}]), true),
            (json!([{"name": name, "valueFrom": optional}]), true),
        ] {
            assert_eq!(given(json!({"env": env}), name).0.len(), usize::from(is_given), "{env}");
        }
    }

    #[test]
    fn a_services_variable_is_given_wherever_it_is_mentioned() {
        for (container, expected) in [
            (json!({"env": [{"name": "P", "value": "$(WEB_SERVICE_PORT)"}]}), "WEB_SERVICE_PORT=80"),
            (json!({"command": ["x", "--to=$(WEB_SERVICE_HOST)"]}), "WEB_SERVICE_HOST=web.shop.svc"),
            (json!({"args": ["echo ${WEB_PORT_53_UDP}"]}), "WEB_PORT_53_UDP=udp://web.shop.svc:53"),
            (json!({"startupProbe": {"exec": {"command": ["$WEB_PORT"]}}}), "WEB_PORT=tcp://web.shop.svc:80"),
            (json!({"args": ["$(MY_PORT_SERVICE_PORT_HTTP_ALT)"]}), "MY_PORT_SERVICE_PORT_HTTP_ALT=80"),
            (json!({"args": ["$HEADLESS_PORT $ABSENT_PORT $WEB_PORT_1_TCP $(KUBERNETES_SERVICE_PORT)"]}), ""),
            (json!({"args": ["$(WEB_PORT)"], "env": [{"name": "WEB_PORT", "value": "1"}]}), ""),
            (json!({"args": ["$(WEB_SERVICE_PORT)"], "envFrom": [{"prefix": "X_"}]}), "WEB_SERVICE_PORT=80"),
        ] {
            let (mut variables, event) = given(container.clone(), "");
            variables.retain(|variable| !variable.starts_with("KUBERNETES_"));
            assert_eq!([variables.join(" "), event], [expected, ""], "{container}");
        }
    }

    #[test]
    fn a_variable_that_is_not_given_gets_an_event_unless_the_pod_wants_no_links() {
        let (variables, event) = given(json!({"args": ["$(WEB_PORT)"], "envFrom": [{}]}), "WEB");
        assert!(variables.is_empty() && event.contains("WEB_PORT"), "{event}");
        for unset in ["$(ABSENT_PORT)", "$ABSENT_SERVICE_HOST", "$(HEADLESS_SERVICE_PORT)"] {
            let event = given(json!({"args": [unset]}), "").1;
            assert!(event.contains(unset.trim_matches(['$', '(', ')'])), "{unset}: {event}");
        }
        let many = json!([{"args": Vec::from_iter((0..=MOST_SERVICES).map(|n| format!("$(S{n}_PORT)")))}]);
        assert!(Links::mentioned_in(&json!({"containers": many})).services().1.is_some());
        let unlinked = json!({"containers": many, "enableServiceLinks": false});
        assert_eq!(Links::mentioned_in(&unlinked).services(), (vec![], None));
    }
}
