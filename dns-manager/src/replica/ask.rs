//! Asks one nameserver pod what it serves.

use std::time::Duration;

use daemon::nameserver::Status;
use dns_gate::WorkspaceId;
use tokio::{net::TcpStream, time::timeout};

use crate::model::{flags::HTTP_PORT, pod::PodRow};

const TIMEOUT: Duration = Duration::from_secs(1);

/// `None` if the pod gives no reply in time.
pub(crate) async fn status_of(pod: &PodRow, id: &WorkspaceId) -> Option<Status> {
    let fetch = async {
        let stream = TcpStream::connect((pod.address?, HTTP_PORT)).await.ok()?;
        Status::fetch(stream, pod.pool.map(|_| id.as_str())).await.ok()
    };
    timeout(TIMEOUT, fetch).await.ok()?
}
