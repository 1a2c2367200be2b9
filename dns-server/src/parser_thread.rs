//! Runs the reading and parsing of a mapping off the other threads, and tells when that work hangs.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::{JoinError, spawn_blocking};

/// A job that lasts this long counts as hung. Parsing a mapping is meant to take a small part of it.
const LONGEST_JOB: Duration = Duration::from_secs(30);

/// The thread is given one job at a time, so no later mapping loads while a job hangs.
#[derive(Default)]
pub(crate) struct ParserThread {
    busy_since: Mutex<Option<Instant>>,
}

impl ParserThread {
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        *self.busy_since.lock() = Some(Instant::now());
        let result = spawn_blocking(job).await;
        *self.busy_since.lock() = None;
        result
    }

    pub(crate) fn hangs(&self, now: Instant) -> bool {
        self.busy_since.lock().is_some_and(|since| now >= since + LONGEST_JOB)
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, sync::mpsc};

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_a_job_that_has_lasted_too_long_and_still_runs_is_a_hang() {
        let parser = ParserThread::default();
        let (release, released) = mpsc::channel();
        let mut job = pin!(parser.run(move || released.recv()));
        assert!(job.as_mut().now_or_never().is_none());
        let late = Instant::now() + LONGEST_JOB;
        assert!(!parser.hangs(Instant::now()) && parser.hangs(late));
        release.send(()).unwrap();
        job.await.unwrap().unwrap();
        assert!(!parser.hangs(late));
    }
}
