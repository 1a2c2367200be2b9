//! A pod's volumes: only those that hold the workspace's own data.

use k8s_openapi::api::core::v1::{
    KeyToPath, PersistentVolumeClaimVolumeSource, SecretProjection, Volume, VolumeProjection,
};
use kube::api::DynamicObject;

use super::{Draft, Withheld, downward};
use crate::names::tokens_name;

/// Each costs a request whenever the pod's tokens are renewed.
const MOST_TOKENS: usize = 16;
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
        *sources = sources.drain(..).filter_map(|source| own_data(source, draft.context.has_api)).collect();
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
    for source in volume.projected.iter_mut().flat_map(|projected| projected.sources.iter_mut().flatten()) {
        let Some(token) = source.service_account_token.take() else { continue };
        if draft.tokens.len() == MOST_TOKENS {
            return Err(Withheld::Refused(format!("a Pod may ask for at most {MOST_TOKENS} tokens")));
        }
        let file = KeyToPath { key: draft.tokens.len().to_string(), path: token.path.clone(), mode: None };
        let name = tokens_name(&draft.key.namespace, &draft.key.name);
        source.secret = Some(SecretProjection { name, items: Some(vec![file]), optional: None });
        draft.tokens.push(token);
    }
    Ok(volume)
}

/// Trust bundles would be the host's. Nearly every pod asks for a token unknowingly, so having none is no refusal.
fn own_data(source: VolumeProjection, has_tokens: bool) -> Option<VolumeProjection> {
    let VolumeProjection { config_map, secret, downward_api, service_account_token, .. } = source;
    let service_account_token = if has_tokens { service_account_token } else { None };
    Some(VolumeProjection { config_map, secret, downward_api, service_account_token, ..VolumeProjection::default() })
        .filter(|kept| *kept != VolumeProjection::default())
}
