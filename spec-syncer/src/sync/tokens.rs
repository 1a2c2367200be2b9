//! A Pod's tokens for its workspace. They reach its copy in a Secret, and are bound to the Pod, as a kubelet's are.

use std::{collections::BTreeMap, time::Duration};

use daemon::queue::{Next, Priority};
use dns_gate::labels;
use k8s_openapi::{
    api::{
        authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestSpec},
        core::v1::{ServiceAccount, ServiceAccountTokenProjection},
    },
    jiff::Timestamp,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, PostParams, Preconditions},
};
use serde_json::json;

use super::{Syncer, error::Error, objects::Objects};
use crate::{
    kind::{Kind, SourceKey},
    names,
    skim::Remote,
    status,
};

const LONGEST_RENEWAL: Duration = Duration::from_hours(24);
const SHORTEST_RENEWAL: Duration = Duration::from_mins(1);

pub(super) struct Tokens<'a> {
    syncer: &'a Syncer,
    key: &'a SourceKey,
    name: String,
    secrets: Remote<'a>,
    secret: Option<DynamicObject>,
}

impl<'a> Tokens<'a> {
    /// Any kind but Pod has none.
    pub(super) async fn read(objects: &Objects<'a>) -> Result<Self, Error> {
        let Objects { syncer, key, allowance, .. } = *objects;
        let name = names::tokens_name(&key.namespace, &key.name);
        let target = &syncer.target;
        let secrets = Remote::new(&syncer.host, Kind::Secret, &target.host_namespace, allowance);
        let mut secret = None;
        if key.kind == Kind::Pod {
            secret = secrets.find(&name).await.map_err(|error| Error::Request("read the tokens", error))?;
        }
        let secret = secret.filter(|secret| names::pod_of_tokens(&secret.metadata, &target.workspace).is_some());
        Ok(Self { syncer, key, name, secrets, secret })
    }

    /// Deletes the Secret unless it is for this copy, or for this Pod that is about to get one.
    pub(super) async fn remove_unless_for(
        &mut self,
        copy: Option<&DynamicObject>,
        pod: Option<&DynamicObject>,
    ) -> Result<(), Error> {
        let owner = |object: &DynamicObject| object.annotations().get(names::SOURCE_UID).cloned();
        let users = [copy.and_then(owner), pod.and_then(ResourceExt::uid)];
        let Some(secret) = self.secret.take_if(|secret| owner(secret).is_none() || !users.contains(&owner(secret)))
        else {
            return Ok(());
        };
        let preconditions = Some(Preconditions { uid: secret.uid(), resource_version: None });
        let deleted = self.secrets.delete(&self.name, &DeleteParams { preconditions, ..DeleteParams::default() }).await;
        deleted.map_err(|error| Error::Request("delete the tokens", error))
    }

    /// A copy that was made without tokens has no use for them, and neither has one that has finished.
    pub(super) async fn renew_for(
        &self,
        pod: &DynamicObject,
        copy: &DynamicObject,
        wanted: &[ServiceAccountTokenProjection],
    ) -> Result<Next, Error> {
        let mounts_them = || copy.data["spec"]["volumes"].to_string().contains(&self.name);
        if !status::is_finished(copy) && mounts_them() { self.renew(pod, wanted).await } else { Ok(Next::Idle) }
    }

    /// Writes new tokens if they are due, and says when they next are.
    pub(super) async fn renew(
        &self,
        pod: &DynamicObject,
        wanted: &[ServiceAccountTokenProjection],
    ) -> Result<Next, Error> {
        if wanted.is_empty() {
            return Ok(Next::Idle);
        }
        let now = Timestamp::now();
        let secret = self.secret.as_ref();
        let due = secret.and_then(|secret| secret.annotations().get(names::RENEW_AT)?.parse::<Timestamp>().ok());
        if let Some(due) = due.filter(|due| *due > now) {
            return Ok(Next::After(due.duration_since(now).unsigned_abs(), Priority::Bulk));
        }
        let mut data = BTreeMap::new();
        let mut wait = LONGEST_RENEWAL;
        for (position, projection) in wanted.iter().enumerate() {
            let issued = self.request(pod, projection).await?.status.ok_or(Error::EmptyToken)?;
            // Half of its life is left for the host's kubelet to bring the new one, and for a syncer that is away.
            wait = wait.min(issued.expiration_timestamp.0.duration_since(now).unsigned_abs() / 2);
            data.insert(position.to_string(), issued.token);
        }
        let wait = wait.max(SHORTEST_RENEWAL);
        let wanted = self.secret_with(pod, &data, now.saturating_add(wait).unwrap_or(now));
        let (verb, written) = match secret {
            Some(_) => ("update", self.secrets.replace(&wanted).await),
            None => ("create", self.secrets.create(&wanted).await.map(drop)),
        };
        written.map_err(Error::of_write)?;
        self.syncer.metrics.wrote(Kind::Secret, verb);
        Ok(Next::After(wait, Priority::Bulk))
    }

    async fn request(
        &self,
        pod: &DynamicObject,
        wanted: &ServiceAccountTokenProjection,
    ) -> Result<TokenRequest, Error> {
        let bound_to = BoundObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            name: Some(self.key.name.clone()),
            uid: pod.uid(),
        };
        let spec = TokenRequestSpec {
            audiences: wanted.audience.iter().filter(|audience| !audience.is_empty()).cloned().collect(),
            bound_object_ref: Some(bound_to),
            expiration_seconds: wanted.expiration_seconds,
        };
        let accounts = Api::<ServiceAccount>::namespaced(self.syncer.workspace.clone(), &self.key.namespace);
        let account = pod.data["spec"]["serviceAccountName"].as_str();
        let request = TokenRequest { spec, ..Default::default() };
        let issued =
            accounts.create_token_request(account.unwrap_or("default"), &PostParams::default(), &request).await;
        issued.map_err(|error| match &error {
            kube::Error::Api(status) if [400, 403, 404, 422].contains(&status.code) => Error::NoToken(error),
            _ => Error::Request("ask for a token", error),
        })
    }

    fn secret_with(&self, pod: &DynamicObject, tokens: &BTreeMap<String, String>, due: Timestamp) -> DynamicObject {
        let SourceKey { namespace, name, .. } = self.key;
        let workspace = self.syncer.target.workspace.as_str();
        let mut secret = DynamicObject::new(&self.name, &Kind::Secret.resource()).data(json!({"stringData": tokens}));
        if let Some(old) = &self.secret {
            secret.metadata = old.metadata.clone();
        }
        let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
        secret.labels_mut().extend([(names::SYNCED_FROM, workspace), (labels::NAMESPACE, namespace)].map(owned));
        let uid = pod.uid().unwrap_or_default();
        let due = due.to_string();
        let marks = [
            (names::SYNCED_FROM, workspace),
            (names::SOURCE_NAMESPACE, namespace),
            (names::SOURCE_NAME, name),
            (names::SOURCE_UID, &uid),
            (names::RENEW_AT, &due),
        ];
        secret.annotations_mut().extend(marks.map(owned));
        secret
    }
}
