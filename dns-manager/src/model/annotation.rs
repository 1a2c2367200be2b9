//! Reads the settings in a namespace's annotation. A tenant may have written it, so it is used whole or not at all.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use dns_gate::WorkspaceDNSSpec;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{
    flags::Flags,
    labels,
    permit::fields,
    schema::Setting,
    settings::Settings,
    written::{LARGEST, parse},
};

/// The settings of a member namespace, or what is wrong with them. `None` if it gives none.
pub(crate) fn of_namespace(namespace: &ObjectMeta, flags: &Flags) -> Option<Result<WorkspaceDNSSpec, String>> {
    let annotations = namespace.annotations.as_ref();
    let stray = stray_key("annotation", annotations, &[labels::NAMESPACE_SETTINGS]).or_else(|| stray_label(namespace));
    match stray {
        Some(fault) => Some(Err(fault)),
        None => Some(read(annotations?.get(labels::NAMESPACE_SETTINGS)?, flags)),
    }
}

/// Whether a namespace's annotation, however broken, is meant to enforce a list of outside names.
pub(crate) fn means_to_enforce(namespace: &ObjectMeta, flags: &Flags) -> bool {
    let mut ours = namespace.annotations.iter().flatten().filter(|(key, _)| looks_like_ours(key));
    flags.permits().allow("outside", &Value::Null) && ours.any(|(_, text)| has_list_to_enforce(text))
}

/// The text may be no YAML at all, so it can only be searched.
fn has_list_to_enforce(text: &str) -> bool {
    let without_comments = Vec::from_iter(text.lines().filter_map(|line| line.split('#').next())).join(",");
    let text = without_comments.to_ascii_lowercase().replace(['"', '\'', ' '], "");
    let has_key = |key: &str| {
        let starts_a_word = |(at, _): (usize, &str)| !text[..at].ends_with(|c: char| c.is_alphanumeric() || c == '.');
        text.match_indices(key).any(starts_a_word)
    };
    (has_key("outside:") || has_key("allow:")) && !text.contains("mode:audit")
}

/// Checks each profile's settings as an annotation's are, and that no tenant can pick its own profile.
pub(crate) fn check_profiles(flags: &Flags) -> anyhow::Result<()> {
    for profile in flags.profiles.iter() {
        let checked = profile.check_selector(flags.rules.source).and_then(|()| check_values(&profile.settings, flags));
        checked.with_context(|| format!("profile {}", profile.name))?;
    }
    Ok(())
}

/// The fault of a namespace's label that looks like one of ours and is none.
pub(crate) fn stray_label(namespace: &ObjectMeta) -> Option<String> {
    stray_key("label", namespace.labels.as_ref(), &[labels::WORKSPACE, labels::NAMESPACE])
}

fn looks_like_ours(key: &str) -> bool {
    let prefix = key.split('/').next().unwrap_or_default().to_ascii_lowercase().replace(['-', '_'], "");
    prefix.split('.').next() == Some("workspacedns")
}

/// The fault of a key that looks like one of ours and is none. Whoever misspelt it meant to set something.
fn stray_key(kind: &str, marks: Option<&BTreeMap<String, String>>, known: &[&str]) -> Option<String> {
    let key = marks?.keys().find(|key| looks_like_ours(key) && !known.contains(&key.as_str()))?;
    Some(format!("the namespace has the unknown {kind} {key:.320?}, where only {} may stand", known.join(" and ")))
}

fn read(text: &str, flags: &Flags) -> Result<WorkspaceDNSSpec, String> {
    // A parser's error may quote the whole annotation.
    parse(text).and_then(|spec| check(spec, flags)).map_err(|error| format!("{:.500}", error.to_string()))
}

fn check(spec: WorkspaceDNSSpec, flags: &Flags) -> anyhow::Result<WorkspaceDNSSpec> {
    if let Some(field) = flags.permits().forbidden(&spec).first() {
        bail!("the operator's namespaceSettings does not allow {field}; it allows {}", flags.permits());
    }
    check_values(&spec, flags)?;
    Ok(spec)
}

