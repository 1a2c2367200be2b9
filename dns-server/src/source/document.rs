//! A mapping file's text: a YAML or JSON map, or a ConfigMap manifest.

use std::fmt;

use anyhow::{Context, anyhow, ensure};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, IgnoredAny, MapAccess, Visitor},
};
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy};

use super::Pairs;

/// Two mappings with this many entries, the old and the new, fit a pod of 64 MiB.
const MOST_ENTRIES: usize = 125_000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    api_version: Option<IgnoredAny>,
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Manifest {
    data: Option<Entries>,
}

/// Scalars as they were written, so that a namespace named `123` or `no` stays text.
struct Entries(Pairs);

pub(super) fn parse(text: &str) -> anyhow::Result<Pairs> {
    // A file that is being rewritten is empty for a moment, and that must not empty the mapping.
    let head: Head = load::<Option<_>>(text)?.context("the file is empty; write {} for a mapping with no entries")?;
    if head.api_version.is_none() {
        return Ok(load::<Entries>(text)?.0);
    }
    ensure!(head.kind.as_deref() == Some("ConfigMap"), "the manifest's kind is not ConfigMap");
    Ok(load::<Manifest>(text)?.data.map(|entries| entries.0).unwrap_or_default())
}

fn load<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // The parser's own record of the keys takes more memory than the mapping.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        // Merging also makes the parser record the keys, so it is on only for a file that may use it.
        merge_keys: if text.contains("<<") { MergeKeyPolicy::Merge } else { MergeKeyPolicy::AsOrdinary },
        // The file's size already bounds nodes and events, and our own limit on entries gives a clearer error.
        budget: serde_saphyr::budget! { max_nodes: 4 << 20, max_events: 8 << 20 },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| anyhow!("{error}"))
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Pairs::default()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map from workspace names to host names")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, Option<String>>()? {
            if self.0.len() == MOST_ENTRIES {
                return Err(A::Error::custom(format!("the mapping has more than {MOST_ENTRIES} entries")));
            }
            self.0.push(&key, &value.unwrap_or_default());
        }
        match self.0.repeated_key() {
            Some(key) => Err(A::Error::custom(format!("duplicate key {:?}", String::from_iter(key.chars().take(130))))),
            None => Ok(self),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_gives_the_scalars_as_written() {
        let expected = Pairs::from_iter([("123", "no"), ("kind", "007"), ("data", "1e3")]);
        for text in [
            "123: no\nkind: 007\ndata: 1e3\n",
            "---\r\n# a comment\r\n123: no\r\n\r\nkind: '007'\r\ndata: 1e3",
            "123: no\n<<: {123: other, kind: 007, data: 1e3}",
            r#"{"123": "no", "kind": "007", "data": "1e3"}"#,
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\ndata:\n  123: no\n  kind: 007\n  data: 1e3\n",
        ] {
            assert_eq!(parse(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn the_most_entries_are_read_and_one_more_is_refused_by_name() {
        let text = String::from_iter((0..MOST_ENTRIES).map(|n| format!("n{n}: h\n")));
        assert_eq!(load::<Entries>(&text).unwrap().0.len(), MOST_ENTRIES);
        let error = parse(&(text + "last: h")).unwrap_err().to_string();
        assert!(error.contains("more than 125000 entries"), "{error}");
    }

    #[test]
    fn only_an_explicit_empty_map_is_an_empty_mapping() {
        assert_eq!(parse("{}").unwrap().len(), 0);
        assert_eq!(parse("apiVersion: v1\nkind: ConfigMap\n").unwrap().len(), 0);
        for (text, cause) in [
            ("", "empty"),
            ("# nothing\n", "empty"),
            ("a: b\na: c", "duplicate"),
            ("a: [b", "line 1"),
            ("apiVersion: v1\nkind: Secret", "ConfigMap"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
