//! A pod's volumes: only those that hold the workspace's own data.

use k8s_openapi::api::core::v1::{PersistentVolumeClaimVolumeSource, Volume, VolumeProjection};
use kube::api::DynamicObject;

use super::{Draft, Withheld, downward};

const ALLOWED: &str = "configMap, secret, downwardAPI, projected, emptyDir, image, persistentVolumeClaim and ephemeral";

pub(super) fn translate(own: Volume, pod: &DynamicObject, draft: &mut Draft<'_>) -> Result<Volume, Withheld> {
    // The workspace's controller makes an ephemeral volume's claim, under this name, and that is synced like any other.
    let ephemeral = own.ephemeral.map(|_| PersistentVolumeClaimVolumeSource {
        claim_name: format!("{}-{}", draft.key.name, own.name),
        read_only: None,
    });
    let bare = Volume { name: own.name, ..Volume::default() };
    let mut volume = Volume {
        config_map: own.config_map,
        secret: own.secret,
        downward_api: own.downward_api,
        projected: own.projected,
        empty_dir: own.empty_dir,
        image: own.image,
        persistent_volume_claim: own.persistent_volume_claim.or(ephemeral),
        ..bare.clone()
    };
    if volume == bare {
        return Err(Withheld::Refused(format!(
            "volume {} is of a type that is not synced; these are: {ALLOWED}",
            bare.name
        )));
    }

    let mut names = Vec::from_iter(volume.config_map.as_mut().map(|from| &mut from.name));
    names.extend(volume.secret.as_mut().and_then(|from| from.secret_name.as_mut()));
    names.extend(volume.persistent_volume_claim.as_mut().map(|from| &mut from.claim_name));
    let mut files = Vec::from_iter(volume.downward_api.iter_mut().flat_map(|from| from.items.iter_mut().flatten()));
    if let Some(sources) = volume.projected.as_mut().and_then(|projected| projected.sources.as_mut()) {
        *sources = sources.drain(..).filter_map(own_data).collect();
        for source in sources {
            names.extend(source.config_map.as_mut().map(|from| &mut from.name));
            names.extend(source.secret.as_mut().map(|from| &mut from.name));
            files.extend(source.downward_api.iter_mut().flat_map(|from| from.items.iter_mut().flatten()));
        }
    }
    names.into_iter().for_each(|name| draft.rename(name));
    for field in files.into_iter().filter_map(|file| file.field_ref.as_mut()) {
        downward::redirect(field, pod, draft);
    }
    Ok(volume)
}

/// Tokens and trust bundles would be the host's. Nearly every pod asks for a token unknowingly, so this is no refusal.
fn own_data(source: VolumeProjection) -> Option<VolumeProjection> {
    let VolumeProjection { config_map, secret, downward_api, .. } = source;
    Some(VolumeProjection { config_map, secret, downward_api, ..VolumeProjection::default() })
        .filter(|kept| *kept != VolumeProjection::default())
}
