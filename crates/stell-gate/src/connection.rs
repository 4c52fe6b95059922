//! Takes a connection from the run and finds out what it speaks.

use std::{
    io::{self, Cursor},
    sync::Arc,
    time::Duration,
};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::server::Acceptor;
use stell_policy::{Host, Passage, Permit, Refusal, Target};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{Event, MOST_CONNECTIONS, Shared, forward, proxy::Proxy, splice, upstream};

const TLS_HANDSHAKE: u8 = 0x16;
const LONGEST_HELLO: usize = 64 << 10;
/// How long a client may stay silent before it is taken to wait for the server's greeting, as with SSH or MySQL.
const TIME_TO_SPEAK: Duration = Duration::from_millis(100);

/// What is known about a connection's requests before any is read.
pub struct Line {
    pub target: Target,
    pub is_tls: bool,
    /// The name in the TLS hello, if it is not the one that was resolved.
    pub other_name: Option<Host>,
}

enum Opening {
    Tls { name: Option<Host>, offers_http: bool },
    Http,
    Other,
}

/// Serves a listener in the background.
pub fn accept<F>(
    shared: &Arc<Shared>,
    listener: std::net::TcpListener,
    serve: impl Fn(Arc<Shared>, TcpStream) -> F + Send + 'static,
) -> io::Result<()>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    listener.set_nonblocking(true)?;
    let (shared, listener) = (shared.clone(), TcpListener::from_std(listener)?);
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely; some will be back soon.
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            let Ok(slot) = shared.connections.clone().try_acquire_owned() else {
                let reason = format!("the run has {MOST_CONNECTIONS} open already");
                shared.record_refusal(Refusal::new(
                    "a connection",
                    "gate.connections",
                    reason,
                    "close some, or open fewer at once",
                ));
                continue;
            };
            let served = serve(shared.clone(), stream);
            // A connection that breaks is the client's to report.
            tokio::spawn(async move { (served.await, drop(slot)) });
        }
    });
    Ok(())
}

/// A connection from the host to a server in the run.
pub async fn serve_published(shared: Arc<Shared>, visitor: TcpStream, port: u16) -> io::Result<()> {
    let server = tokio::task::spawn_blocking(move || shared.inside.connect(port)).await??;
    server.set_nonblocking(true).and_then(|()| server.set_nodelay(true)).and_then(|()| visitor.set_nodelay(true))?;
    splice::join(&visitor, &server.try_into()?).await
}

pub async fn serve(shared: Arc<Shared>, mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let dialled = stream.local_addr()?;
    let target = Target { host: shared.names.dialled(dialled.ip()), port: dialled.port() };
    let passage = shared.network().passage(&target);
    let mut first_bytes = Vec::new();
    if let Passage::HostPort(permit) = &passage {
        return relay(&shared, permit, connect(&shared, permit).await, stream, &first_bytes).await;
    }
    if !target.is_web_port() && timeout(TIME_TO_SPEAK, stream.peek(&mut [0])).await.is_err() {
        if let Passage::AnyProtocol(permit) | Passage::Tunnel(permit) = &passage {
            let Some(server) = connect(&shared, permit).await else { return Ok(()) };
            // A client that was only slow goes through the checks like any other.
            let (mut from_server, mut from_client) = ([0], [0]);
            let server_is_first = tokio::select! {
                _ = server.peek(&mut from_server) => true,
                _ = stream.peek(&mut from_client) => false,
            };
            if server_is_first {
                return relay(&shared, permit, Some(server), stream, &first_bytes).await;
            }
        }
        if let Err(refusal) = shared.network().reach(&target) {
            shared.record_refusal(refusal);
            return Ok(());
        }
    }

    let opening = read_opening(&mut stream, &mut first_bytes).await?;
    let other_name = match &opening {
        Opening::Tls { name, .. } => name.clone().filter(|name| *name != target.host),
        _ => None,
    };
    let passes_unread = match (&passage, &opening) {
        _ if other_name.is_some() => None,
        (Passage::Tunnel(permit), Opening::Tls { name: Some(_), .. }) => Some(permit),
        (Passage::AnyProtocol(permit), Opening::Tls { offers_http: false, .. }) => Some(permit),
        (Passage::AnyProtocol(permit) | Passage::Tunnel(permit), Opening::Other) if !target.is_web_port() => {
            Some(permit)
        }
        _ => None,
    };
    if let Some(permit) = passes_unread {
        return relay(&shared, permit, connect(&shared, permit).await, stream, &first_bytes).await;
    }
    let (from_client, to_client) = stream.into_split();
    let stream = tokio::io::join(Cursor::new(first_bytes).chain(from_client), to_client);
    match opening {
        Opening::Http => serve_http(shared, Line { target, is_tls: false, other_name }, stream).await,
        Opening::Tls { .. } => {
            // Even a mismatch gets the certificate that it asked for, so that the refusal can be read.
            let server = shared.authority.server_for(other_name.as_ref().unwrap_or(&target.host))?;
            match TlsAcceptor::from(server).accept(stream).await {
                Ok(stream) => serve_http(shared, Line { target, is_tls: true, other_name }, stream).await,
                Err(error) => {
                    let reason = format!("the client broke off the gate's TLS handshake ({error})");
                    let remedy = "have it trust $SSL_CERT_FILE; a host with no model or credential can also go under network.tunnel";
                    let refusal = Refusal::new(target.as_rule(), "gate.certificate", reason, remedy);
                    shared.record_refusal(shared.network().reach(&target).err().unwrap_or(refusal));
                    Ok(())
                }
            }
        }
        Opening::Other => {
            let refusal = Refusal::new(
                &target,
                "gate.protocol",
                "it is open to HTTP and HTTPS only",
                "use one of those, or another port",
            );
            shared.record_refusal(shared.network().reach(&target).err().unwrap_or(refusal));
            Ok(())
        }
    }
}

