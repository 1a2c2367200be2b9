//! The webhook's certificates.
//!
//! The API server trusts three self-signed ones: the previous, the current and the next. Each is trusted for a whole
//! period before it is served and for one after, so replicas may switch in any order and rotation has no gap.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::{
    ByteString,
    api::core::v1::Secret,
    jiff::{Timestamp, tz::TimeZone},
};
use parking_lot::Mutex;
use rcgen::{CertificateParams, DnType, KeyPair, date_time_ymd};
use serde_json::json;
use tokio_rustls::rustls::{
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::SECRET;
use crate::{
    labels,
    object::{Desired, Kind, Live},
};

/// Far past the longest rotation period, so that a manager that was down for months still serves.
const VALID_YEARS: i32 = 5;

#[expect(deprecated, reason = "kube's client uses ring too, and one crypto library is enough")]
pub(super) fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// A certificate and its key, in PEM.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    certificate: String,
    key: String,
}

impl Identity {
    fn issue(home: &str, now: Timestamp) -> anyhow::Result<Self> {
        let mut params = CertificateParams::new([format!("{}.{home}.svc", labels::MANAGER_NAME)])?;
        params.distinguished_name.push(DnType::CommonName, labels::MANAGER_NAME);
        let year = i32::from(now.to_zoned(TimeZone::UTC).year());
        (params.not_before, params.not_after) =
            (date_time_ymd(year - 1, 1, 1), date_time_ymd(year + VALID_YEARS, 1, 1));
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    fn load(&self) -> anyhow::Result<CertifiedKey> {
        let chain = vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?];
        Ok(CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(self.key.as_bytes())?, &provider())?)
    }

    pub(crate) fn is_in(&self, bundle: &[u8]) -> bool {
        String::from_utf8_lossy(bundle).contains(&self.certificate)
    }
}

/// What the Secret holds.
#[derive(Clone, Debug)]
pub(crate) struct Certificates {
    previous: String,
    pub(crate) current: Identity,
    next: Identity,
    rotated: Timestamp,
}

impl Certificates {
    /// Starts from `served` if there is one, so that losing the Secret causes no gap either.
    pub(super) fn issue(home: &str, served: Option<Identity>, now: Timestamp) -> anyhow::Result<Self> {
        let current = served.map_or_else(|| Identity::issue(home, now), Ok)?;
        Ok(Self { previous: String::new(), current, next: Identity::issue(home, now)?, rotated: now })
    }

    pub(super) fn rotate(self, home: &str, now: Timestamp) -> anyhow::Result<Self> {
        Ok(Self { previous: self.current.certificate, ..Self::issue(home, Some(self.next), now)? })
    }

    pub(crate) fn age(&self, now: Timestamp) -> Duration {
        Duration::try_from(now.duration_since(self.rotated)).unwrap_or_default()
    }

    pub(super) fn bundle(&self) -> ByteString {
        ByteString([self.previous.as_str(), &self.current.certificate, &self.next.certificate].concat().into())
    }

    /// `None` unless the Secret is whole and its keys work.
    pub(crate) fn read(secret: &Live) -> Option<Self> {
        let mut data = secret.parse::<Secret>()?.data?;
        let mut text = |key| String::from_utf8(data.remove(key)?.0).ok();
        let mut identity = |certificate, key| {
            Some(Identity { certificate: text(certificate)?, key: text(key)? })
                .filter(|identity| identity.load().is_ok())
        };
        let (current, next) = (identity("tls.crt", "tls.key")?, identity("next.crt", "next.key")?);
        Some(Self {
            previous: text("previous.crt").unwrap_or_default(),
            current,
            next,
            rotated: secret.annotation(labels::ROTATED)?.parse().ok()?,
        })
    }

    pub(super) fn secret(&self, home: &str) -> Desired {
        let files = [
            ("previous.crt", &self.previous),
            ("tls.crt", &self.current.certificate),
            ("tls.key", &self.current.key),
            ("next.crt", &self.next.certificate),
            ("next.key", &self.next.key),
        ];
        let data: BTreeMap<_, _> = files
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| (name, ByteString(text.clone().into())))
            .collect();
        Desired::new(Kind::Secret, home, SECRET, json!({"data": data}))
            .annotate(labels::ROTATED, self.rotated.to_string())
    }
}

/// The certificate that this replica presents.
#[derive(Debug, Default)]
pub(crate) struct Served(Mutex<Option<(Identity, Arc<CertifiedKey>)>>);

impl Served {
    pub(crate) fn current(&self) -> Option<Identity> {
        self.0.lock().as_ref().map(|(identity, _)| identity.clone())
    }

    pub(super) fn set(&self, identity: &Identity) -> anyhow::Result<()> {
        *self.0.lock() = Some((identity.clone(), identity.load()?.into()));
        Ok(())
    }
}

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.lock().as_ref().map(|(_, key)| key.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_bundles_around_a_rotation_trust_both_served_certificates() {
        let before = Certificates::issue("home", None, Timestamp::now()).unwrap();
        let after = before.clone().rotate("home", Timestamp::now()).unwrap();
        assert_ne!(before.current, after.current);
        assert!(
            [&before, &after]
                .iter()
                .all(|side| before.current.is_in(&side.bundle().0) && after.current.is_in(&side.bundle().0))
        );
        assert!(!before.current.is_in(&after.rotate("home", Timestamp::now()).unwrap().bundle().0));
    }
}
