//! Reads and writes single objects, within a bound on the memory that they take once parsed.

use std::collections::BTreeMap;

use http_body_util::{BodyExt, Limited};
use hyper::{Request, Response};
use kube::{
    Client, Error, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, GetParams, ObjectMeta, Patch, PatchParams, PostParams, TypeMeta},
    client::Body,
    core::{self, Status},
};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use super::{
    filter::Filter,
    shape::{self, Shape, TEXT_FIELDS},
};
use crate::kind::Kind;

/// The weight up to which any number of tasks may hold objects. An everyday Pod weighs a fifth of it.
const LIGHT: usize = 512 << 10;
/// The weight beyond which no object is read. A pass holds up to five versions of its object at once.
pub(crate) const HEAVIEST: usize = 16 << 20;
const LONGEST_FAILURE: usize = 256 << 10;

/// The turn to hold objects that are not light. The whole process has one.
static TURN: Semaphore = Semaphore::const_new(1);

/// A task's claim on memory. It takes the turn at its first heavy object, and keeps it until it is dropped.
#[derive(Default)]
pub(crate) struct Allowance(OnceCell<Option<SemaphorePermit<'static>>>);

impl Allowance {
    async fn cover(&self, weight: usize) -> kube::Result<()> {
        if weight > HEAVIEST {
            return Err(Error::Service(TooLarge.into()));
        }
        if weight > LIGHT {
            // Acquiring fails only once a semaphore is closed, and this one never is.
            self.0.get_or_init(async || TURN.acquire().await.ok()).await;
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the object has too many fields to be read")]
struct TooLarge;

pub(crate) fn is_too_large(error: &Error) -> bool {
    matches!(error, Error::Service(cause) if cause.is::<TooLarge>())
}

/// How much of an object is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Detail {
    /// All of it, with a ConfigMap's or a Secret's data as one string of JSON.
    Full,
    /// For an object that is too large for that. An outline must never be written back.
    Outline,
}

/// The objects of one kind in one namespace.
pub(crate) struct Remote<'a> {
    client: &'a Client,
    requests: core::Request,
    allowance: &'a Allowance,
    shape: Shape,
}

impl<'a> Remote<'a> {
    pub(crate) fn new(client: &'a Client, kind: Kind, namespace: &str, allowance: &'a Allowance) -> Self {
        let requests = core::Request::new(DynamicObject::url_path(&kind.resource(), Some(namespace)));
        Self { client, requests, allowance, shape: shape::FULL }
    }

    pub(crate) fn in_detail(self, detail: Detail) -> Self {
        match detail {
            Detail::Full => Self { shape: shape::FULL, ..self },
            Detail::Outline => Self { shape: shape::OUTLINE, ..self },
        }
    }

    pub(crate) async fn get(&self, name: &str) -> kube::Result<DynamicObject> {
        self.send(self.requests.get(name, &GetParams::default()), self.shape).await
    }

    /// An object is absent only if the API server says so by name. A proxy's 404 must not pass for a deletion.
    pub(crate) async fn find(&self, name: &str) -> kube::Result<Option<DynamicObject>> {
        match self.get(name).await {
            Err(Error::Api(status))
                if status.is_not_found() && status.details.as_ref().is_some_and(|details| details.name == name) =>
            {
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Returns the object as it was stored, without its data.
    pub(crate) async fn create(&self, object: &DynamicObject) -> kube::Result<DynamicObject> {
        self.send(self.requests.create(&PostParams::default(), encode(object, None)?), shape::CREATED).await
    }

    pub(crate) async fn replace(&self, object: &DynamicObject) -> kube::Result<()> {
        let request = self.requests.replace(&object.name_any(), &PostParams::default(), encode(object, None)?);
        self.send(request, shape::NAMES).await.map(drop)
    }

    /// Returns the object's new resourceVersion.
    pub(crate) async fn replace_status(&self, object: &DynamicObject, status: &Value) -> kube::Result<Option<String>> {
        let body = encode(object, Some(status))?;
        let request = self.requests.replace_subresource("status", &object.name_any(), &PostParams::default(), body);
        Ok(self.send(request, shape::NAMES).await?.metadata.resource_version)
    }

    pub(crate) async fn merge(&self, name: &str, patch: Value) -> kube::Result<DynamicObject> {
        self.send(self.requests.patch(name, &PatchParams::default(), &Patch::Merge(patch)), self.shape).await
    }

    pub(crate) async fn bind(&self, name: &str, binding: &Value) -> kube::Result<()> {
        let request =
            self.requests.create_subresource("binding", name, &PostParams::default(), binding.to_string().into());
        self.send(request, shape::NAMES).await.map(drop)
    }

    pub(crate) async fn delete(&self, name: &str, params: &DeleteParams) -> kube::Result<()> {
        self.send(self.requests.delete(name, params), shape::NAMES).await.map(drop)
    }

    async fn send(
        &self,
        request: Result<Request<Vec<u8>>, core::request::Error>,
        shape: Shape,
    ) -> kube::Result<DynamicObject> {
        let response = self.client.send(request.map_err(Error::BuildRequest)?.map(Body::from)).await?;
        if !response.status().is_success() {
            return Err(Error::Api(failure(response).await.boxed()));
        }
        let mut body = response.into_body();
        let mut filter = Filter::new(shape);
        let mut kept = Vec::new();
        while let Some(frame) = body.frame().await {
            filter.feed(&frame?.into_data().unwrap_or_default(), &mut kept);
            self.allowance.cover(kept.len() + filter.parsed_weight()).await?;
        }
        serde_json::from_slice(&kept).map_err(Error::SerdeError)
    }
}

/// A refusal names each field that it objects to, so it can be far longer than the object.
async fn failure(response: Response<Body>) -> Status {
    let code = response.status();
    let body = Limited::new(response.into_body(), LONGEST_FAILURE).collect().await;
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    serde_json::from_slice(&body).unwrap_or_else(|_| {
        let message = format!("{code} {}", String::from_utf8_lossy(&body));
        Status::failure(message.trim(), "Unreadable").with_code(code.as_u16())
    })
}

/// The object as JSON, with another status if one is given. Its fields that are JSON text already go in as they are.
fn encode(object: &DynamicObject, status: Option<&Value>) -> kube::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Borrowed<'a> {
        #[serde(flatten)]
        types: &'a Option<TypeMeta>,
        metadata: &'a ObjectMeta,
        #[serde(flatten)]
        fields: BTreeMap<&'a str, &'a Value>,
    }

    let all = object.data.as_object().into_iter().flatten();
    let mut fields = BTreeMap::from_iter(all.map(|(name, value)| (name.as_str(), value)));
    fields.extend(status.map(|status| ("status", status)));
    let texts = TEXT_FIELDS.map(|name| Some((name, fields.remove(name)?.as_str()?)));
    let borrowed = Borrowed { types: &object.types, metadata: &object.metadata, fields };
    let mut json = serde_json::to_vec(&borrowed).map_err(Error::SerdeError)?;
    // The closing brace comes back after the texts.
    json.pop();
    for (name, text) in texts.into_iter().flatten() {
        json.extend_from_slice(format!(",\"{name}\":").as_bytes());
        json.extend_from_slice(text.as_bytes());
    }
    json.push(b'}');
    Ok(json)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn data_that_is_held_as_text_is_written_as_a_map() {
        let held = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {}, "type": "t", "data": r#"{"k":"\""}"#});
        let written = encode(&serde_json::from_value(held).unwrap(), None).unwrap();
        let expected = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {}, "type": "t", "data": {"k": "\""}});
        assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), expected);
    }

    #[test]
    fn only_one_task_at_a_time_holds_heavy_objects_and_none_holds_too_large_a_one() {
        let [first, second] = [(); 2].map(|()| Allowance::default());
        let gets = |allowance: &Allowance, weight| allowance.cover(weight).now_or_never().is_some();
        assert!(gets(&first, HEAVIEST) && gets(&first, HEAVIEST));
        assert!(gets(&second, LIGHT) && !gets(&second, LIGHT + 1));
        drop(first);
        assert!(gets(&second, LIGHT + 1));
        assert!(is_too_large(&second.cover(HEAVIEST + 1).now_or_never().unwrap().unwrap_err()));
    }
}
