//! Shows the host's storage classes in the workspace, whose API server lets a claim grow only if its class allows it.
//!
//! Only the name and that permission cross. None is marked as the default, which stays the host's to choose.

use k8s_openapi::api::storage::v1::StorageClass;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;

/// It marks a class as ours. One that the tenant made is left alone.
const PROVISIONER: &str = "workspacedns.dev/host";

pub(crate) async fn mirror(host: &Client, workspace: &Client) -> kube::Result<()> {
    let api = Api::<StorageClass>::all(workspace.clone());
    let all = ListParams::default();
    let of_host = Api::<StorageClass>::all(host.clone()).list(&all).await?;
    let present = api.list(&all).await?;
    for class in &of_host {
        let name = class.name_any();
        let allow_volume_expansion = class.allow_volume_expansion;
        match present.iter().find(|other| other.name_any() == name) {
            None => {
                let metadata = ObjectMeta { name: Some(name), ..ObjectMeta::default() };
                let provisioner = PROVISIONER.into();
                let mirrored = StorageClass { metadata, provisioner, allow_volume_expansion, ..Default::default() };
                api.create(&PostParams::default(), &mirrored).await?;
            }
            Some(ours) if ours.provisioner == PROVISIONER && ours.allow_volume_expansion != allow_volume_expansion => {
                let patch = json!({"allowVolumeExpansion": allow_volume_expansion});
                api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await?;
            }
            Some(_) => {}
        }
    }
    let is_left_over = |class: &&StorageClass| {
        class.provisioner == PROVISIONER && of_host.iter().all(|other| other.metadata.name != class.metadata.name)
    };
    for class in present.iter().filter(is_left_over) {
        api.delete(&class.name_any(), &DeleteParams::default()).await?;
    }
    Ok(())
}
