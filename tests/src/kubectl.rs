//! kubectl, on the host or on a workspace's API server.
//!
//! A command line runs kubectl itself. Reading, applying and patching objects, which tests do all the time, do not.

use hyper::Request;
use serde_json::{Value, json};

use crate::{
    Ran, cluster, name_of,
    requests::{self, Failure},
    resources::Resource,
    run, setting, text,
};

/// kubectl with some flags fixed.
#[derive(Clone, Debug, Default)]
pub struct Kubectl {
    /// `None` for the host's.
    kubeconfig: Option<String>,
    namespace: Option<String>,
    /// These reach only command lines.
    flags: String,
}

/// The host cluster.
pub fn host() -> Kubectl {
    Kubectl::default()
}

/// The host cluster, in one namespace.
pub fn within(namespace: &str) -> Kubectl {
    host().within(namespace)
}

/// The API server that a kubeconfig leads to.
pub fn through(kubeconfig: &str) -> Kubectl {
    Kubectl { kubeconfig: Some(kubeconfig.into()), ..Kubectl::default() }
}

/// Starts workspace API server 1, 2 or 3, if need be, and returns its kubeconfig's path. Without nodes there is one.
pub fn workspace_kubeconfig(number: u8) -> String {
    std::env::var("WORKSPACE_KUBECONFIG").unwrap_or_else(|_| cluster(&format!("workspace {number}")))
}

impl Kubectl {
    /// The same with more flags.
    #[must_use]
    pub fn with(&self, flags: &str) -> Self {
        Self { flags: format!("{} {flags}", self.flags), ..self.clone() }
    }

