//! What a nameserver's pods have said about the mapping that they hold.

use std::{collections::HashMap, sync::Arc};

use daemon::nameserver::Status;
use dns_mapping::{Mapping, Settings};
use dns_record::MappingData;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{
    names::API_SERVER,
    object::{Owned, record_of},
    server::parse_live,
};

/// A watch that lags or reconnects catches up well within this.
const GRACE: SignedDuration = SignedDuration::from_secs(10);

/// One version of the ConfigMap.
pub(crate) struct ConfigMapVersion {
    version: Option<String>,
    digest: String,
    settings: Option<Arc<Settings>>,
    namespaces: Arc<MappingData>,
}

impl ConfigMapVersion {
    pub(crate) fn of(configmap: &Owned) -> Self {
        let record = record_of(Some(configmap));
        let mut namespaces = record.own_entries();
        namespaces.retain(|name, _| !name.contains('.') || name == API_SERVER);
        Self {
            version: configmap.live.meta.resource_version.clone(),
            namespaces: namespaces.into(),
            settings: record.parsed_settings().cloned().map(Arc::new),
            digest: Mapping::parse(&record.entries).0.digest(),
        }
    }

    /// Whether a pod says that it serves this mapping with these settings.
    pub(crate) fn is_held_by(&self, status: &Status) -> bool {
        let has_settings =
            self.settings.is_none() || self.settings.as_deref() == parse_live(status.settings.as_deref()).as_ref();
        status.mapping_digest.as_ref() == Some(&self.digest) && has_settings
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// It holds another mapping, or other settings, than the published ones.
    OldMapping,
    /// It holds the published one, but would miss a change.
    CutOff,
    /// The manager cannot ask it.
    Unreachable,
}

/// What is known of one pod. Pods that hold the same version share its parts, since a fleet has many such reports.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Report {
    /// The ConfigMap's version when the pod was last asked.
    pub(crate) asked_at_version: Option<String>,
    /// Of the last published mapping that it was seen to hold, the entries that can be a member's anchor.
    pub(crate) namespaces: Arc<MappingData>,
    /// The settings that the pod last said it serves.
    pub(crate) settings: Option<Arc<Settings>>,
    /// For a pool's pod: the port on which it last said that it serves the workspace.
    pub(crate) port: Option<u16>,
    /// The latest fault, and since when the pod has had one of any kind.
    pub(crate) fault: Option<(Fault, Timestamp)>,
    /// Whether it has had one for longer than a passing lag would explain.
    pub(crate) lasting: bool,
}

/// By pod name.
pub(crate) type Reports = HashMap<String, Report>;

impl Report {
    /// Takes in a pod's reply, or that there was none.
    ///
    /// `published` has the versions from before and after the question. A mapping that keeps changing might never match
    /// just one.
    pub(crate) fn next(&self, status: Option<&Status>, published: &[ConfigMapVersion], now: Timestamp) -> Self {
        let held = status.and_then(|status| published.iter().rfind(|published| published.is_held_by(status)));
        let as_reported = || parse_live(status?.settings.as_deref()).map(Arc::new);
        let settings = held.and_then(|held| held.settings.clone()).or_else(as_reported);
        let fault = match (status, held) {
            // One lost reply must not make us trust a pod that we know to be behind.
            (None, _) if matches!(self.fault, Some((Fault::OldMapping, _))) => Some(Fault::OldMapping),
            (None, _) => Some(Fault::Unreachable),
            (Some(_), None) => Some(Fault::OldMapping),
            (Some(status), Some(_)) => status.is_cut_off().then_some(Fault::CutOff),
        };
        let since = self.fault.map_or(now, |(_, since)| since);
        Self {
            asked_at_version: held.or(published.last()).and_then(|published| published.version.clone()),
            namespaces: held.map_or(&self.namespaces, |held| &held.namespaces).clone(),
            settings: if settings.is_none() && fault == Some(Fault::OldMapping) {
                self.settings.clone()
            } else {
                settings
            },
            port: status.and_then(|status| status.port),
            fault: fault.map(|fault| (fault, since)),
            lasting: fault.is_some() && now.duration_since(since) >= GRACE,
        }
    }

    /// Whether the pod may be about to catch up, or to be found at fault.
    pub(crate) fn is_unsettled(&self) -> bool {
        self.fault.is_some_and(|(fault, _)| fault != Fault::Unreachable || !self.lasting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_is_behind_stays_so_when_it_stops_replying() {
        let now = Timestamp::UNIX_EPOCH;
        let behind = Report::default().next(Some(&Status::default()), &[], now);
        assert_eq!(behind.next(None, &[], now).fault, Some((Fault::OldMapping, now)));
    }
}
