//! Why a workspace has no cluster name of some spelling.
//!
//! The reason follows from the name and the workspace's own view alone, so it cannot tell what others have.

use crate::{Entry, Local, Lookup, Route, Via, View, WorkspaceName, Zone, view::Object};

/// The Service that the manager leads a name to when the name must lead nowhere.
pub const NO_SERVICE: &str = "no-service";

/// A Service, spelt as it was asked. The labels are a client's, and may hold any character.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AskedService {
    /// The Service's label.
    pub name: String,
    /// The namespace's label.
    pub namespace: String,
}

/// What is missing, when a cluster name does not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Absence {
    /// No cluster has a name of this form.
    Form,
    /// The name is in the host's zone, and the workspace has its namespace in this one.
    OtherZone(Zone),
    /// The workspace has no namespace of this name.
    Namespace(String),
    /// The workspace has single Services of the namespace, and this is not among them.
    Unshared(AskedService),
    /// The Service does not exist, or is headless and has no ready endpoint.
    Service(AskedService),
    /// The same, for a name that a preview does not take from its base: it is listed in `own`, or dark.
    PreviewsOwn(AskedService),
    /// The Service lacks this endpoint or port, or does not exist.
    EndpointOrPort(AskedService),
    /// The namespace has no such pod record.
    PodRecord,
}

impl View {
    /// The reason to give if `name` does not exist. `None` if the mapping has no say in that.
    pub fn absence(&self, name: &WorkspaceName) -> Option<Absence> {
        match self.route(name) {
            Route::Local(Local::Impossible, _) => Some(Absence::Form),
            Route::Local(Local::Hidden, zone) => Some(self.why_hidden(&Object::parse(name, zone).ok()?, zone)),
            Route::Cluster(Lookup { via: Via::Entry(entry) | Via::HostName(entry), zone, .. }) => {
                Some(self.why_not_on_the_host(&Object::parse(name, zone).ok()?, entry))
            }
            Route::Cluster(_) | Route::Local(..) | Route::Outside => None,
        }
    }

    fn why_hidden(&self, object: &Object<'_>, zone: &Zone) -> Absence {
        let (namespace, _) = object.place;
        let is_workspace_namespace = self.mapping.has_workspace_namespace(namespace);
        if is_workspace_namespace && *zone != self.zone {
            return Absence::OtherZone(self.zone.clone());
        }
        if !is_workspace_namespace && !self.shows_host_namespace(namespace) {
            return Absence::Namespace(namespace.to_owned());
        }
        asked_service(object).map_or(Absence::PodRecord, Absence::Unshared)
    }

    fn why_not_on_the_host(&self, object: &Object<'_>, entry: &Entry) -> Absence {
        let Some(service) = asked_service(object) else { return Absence::PodRecord };
        let host = entry.host();
        let leads_nowhere = host.service() == Some(NO_SERVICE);
        let leads_into_preview = self.mapping.name_of_own(host.namespace()).is_some();
        if leads_nowhere {
            Absence::PreviewsOwn(service)
        } else if !object.prefix.is_empty() {
            Absence::EndpointOrPort(service)
        } else if leads_into_preview {
            Absence::PreviewsOwn(service)
        } else {
            Absence::Service(service)
        }
    }
}

fn asked_service(object: &Object<'_>) -> Option<AskedService> {
    let (namespace, service) = object.place;
    Some(AskedService { name: service?.to_owned(), namespace: namespace.to_owned() })
}
