//! A plain API client, for timings that kubectl's start-up would swamp.

use futures::{StreamExt, stream};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
};
use workspace_dns_tests::Value;

/// The manager's default.
const CONCURRENCY: usize = 16;

pub(crate) struct ApiClient {
    runtime: tokio::runtime::Runtime,
    client: kube::Client,
}

impl ApiClient {
    pub(crate) fn connect() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(kube::Client::try_default()).unwrap();
        Self { runtime, client }
    }

    /// Creates each group's objects in order, several groups at a time.
    pub(crate) fn create(&self, groups: Vec<Vec<Value>>) {
        self.runtime.block_on(stream::iter(groups).for_each_concurrent(CONCURRENCY, async |group| {
            for object in group {
                let object: DynamicObject = serde_json::from_value(object).unwrap();
                let resource =
                    ApiResource::from_gvk(&GroupVersionKind::try_from(object.types.as_ref().unwrap()).unwrap());
                let api = match &object.metadata.namespace {
                    Some(namespace) => Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &resource),
                    None => Api::all_with(self.client.clone(), &resource),
                };
                api.create(&PostParams::default(), &object).await.unwrap();
            }
        }));
    }
}
