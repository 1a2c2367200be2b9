//! The webhook's certificates.
//!
//! The API server trusts three self-signed ones: the previous, the current and the next. Each is trusted for a whole
//! period before it is served and for one after, so replicas may switch in any order and rotation has no gap.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret},
    jiff::{Timestamp, tz::TimeZone},
};
use rcgen::{CertificateParams, DnType, KeyPair, date_time_ymd};
use tokio_rustls::rustls::{
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

use super::{
    labels, names,
    object::{Desired, Live},
};

/// Far past the longest rotation period, so that a manager that was down for months still serves.
const VALID_YEARS: i32 = 5;

#[expect(deprecated, reason = "kube's client uses ring too, and one crypto library is enough")]
pub(crate) fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// A certificate and its key, in PEM.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    certificate: String,
    key: String,
}

impl Identity {
    fn issue(sync_target: &str, now: Timestamp) -> anyhow::Result<Self> {
        let mut params = CertificateParams::new([format!("{}.{sync_target}.svc", names::MANAGER)])?;
        params.distinguished_name.push(DnType::CommonName, names::MANAGER);
        let year = i32::from(now.to_zoned(TimeZone::UTC).year());
        params.not_before = date_time_ymd(year - 1, 1, 1);
        params.not_after = date_time_ymd(year + VALID_YEARS, 1, 1);
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    pub(crate) fn load(&self) -> anyhow::Result<CertifiedKey> {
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
    pub(crate) fn issue(sync_target: &str, served: Option<Identity>, now: Timestamp) -> anyhow::Result<Self> {
        let current = served.map_or_else(|| Identity::issue(sync_target, now), Ok)?;
        Ok(Self { previous: String::new(), current, next: Identity::issue(sync_target, now)?, rotated: now })
    }

    pub(crate) fn rotate(self, sync_target: &str, now: Timestamp) -> anyhow::Result<Self> {
        Ok(Self { previous: self.current.certificate, ..Self::issue(sync_target, Some(self.next), now)? })
    }

    pub(crate) fn age(&self, now: Timestamp) -> Duration {
        Duration::try_from(now.duration_since(self.rotated)).unwrap_or_default()
    }

    pub(crate) fn bundle(&self) -> ByteString {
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
        let current = identity("tls.crt", "tls.key")?;
        let next = identity("next.crt", "next.key")?;
        Some(Self {
            previous: text("previous.crt").unwrap_or_default(),
            current,
            next,
            rotated: secret.annotation(labels::ROTATED)?.parse().ok()?,
        })
    }

    pub(crate) fn secret(&self, sync_target: &str) -> Desired {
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
            .map(|(name, text)| (name.to_owned(), ByteString(text.clone().into())))
            .collect();
        Desired::new(sync_target, names::WEBHOOK_SECRET, &Secret { data: Some(data), ..Secret::default() })
            .annotate(labels::ROTATED, self.rotated.to_string())
    }
}

/// The certificates that a MutatingWebhookConfiguration trusts.
pub(crate) fn trusted_by(configuration: &Live) -> Vec<u8> {
    let webhooks = configuration.parse::<MutatingWebhookConfiguration>().and_then(|parsed| parsed.webhooks);
    webhooks.into_iter().flatten().next().and_then(|webhook| webhook.client_config.ca_bundle).unwrap_or_default().0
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
