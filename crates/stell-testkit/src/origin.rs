//! A server on loopback that speaks HTTP/1.1 and HTTP/2, with TLS or without, and remembers what it was sent.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response, Version};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    runtime::Runtime,
    sync::Notify,
};
use tokio_rustls::TlsAcceptor;

use crate::routes::{self, Body};

const NAMES: [&str; 9] = [
    "*.example.com",
    "*.example.org",
    "example.org",
    "api.anthropic.com",
    "*.openai.com",
    "chatgpt.com",
    "platform.claude.com",
    "generativelanguage.googleapis.com",
    "localhost",
];

#[derive(Clone, Debug)]
pub struct Seen {
    /// Counts from 1.
    pub connection: usize,
    pub is_tls: bool,
    pub is_http2: bool,
    pub method: String,
    pub host: String,
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub(crate) struct State {
    pub seen: Mutex<Vec<Seen>>,
    pub commands: Vec<String>,
    pub released: Notify,
    pub folder: Mutex<PathBuf>,
    tls: TlsAcceptor,
}

pub struct Origin {
    pub port: u16,
    pub ca_pem: String,
    state: Arc<State>,
    _runtime: Runtime,
}

impl Origin {
    pub fn start() -> Self {
        Self::with(&["h2", "http/1.1"], &[])
    }

    /// `protocols` are offered over TLS; `commands` are the scripted model's.
    pub fn with(protocols: &[&str], commands: &[&str]) -> Self {
        let (ca_pem, mut tls) = certificates();
        tls.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
        let (commands, tls) = (commands.iter().map(|&command| command.into()).collect(), Arc::new(tls).into());
        let state = Arc::new(State {
            seen: Mutex::default(),
            commands,
            released: Notify::new(),
            folder: Mutex::default(),
            tls,
        });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        runtime.spawn(accept(listener, state.clone()));
        Self { port, ca_pem, state, _runtime: runtime }
    }

    pub fn serve_folder(&self, folder: &Path) {
        *self.state.folder.lock().unwrap() = folder.to_owned();
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.state.seen.lock().unwrap())
    }
}

#[expect(deprecated, reason = "the one provider that the product is built with")]
fn certificates() -> (String, ServerConfig) {
    let (ca_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "test origin");
    let ca_pem = ca.self_signed(&ca_key).unwrap().pem();
    let leaf =
        CertificateParams::new(NAMES.map(String::from)).unwrap().signed_by(&key, &Issuer::new(ca, ca_key)).unwrap();
    let server = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    (ca_pem, server.unwrap().with_no_client_auth().with_single_cert(vec![leaf.into()], key.into()).unwrap())
}

async fn accept(listener: TcpListener, state: Arc<State>) -> io::Result<()> {
    for connection in 1.. {
        let (stream, state) = (listener.accept().await?.0, state.clone());
        tokio::spawn(async move {
            let mut first = [0];
            stream.set_nodelay(true)?;
            stream.peek(&mut first).await?;
            match first {
                [0x16] => serve(state.tls.accept(stream).await?, state, connection, true).await,
                _ => serve(stream, state, connection, false).await,
            }
        });
    }
    Ok(())
}

fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    state: Arc<State>,
    connection: usize,
    is_tls: bool,
) -> BoxFuture<'static, io::Result<()>> {
    let service = service_fn(move |request| remember(state.clone(), connection, is_tls, request));
    Box::pin(async {
        auto::Builder::new(TokioExecutor::new())
            .serve_connection_with_upgrades(TokioIo::new(stream), service)
            .await
            .map_err(io::Error::other)
    })
}

async fn remember(
    state: Arc<State>,
    connection: usize,
    is_tls: bool,
    mut request: Request<Incoming>,
) -> http::Result<Response<Body>> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    if head.method == "CONNECT" {
        tokio::spawn(async move {
            let inner = state.tls.accept(TokioIo::new(upgrade.await.map_err(io::Error::other)?)).await?;
            serve(inner, state, connection, true).await
        });
        return Ok(Response::new(routes::whole("")));
    }
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let authority = head.uri.authority().map_or("", |host| host.as_str());
    let host = head.headers.get("host").map_or(authority, |host| host.to_str().unwrap()).to_owned();
    let (method, path, is_http2) =
        (head.method.to_string(), head.uri.path_and_query().unwrap().to_string(), head.version == Version::HTTP_2);
    let seen = Seen { connection, is_tls, is_http2, method, host, path, headers: head.headers, body };
    state.seen.lock().unwrap().push(seen.clone());
    routes::answer(state, seen, upgrade).await
}
