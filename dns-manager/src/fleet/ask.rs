//! Asks a nameserver's pods which mapping they hold. One that is cut off from the API server cannot tell us otherwise.

use std::time::Duration;

use daemon::{
    nameserver::Status,
    queue::{Next, Priority},
};
use dns_gate::WorkspaceId;
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;

use super::Fleet;
use crate::{
    model::{
        object::Kind,
        pod::PodRow,
        report::{ConfigMapVersion, Report, Reports},
    },
    plan,
    replica::ask::status_of,
};

/// Between two questions while nothing changes.
const INTERVAL: Duration = Duration::from_secs(30);

impl Fleet {
    pub(super) async fn ask(&self, id: &WorkspaceId) -> Next {
        let nameserver = self.replica.index.lock().snapshot_without_memory(id).nameserver;
        let pods = Vec::from_iter(nameserver.pods().filter(|pod| plan::can_be_asked(pod)));
        let configmap = if pods.is_empty() { None } else { nameserver.objects.get(Kind::ConfigMap) };
        let Some(before) = configmap else {
            self.reports.lock().remove(id);
            return Next::Idle;
        };
        let statuses = join_all(pods.iter().map(|pod| status_of(pod, id))).await;

        let index = self.replica.index.lock();
        let after = index.owned(Kind::ConfigMap, before.live.namespace(), before.live.name());
        let after = after.filter(|after| after.live.meta != before.live.meta);
        let published = Vec::from_iter([before].into_iter().chain(after).map(ConfigMapVersion::of));
        let old = self.reports.lock().get(id).cloned().unwrap_or_default();
        let report = |(pod, status): (&PodRow, Option<Status>)| {
            let last = old.get(&pod.name).cloned().unwrap_or_default();
            (pod.name.clone(), last.next(status.as_ref(), &published, Timestamp::now()))
        };
        let reports: Reports = pods.into_iter().zip(statuses).map(report).collect();
        let is_unsettled = reports.values().any(Report::is_unsettled);
        if reports != *old {
            self.reports.lock().insert(id.clone(), reports.into());
            self.reconciles.push(id.clone(), index.priority(id));
        }
        if is_unsettled { Next::Retry } else { Next::After(INTERVAL, Priority::Bulk) }
    }
}
