//! PersistentVolumeClaims: a tenant asks for storage, and the host picks the volume.

use k8s_openapi::api::core::v1::{PersistentVolumeClaimSpec, TypedLocalObjectReference};

use super::{Draft, Withheld};

pub(super) fn translate(
    spec: PersistentVolumeClaimSpec,
    draft: &mut Draft<'_>,
) -> Result<PersistentVolumeClaimSpec, Withheld> {
    draft.ignore("volumeName", spec.volume_name.is_some());
    draft.ignore("selector", spec.selector.is_some());
    draft.ignore("volumeAttributesClassName", spec.volume_attributes_class_name.is_some());
    // The API server mirrors into dataSource every dataSourceRef that names no other namespace.
    let is_claim = |from: &TypedLocalObjectReference| {
        from.kind == "PersistentVolumeClaim" && from.api_group.as_deref().unwrap_or_default().is_empty()
    };
    let data_source = match spec.data_source {
        // A data source only fills a new volume. A restored claim may name a snapshot, and still takes over its copy.
        _ if draft.context.has_copy => None,
        None if spec.data_source_ref.is_none() => None,
        Some(mut from) if is_claim(&from) => {
            draft.rename(&mut from.name);
            Some(from)
        }
        _ => return Err(Withheld::Refused("a claim's data source must be another claim in its namespace".into())),
    };
    Ok(PersistentVolumeClaimSpec {
        access_modes: spec.access_modes,
        resources: spec.resources,
        storage_class_name: spec.storage_class_name,
        volume_mode: spec.volume_mode,
        data_source,
        ..PersistentVolumeClaimSpec::default()
    })
}
