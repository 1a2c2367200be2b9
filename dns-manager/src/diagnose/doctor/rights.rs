//! Checks of rights: the manager's or, before there is one, ours to install it.

use std::collections::BTreeSet;

use daemon::access;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::ServiceAccount,
};
use kube::api::PostParams;

use crate::{
    diagnose::{Cluster, finding::Finding},
    model::{
        flags::{Feature, Flags},
        names::ISOLATION_POLICY,
        object::Kind,
        problem::Reason,
    },
};

/// In place of a namespace.
const EVERYWHERE: &str = "";
const MAINTAIN: &[&str] = &["watch", "create", "update", "delete"];

/// `account` is the manager's ServiceAccount.
pub(super) async fn check(cluster: &Cluster, flags: &Flags, account: Option<&str>) -> anyhow::Result<Finding> {
    if let Some(account) = account
        && is_gone(cluster, account).await
    {
        let fault = format!("the manager's ServiceAccount {}/{account} does not exist", cluster.sync_target);
        let remedy = "apply the chart again to restore it, and restart the manager's pods for their new tokens";
        return Ok(Finding::error(Reason::MissingRights, fault, remedy));
    }
    let (who, needed, remedy) = match account {
        Some(_) => ("the manager", to_run(flags, &cluster.sync_target), "upgrade the chart to restore its roles"),
        None => ("this kubeconfig", to_install(&cluster.sync_target), "install as a cluster administrator"),
    };
    let mut missing = BTreeSet::new();
    for right in needed {
        if !is_allowed(cluster, account, right.clone()).await? {
            missing.insert(format!("{} {}", right.verb.unwrap_or_default(), right.resource.unwrap_or_default()));
        }
    }
    Ok(if missing.is_empty() {
        Finding::ok("Rights", format!("{who} has the rights that it needs"))
    } else {
        Finding::error(Reason::MissingRights, format!("{who} may not"), remedy).about(missing)
    })
}

/// A review allows an account's name whether or not the account exists.
async fn is_gone(cluster: &Cluster, account: &str) -> bool {
    matches!(cluster.within::<ServiceAccount>(&cluster.sync_target).get_metadata_opt(account).await, Ok(None))
}

fn to_run(flags: &Flags, sync_target: &str) -> Vec<ResourceAttributes> {
    let owned = Kind::NAMESERVER.iter().chain([&Kind::WorkspaceDNS]).map(|kind| kind.resource());
    let mut needed: Vec<_> =
        owned.map(|resource| rights(MAINTAIN, &resource.group, &resource.plural, sync_target)).collect();
    needed.extend([
        rights(&["watch"], "", "namespaces", EVERYWHERE),
        rights(&["watch"], "", "services", EVERYWHERE),
        rights(&["watch"], "discovery.k8s.io", "endpointslices", EVERYWHERE),
        rights(if flags.admission.enabled { &["watch", "patch"] } else { &["watch"] }, "", "pods", EVERYWHERE),
        rights(&["watch"], "", "nodes", EVERYWHERE),
        rights(&["create"], "coordination.k8s.io", "leases", sync_target),
    ]);
    if flags.network.companion_policies {
        needed.push(rights(MAINTAIN, "networking.k8s.io", "networkpolicies", EVERYWHERE));
    }
    if flags.enables(Feature::Isolation) {
        needed.push(rights(&["watch", "create"], "networking.k8s.io", "networkpolicies", EVERYWHERE));
        let mut on_its_own = rights(&["update", "delete"], "networking.k8s.io", "networkpolicies", EVERYWHERE);
        for right in &mut on_its_own {
            right.name = Some(ISOLATION_POLICY.into());
        }
        needed.push(on_its_own);
    }
    if flags.admission.enabled {
        needed.push(rights(&["get"], "batch", "jobs", EVERYWHERE));
        needed.push(rights(&["get"], "apps", "replicasets", EVERYWHERE));
    }
    needed.concat()
}

fn to_install(sync_target: &str) -> Vec<ResourceAttributes> {
    [
        rights(&["create"], "apiextensions.k8s.io", "customresourcedefinitions", EVERYWHERE),
        rights(&["create"], "rbac.authorization.k8s.io", "clusterroles", EVERYWHERE),
        rights(&["create"], "rbac.authorization.k8s.io", "clusterrolebindings", EVERYWHERE),
        rights(&["create"], "apps", "deployments", sync_target),
    ]
    .concat()
}

fn rights(verbs: &[&str], group: &str, resource: &str, namespace: &str) -> Vec<ResourceAttributes> {
    let right = |verb: &&str| ResourceAttributes {
        verb: Some((*verb).into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        namespace: Some(namespace.into()),
        ..ResourceAttributes::default()
    };
    verbs.iter().map(right).collect()
}

async fn is_allowed(cluster: &Cluster, account: Option<&str>, right: ResourceAttributes) -> kube::Result<bool> {
    let Some(account) = account else { return Ok(access::may(&cluster.client, right).await? == Some(true)) };
    let user = Some(format!("system:serviceaccount:{}:{account}", cluster.sync_target));
    // A review adds no groups by itself, and a right may have been given to one of the account's.
    let of_namespace = format!("system:serviceaccounts:{}", cluster.sync_target);
    let groups = Some(vec!["system:authenticated".into(), "system:serviceaccounts".into(), of_namespace]);
    let spec = SubjectAccessReviewSpec { user, groups, resource_attributes: Some(right), ..Default::default() };
    let review = SubjectAccessReview { spec, ..Default::default() };
    let status = cluster.all().create(&PostParams::default(), &review).await?.status;
    Ok(status.is_some_and(|status| status.allowed))
}
