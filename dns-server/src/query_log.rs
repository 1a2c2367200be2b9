//! A workspace's log of queries by pod: one line of JSON for each, on standard output.

use std::{
    io::Write,
    net::IpAddr,
    sync::{LazyLock, mpsc},
    thread,
    time::{Duration, Instant},
};

use dns_mapping::{OutsideMode, QueryLog};
use hickory_proto::{
    op::{self, ResponseCode},
    rr::Name,
    serialize::binary::BinDecodable,
};
use k8s_openapi::jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use serde::Serialize;

use crate::{
    callers::{CallerTable, Identity},
    throttle::Throttle,
    wire::Reply,
};

const LINES_PER_SECOND: u32 = 200;
/// How long a line waits for its pod's name. With the rate, this bounds the lines that wait.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// How many lines of all workspaces may wait to be written.
const BACKLOG: usize = 4096;

#[derive(Serialize)]
struct Line {
    time: Timestamp,
    workspace: Option<String>,
    namespace: Option<String>,
    pod: Option<String>,
    client: IpAddr,
    name: String,
    /// After a search that we made for the pod: the name at which it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    found: Option<String>,
    #[serde(rename = "type")]
    kind: String,
    result: String,
    /// The outside name that the list lacks. For an ExternalName, that is its target.
    #[serde(skip_serializing_if = "Option::is_none")]
    unlisted: Option<String>,
    /// How many lines were left out before this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    suppressed: Option<u64>,
}

pub(crate) struct PodLog {
    pub(crate) level: QueryLog,
    pub(crate) workspace: Option<String>,
    throttle: Throttle,
    unlogged: Counter,
    waiting: Vec<(Instant, Line)>,
}

impl PodLog {
    pub(crate) fn new(unlogged: Counter) -> Self {
        let throttle = Throttle::new(LINES_PER_SECOND, Duration::from_secs(1));
        Self { level: QueryLog::None, workspace: None, throttle, unlogged, waiting: Vec::new() }
    }

    pub(crate) fn takes(&self, reply: &Reply) -> bool {
        match self.level {
            QueryLog::None => false,
            QueryLog::Denied => reply.encoded.unlisted.is_some(),
            QueryLog::All => true,
        }
    }

    /// Keeps a line for the next [`Self::flush`]. `question` is in wire format.
    pub(crate) fn record(&mut self, client: IpAddr, question: &[u8], reply: &Reply, now: Instant) {
        let Some(suppressed) = self.throttle.admit() else {
            self.unlogged.inc();
            return;
        };
        let Ok(query) = op::Query::from_bytes(question) else { return };
        let search_end = reply.encoded.search_end.as_ref();
        let line = Line {
            time: Timestamp::now(),
            workspace: self.workspace.clone(),
            namespace: None,
            pod: None,
            client,
            name: search_end.map_or_else(|| query.name.to_lowercase().to_ascii(), |end| end.typed.clone()),
            found: search_end.and_then(|end| Some(Name::from_bytes(&end.found).ok()?.to_ascii())),
            kind: query.query_type.to_string(),
            result: result_of(reply),
            unlisted: reply.encoded.unlisted.as_ref().map(|unlisted| unlisted.name.to_string()),
            suppressed: (suppressed > 0).then_some(suppressed),
        };
        self.waiting.push((now, line));
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Writes the lines whose senders are known. It must be called often while [`Self::is_waiting`].
    pub(crate) fn flush<Query>(&mut self, callers: &mut CallerTable<Query>, now: Instant) {
        for (since, mut line) in std::mem::take(&mut self.waiting) {
            match callers.identify(line.client, now) {
                Identity::NotYetKnown if now < since + LONGEST_WAIT => {
                    self.waiting.push((since, line));
                    continue;
                }
                Identity::Pod(pod) => {
                    line.namespace = Some(pod.namespace.clone());
                    line.pod = Some(pod.name.clone());
                }
                Identity::NotYetKnown | Identity::Nameless => {}
            }
            if WRITER.try_send(line).is_err() {
                self.unlogged.inc();
            }
        }
    }
}

fn result_of(reply: &Reply) -> String {
    let is_denied = reply.encoded.unlisted.as_ref().is_some_and(|unlisted| unlisted.mode == OutsideMode::Enforce);
    match reply.code() {
        _ if is_denied => "DENIED".into(),
        ResponseCode::NoError if !reply.encoded.has_answers() => "NODATA".into(),
        code => format!("{code:?}").to_uppercase(),
    }
}

/// The lines are written by a thread of their own, so that a slow reader of the log holds no query up.
static WRITER: LazyLock<mpsc::SyncSender<Line>> = LazyLock::new(|| {
    let (sender, lines) = mpsc::sync_channel::<Line>(BACKLOG);
    let write_all = move || {
        for json in lines.iter().filter_map(|line| serde_json::to_string(&line).ok()) {
            let _ = std::io::stdout().write_all((json + "\n").as_bytes());
        }
    };
    // Without the thread the receiver is dropped, and every line counts as left out.
    let _ = thread::Builder::new().name("query-log".into()).spawn(write_all);
    sender
});
