//! Which settings the operator lets a namespace's annotation give.

use std::fmt;

use anyhow::{anyhow, ensure};
use clap::ValueEnum;
use dns_gate::{WorkspaceDNSSpec, WorkspaceId};
use serde_json::{Map, Value, json};

/// The fields of a WorkspaceDNS's spec that are settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[value(rename_all = "camelCase")]
pub(crate) enum Field {
    Base,
    Own,
    Hosts,
    Shares,
    Unmapped,
    Zone,
    StubZones,
    Replicas,
    Isolation,
    Clients,
    Mode,
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.write_str(value.get_name()))
    }
}

/// The fields that a spec sets, by their published names.
pub(crate) fn fields(spec: &WorkspaceDNSSpec) -> Map<String, Value> {
    if let Value::Object(fields) = json!(spec) { fields } else { Map::new() }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Permit {
    Field(Field),
    /// `base`, with this value only.
    Base(WorkspaceId),
}

impl Permit {
    /// An empty text is no permit.
    pub(super) fn parse(text: &str) -> anyhow::Result<Option<Self>> {
        if let Some(base) = text.strip_prefix("base=") {
            ensure!(!base.is_empty(), "expected a workspace after base=");
            return Ok(Some(Self::Base(WorkspaceId::from_name_or_id(base))));
        }
        let field = || {
            Field::from_str(text, true).map_err(|_| anyhow!("expected base=WORKSPACE, or one of {}", Permits::all()))
        };
        (!text.is_empty()).then(|| field().map(Self::Field)).transpose()
    }
}

pub(crate) struct Permits(pub(super) Vec<Permit>);

impl Permits {
    pub(super) fn all() -> Self {
        Self(Field::value_variants().iter().copied().map(Permit::Field).collect())
    }

    fn allow(&self, name: &str, value: &Value) -> bool {
        self.0.iter().any(|permit| match permit {
            // `own` only narrows what a base gives.
            Permit::Field(Field::Base) | Permit::Base(_) if name == "own" => true,
            Permit::Field(field) => field.to_string() == name,
            Permit::Base(id) => name == "base" && value.as_str().map(WorkspaceId::from_name_or_id).as_ref() == Some(id),
        })
    }

    /// The names of the fields that `spec` may not set as it does.
    pub(crate) fn forbidden(&self, spec: &WorkspaceDNSSpec) -> Vec<String> {
        fields(spec).into_iter().filter(|(name, value)| !self.allow(name, value)).map(|(name, _)| name).collect()
    }

    /// `spec` without those.
    pub(crate) fn narrow(&self, spec: &WorkspaceDNSSpec) -> WorkspaceDNSSpec {
        let allowed = fields(spec).into_iter().filter(|(name, value)| self.allow(name, value));
        serde_json::from_value(Value::Object(allowed.collect())).unwrap_or_default()
    }
}

impl fmt::Display for Permits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = Vec::from_iter(self.0.iter().map(|permit| match permit {
            Permit::Field(field) => field.to_string(),
            Permit::Base(id) => format!("base={id}"),
        }));
        f.write_str(&if words.is_empty() { "nothing".into() } else { words.join(", ") })
    }
}
