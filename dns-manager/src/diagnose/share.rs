//! The share that would show a hidden Service to a workspace.

use std::fmt;

use dns_mapping::{Local, Route, View, WorkspaceName, is_label};
use serde_json::{Value, json};

/// A Service, as cluster names spell it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ServiceName {
    pub(super) namespace: String,
    pub(super) service: String,
}

impl ServiceName {
    /// `None` unless both are DNS labels.
    pub(super) fn new(namespace: &str, service: &str) -> Option<Self> {
        (is_label(namespace) && is_label(service))
            .then(|| Self { namespace: namespace.into(), service: service.into() })
    }

    /// The Service that a name lies under, if the view hides that name.
    pub(super) fn hidden_behind(name: &WorkspaceName, view: &View) -> Option<Self> {
        let Route::Local(Local::Hidden, zone) = view.route(name) else { return None };
        let mut labels = name.iter().rev().skip(zone.name().iter().len()).map(str::from_utf8);
        match [labels.next()?, labels.next()?, labels.next()?] {
            [Ok("svc"), Ok(namespace), Ok(service)] => Self::new(namespace, service),
            _ => None,
        }
    }

    /// The part of a workspace's settings that shares the host's Service of this name.
    pub(super) fn share(&self) -> Value {
        json!({"shares": {self.to_string(): self.to_string()}})
    }

    /// The remedy that goes with [`Self::share`].
    pub(super) fn remedy(&self, workspace_id: &str) -> String {
        format!(
            "add the share `{self}: {self}` to the spec of WorkspaceDNS {workspace_id}, or for every workspace to the \
             chart value defaults.shares"
        )
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.service, self.namespace)
    }
}
