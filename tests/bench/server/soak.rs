//! Half an hour of lookups while the mapping keeps changing: every answer is checked, and memory is watched.

use std::{
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use hickory_proto::rr::{
    RData,
    RecordType::{A, AAAA},
};

use super::{
    client::{ask, paced, popular},
    model_host::{ModelHost, address_of, scramble},
    start::{self, MappingFile},
};
use crate::{heading, row};

const MINUTES: u64 = 30;
const PORT: u16 = 5406;
const NAMESPACES: usize = 100;
/// How long after a write the mapping before it may still answer.
const LAG: Duration = Duration::from_secs(2);

/// For each namespace: how often it has been moved, and when last.
type Moves = [(u32, Instant); NAMESPACES];

fn text(moves: &Moves) -> String {
    moves.iter().enumerate().map(|(n, (version, _))| format!("n{n}: h{n}-{version}\n")).collect()
}

fn is_answered_rightly(seed: u32, moves: &Mutex<Moves>) -> bool {
    let namespace = scramble(("namespace", seed)) as usize % NAMESPACES;
    let service = popular(2000, seed);
    let (version, moved) = moves.lock().unwrap()[namespace];
    let oldest = version.saturating_sub((moved.elapsed() < LAG).into());
    let Ok(replies) = ask(PORT, &format!("svc-{service}.n{namespace}.svc.cluster.local."), [A, AAAA]) else {
        return false;
    };
    let newest = moves.lock().unwrap()[namespace].0;
    let address = |version| address_of(&format!("svc-{service}.h{namespace}-{version}.svc.cluster.local."));
    let answers = Vec::from_iter(replies.iter().flat_map(|reply| &reply.answers).map(|record| &record.data));
    replies.iter().all(|reply| reply.response_code.low() == 0)
        && (oldest..=newest).any(|version| answers == [&RData::A(address(version).into())])
}

pub(crate) fn run() {
    let host = ModelHost::start();
    let moves = Mutex::new([(0, Instant::now()); NAMESPACES]);
    let mapping = MappingFile::new(&text(&moves.lock().unwrap()));
    let server = start::server(&format!("{} {}", start::ours(PORT, host.address), mapping.flag()), PORT);
    let length = Duration::from_mins(MINUTES);
    let (checks, memory) = thread::scope(|scope| {
        scope.spawn(|| {
            for n in paced(10, length) {
                let mut moves = moves.lock().unwrap();
                let moved = &mut moves[n as usize % NAMESPACES];
                *moved = (moved.0 + 1, Instant::now());
                mapping.write(&text(&moves));
            }
        });
        let checks = scope.spawn(|| Vec::from_iter(paced(500, length).map(|n| is_answered_rightly(n, &moves))));
        let memory = (0..MINUTES / 5).map(|_| {
            thread::sleep(Duration::from_mins(5));
            format!("{:.1}", server.mebibytes("VmRSS"))
        });
        let memory = Vec::from_iter(memory);
        (checks.join().unwrap(), memory)
    });
    heading("Soak");
    row("Lookups wrong or lost", format!("{} of {}", checks.iter().filter(|right| !**right).count(), checks.len()));
    row("Resident memory every 5 minutes, MiB", memory.join(", "));
}
