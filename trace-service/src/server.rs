//! Accepts connections, and gives each to the routes.

use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::access::{self, Token};
use crate::folders::Folders;
use crate::limits::{HEAD_TIME, IDLE_TIME, MAX_CONNECTIONS, MAX_HEAD_BYTES};
use crate::live::{Live, LiveSettings};
use crate::node::{Node, Presenter};
use crate::routes;
use crate::tls::{self, Certificate};

/// What to serve, and to whom.
pub struct Settings {
    /// Trace folders and files, and folders of flight rings.
    pub paths: Vec<PathBuf>,
    /// `HOST:PORT`. Port 0 takes any that is free.
    pub listen: String,
    /// What clients must show. Without one, only a loopback address may be listened on.
    pub token: Option<Token>,
    /// With one, the service speaks only TLS.
    pub certificate: Option<Certificate>,
    /// The `PREFILL_TRACE_KEY` that the engine has.
    pub key: Option<Vec<u8>>,
    /// What to keep, and where to send spans.
    pub live: LiveSettings,
}

/// A service that has its port, and does not answer yet.
pub struct Server {
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    token: Option<Token>,
    node: Arc<Node>,
}

impl Server {
    /// Checks the settings, and takes the port.
    pub fn bind(settings: Settings, presenter: Box<dyn Presenter>) -> Result<Self> {
        let Settings { paths, listen, token, certificate, key, live } = settings;
        let addresses: Vec<SocketAddr> = listen
            .to_socket_addrs()
            .with_context(|| format!("cannot listen on {listen:?}; give HOST:PORT, as in 127.0.0.1:9810"))?
            .collect();
        ensure!(
            token.is_some() || addresses.iter().all(|address| address.ip().is_loopback()),
            "other machines could reach {listen}, so it needs a token; give --token-file, or listen on 127.0.0.1"
        );
        let tls = certificate.as_ref().map(tls::server_config).transpose()?;
        let listener = std::net::TcpListener::bind(&addresses[..])
            .with_context(|| format!("cannot listen on {listen}; choose another address with --listen"))?;
        let folders = Folders::new(&paths);
        let live = Live::start(live, folders.clone(), paths, &listen)?;
        let node = Arc::new(Node::new(folders, key, presenter, live));
        Ok(Self { listener, tls: tls.map(|config| Arc::new(config).into()), token, node })
    }

    /// Where it listens, with the port that it got.
    pub fn url(&self) -> io::Result<String> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        Ok(format!("{scheme}://{}", self.listener.local_addr()?))
    }

    /// What to call before the process ends, so that the spans in the queue are still sent.
    pub fn stopper(&self) -> impl FnOnce() + Send + use<> {
        let live = self.node.live.clone();
        move || live.stop()
    }

    /// Answers until the process ends.
    pub fn run(self) -> io::Result<()> {
        // This thread only moves bytes. Whatever reads a file has a thread of its own.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.accept())
    }

    async fn accept(self) -> io::Result<()> {
        let guard = axum::middleware::from_fn_with_state(self.token, access::guard);
        let router = routes::router(self.node).layer(guard);
        self.listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(self.listener)?;
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // The process is out of descriptors, or the client has gone already.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            let Ok(place) = places.clone().try_acquire_owned() else {
                if self.tls.is_none() {
                    let _ = refuse(stream);
                }
                continue;
            };
            let connection = connect(stream, self.tls.clone(), router.clone());
            tokio::spawn(async move {
                // Whatever goes wrong with a connection is its client's to report.
                let _ = connection.await;
                drop(place);
            });
        }
    }
}

/// Answers without reading, so that a refusal holds nothing.
fn refuse(stream: TcpStream) -> io::Result<()> {
    let body =
        format!(r#"{{"error":"the service has {MAX_CONNECTIONS} connections already; try again shortly"}}"#);
    let head = "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: application/json";
    stream.into_std()?.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
}

async fn connect(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router) -> Result<()> {
    stream.set_nodelay(true)?;
    // The kernel then ends a connection whose client takes nothing, or has vanished without a word.
    sockopt::set_tcp_user_timeout(&stream, IDLE_TIME.as_millis() as u32)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, IDLE_TIME / 3)?;
    sockopt::set_tcp_keepintvl(&stream, IDLE_TIME / 3)?;
    match tls {
        Some(tls) => answer(timeout(HEAD_TIME, tls.accept(stream)).await??, router).await,
        None => answer(stream, router).await,
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) -> Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES);
    Ok(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await?)
}
