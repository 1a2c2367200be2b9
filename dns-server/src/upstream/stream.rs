//! A connection over TCP or TLS that is kept for many exchanges (RFC 7766 and RFC 7858), through hickory-resolver.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, ensure};
use dns_mapping::{Server, Transport};
use hickory_proto::op::{DnsRequest, DnsRequestOptions, Message};
use hickory_resolver::net::{
    NetError,
    runtime::TokioRuntimeProvider,
    tcp::TcpClientStream,
    tls::{default_provider, tls_exchange},
    xfer::{DnsExchange, DnsHandle, FirstAnswer},
};
use tokio::{sync::Mutex, time::Instant};
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};

/// This is less than a lookup's deadline, so that a connection which has died in silence is noticed and replaced.
const TIMEOUT: Duration = Duration::from_secs(2);
/// A NAT or a firewall on the way may forget a connection that is idle for long, and tell neither end.
const LONGEST_IDLE: Duration = Duration::from_secs(20);

/// The authorities that may vouch for a server: the system's, and the operator's own.
#[derive(Default)]
pub(crate) struct Trust {
    own: Vec<CertificateDer<'static>>,
    /// The system's take memory, so they are read when the first TLS connection is made.
    roots: OnceLock<Arc<RootCertStore>>,
}

impl Trust {
    pub(crate) fn with_pem(pem: &str) -> anyhow::Result<Self> {
        let own = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
        ensure!(!own.is_empty(), "it holds no certificate in PEM form");
        Ok(Self { own, roots: OnceLock::new() })
    }

    fn client_config(&self) -> anyhow::Result<ClientConfig> {
        let roots = self.roots.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots.add_parsable_certificates(self.own.clone());
            roots.into()
        });
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots.clone()).with_no_client_auth())
    }
}

/// A connection closes once it is no longer kept and its last exchange has ended.
type Connection = Arc<DnsExchange<TokioRuntimeProvider>>;

struct Kept {
    connection: Connection,
    last_reply: Instant,
}

pub(super) struct Stream {
    server: Server,
    trust: Arc<Trust>,
    kept: Mutex<Option<Kept>>,
    /// This owns the tasks that drive the connections, and ends them when it is dropped.
    runtime: TokioRuntimeProvider,
}

impl Stream {
    /// How many exchanges may be under way at once. hickory queues no more than this for one connection.
    pub(super) const MOST_EXCHANGES: usize = 32;

    /// `None` for a server that is asked over UDP.
    pub(super) fn to(server: &Server, trust: &Arc<Trust>) -> Option<Self> {
        let stream = || Self {
            server: server.clone(),
            trust: trust.clone(),
            kept: Mutex::default(),
            runtime: TokioRuntimeProvider::default(),
        };
        (server.transport != Transport::Udp).then(stream)
    }

    /// Returns the reply as it came, which has an ID of hickory's choice.
    pub(super) async fn exchange(&self, request: &[u8]) -> anyhow::Result<Vec<u8>> {
        let request = DnsRequest::new(Message::from_vec(request)?, DnsRequestOptions::default());
        match self.send(self.connection().await?, request.clone()).await {
            // A server may close a connection at any time, and then the query is sent again (RFC 7766, section 6.2.4).
            Err(error) if !matches!(error, NetError::Timeout) => {
                Ok(self.send(self.connection().await?, request).await?)
            }
            result => Ok(result?),
        }
    }

    async fn send(&self, connection: Connection, request: DnsRequest) -> Result<Vec<u8>, NetError> {
        let sent = Instant::now();
        let reply = connection.send(request).first_answer().await;
        let mut slot = self.kept.lock().await;
        if let Some(kept) = slot.as_mut().filter(|kept| Arc::ptr_eq(&kept.connection, &connection)) {
            match reply {
                Ok(_) => kept.last_reply = Instant::now(),
                // Other names have been answered meanwhile, so only this one is slow.
                Err(NetError::Timeout) if kept.last_reply > sent => {}
                Err(_) => *slot = None,
            }
        }
        Ok(reply?.into_buffer())
    }

    async fn connection(&self) -> anyhow::Result<Connection> {
        let mut slot = self.kept.lock().await;
        if let Some(kept) = slot.as_ref().filter(|kept| kept.last_reply.elapsed() < LONGEST_IDLE) {
            return Ok(kept.connection.clone());
        }
        let connection = tokio::time::timeout(TIMEOUT, self.connect()).await.context("cannot connect in time")??;
        Ok(slot.insert(Kept { connection: connection.into(), last_reply: Instant::now() }).connection.clone())
    }

    async fn connect(&self) -> anyhow::Result<DnsExchange<TokioRuntimeProvider>> {
        let address = self.server.address;
        // hickory goes on counting an exchange that we have given up until it next looks at the connection.
        let most = Some(4 * Self::MOST_EXCHANGES);
        let runtime = self.runtime.clone();
        Ok(match &self.server.transport {
            Transport::Tls(name) => {
                let name = ServerName::try_from(name.clone())?;
                tls_exchange(address, name, self.trust.client_config()?, TIMEOUT, most, runtime).await?
            }
            Transport::Tcp | Transport::Udp => TcpClientStream::exchange(address, None, TIMEOUT, most, runtime).await?,
        })
    }
}