/// What the API server checks for a WorkspaceDNS, and what the manager does.
fn check_values(spec: &WorkspaceDNSSpec, flags: &Flags) -> anyhow::Result<()> {
    // The ConfigMap records them as JSON, where aliases are spelt out and a character may take six.
    ensure!(json!(spec).to_string().len() <= 2 * LARGEST, "it would take more than {} bytes as JSON", 2 * LARGEST);
    let given = fields(spec);
    for setting in Setting::all() {
        setting.shape.check_size(setting.name, given.get(setting.name).unwrap_or(&Value::Null))?;
    }
    if let Some(Err(error)) = spec.zone.as_deref().map(str::parse::<dns_mapping::Zone>) {
        bail!("zone: {error}");
    }
    let settings = Settings::resolve(flags, spec);
    let of_fleet = Settings::resolve(flags, &WorkspaceDNSSpec::default()).invalid;
    match settings.invalid.iter().chain(&settings.invalid_shares).find(|problem| !of_fleet.contains(problem)) {
        Some(problem) => bail!("{}", problem.fault),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_with(flags: &str, text: &str) -> Result<serde_json::Value, String> {
        read(text, &Flags::for_test(flags)).map(|spec| json!(spec))
    }

    #[test]
    fn every_way_of_writing_it_gives_the_same_settings() {
        let expected = json!({"base": "007", "mode": "Pooled", "shares": {"no": "123"}, "hosts": {"*.a": ["::1"]}});
        for text in [
            "base: 007\nmode: Pooled\nshares: {no: 123}\nhosts: {'*.a': '::1'}",
            "\u{feff}---\r\n# note\r\nBase: '007'\r\n\r\nMODE: pooled\r\nshares:\r\n  no: 123\r\n\
             zone:\r\nhosts:\r\n  '*.a':\r\n  - ::1",
            &expected.to_string(),
        ] {
            assert_eq!(read_with("", text), Ok(expected.clone()), "{text}");
        }
        for text in ["{}", "hosts:"] {
            assert_eq!(read_with("", text), Ok(json!({})), "{text}");
        }
    }

    #[test]
    fn a_fault_is_named() {
        let many = String::from_iter((0..129).map(|n| format!("\n  h{n}: a.b")));
        for (text, cause) in [
            ("bsae: staging", "\"bsae\" is not one of base, clients, hosts"),
            ("own: [db.shop.svc]", "own: \"db.shop.svc\" is not NAMESPACE or SERVICE.NAMESPACE"),
            ("own: db.shop, cache", "is not NAMESPACE or SERVICE.NAMESPACE"),
            ("own: {db: shop}", "own: expected a list"),
            ("workspace: other", "\"workspace\" is not one of"),
            ("staging", "map"),
            ("", "it is empty"),
            (" \r\n", "it is empty"),
            ("null", "it is empty"),
            ("---\n# nothing", "it is empty"),
            ("outside: {allow: [*.a.example]}", "quote a name that starts with *"),
            ("hosts:\n  *.a.example: a.b", "quote a name that starts with *"),
            ("base: [staging]", "base: "),
            ("base:\nmode: Pooled", "base has no value"),
            ("outside:", "outside has no value"),
            ("outside: {alow: [a.example]}", "\"alow\" is not one of allow, mode"),
            ("outside: {allow: ['https://a.example']}", "outside.allow: \"https://a.example\" is not a domain name"),
            ("base: a\nBASE: b", "base is given twice"),
            ("base: a\n---\nbase: b", "document"),
            ("base: ''", "base has 0 characters, and may have 1 to 253"),
            ("replicas: two", "replicas: "),
            ("replicas: 0", "1 to 50"),
            ("mode: shared", "mode: \"shared\" is not one of Dedicated, Pooled"),
            ("zone: a..b", "not a zone"),
            ("hosts: {a.example: {b: c}}", "is not one SERVICE.NAMESPACE"),
            (&format!("shares: {{a: \"{}b\"}}", "\\v".repeat(15_000)), "as JSON"),
            ("hosts: {a.example: mock}", "hosts.a.example: \"mock\" is not one SERVICE.NAMESPACE"),
            ("hosts: {a.example: a.b, A.example.: c.d}", "twice"),
            ("hosts: {db.shop.svc.cluster.local: a.b}", "inside the cluster zone"),
            ("hosts: &a {x: *a}", "hosts: "),
            ("shares: {a: b.c}", "both sides"),
            ("stubZones: {corp: []}", "may have 1 to 8"),
            (&format!("hosts:{many}"), "hosts has 129 entries"),
            (&"#".repeat(LARGEST + 1), "the limit is 32768"),
            (&format!("hosts: {}", "[".repeat(10_000)), "hosts: "),
        ] {
            let error = read_with("", text).unwrap_err();
            assert!(error.contains(cause), "{text:.60}: {error}");
        }
    }

    #[test]
    fn a_key_that_looks_like_ours_and_is_none_is_a_fault() {
        for (kind, key, is_fault) in [
            ("annotations", "workspacedns.dev/setting", true),
            ("annotations", "workspacedns.dev/Settings", true),
            ("annotations", "WorkspaceDNS.dev/settings", true),
            ("annotations", "workspace-dns.io/settings", true),
            ("annotations", "workspacedns.dev/namespace", true),
            ("labels", "workspacedns.dev/base", true),
            ("labels", "workspacedns.dev/namespace", false),
            ("annotations", "example.com/workspacedns", false),
        ] {
            let namespace = serde_json::from_value(json!({kind: {key: "x"}})).unwrap();
            let read = of_namespace(&namespace, &Flags::for_test(""));
            assert_eq!(read.map(|read| read.unwrap_err().contains(key)), is_fault.then_some(true), "{key}");
        }
    }

    #[test]
    fn only_what_the_operator_allows_may_be_set() {
        for (flags, text, is_allowed) in [
            ("", "base: staging\nshares: {a: b}", true),
            ("--source=capsule", "hosts: {a: b.c}", false),
            ("--namespace-settings=", "hosts: {a: b.c}", false),
            ("--source=capsule --namespace-settings=hosts", "hosts: {a: b.c}", true),
            ("--namespace-settings=hosts", "shares: {a: b}", false),
            ("--namespace-settings=hosts", "BASE: staging", false),
            ("--namespace-settings=base=staging,base=Q_A", "base: Q_A", true),
            ("--namespace-settings=base=staging", "base: production", false),
            ("--namespace-settings=base=staging", "{base: staging, own: db.shop}", true),
        ] {
            match read_with(flags, text) {
                Ok(_) => assert!(is_allowed, "{flags} {text}"),
                Err(error) => assert!(!is_allowed && error.contains("does not allow"), "{flags} {text}: {error}"),
            }
        }
    }
}
