//! Pods that look a name up all the time, and never retry.

use serde_json::{Value, json};

use crate::{Client, NODES, pod, until, within};

/// For each pod, from new ports, and as many again on sockets that it keeps.
const PER_SECOND: u32 = 25;

/// One or more such pods.
pub struct Prober(Vec<Client>);

/// What a [`Prober`] has seen so far.
#[derive(Clone, Debug, Default)]
pub struct Lookups {
    /// How many got an address.
    pub answered: u64,
    /// How many of those were asked on a kept socket.
    pub answered_on_kept: u64,
    /// A line for each lookup that got none.
    pub losses: Vec<String>,
    /// A line for each lookup whose reply was under way as kube-proxy deleted its flow. No server can prevent those.
    pub cuts: Vec<String>,
}

impl Lookups {
    /// Those that one prober's log shows. It must have a report.
    #[track_caller]
    pub fn in_log(log: &str) -> Self {
        let lines = |start: &str| Vec::from_iter(log.lines().filter(|line| line.starts_with(start)).map(str::to_owned));
        let reports = lines("answered");
        let report = Vec::from_iter(reports.last().unwrap().split(' '));
        Self {
            answered: report[1].parse().unwrap(),
            answered_on_kept: report[3].parse().unwrap(),
            losses: lines("loss"),
            cuts: lines("cut"),
        }
    }

    /// Those that came after `earlier`, a reading of the same pods.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            answered: self.answered - earlier.answered,
            answered_on_kept: self.answered_on_kept - earlier.answered_on_kept,
            losses: self.losses.iter().filter(|loss| !earlier.losses.contains(loss)).cloned().collect(),
            cuts: self.cuts.iter().filter(|cut| !earlier.cuts.contains(cut)).cloned().collect(),
        }
    }

    /// From the first loss to the last.
    pub fn outage_seconds(&self) -> f64 {
        let times = || self.losses.iter().map(|loss| loss.split(' ').nth(2).unwrap().parse::<f64>().unwrap());
        times().reduce(f64::max).zip(times().reduce(f64::min)).map_or(0.0, |(last, first)| last - first)
    }

    /// Asserts that none was lost, and that no more were cut than chance explains.
    #[track_caller]
    pub fn assert_none_lost(&self) {
        assert!(self.losses.is_empty(), "lost {self}: {:#?}", &self.losses[..self.losses.len().min(20)]);
        assert!(self.cuts.len() as u64 <= 2 + self.answered / 2000, "{self}: {:#?}", self.cuts);
    }
}

impl std::iter::Sum for Lookups {
    fn sum<I: Iterator<Item = Self>>(readings: I) -> Self {
        let mut all = Self::default();
        for lookups in readings {
            all.answered += lookups.answered;
            all.answered_on_kept += lookups.answered_on_kept;
            all.losses.extend(lookups.losses);
            all.cuts.extend(lookups.cuts);
        }
        all
    }
}

impl std::fmt::Display for Lookups {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let lost = self.losses.len() as u64;
        let lost_on_kept = self.losses.iter().filter(|loss| loss.contains("kept socket")).count() as u64;
        write!(f, "{lost} of {}", self.answered + lost)?;
        write!(f, " ({lost_on_kept} of {} on kept sockets)", self.answered_on_kept + lost_on_kept)?;
        write!(f, ", and {} cut by kube-proxy", self.cuts.len())
    }
}

impl Prober {
    /// The pod for a `SERVICE.NAMESPACE`, to change before [`Self::watch`].
    pub fn pod(namespace: &str, service: &str) -> Value {
        let mut pod = pod(namespace, "prober", &format!("exec prober {service}.svc.cluster.local. {PER_SECOND}"));
        pod["metadata"]["labels"] = json!({"app": "prober"});
        pod
    }

    /// Creates the pod, and waits until it has made its first lookups.
    #[track_caller]
    pub fn watch(pod: Value) -> Self {
        Self::start([pod])
    }

    /// One pod on each node, and so behind each mode of kube-proxy.
    #[track_caller]
    pub fn on_each_node(namespace: &str, service: &str) -> Self {
        Self::on_nodes(namespace, service, &NODES)
    }

    /// One pod on each of these nodes.
    #[track_caller]
    pub fn on_nodes(namespace: &str, service: &str, nodes: &[&str]) -> Self {
        Self::start(nodes.iter().map(|node| {
            let mut pod = Self::pod(namespace, service);
            pod["metadata"]["name"] = json!(format!("prober-{node}"));
            pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
            pod
        }))
    }

    #[track_caller]
    fn start(pods: impl IntoIterator<Item = Value>) -> Self {
        let prober = Self(pods.into_iter().map(Client::create).collect());
        prober.await_reports(1);
        prober
    }

    /// Each pod's log, once it has this many more reports, which come once a second.
    #[track_caller]
    fn await_reports(&self, more: usize) -> Vec<String> {
        let logs = || Vec::from_iter(self.0.iter().map(|pod| within(&pod.namespace).log(&pod.name)));
        let reports = |logs: &[String]| Vec::from_iter(logs.iter().map(|log| log.matches("answered").count()));
        let before = reports(&logs());
        until(|| reports(&logs()), |now| now.iter().zip(&before).all(|(now, before)| *now >= before + more));
        logs()
    }

    /// All up to now. It waits until a lookup that was just sent would have timed out.
    #[track_caller]
    pub fn lookups(&self) -> Lookups {
        self.await_reports(6).iter().map(|log| Lookups::in_log(log)).sum()
    }

    /// Asserts that it is still making lookups, and that none has ever failed.
    #[track_caller]
    pub fn assert_no_failure(&self) {
        self.lookups().assert_none_lost();
    }
}
