//! The types of a WorkspaceDNS's conditions.

/// The nameserver answers. This one opens the gate.
pub const READY: &str = "Ready";
/// Every object is as the settings ask.
pub const RECONCILED: &str = "Reconciled";
/// The mapping has every entry that was asked for.
pub const MAPPING_COMPLETE: &str = "MappingComplete";
/// The nameserver's pods hold the published mapping.
pub const MAPPING_CURRENT: &str = "MappingCurrent";
/// The nameserver runs the fleet's newest settings.
pub const UP_TO_DATE: &str = "UpToDate";
/// The isolation policies are in place. It is present only where isolation is asked for.
pub const ISOLATED: &str = "Isolated";
/// Every pod of the workspace that wants cluster DNS asks its nameserver. It is present only with admission.
pub const PODS_SERVED: &str = "PodsServed";
/// The settings in the member namespaces' annotations are in use. It is present only where there are such settings.
pub const ANNOTATION_ACCEPTED: &str = "AnnotationAccepted";
/// No pod can look up an outside name that is not listed. It is present only where there is such a list.
pub const OUTSIDE_ENFORCED: &str = "OutsideEnforced";
/// A vcluster's pods all ask the DNS that `spec.vclusterDNS` chooses. It is present only with the source `vcluster`.
pub const SWITCHED: &str = "Switched";