/// Reads no more than it takes to tell, and keeps it in `bytes`.
async fn read_opening(stream: &mut TcpStream, bytes: &mut Vec<u8>) -> io::Result<Opening> {
    let (mut acceptor, mut parsed) = (Acceptor::default(), 0);
    while bytes.len() < LONGEST_HELLO {
        bytes.reserve(4096);
        if stream.read_buf(bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if bytes.first() != Some(&TLS_HANDSHAKE) {
            return Ok(if begins_like_http(bytes) { Opening::Http } else { Opening::Other });
        }
        while let Some(mut unparsed @ [_, ..]) = bytes.get(parsed..) {
            parsed += acceptor.read_tls(&mut unparsed)?;
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(accepted)) => {
                    let hello = accepted.client_hello();
                    let offers_http = hello
                        .alpn()
                        .is_some_and(|mut offers| offers.any(|offer| offer == b"h2" || offer.starts_with(b"http/1")));
                    return Ok(Opening::Tls {
                        name: hello.server_name().and_then(|name| name.parse().ok()),
                        offers_http,
                    });
                }
                Err(_) => return Ok(Opening::Other),
            }
        }
    }
    Ok(Opening::Other)
}

/// A method, then a path or an HTTP version on the first line. `GET key`, as Redis has it, is neither.
fn begins_like_http(bytes: &[u8]) -> bool {
    let line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let mut words = line.split(|&byte| byte == b' ');
    let is_method = words.next().is_some_and(|word| !word.is_empty() && word.iter().all(u8::is_ascii_uppercase));
    is_method && words.any(|word| word.starts_with(b"/") || word.starts_with(b"HTTP/"))
}

/// Records why, if there is no connection.
async fn connect(shared: &Shared, permit: &Permit) -> Option<TcpStream> {
    let record = |error: crate::body::Error| match error.downcast::<Refusal>() {
        Ok(refusal) => shared.record_refusal(*refusal),
        Err(error) => shared.record(Event::Failed { target: permit.target().clone(), error: error.to_string() }),
    };
    upstream::connect(permit, Proxy::for_permit(permit, false).as_ref()).await.map_err(record).ok()
}

async fn relay(
    shared: &Shared,
    permit: &Permit,
    server: Option<TcpStream>,
    client: TcpStream,
    first_bytes: &[u8],
) -> io::Result<()> {
    let Some(mut server) = server else { return Ok(()) };
    shared.record(Event::Connection { target: permit.target().clone() });
    server.write_all(first_bytes).await?;
    splice::join(&client, &server).await
}

async fn serve_http(
    shared: Arc<Shared>,
    line: Line,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<()> {
    let context = Arc::new((shared, line));
    let service = service_fn(|request| forward::answer(context.clone(), request));
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().auto_date_header(false);
    server.http2().auto_date_header(false).max_header_list_size(256 << 10);
    let outcome = server.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
    let (shared, line) = &*context;
    if outcome.as_ref().is_err_and(|error| error.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_parse)) {
        let refusal =
            Refusal::new(line.target.as_rule(), "gate.protocol", "the request is not valid HTTP", "send a valid one");
        shared.record_refusal(shared.network().reach(&line.target).err().unwrap_or(refusal));
    }
    outcome.map_err(io::Error::other)
}
