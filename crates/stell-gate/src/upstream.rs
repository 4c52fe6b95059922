//! Connections to the outside. Each pool belongs to one permit's target, so a request cannot land anywhere else.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Mutex, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{Connected, Connection},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::{ClientConfig, RootCertStore, pki_types::ServerName};
use stell_policy::{Permit, Target};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

use crate::{
    body::{Body, Error},
    locked,
    proxy::Proxy,
};

const TIME_TO_CONNECT: Duration = Duration::from_secs(30);
/// RFC 8305's delay before the next address is tried beside the last.
const HEAD_START: Duration = Duration::from_millis(250);
const MOST_POOLS: usize = 1024;

/// Resolves once and connects to what was checked, so that a name cannot change its address in between.
pub async fn connect(permit: &Permit, proxy: Option<&Proxy>) -> Result<TcpStream, Error> {
    if let Some(proxy) = proxy {
        check_for_proxy(permit).await?;
        return timeout(TIME_TO_CONNECT, proxy.tunnel_to(&permit.destination())).await?;
    }
    let mut addresses: Vec<SocketAddr> = match permit.target() {
        Target { host, port } if host.is_localhost() => {
            vec![([127, 0, 0, 1], *port).into(), (std::net::Ipv6Addr::LOCALHOST, *port).into()]
        }
        _ => lookup_host(permit.destination()).await?.collect(),
    };
    addresses.iter().try_for_each(|address| permit.check_address(address.ip()))?;
    // Where one family is broken, the other should not be far down the list.
    if let Some(other) =
        addresses.iter().position(|address| Some(address.is_ipv4()) != addresses.first().map(SocketAddr::is_ipv4))
    {
        addresses.swap(1, other);
    }
    let (mut addresses, mut attempts) = (addresses.into_iter(), FuturesUnordered::new());
    let mut failure = io::Error::other("the name has no address");
    loop {
        attempts.extend(addresses.next().map(|address| timeout(TIME_TO_CONNECT, TcpStream::connect(address))));
        tokio::select! {
            attempt = attempts.next() => match attempt.map(|attempt| attempt?) {
                Some(Ok(stream)) => return Ok(stream.set_nodelay(true).map(|()| stream)?),
                Some(Err(error)) => failure = error,
                None => return Err(failure.into()),
            },
            () = sleep(HEAD_START), if addresses.len() > 0 => {}
        }
    }
}

/// The proxy resolves the name, and behind one this machine often cannot. Where it can, the address rule holds.
async fn check_for_proxy(permit: &Permit) -> Result<(), Error> {
    let addresses = timeout(Duration::from_secs(1), lookup_host(permit.destination())).await;
    Ok(addresses.into_iter().flatten().flatten().try_for_each(|address| permit.check_address(address.ip()))?)
}

#[derive(Default)]
pub struct Upstreams {
    pools: Mutex<HashMap<(Target, bool), Client<Connector, Body>>>,
    trust: OnceLock<Result<ClientConfig, rustls::Error>>,
}

impl Upstreams {
    /// HTTP/2 has no upgrades, so `only_http1` has a pool of its own.
    pub fn client(&self, permit: &Permit, only_http1: bool) -> Result<Client<Connector, Body>, Error> {
        let trust = self.trust.get_or_init(host_trust).as_ref().map_err(Clone::clone)?;
        let key = (permit.target().clone(), only_http1);
        let mut pools = locked(&self.pools);
        if pools.len() >= MOST_POOLS && !pools.contains_key(&key) {
            pools.clear();
        }
        let create = || {
            let mut tls = trust.clone();
            tls.alpn_protocols = ["h2", "http/1.1"].into_iter().skip(only_http1.into()).map(Into::into).collect();
            Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .timer(TokioTimer::new())
                // A connection that a sleeping laptop has lost would otherwise swallow every later request.
                .http2_keep_alive_interval(Duration::from_secs(30))
                .http2_max_header_list_size(256 << 10)
                .build(Connector { permit: permit.clone(), tls: Arc::new(tls).into() })
        };
        Ok(pools.entry(key).or_insert_with(create).clone())
    }
}

/// A store that cannot be read trusts nobody.
fn host_trust() -> Result<ClientConfig, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(crate::trust::host_roots());
    let client = ClientConfig::builder_with_provider(crate::cryptography()).with_safe_default_protocol_versions()?;
    Ok(client.with_root_certificates(roots).with_no_client_auth())
}

#[derive(Clone)]
pub struct Connector {
    permit: Permit,
    tls: TlsConnector,
}

impl tower_service::Service<Uri> for Connector {
    type Response = Stream;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Stream, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self { permit, tls } = self.clone();
        Box::pin(async move {
            let is_plain = uri.scheme_str() == Some("http");
            let proxy = Proxy::for_permit(&permit, is_plain);
            // Proxies commonly allow tunnels to port 443 only, so a plain request goes to the proxy as it is.
            if let Some(proxy) = proxy.as_ref().filter(|_| is_plain) {
                check_for_proxy(&permit).await?;
                return Ok(Stream {
                    io: TokioIo::new(Box::new(proxy.connect().await?)),
                    is_http2: false,
                    is_proxy: true,
                });
            }
            let stream = connect(&permit, proxy.as_ref()).await?;
            if is_plain {
                return Ok(Stream { io: TokioIo::new(Box::new(stream)), is_http2: false, is_proxy: false });
            }
            let name = ServerName::try_from(permit.target().host.to_string())?;
            let stream = timeout(TIME_TO_CONNECT, tls.connect(name, stream)).await??;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Ok(Stream { io: TokioIo::new(Box::new(stream)), is_http2, is_proxy: false })
        })
    }
}

trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub struct Stream {
    io: TokioIo<Box<dyn Duplex>>,
    is_http2: bool,
    is_proxy: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        if self.is_http2 { Connected::new().negotiated_h2() } else { Connected::new().proxy(self.is_proxy) }
    }
}

impl Read for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.io).poll_read(context, buffer) {
            // Many servers end TLS without notice. HTTP's own framing shows whether a reply was cut short.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
