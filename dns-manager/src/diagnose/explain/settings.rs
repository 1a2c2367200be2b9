//! A workspace's settings, each with where it came from.

use std::fmt;

use dns_mapping::Settings;
use serde::Serialize;
use serde_json::Value;

use super::preview::Base;
use crate::model::{layers::Layers, permit::fields};

pub(super) const FLEET: &str = "the fleet's defaults";

#[derive(Serialize)]
pub(super) struct Setting {
    name: String,
    value: String,
    origin: String,
}

/// Those that a nameserver reads as they are published, and the others where the workspace sets them.
pub(super) fn list(published: &Settings, layers: Layers<'_>, base: &Base) -> Vec<Setting> {
    let mut all = fields(&layers.merged());
    all.retain(|field, _| !["workspace", "hosts"].contains(&field.as_str()));
    all.append(&mut serde_json::from_str(&published.to_json()).unwrap_or_default());
    // The manager finds these by itself.
    all.remove("networks");
    all.remove("hiddenNamespaces");
    if all.remove("shortSearch").is_some() {
        all.insert("search".into(), "Short".into());
    }

    let mut list = Vec::new();
    for (field, value) in &all {
        let mut add = |key: Option<&str>, value| {
            let name = key.map_or(field.clone(), |key| format!("{field}[{key}]"));
            let of_base = if field == "hosts" { key.and_then(|key| base.origin_of_host(key)) } else { None };
            let origin = layers.origin(field, key).or(of_base).unwrap_or(FLEET.into());
            list.push(Setting { name, value: text(value), origin });
        };
        match value {
            Value::Object(map) => map.iter().for_each(|(key, value)| add(Some(key), value)),
            value => add(None, value),
        }
    }
    list
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(text)).join(", "),
        other => other.to_string(),
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A tenant may have written it, and a terminal would obey its control characters.
        f.write_str(&format!("{}: {} (from {})", self.name, self.value, self.origin).replace(char::is_control, " "))
    }
}
