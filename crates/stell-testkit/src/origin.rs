//! A server on loopback that speaks HTTP/1.1 and HTTP/2, with TLS or without, and remembers what it was sent.
//!
//! | Path | Reply |
//! |---|---|
//! | `.../v1/messages` | the scripted model's |
//! | `/echo/CODING` | the request's headers, in the body and in a header; `gzip`, `deflate`, `br`, `zstd` or a made-up coding |
//! | `/echo/bytewise` | the same, one byte at a time |
//! | `/events` | one event, and a second only once `/release` has been asked for |
//! | `/upgrade` | switches protocols, then echoes |
//! | anything else | `hello` |

use std::{
    convert::Infallible,
    io,
    sync::{Arc, Mutex},
};

use async_compression::tokio::bufread::{BrotliEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response, Version};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::TcpListener,
    runtime::Runtime,
    sync::Notify,
};
use tokio_rustls::TlsAcceptor;

const NAMES: [&str; 7] = [
    "*.example.com",
    "*.example.org",
    "example.org",
    "api.anthropic.com",
    "api.openai.com",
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

#[derive(Default)]
struct State {
    seen: Mutex<Vec<Seen>>,
    commands: Vec<String>,
    released: Notify,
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
        let state =
            Arc::new(State { commands: commands.iter().map(|&command| command.into()).collect(), ..State::default() });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        runtime.spawn(accept(listener, Arc::new(tls).into(), state.clone()));
        Self { port, ca_pem, state, _runtime: runtime }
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

async fn accept(listener: TcpListener, tls: TlsAcceptor, state: Arc<State>) -> io::Result<()> {
    for connection in 1.. {
        let (stream, tls, state) = (listener.accept().await?.0, tls.clone(), state.clone());
        tokio::spawn(async move {
            let mut first = [0];
            stream.set_nodelay(true)?;
            stream.peek(&mut first).await?;
            match first {
                [0x16] => serve(tls.accept(stream).await?, state, connection, true).await,
                _ => serve(stream, state, connection, false).await,
            }
        });
    }
    Ok(())
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    state: Arc<State>,
    connection: usize,
    is_tls: bool,
) -> io::Result<()> {
    let service = service_fn(|request| answer(state.clone(), connection, is_tls, request));
    auto::Builder::new(TokioExecutor::new())
        .serve_connection_with_upgrades(TokioIo::new(stream), service)
        .await
        .map_err(io::Error::other)
}

type Body = UnsyncBoxBody<Bytes, Infallible>;

fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).boxed_unsync()
}

fn streamed(parts: impl stream::Stream<Item = Bytes> + Send + 'static) -> Body {
    BodyExt::boxed_unsync(StreamBody::new(parts.map(|part| Ok(Frame::data(part)))))
}

async fn answer(
    state: Arc<State>,
    connection: usize,
    is_tls: bool,
    mut request: Request<Incoming>,
) -> http::Result<Response<Body>> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let host = head
        .headers
        .get("host")
        .map_or(head.uri.authority().map_or("", |host| host.as_str()), |host| host.to_str().unwrap());
    let (method, path, is_http2) =
        (head.method.to_string(), head.uri.path_and_query().unwrap().to_string(), head.version == Version::HTTP_2);
    let seen = Seen {
        connection,
        is_tls,
        is_http2,
        method,
        host: host.into(),
        path,
        headers: head.headers.clone(),
        body: body.clone(),
    };
    state.seen.lock().unwrap().push(seen);

    let reply = Response::builder();
    if let Some(coding) = head.uri.path().strip_prefix("/echo/") {
        let text: String =
            head.headers.iter().map(|(name, value)| format!("{name}={} ", value.to_str().unwrap())).collect();
        let reply = reply.header("x-echo", text.trim()).header("set-cookie", "session=1");
        return match coding {
            "plain" => reply.body(whole(text)),
            "bytewise" => reply.body(streamed(stream::iter(text.into_bytes()).then(|byte| async move {
                tokio::task::yield_now().await;
                vec![byte].into()
            }))),
            _ => reply.header("content-encoding", coding).body(whole(encode(coding, text.as_bytes()).await)),
        };
    }
    match head.uri.path() {
        "/events" => {
            let second = async move {
                state.released.notified().await;
                "data: second\n\n".into()
            };
            reply
                .header("content-type", "text/event-stream")
                .body(streamed(stream::iter(["data: first\n\n".into()]).chain(stream::once(second))))
        }
        "/release" => {
            state.released.notify_one();
            reply.body(whole(""))
        }
        "/upgrade" => {
            tokio::spawn(async {
                let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
                tokio::io::copy(&mut from, &mut to).await
            });
            reply.status(101).header("connection", "upgrade").header("upgrade", "echo").body(whole(""))
        }
        path if path.ends_with("/v1/messages") => {
            let request = serde_json::from_slice(&body).unwrap_or_default();
            reply
                .header("content-type", "text/event-stream")
                .body(whole(crate::model::reply(&state.commands, &request)))
        }
        _ if head.method == "HEAD" => reply.body(whole("")),
        _ => reply.body(whole("hello\n")),
    }
}

async fn encode(coding: &str, text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let encoded = match coding {
        "gzip" => GzipEncoder::new(text).read_to_end(&mut bytes).await,
        "deflate" => ZlibEncoder::new(text).read_to_end(&mut bytes).await,
        "br" => BrotliEncoder::new(text).read_to_end(&mut bytes).await,
        "zstd" => ZstdEncoder::new(text).read_to_end(&mut bytes).await,
        _ => return text.into(),
    };
    encoded.map(|_| bytes).unwrap()
}
