//! What the manager and a nameserver tell each other, beside the mapping.

use std::{collections::BTreeMap, ops::RangeInclusive};

use anyhow::Context;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, StatusCode, body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncWrite};

/// Label on a pool's objects, and on the ConfigMaps of its workspaces: the pool's name.
pub const POOL: &str = "workspacedns.dev/pool";
/// Label on a workspace's ConfigMap: its ID.
pub const WORKSPACE: &str = "workspacedns.dev/workspace";
/// The ports that pools give out. They lie below those that the kernel picks for queries to upstreams.
pub const POOL_PORTS: RangeInclusive<u16> = 10000..=32767;

/// A watch is renewed every 30 s, so an API server that has been silent for longer than this is out of reach.
const CUT_OFF_SECONDS: u64 = 60;
const LARGEST_STATUS: usize = 512 << 10;
const LARGEST_LOOKUPS: usize = 16 << 20;

/// What dns-server shows at `/status`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// `None` until a mapping has loaded.
    pub mapping_digest: Option<String>,
    /// The workspace's cluster domain.
    pub zone: String,
    /// The host's.
    pub host_zone: String,
    /// Whether each upstream replies.
    pub upstreams: BTreeMap<String, bool>,
    /// How long ago the API server last answered. `None` for a mapping from a file.
    pub api_silence_seconds: Option<u64>,
    /// Why the manager cannot be asked who is calling, if the last attempt failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manager_error: Option<String>,
    /// The settings in force, in the form of the ConfigMap's annotation. `None` for a pool as a whole.
    pub settings: Option<String>,
    /// In a pool: the workspace's ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// In a pool: the port that it is served on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// For a pool as a whole: each workspace that it serves, with its port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspaces: Option<BTreeMap<String, u16>>,
}

impl Status {
    /// Asks for it over a connection to a nameserver's HTTP port. A pool is asked about one `workspace`, and holds no
    /// mapping for one that it does not serve.
    pub async fn fetch(stream: impl AsyncRead + AsyncWrite + Unpin, workspace: Option<&str>) -> anyhow::Result<Self> {
        let status = get(stream, "/status", workspace, LARGEST_STATUS).await?;
        status.or_else(|| workspace.map(|_| Self::default())).context("it has no status")
    }

    /// Whether changes to the mapping no longer reach the nameserver.
    pub fn is_cut_off(&self) -> bool {
        self.api_silence_seconds.is_some_and(|seconds| seconds > CUT_OFF_SECONDS)
    }
}

/// What dns-server shows at `/lookups`, to clients on the loopback interface.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lookups {
    /// The names that are asked most, as they were asked.
    pub names: BTreeMap<String, NameCounts>,
    /// For those that have needed an outside name which was not listed: that name. It differs for an ExternalName.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unlisted: BTreeMap<String, String>,
}

/// The replies for one name, of any type, since it was last given a place among the counted ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NameCounts {
    /// With records.
    pub answered: u64,
    /// NODATA.
    pub empty: u64,
    /// NXDOMAIN.
    pub missing: u64,
    /// Any other code, such as SERVFAIL.
    pub errors: u64,
    /// The age of the last NXDOMAIN or error.
    pub failed_seconds_ago: Option<u64>,
    /// The age of the last NODATA.
    pub empty_seconds_ago: Option<u64>,
}

impl Lookups {
    /// Like [`Status::fetch`]. `None` if the nameserver does not serve the workspace.
    pub async fn fetch(
        stream: impl AsyncRead + AsyncWrite + Unpin,
        workspace: Option<&str>,
    ) -> anyhow::Result<Option<Self>> {
        get(stream, "/lookups", workspace, LARGEST_LOOKUPS).await
    }
}

/// The JSON at a route, or at a pool's route for one workspace. `None` if there is no such page.
async fn get<T: DeserializeOwned>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    route: &str,
    workspace: Option<&str>,
    largest: usize,
) -> anyhow::Result<Option<T>> {
    let path = workspace.map_or(route.to_owned(), |id| format!("{route}/{id}"));
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let ask = async move {
        let response = sender.send_request(Request::get(path).body(Empty::<Bytes>::new())?).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let body = Limited::new(response.into_body(), largest).collect().await.map_err(anyhow::Error::from_boxed)?;
        serde_json::from_slice(&body.to_bytes()).map(Some).with_context(|| format!("cannot read its reply for {route}"))
    };
    // The connection ends once `ask` has dropped its sender.
    tokio::join!(ask, connection).0
}
