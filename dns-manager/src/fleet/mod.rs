//! The leader's care of the nameservers. It decides nothing: it carries out plans, and remembers what they ask it to.

mod ask;
mod carry_out;
mod census;
mod notices;
mod pools;
mod publish;
mod reconcile;
mod rewrites;
mod use_check;

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use daemon::{
    process::one_line,
    queue::{Priority, Queue},
};
use dns_gate::WorkspaceId;
use k8s_openapi::jiff::Timestamp;
use kube::{ResourceExt, api::ListParams};
use parking_lot::Mutex;
use tracing::warn;

use crate::{
    index::Task,
    model::{
        labels,
        notices::Told,
        object::Kind,
        owner::Owner,
        pool::{Pool, PoolNotes},
        report::Reports,
        rollout::Rollout,
        undone::Rewrites,
    },
    plan,
    replica::Replica,
};

/// How many nameservers are asked at a time. One that is out of reach takes a second.
const CONCURRENT_QUESTIONS: usize = 64;
const CONCURRENT_POOLS: usize = 4;
const CONCURRENT_NOTICES: usize = 4;

/// It lasts for as long as this replica leads.
pub(crate) struct Fleet {
    replica: Arc<Replica>,
    leading_since: Timestamp,
    pub(crate) reconciles: Queue<WorkspaceId>,
    pub(crate) pools: Queue<Pool>,
    /// The namespaces that cannot join a workspace, and should be told so.
    pub(crate) broken_namespaces: Queue<String>,
    /// The workspaces whose pods are asked which mapping they hold.
    questions: Queue<WorkspaceId>,
    /// The workspaces whose member namespaces may need to be told of a fault.
    notices: Queue<WorkspaceId>,
    told: Mutex<HashMap<WorkspaceId, Told>>,
    rollout: Mutex<Rollout>,
    pool_rollout: Mutex<Rollout>,
    pool_notes: Mutex<HashMap<Pool, PoolNotes>>,
    reports: Mutex<HashMap<WorkspaceId, Arc<Reports>>>,
    rewrites: Mutex<HashMap<WorkspaceId, Rewrites>>,
    serving_since: Mutex<HashMap<WorkspaceId, Timestamp>>,
    undeclared_since: Mutex<HashMap<WorkspaceId, Timestamp>>,
}

impl Fleet {
    /// Takes over from the last leader.
    pub(crate) async fn take_over(replica: Arc<Replica>) -> Self {
        let flags = &replica.flags;
        let reconciles = Queue::default();
        let mut all = turns(&replica, Kind::Deployment).await;
        all.extend(turns(&replica, Kind::ConfigMap).await);
        let (pool_turns, turns): (_, BTreeSet<_>) = all.into_iter().partition(|owner| matches!(owner, Owner::Pool(_)));
        for owner in &turns {
            if let Owner::Workspace(id) = owner {
                reconciles.push(id.clone(), Priority::Bulk);
            }
        }
        let revision = plan::rollout::revision(&flags.nameserver);
        Self {
            rollout: Rollout::new(revision, flags.max_concurrent_rollouts.into(), turns).into(),
            pool_rollout: Rollout::new(plan::rollout::pool_revision(&flags.nameserver), 1, pool_turns).into(),
            pool_notes: Mutex::default(),
            pools: Queue::default(),
            replica,
            leading_since: Timestamp::now(),
            reconciles,
            broken_namespaces: Queue::default(),
            questions: Queue::default(),
            notices: Queue::default(),
            told: Mutex::default(),
            reports: Mutex::default(),
            rewrites: Mutex::default(),
            serving_since: Mutex::default(),
            undeclared_since: Mutex::default(),
        }
    }

    pub(crate) async fn run(&self) -> Infallible {
        let replica = &self.replica;
        let reconcile =
            async |id: &WorkspaceId| replica.measured(Task::Workspace(id.clone()), self.reconcile(id)).await;
        let report = async |name: &String| {
            replica.measured(Task::ReportNamespace(name.clone()), self.report_namespace(name)).await
        };
        let pool = async |pool: &Pool| replica.measured(Task::Pool(*pool), self.reconcile_pool(*pool)).await;
        tokio::select! {
            never = self.pools.run(CONCURRENT_POOLS, pool) => never,
            never = self.reconciles.run(replica.flags.concurrency.into(), reconcile) => never,
            never = self.broken_namespaces.run(1, report) => never,
            never = self.notices.run(CONCURRENT_NOTICES, async |id| self.tell_members(id).await) => never,
            never = self.questions.run(CONCURRENT_QUESTIONS, async |id| self.ask(id).await) => never,
        }
    }

    pub(crate) fn queued(&self) -> usize {
        self.reconciles.waiting() + self.pools.waiting() + self.broken_namespaces.waiting() + self.questions.waiting()
    }
}

/// Who has a turn in the rollout. This asks the API server, since our watch may lack the last leader's last writes.
async fn turns(replica: &Replica, kind: Kind) -> BTreeSet<Owner> {
    let api = kind.api(&replica.client, &replica.sync_target.namespace);
    loop {
        match api.list_metadata(&ListParams::default().labels(labels::UPGRADING)).await {
            Ok(found) => {
                let workspaces = found.iter().filter_map(|object| object.labels().get(labels::WORKSPACE));
                let pools = found.iter().filter_map(|object| Pool::named(&object.name_any()));
                return workspaces
                    .map(|id| Owner::Workspace(WorkspaceId::stored(id)))
                    .chain(pools.map(Owner::Pool))
                    .collect();
            }
            Err(error) => warn!(kind = kind.name(), error = one_line(&error), "cannot list who is upgrading"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
