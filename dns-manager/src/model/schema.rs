//! The one list of settings: the fields of the WorkspaceDNS's spec, as its schema describes them.
//!
//! An annotation is read and checked by this list, and the operator's permits name its entries. So a new field of the
//! spec needs no edit here.

use std::{fmt, sync::LazyLock};

use anyhow::ensure;
use dns_gate::WorkspaceDNS;
use kube::CustomResourceExt;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value, json};

/// One setting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Setting {
    pub(crate) name: &'static str,
    pub(super) shape: Shape,
}

impl Setting {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        static CRD: LazyLock<Value> = LazyLock::new(|| json!(WorkspaceDNS::crd()));
        let spec = &CRD["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        let fields = spec["properties"].as_object().into_iter().flatten();
        // `workspace` says whose the settings are, and is none of them.
        fields.filter(|(name, _)| *name != "workspace").map(|(name, schema)| Self { name, shape: Shape(schema) })
    }

    /// Whether it has keys of its writer's choice, and not fields.
    pub(crate) fn is_map(self) -> bool {
        !self.shape.0["additionalProperties"].is_null()
    }

    /// Ignores letter case. The error lists the settings.
    pub(crate) fn named(text: &str) -> Result<Self, String> {
        let found = Self::all().find(|setting| setting.name.eq_ignore_ascii_case(text));
        found.ok_or_else(|| not_one_of(text, Self::all().map(|setting| setting.name)))
    }
}

fn not_one_of<'a>(text: &str, known: impl Iterator<Item = &'a str>) -> String {
    format!("{text:.70?} is not one of {}", Vec::from_iter(known).join(", "))
}

/// The schema of one value. It reads YAML by the expected type, so `007` and `no` stay texts where texts belong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shape(&'static Value);

impl Shape {
    fn of_items(self) -> Self {
        Self(&self.0["items"])
    }

    /// The spelling and the shape of one key of a map, or of one field of a setting that has several.
    fn of_entry(self, key: &str) -> Result<(String, Self), String> {
        let Some(fields) = self.0["properties"].as_object() else {
            return Ok((key.to_owned(), Self(&self.0["additionalProperties"])));
        };
        let field = fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        let field = field.ok_or_else(|| not_one_of(key, fields.keys().map(String::as_str)));
        field.map(|(name, schema)| (name.clone(), Self(schema)))
    }

    /// A text in the spelling of the schema, if that lists the texts that are allowed.
    fn spelling_of(self, text: String) -> Result<String, String> {
        let Some(words) = self.0["enum"].as_array() else { return Ok(text) };
        let words = || words.iter().filter_map(Value::as_str);
        let word = words().find(|word| word.eq_ignore_ascii_case(&text));
        word.map(str::to_owned).ok_or_else(|| not_one_of(&text, words()))
    }

    /// Checks the sizes that the API server would. `path` names the value in the error.
    pub(super) fn check_size(self, path: &str, value: &Value) -> anyhow::Result<()> {
        let (size, unit, [least, most]) = match value {
            Value::Number(number) => (number.as_i64().unwrap_or(i64::MAX), "", ["minimum", "maximum"]),
            Value::String(text) => (text.len() as i64, " characters", ["minLength", "maxLength"]),
            Value::Array(items) => (items.len() as i64, " entries", ["minItems", "maxItems"]),
            Value::Object(entries) => (entries.len() as i64, " entries", ["minProperties", "maxProperties"]),
            Value::Null | Value::Bool(_) => return Ok(()),
        };
        let bound = |key: &str| self.0[key].as_f64().map(|bound| bound as i64);
        let allowed = bound(least).unwrap_or(0)..=bound(most).unwrap_or(i64::MAX);
        ensure!(
            allowed.contains(&size),
            "{path} has {size}{unit}, and may have {} to {}",
            allowed.start(),
            allowed.end()
        );
        for item in value.as_array().into_iter().flatten() {
            self.of_items().check_size(&format!("an entry of {path}"), item)?;
        }
        for (key, entry) in value.as_object().into_iter().flatten() {
            let (_, shape) = self.of_entry(key).map_err(anyhow::Error::msg)?;
            shape.check_size(&format!("{path}.{key:.260}"), entry)?;
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Shape {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Value, D::Error> {
        match self.0["type"].as_str() {
            Some("string") => {
                let text = Option::<String>::deserialize(yaml)?.map(|text| self.spelling_of(text));
                Ok(json!(text.transpose().map_err(D::Error::custom)?))
            }
            Some("integer") => Ok(json!(Option::<i32>::deserialize(yaml)?)),
            Some("boolean") => Ok(json!(Option::<bool>::deserialize(yaml)?)),
            Some("array" | "object") => yaml.deserialize_any(self),
            _ => Value::deserialize(yaml),
        }
    }
}

/// For a list or a map.
impl<'de> Visitor<'de> for Shape {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0["type"] == "array" { "a list" } else { "a map" })
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    /// People write one text without the list around it.
    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        if self.0["type"] == "array" { Ok(json!([text])) } else { Err(E::custom("expected a map")) }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        if self.0["type"] != "array" {
            return Err(A::Error::custom("expected a map"));
        }
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self.of_items())? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        if self.0["type"] != "object" {
            return Err(A::Error::custom("expected a list"));
        }
        let mut entries = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            let (key, shape) = self.of_entry(&key).map_err(A::Error::custom)?;
            entries.insert(key, map.next_value_seed(shape)?);
        }
        Ok(entries.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_with_fields_of_its_own_is_spelled_and_checked_like_the_others() {
        let fields = json!({"mode": {"type": "string", "enum": ["Audit"]}, "allow": {"type": "array", "maxItems": 1}});
        let shape = Shape(Box::leak(json!({"type": "object", "properties": fields}).into()));
        let read = |value: Value| shape.deserialize(value).map_err(|error| error.to_string());
        assert_eq!(read(json!({"MODE": "audit", "allow": "a"})), Ok(json!({"mode": "Audit", "allow": ["a"]})));
        assert_eq!(read(json!({"mod": "Audit"})), Err(r#""mod" is not one of allow, mode"#.into()));
        assert!(shape.check_size("x", &json!({"allow": [1, 2]})).unwrap_err().to_string().starts_with("x.allow has 2"));
    }
}
