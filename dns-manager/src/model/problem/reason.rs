//! The one word for each kind of problem. Scripts and alerts match on these, so none may change.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{
    Deserialize,
    de::value::{Error, StrDeserializer},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[allow(clippy::upper_case_acronyms, reason = "a variant's name is the published word")]
pub(crate) enum Reason {
    // The condition Ready.
    Starting,
    NoNamespaces,
    Misnamed,
    SettingsUnusable,
    ImagePullFailed,
    Crashing,
    CannotStart,
    Unschedulable,
    PodsRefused,
    // Reconciled.
    NameTaken,
    AddressTaken,
    QuotaExceeded,
    WriteRefused,
    InvalidSetting,
    Contested,
    NoFreePort,
    CallersUnchecked,
    // MappingComplete.
    NameConflict,
    InvalidEntry,
    MappingTooLarge,
    ShareShadowed,
    BaseMissing,
    NestedBase,
    UnknownOwn,
    NoVcluster,
    // AnnotationAccepted.
    InvalidAnnotation,
    AnnotationsDiffer,
    AnnotatedNamespaceGone,
    // MappingCurrent.
    Behind,
    Unconfirmed,
    // UpToDate.
    Waiting,
    RollingOut,
    Moving,
    Stalled,
    // Isolated.
    NotEnabled,
    PolicyMissing,
    PodNetworkUnknown,
    OtherPolicies,
    // OutsideEnforced.
    Auditing,
    NotIsolated,
    // PodsServed.
    PodsUnserved,
    PodsInFormerZone,
    PodWithStaleSearchPath,
    WebhookMissing,
    WebhookBypassed,
    // Switched.
    PodsLackSubdomain,
    ZoneDiffers,
    PodsOnCoreDNS,
    CoreDNSNotReady,
    PodsOnNameserver,
    // Events on namespaces and pods.
    InvalidMembership,
    WaitingForNameserver,
    WaitingForOwn,
    ReleaseRefused,
    StaleDNSSettings,
    // Only `doctor` and `explain` find these.
    CutOff,
    DarkName,
    EndpointNotReady,
    GateDelayTooShort,
    IsolationOpensPort,
    MeshCapturesDNS,
    MeshControlPlaneHidden,
    PodBypassesNameserver,
    PodsLeftToLiqo,
    SystemNamespaceIsMember,
    TenantsCanJoin,
    ExternalName,
    HostDNSDown,
    HostDNSNotFound,
    HostDisagrees,
    LookupFails,
    ManagerDown,
    ManagerFailing,
    MappingDiffers,
    MisplacedWorkspaceDNS,
    MissingCRD,
    MissingCertificate,
    MissingRights,
    MissingService,
    MissingWebhook,
    NamespaceNotSelected,
    NameDenied,
    NoNameserver,
    NoReadyEndpoints,
    NoSuchName,
    NoSuchType,
    NoWorkspace,
    NotAsked,
    NotChecked,
    NotInstalled,
    NotReconciled,
    OldCertificate,
    PodNotReady,
    PodWithStaleNameserver,
    PodWithoutNameserver,
    PodsGated,
    PolicyBlocksDNS,
    ReplicasShareNode,
    SyncerFailing,
    UnknownNamespace,
    UnmappedNamespace,
    UnmappedService,
    UntrustedCertificate,
    UpstreamUnreachable,
    WebhookLeftBehind,
    WebhookNotCalled,
    WebhookUnreachable,
    WrongHostZone,
    WrongPodNetwork,
    ExternalNameHidden,
    HostsTargetHidden,
    NameHidden,
    NoNamespaceExamined,
    OtherPolicyBlocksDNS,
    PodsToRecreate,
    PolicyBlocksNameserver,
    PolicyLearnsFromHostDNS,
    VclusterNamesLost,
    VclusterUnsupported,
    VclusterWithoutDNSService,
    WrongSource,
}

impl Reason {
    /// `None` for a condition that is true, and for a reason that only a later release knows.
    pub(crate) fn of(condition: &Condition) -> Option<Self> {
        Self::deserialize(StrDeserializer::<Error>::new(&condition.reason)).ok()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
