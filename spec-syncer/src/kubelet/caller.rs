//! Who calls, and whether they may. The workspace's API server decides, as it does for a kubelet.

use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};

use crate::names::NODE;

/// The user that a verified client certificate stands for.
pub(super) fn of_certificate(der: &[u8]) -> Option<UserInfo> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let name = certificate.subject().iter_common_name().last()?.as_str().ok()?;
    let groups = certificate.subject().iter_organization().filter_map(|group| group.as_str().ok());
    let groups = groups.chain(["system:authenticated"]).map(str::to_owned).collect();
    Some(UserInfo { username: Some(name.to_owned()), groups: Some(groups), ..UserInfo::default() })
}

pub(super) async fn of_token(workspace: &Client, token: &str) -> kube::Result<Option<UserInfo>> {
    let review =
        TokenReview { spec: TokenReviewSpec { token: Some(token.into()), audiences: None }, ..Default::default() };
    let status = Api::all(workspace.clone()).create(&PostParams::default(), &review).await?.status;
    Ok(status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user))
}

pub(super) async fn may(workspace: &Client, user: UserInfo, verb: &str) -> kube::Result<bool> {
    let attributes = ResourceAttributes {
        verb: Some(verb.into()),
        resource: Some("nodes".into()),
        subresource: Some("proxy".into()),
        name: Some(NODE.into()),
        ..ResourceAttributes::default()
    };
    let spec = SubjectAccessReviewSpec {
        resource_attributes: Some(attributes),
        user: user.username,
        groups: user.groups,
        uid: user.uid,
        extra: user.extra,
        non_resource_attributes: None,
    };
    let review = SubjectAccessReview { spec, ..Default::default() };
    let status = Api::all(workspace.clone()).create(&PostParams::default(), &review).await?.status;
    Ok(status.is_some_and(|status| status.allowed))
}
