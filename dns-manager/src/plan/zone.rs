//! A change of the workspace's zone. A pod's search path cannot change, so the old zone is served while a pod has it.

use std::{collections::BTreeSet, time::Duration};

use dns_mapping::Zone;
use dns_record::Record;
use k8s_openapi::jiff::Timestamp;

use super::time::remaining;
use crate::model::census::Census;

/// A pod that was admitted just before the nameserver confirmed the new zone may still be on its way to being stored.
const IN_ADMISSION: Duration = Duration::from_secs(35);
/// Pods are not watched for this, so we look again: soon after the change, and seldom once it is old.
const RECHECKS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(300)];

/// The zones that are served beside the present one.
#[derive(Debug, Default, PartialEq)]
pub(super) struct FormerZones {
    pub(super) zones: BTreeSet<Zone>,
    /// The last time at which new pods were known to be given one of them.
    pub(super) last_given: Option<Timestamp>,
    /// Whether they can be judged only with a census. Until then all stay.
    pub(super) needs_census: bool,
    pub(super) recheck: Option<Duration>,
}

/// `is_given` says whether new pods get the `wanted` zone yet.
pub(super) fn former_zones(
    wanted: &Zone,
    record: &Record,
    is_given: bool,
    census: Option<&Census>,
    now: Timestamp,
) -> FormerZones {
    let served =
        record.parsed_settings().into_iter().flat_map(|settings| settings.former_zones.iter().chain([&settings.zone]));
    let mut zones = BTreeSet::from_iter(served.filter(|zone| *zone != wanted).cloned());
    if zones.is_empty() || !is_given {
        return FormerZones { zones, ..FormerZones::default() };
    }
    let last_given = record.zone_since.unwrap_or(now);
    if let Some(census) = census
        && remaining(IN_ADMISSION, last_given, now).is_none()
    {
        zones.retain(|zone| census.pod_by_zone.contains_key(zone));
    }
    if zones.is_empty() {
        return FormerZones::default();
    }
    let age = Duration::try_from(now.duration_since(last_given)).unwrap_or_default();
    let [soonest, latest] = RECHECKS;
    let recheck = Some((age / 4).clamp(soonest, latest));
    FormerZones { zones, last_given: Some(last_given), needs_census: census.is_none(), recheck }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_former_zone_is_looked_at_less_often_as_it_ages() {
        let record = Record {
            settings: Some(dns_mapping::Settings::default().into()),
            zone_since: Some(Timestamp::UNIX_EPOCH),
            ..Record::default()
        };
        for (age, recheck) in [(1, 5), (100, 25), (9999, 300)] {
            let former =
                former_zones(&"new".parse().unwrap(), &record, true, None, Timestamp::from_second(age).unwrap());
            assert_eq!(former.recheck, Some(Duration::from_secs(recheck)));
        }
    }
}
