//! Requests to an API server from this process. Starting kubectl for each would take a third of the machine.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex, mpsc},
    time::Duration,
};

use hyper::Request;
use kube::{Client, config::Kubeconfig};
use tokio::runtime::{Builder, Runtime};

/// Longer than a webhook may take.
const TIMEOUT: Duration = Duration::from_secs(60);

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());
static CLIENTS: LazyLock<Mutex<HashMap<String, Client>>> = LazyLock::new(Mutex::default);

/// Why a request has no result.
#[derive(Debug)]
pub(crate) enum Failure {
    NotFound(String),
    Other(String),
}

/// The body of the reply.
pub(crate) fn send(kubeconfig: &str, request: Request<Vec<u8>>) -> Result<String, Failure> {
    let client = client(kubeconfig);
    let (sender, reply) = mpsc::channel();
    RUNTIME.spawn(async move { sender.send(client.request_text(request).await).is_ok() });
    match reply.recv_timeout(TIMEOUT) {
        Ok(Ok(body)) => Ok(body),
        Ok(Err(kube::Error::Api(status))) if status.code == 404 => Err(Failure::NotFound(status.message)),
        Ok(Err(error)) => Err(Failure::Other(error.to_string())),
        Err(error) => Err(Failure::Other(error.to_string())),
    }
}

fn client(kubeconfig: &str) -> Client {
    let _in_runtime = RUNTIME.enter();
    let connect = || Kubeconfig::read_from(kubeconfig).unwrap().try_into().unwrap();
    CLIENTS.lock().unwrap().entry(kubeconfig.to_owned()).or_insert_with(connect).clone()
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::NotFound(message) | Self::Other(message)) = self;
        f.write_str(message)
    }
}
