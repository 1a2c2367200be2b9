//! A leader that dies or freezes in the middle of a rollout.

use std::{
    collections::{BTreeSet, HashMap},
    process::Command,
    time::Duration,
};

use crate::*;

const WORKSPACES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
/// How many of them may upgrade at a time.
pub const ROLLOUT_LIMIT: usize = 2;

/// What happens to the leader.
#[derive(Clone, Copy, Debug)]
pub enum LeaderFault {
    /// SIGKILL.
    Killed,
    /// SIGSTOP, and SIGCONT after this long or once another leads, whichever is later.
    Frozen(Duration),
}

/// What every version of the Deployments and of one ConfigMap showed.
#[derive(Debug, PartialEq)]
pub struct RolloutRecord {
    /// The most workspaces that had the new image and still an old pod.
    pub most_at_once: usize,
    /// The writes that took an image or a mapping entry back.
    pub undone: usize,
}

/// A line for each version of the objects, in order.
struct History(tempfile::NamedTempFile, Running);

impl History {
    fn record(release: &Release, objects: &str, fields: &str) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["-n", &release.home, "get", "--watch"]).args(objects.split(' '));
        kubectl.arg(format!("-o=jsonpath={fields}{{\"\\n\"}}")).stdout(file.reopen().unwrap());
        Self(file, Running(kubectl.spawn().unwrap()))
    }

    fn end(mut self) -> String {
        assert!(self.1.0.try_wait().unwrap().is_none(), "the watch ended early");
        std::fs::read_to_string(&self.0).unwrap()
    }
}

/// Rolls a new image out, and strikes the leader once the first workspaces have it.
pub fn strike_leader(name: &str, fault: LeaderFault) -> RolloutRecord {
    let values =
        json!({"maxConcurrentRollouts": ROLLOUT_LIMIT, "rolloutSoakSeconds": 8, "nameserver": {"lameDuckSeconds": 0}});
    let release = Release::install(name, values);
    let namespaces = WORKSPACES.map(|workspace| release.join(workspace, "shop"));
    WORKSPACES
        .iter()
        .zip(&namespaces)
        .for_each(|(workspace, namespace)| drop(release.await_gate(workspace, namespace)));
    let fields = "{.metadata.name} {.spec.template.spec.containers[0].image} \
        {.metadata.generation}={.status.observedGeneration} {.status.replicas}={.status.updatedReplicas}";
    let deployments = History::record(&release, "deployments -l app.kubernetes.io/managed-by=dns-manager", fields);
    let mappings = History::record(&release, "configmap nameserver-a", "{.data.later}");

    release.upgrade(json!({"nameserver": {"image": image("-next")}}));
    until(|| release.rollout_reasons(), |reasons| reasons.contains(&"Waiting".into()));
    let leader = release.kubectl().get(&format!("pod {}", release.leader()));
    signal(&leader, if matches!(fault, LeaderFault::Killed) { "KILL" } else { "STOP" });
    let struck = std::time::Instant::now();
    // A frozen leader wakes up without knowing of this.
    release.await_gate("a", &release.join("a", "later"));
    if let LeaderFault::Frozen(time) = fault {
        std::thread::sleep(time.saturating_sub(struck.elapsed()));
        signal(&leader, "CONT");
    }
    WORKSPACES.iter().for_each(|workspace| release.await_image(workspace, &image("-next")));
    becomes(["Current"; 6], || release.rollout_reasons());
    release.await_managers();

    let mut record = read_rollout(&deployments.end());
    let mappings = mappings.end();
    assert!(mappings.contains("later"), "{mappings}");
    record.undone += mappings.lines().skip_while(|entry| entry.is_empty()).filter(|entry| entry.is_empty()).count();
    record
}

fn read_rollout(history: &str) -> RolloutRecord {
    let mut record = RolloutRecord { most_at_once: 0, undone: 0 };
    let mut is_new = HashMap::new();
    let mut upgrading = BTreeSet::new();
    for line in history.lines() {
        let [name, used, generations, pods] = Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
        let agree = |pair: &str| pair.split_once('=').is_some_and(|(left, right)| left == right);
        match (is_new.insert(name, used == image("-next")).unwrap_or_default(), used == image("-next")) {
            (false, true) => _ = upgrading.insert(name),
            (true, false) => record.undone += 1,
            _ if agree(generations) && agree(pods) => _ = upgrading.remove(name),
            _ => {}
        }
        record.most_at_once = record.most_at_once.max(upgrading.len());
    }
    record
}
