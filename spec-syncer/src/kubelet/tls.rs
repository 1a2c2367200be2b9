//! The kubelet port's side of TLS. A client's certificate must come from the workspace's own authority.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig,
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
};

use crate::{
    names::NODE,
    skim::{self, shape},
};

/// A certificate chain and its key, in PEM.
#[derive(Clone)]
pub(super) struct Identity(Vec<u8>, Vec<u8>);

impl Identity {
    /// An API server checks a kubelet's certificate only if it is given an authority for that.
    pub(super) fn self_signed() -> anyhow::Result<Self> {
        let issued = rcgen::generate_simple_self_signed([NODE.to_owned()])?;
        Ok(Self(issued.cert.pem().into(), issued.signing_key.serialize_pem().into()))
    }

    pub(super) fn read(folder: &Path) -> anyhow::Result<Self> {
        let read = |name| {
            std::fs::read(folder.join(name)).with_context(|| format!("cannot read {name} in {}", folder.display()))
        };
        Ok(Self(read("tls.crt")?, read("tls.key")?))
    }
}

/// The authorities whose client certificates the workspace's API server accepts, in PEM.
pub(super) async fn client_authorities(workspace: &Client) -> kube::Result<String> {
    let api = Api::<ConfigMap>::namespaced(skim::client(workspace, &shape::CLIENT_AUTHORITIES), "kube-system");
    let published = api.get_opt("extension-apiserver-authentication").await?;
    Ok(published.and_then(|configmap| configmap.data?.remove("client-ca-file")).unwrap_or_default())
}

#[expect(deprecated, reason = "kube's client uses ring too, and one crypto library is enough")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// A client may also come without a certificate, and show a token.
pub(super) fn acceptor(Identity(chain, key): &Identity, authorities: &str) -> anyhow::Result<TlsAcceptor> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
    let verifier = if roots.is_empty() {
        WebPkiClientVerifier::no_client_auth()
    } else {
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).allow_unauthenticated().build()?
    };
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
    let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config =
        config.with_client_cert_verifier(verifier).with_single_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?;
    Ok(Arc::new(config).into())
}