    /// The same in one namespace.
    #[must_use]
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self.clone() }
    }

    /// Runs a command line that is split at spaces.
    pub fn run(&self, line: &str) -> Ran {
        self.feed(line, "")
    }

    /// The same with standard input.
    pub fn feed(&self, line: &str, input: &str) -> Ran {
        let kubeconfig = self.kubeconfig.as_ref().map(|path| format!("--kubeconfig={path}")).unwrap_or_default();
        let namespace = self.namespace.as_ref().map(|name| format!("-n {name}")).unwrap_or_default();
        run(format!("kubectl {kubeconfig} {namespace} {} {line}", self.flags).split_whitespace(), input)
    }

    /// Runs a command line that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).ok()
    }

    /// The object `KIND NAME`, or null if there is none. Any other failure is `{"error": ...}`, and so no absence.
    pub fn get(&self, what: &str) -> Value {
        match self.read(&self.path_of(what)) {
            Ok(body) => as_kubectl_shows(serde_json::from_str(&body).unwrap()),
            Err(Failure::NotFound(_)) => Value::Null,
            Err(Failure::Other(error)) => json!({"error": error}),
        }
    }

    /// The objects of `KIND[,KIND...] [-A] [-l SELECTOR] [--field-selector=SELECTOR]`.
    #[track_caller]
    pub fn items(&self, what: &str) -> Vec<Value> {
        match self.list(what) {
            Ok(items) => items,
            Err(failure) => panic!("cannot list {what}: {failure}"),
        }
    }

    /// A pod's log, or "".
    pub fn log(&self, pod: &str) -> String {
        self.read(&(self.path_of(&format!("pod {pod}")) + "/log")).unwrap_or_default()
    }

    /// Tries to apply one object or an array of them, in order.
    pub fn try_apply(&self, objects: Value) -> Ran {
        let manifest =
            if objects.is_array() { json!({"apiVersion": "v1", "kind": "List", "items": objects}) } else { objects };
        self.feed("apply --server-side --force-conflicts --validate=false -f -", &manifest.to_string())
    }

    /// Applies one object or an array of them, in order.
    #[track_caller]
    pub fn apply(&self, objects: Value) {
        let objects = if let Value::Array(objects) = objects { objects } else { vec![objects] };
        for object in objects {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(self.namespace());
            let list = Resource::named(&text(&object["kind"])).path(Some(namespace));
            let path = format!("{list}/{}?fieldManager=kubectl&force=true&fieldValidation=Ignore", name_of(&object));
            self.write(&path, "application/apply-patch+yaml", &object);
        }
    }

    /// Applies a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, what: &str, patch: Value) {
        self.write(&(self.path_of(what) + "?fieldManager=kubectl-patch"), "application/merge-patch+json", &patch);
    }

    /// A kubeconfig for the same API server, as a ServiceAccount of this namespace.
    #[track_caller]
    pub fn kubeconfig_of(&self, account: &str) -> Value {
        let mut config: Value = serde_json::from_str(&self.ok("config view --flatten -o json")).unwrap();
        config["users"][0]["user"] = json!({"token": self.ok(&format!("create token {account}"))});
        config
    }

    /// The texts of the Events with this reason.
    pub fn events(&self, reason: &str) -> String {
        let events = self.list(&format!("events --field-selector=reason={reason}")).unwrap_or_default();
        Vec::from_iter(events.iter().map(|event| text(&event["message"]))).join(" ")
    }

    fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    fn path_of(&self, kind_and_name: &str) -> String {
        let (kind, name) = kind_and_name.split_once(' ').unwrap();
        assert!(!name.contains(' '), "{kind_and_name} is not KIND NAME");
        // No object has an empty name, and the path without one would be the list's.
        let name = if name.is_empty() { "-" } else { name };
        format!("{}/{name}", Resource::named(kind).path(Some(self.namespace())))
    }

    fn list(&self, what: &str) -> Result<Vec<Value>, Failure> {
        let mut words = what.split(' ');
        let kinds = words.next().unwrap();
        let mut namespace = Some(self.namespace());
        let mut query = form_urlencoded::Serializer::new(String::new());
        while let Some(word) = words.next() {
            match word {
                "-A" => namespace = None,
                "-l" => _ = query.append_pair("labelSelector", words.next().unwrap()),
                _ => _ = query.append_pair("fieldSelector", word.strip_prefix("--field-selector=").unwrap()),
            }
        }
        let query = query.finish();
        let mut items = Vec::new();
        for resource in kinds.split(',').map(Resource::named) {
            let body = self.read(&format!("{}?{query}", resource.path(namespace)))?;
            let mut list: Value = serde_json::from_str(&body).unwrap();
            for item in list["items"].as_array_mut().unwrap() {
                item["apiVersion"] = json!(resource.api_version);
                item["kind"] = json!(resource.kind);
                items.push(as_kubectl_shows(item.take()));
            }
        }
        Ok(items)
    }

    fn read(&self, path: &str) -> Result<String, Failure> {
        self.send(Request::get(path).body(Vec::new()).unwrap())
    }

    #[track_caller]
    fn write(&self, path: &str, content_type: &str, patch: &Value) {
        let request = Request::patch(path).header("content-type", content_type).body(patch.to_string().into());
        if let Err(failure) = self.send(request.unwrap()) {
            panic!("cannot write {path}: {failure}");
        }
    }

    fn send(&self, request: Request<Vec<u8>>) -> Result<String, Failure> {
        assert!(self.flags.is_empty(), "{} would have no effect", self.flags);
        requests::send(&self.kubeconfig.clone().unwrap_or_else(|| setting("KUBECONFIG")), request)
    }
}

fn as_kubectl_shows(mut object: Value) -> Value {
    object["metadata"].as_object_mut().unwrap().remove("managedFields");
    object
}

/// A Service's first address.
#[track_caller]
pub fn address_of(namespace: &str, service: &str) -> String {
    let found = within(namespace).get(&format!("service {service}"));
    assert!(found["spec"].is_object(), "no Service {namespace}/{service}: {found}");
    text(&found["spec"]["clusterIP"])
}
