//! How a nameserver asks the manager whose a query's source address is.

use std::net::IpAddr;

use anyhow::{Context, ensure};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Request,
    body::Bytes,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

/// The route, which takes a list of [`Question`]s and gives a list of [`Verdict`]s in the same order.
///
/// An entry of the second list is `null` for a workspace that the asking pod does not serve.
pub const ROUTE: &str = "/callers";
/// How many questions one request may have.
pub const MOST_QUESTIONS: usize = 512;
/// A question or a verdict takes less than a kilobyte.
pub const LARGEST_BODY: usize = MOST_QUESTIONS << 10;

/// Whose an address is, as one workspace's nameserver sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    /// The workspace's ID.
    pub workspace: String,
    /// The query's source.
    pub address: IpAddr,
}

/// A pod of the asking workspace. No other pod is ever named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodName {
    /// Its host namespace.
    pub namespace: String,
    /// Its name there.
    pub name: String,
}

/// What the manager knows of an address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", content = "pod")]
pub enum Verdict {
    /// A pod of this workspace has it.
    Own(PodName),
    /// No pod is known to have it, and a pod of this workspace that is starting may. That pod is named if no other may.
    Starting(Option<PodName>),
    /// A node has it, or a pod in no workspace.
    Outsider,
    /// No pod has it, and no workspace's pod that is starting may.
    Nobody,
    /// A pod of another workspace has it.
    Stranger,
    /// It may be another workspace's, and that will soon be known.
    Undecided,
}

/// A connection to a manager, which is kept for further questions.
pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    /// The connection's task ends when this is dropped.
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> anyhow::Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// Returns one entry for each question.
    pub async fn ask(&mut self, questions: &[Question]) -> anyhow::Result<Vec<Option<Verdict>>> {
        self.0.ready().await?;
        let response = self.0.send_request(Request::post(ROUTE).body(serde_json::to_vec(questions)?.into())?).await?;
        ensure!(response.status().is_success(), "it replied {}", response.status());
        let body =
            Limited::new(response.into_body(), LARGEST_BODY).collect().await.map_err(anyhow::Error::from_boxed)?;
        let verdicts: Vec<_> = serde_json::from_slice(&body.to_bytes()).context("cannot read its reply")?;
        ensure!(verdicts.len() == questions.len(), "its reply does not match the questions");
        Ok(verdicts)
    }
}
