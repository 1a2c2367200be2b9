//! Reads settings as people write them, in an annotation or in a profile.

use std::fmt;

use anyhow::{anyhow, bail, ensure};
use dns_gate::WorkspaceDNSSpec;
use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor},
};
use serde_json::{Map, Value};

use super::schema::Setting;

pub(super) const LARGEST: usize = 32 << 10;

pub(super) fn parse(text: &str) -> anyhow::Result<WorkspaceDNSSpec> {
    ensure!(text.len() <= LARGEST, "it has {} bytes, and the limit is {LARGEST}", text.len());
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: 8, max_nodes: 4096, max_total_scalar_bytes: 2 * LARGEST },
    };
    let read: Option<Written> = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let hint = if has_bare_wildcard(text) { "; in YAML, quote a name that starts with *" } else { "" };
        anyhow!("{cause}{hint}")
    })?;
    // These come of a variable that is not set. Taken as they are, they would lift a list or drop a base's hosts.
    let Some(Written(mut settings)) = read else { bail!("it is empty; for no settings, remove it or give it {{}}") };
    ensure!(settings.get("base") != Some(&Value::Null), "base has no value; name a workspace, or leave it out");
    ensure!(settings.get("outside") != Some(&Value::Null), "outside has no value; give it allow, or leave it out");
    settings.retain(|_, value| !value.is_null());
    Ok(serde_json::from_value(settings.into())?)
}

/// YAML takes a word that starts with `*` for an alias.
fn has_bare_wildcard(text: &str) -> bool {
    text.split([' ', '\n', '[', '{', ',']).any(|word| word.starts_with("*."))
}

/// Unlike the resource's own reader, this refuses unknown fields, ignores letter case, and names the field at fault.
#[derive(Default)]
struct Written(Map<String, Value>);

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Written {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of settings, such as `base: staging`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let Setting { name, shape } = Setting::named(&key).map_err(A::Error::custom)?;
            let value = map.next_value_seed(shape).map_err(|error| A::Error::custom(format!("{name}: {error}")))?;
            if self.0.insert(name.into(), value).is_some() {
                return Err(A::Error::custom(format!("{name} is given twice")));
            }
        }
        Ok(self)
    }
}
