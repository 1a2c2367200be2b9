//! The fields that several kinds of policy have in common.

use anyhow::{Context, bail};
use serde_json::Value;

use crate::diagnose::doctor::policies::{
    policy::{Dialect, Numbers, Policy},
    selector::{Field, Selector, Test},
};

/// The object that a policy is read from.
pub(super) struct Origin {
    pub(super) name: String,
    pub(super) kind: &'static str,
    pub(super) api_version: String,
    pub(super) namespace: Option<String>,
}

impl Origin {
    pub(super) fn policy(&self, dialect: Dialect, subject: Selector) -> Policy {
        let policy = Policy::new(self.name.clone(), dialect, self.namespace.clone(), subject);
        Policy { api_version: self.api_version.clone(), ..policy }
    }
}

/// A list's items. A missing list has none.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub(super) fn texts(list: &Value) -> Vec<String> {
    items(list).iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

/// Reads each item of a list.
pub(super) fn each<T>(list: &Value, read: impl FnMut(&Value) -> anyhow::Result<T>) -> anyhow::Result<Vec<T>> {
    items(list).iter().map(read).collect()
}

/// A Kubernetes label selector's terms: each key, with its test and whether that must pass or fail.
pub(super) fn terms(selector: &Value) -> anyhow::Result<Vec<(&str, Test, bool)>> {
    let mut terms = Vec::new();
    for (key, value) in selector["matchLabels"].as_object().into_iter().flatten() {
        terms.push((key.as_str(), Test::In(vec![value.as_str().context("a label's value is no text")?.into()]), true));
    }
    for expression in items(&selector["matchExpressions"]) {
        let key = expression["key"].as_str().context("an expression has no key")?;
        terms.push(match expression["operator"].as_str() {
            Some("In") => (key, Test::In(texts(&expression["values"])), true),
            Some("NotIn") => (key, Test::In(texts(&expression["values"])), false),
            Some("Exists") => (key, Test::Exists, true),
            Some("DoesNotExist") => (key, Test::Exists, false),
            _ => bail!("an expression has an unknown operator"),
        });
    }
    Ok(terms)
}

pub(super) fn term(field: Field, test: Test, must_pass: bool) -> Selector {
    if must_pass { Selector::Label(field, test) } else { Selector::Label(field, test).negated() }
}

fn label_selector(selector: &Value, field: fn(String) -> Field) -> anyhow::Result<Selector> {
    let terms = terms(selector)?.into_iter().map(|(key, test, must_pass)| term(field(key.into()), test, must_pass));
    Ok(Selector::All(terms.chain([Selector::pods()]).collect()))
}

pub(super) fn pod_selector(selector: &Value) -> anyhow::Result<Selector> {
    label_selector(selector, Field::Pod)
}

pub(super) fn namespace_selector(selector: &Value) -> anyhow::Result<Selector> {
    label_selector(selector, Field::Namespace)
}

/// A CIDR, or one address.
pub(super) fn block(cidr: &Value) -> anyhow::Result<Selector> {
    let text = cidr.as_str().unwrap_or_default();
    let address = || text.parse::<std::net::IpAddr>().map(Into::into);
    Ok(Selector::Within(text.parse().or_else(|_| address()).context("a block of addresses is no CIDR")?))
}

/// An object with `cidr` and `except`.
pub(super) fn block_with_exceptions(set: &Value) -> anyhow::Result<Selector> {
    Ok(Selector::All(vec![block(&set["cidr"])?, Selector::Any(each(&set["except"], block)?).negated()]))
}

/// A port's number, which some kinds write as text.
pub(super) fn number(port: &Value) -> Option<u16> {
    match port {
        Value::String(text) => text.parse().ok(),
        _ => port.as_u64()?.try_into().ok(),
    }
}

/// A port by number or by name, and perhaps the end of its range. No port at all, or 0, stands for every one.
pub(super) fn numbers(first: &Value, last: &Value) -> Numbers {
    match (number(first), first.as_str()) {
        (Some(0), _) | (None, None | Some("")) => Numbers::Any,
        (Some(first), _) => Numbers::Range(first..=number(last).unwrap_or(first).max(first)),
        (None, Some(name)) => Numbers::Named(name.into()),
    }
}
