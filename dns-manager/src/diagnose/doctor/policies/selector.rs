//! One form for all the ways in which a policy picks pods and addresses.

use std::collections::BTreeMap;

use daemon::watch::ObjectKey;
use ipnet::IpNet;

use crate::model::labels::NAMESPACE_NAME;

pub(super) type Labels = BTreeMap<String, String>;

/// One end of a query, as a policy sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Endpoint {
    /// Empty for an address that is no pod's.
    pub(super) namespace_labels: Labels,
    pub(super) labels: Labels,
    pub(super) account: String,
    /// The addresses that it may have. `None` if they are not known.
    pub(super) network: Option<IpNet>,
    /// The Service that leads to it.
    pub(super) service: Option<ObjectKey>,
}

impl Endpoint {
    pub(super) fn namespace(&self) -> Option<&str> {
        self.namespace_labels.get(NAMESPACE_NAME).map(String::as_str)
    }

    fn value<'a>(&'a self, field: &'a Field) -> Option<&'a str> {
        match field {
            Field::Pod(key) => self.labels.get(key).map(String::as_str),
            Field::Namespace(key) => self.namespace_labels.get(key).map(String::as_str),
            Field::Account => Some(&self.account),
            Field::Constant(value) => Some(value),
        }
    }
}

/// What a selector's key stands for.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Field {
    /// A label of the pod.
    Pod(String),
    /// A label of its namespace.
    Namespace(String),
    /// The name of its ServiceAccount.
    Account,
    /// A label to which a network plugin gives this value on every pod.
    Constant(&'static str),
}

impl Field {
    pub(super) fn namespace_name() -> Self {
        Self::Namespace(NAMESPACE_NAME.into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Test {
    Exists,
    In(Vec<String>),
    Contains(String),
    StartsWith(String),
    EndsWith(String),
}

impl Test {
    fn passes(&self, value: &str) -> bool {
        match self {
            Self::Exists => true,
            Self::In(values) => values.iter().any(|listed| listed == value),
            Self::Contains(part) => value.contains(part),
            Self::StartsWith(part) => value.starts_with(part),
            Self::EndsWith(part) => value.ends_with(part),
        }
    }

    fn example(&self) -> String {
        match self {
            Self::Exists => String::new(),
            Self::In(values) => values.first().cloned().unwrap_or_default(),
            Self::Contains(part) | Self::StartsWith(part) | Self::EndsWith(part) => part.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Selector {
    All(Vec<Selector>),
    Any(Vec<Selector>),
    Not(Box<Selector>),
    Label(Field, Test),
    Within(IpNet),
    Behind(ObjectKey),
}

impl Selector {
    pub(super) const EVERYTHING: Self = Self::All(Vec::new());
    pub(super) const NOTHING: Self = Self::Any(Vec::new());

    pub(super) fn pods() -> Self {
        Self::Label(Field::namespace_name(), Test::Exists)
    }

    pub(super) fn in_namespace(name: &str) -> Self {
        Self::Label(Field::namespace_name(), Test::In(vec![name.into()]))
    }

    pub(super) fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    pub(super) fn matches(&self, endpoint: &Endpoint) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.matches(endpoint)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(endpoint)),
            Self::Not(part) => !part.matches(endpoint),
            Self::Label(field, test) => endpoint.value(field).is_some_and(|value| test.passes(value)),
            Self::Within(block) => endpoint.network.map_or(block.prefix_len() == 0, |own| block.contains(&own)),
            Self::Behind(service) => endpoint.service.as_ref() == Some(service),
        }
    }

    /// Gives a pod what the selector asks for, so that it stands for the pods that do not run now, as a CronJob's.
    pub(super) fn dress(&self, pod: &mut Endpoint) {
        match self {
            Self::All(parts) => parts.iter().for_each(|part| part.dress(pod)),
            Self::Any(parts) => parts.iter().take(1).for_each(|part| part.dress(pod)),
            Self::Label(Field::Pod(key), test) => _ = pod.labels.insert(key.clone(), test.example()),
            Self::Label(Field::Account, test) => pod.account = test.example(),
            _ => {}
        }
    }
}
