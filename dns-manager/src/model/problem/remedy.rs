//! What to do about a problem.

use std::fmt;

macro_rules! remedies {
    ($($name:ident: $text:literal,)*) => {
        /// A condition's remedy has a fixed text, by which `doctor` tells it from the fault. Names go in the fault.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub(crate) enum Remedy {
            $($name,)*
            /// For an Event or a finding, which nobody reads back.
            Text(String),
        }

        impl Remedy {
            pub(super) const FIXED: &[Self] = &[$(Self::$name),*];
        }

        impl fmt::Display for Remedy {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$name => $text,)*
                    Self::Text(text) => text,
                })
            }
        }
    };
}

remedies! {
    AlignAnnotations: "make them the same, or remove one",
    AllowManagerToAsk: "let the manager's pods reach its TCP port 8080",
    AllowMembers: "remove what another writer added to its namespaceSelector, or relabel the namespace",
    AllowRelease: "let the manager update the pod, or create it again while its workspace is ready",
    AllowPods: "raise the quota or allow them",
    AnnotateBase: "give the base its settings again, or the annotation `{}` if it is to have none",
    AnnotateAnother: "annotate another member; to clear the settings, then remove that annotation",
    AwaitAddress: "wait, since the API server frees such an address by itself, mostly within a minute or two",
    CheckMarks: "check the namespaces' labels",
    CheckRights: "check the manager's rights and settings",
    Correct: "correct it",
    CorrectAnnotation: "correct it; until then the last good settings stay, and a new workspace's pods wait",
    CorrectBase: "name a workspace that has namespaces, and no base of its own",
    CorrectImage: "correct the image or the pull secrets",
    CorrectLabels: "correct its labels",
    CorrectOrUpgrade: "correct it, or upgrade the manager",
    CorrectOwn: "write a Service as SERVICE.NAMESPACE, in the workspace's own names, or remove the entry",
    DeclareOwn: "list the chart's Services under `own` in the workspace's settings, or give `own: []`",
    DeleteOrRename: "delete or rename it",
    EnableIsolation: "set the chart value isolation.mode to opt-in",
    ExemptCompanions: "have that tool leave alone the NetworkPolicies labelled workspacedns.dev/companion-of",
    ExemptObject: "find that writer in its managedFields, and have it leave dns-manager's objects alone",
    FindStalled: "`kubectl get wsdns -o wide` shows any that has stalled",
    FreeAddress: "free the address, or set workspacedns.dev/addresses to \"\" on the ConfigMap of that name and \
        restart the workspace's pods",
    FreePorts: "wait until ports have rested, or serve more workspaces from another sync-target namespace",
    GiveAddressUp: "set workspacedns.dev/addresses to \"\" on the ConfigMap of that name, and restart the workspace's \
        pods",
    InstallVcluster: "install one there, or remove the namespace's label",
    MatchZone: "see that the workspace's zone is the vcluster's cluster domain",
    RaiseQuota: "raise the ResourceQuota",
    Reconnect: "read its log, and let it reach the API server (see the chart value network.apiServerByPort)",
    RecreatePod: "delete it and create it again, since a pod's DNS settings cannot change",
    Isolate: "turn isolation on for it",
    RestoreService: "apply the chart again to restore it",
    RecreatePods: "recreate them, as `dns-manager restart` does, and if that does not help run `dns-manager doctor`",
    RecreateInVcluster: "recreate them inside the vcluster, as with `kubectl rollout restart`",
    RelabelOrDelete: "relabel or delete one",
    Remove: "remove it",
    RemoveServices: "remove Services labelled workspacedns.dev/name",
    RenameShare: "give the share another name, or remove it",
    RenameResource: "give the WorkspaceDNS that name",
    RestartManagers: "restart the manager's pods, or set the chart value admission.enabled to false",
    RestoreWebhook: "read the manager's log, and apply the chart again to restore its roles",
    Revert: "correct or revert the change",
    ReviewPolicies: "review or delete them",
    RunDoctor: "it needs its ConfigMap and a reply from the host's DNS, and `dns-manager doctor` says which",
    SeeReconciled: "see the Reconciled condition",
    SeeSwitched: "recreate them inside the vcluster, but first those that the Switched condition names",
    StartCoreDns: "turn CoreDNS on in the vcluster's values",
    SetPodNetwork: "set --pod-cidr (chart value network.podCIDRs)",
}
