//! The host's own proxy, from the variables that curl reads. It comes after the policy and never stands in for it.

use std::sync::LazyLock;

use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use stell_policy::Permit;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{Binding, body::Error};

static MATCHER: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
const LONGEST_ANSWER: usize = 16 << 10;

#[derive(Clone)]
pub struct Proxy {
    uri: Uri,
    pub authorization: Option<HeaderValue>,
}

impl Proxy {
    /// `NO_PROXY` may name the host, or the address that `connect_to` gives it.
    pub fn for_permit(permit: &Permit, is_plain_http: bool) -> Option<Self> {
        let scheme = if is_plain_http { "http" } else { "https" };
        let intercept = |place: String| MATCHER.intercept(&format!("{scheme}://{place}").parse().ok()?);
        let proxy = intercept(permit.target().to_string())
            .and(intercept(permit.destination()))
            .filter(|_| !permit.target().host.is_localhost())?;
        Some(Self { uri: proxy.uri().clone(), authorization: proxy.basic_auth().cloned() })
    }

    /// The login that goes with plain requests, bound to no host, so that replies are scrubbed of it.
    pub fn login() -> Option<Binding> {
        let proxy = MATCHER.intercept(&Uri::from_static("http://any.invalid"))?;
        Binding::new("", proxy.basic_auth()?.to_str().ok()?.strip_prefix("Basic ")?, Vec::new(), "proxy-authorization")
            .ok()
    }

    pub async fn connect(&self) -> Result<TcpStream, Error> {
        let (Some("http"), Some(host)) = (self.uri.scheme_str(), self.uri.host()) else {
            return Err("the host's proxy must be an http:// one".into());
        };
        let stream = TcpStream::connect(format!("{host}:{}", self.uri.port_u16().unwrap_or(80))).await;
        let stream = stream.map_err(|error| format!("the host's proxy does not answer: {error}"))?;
        Ok(stream.set_nodelay(true).map(|()| stream)?)
    }

    pub async fn tunnel_to(&self, destination: &str) -> Result<TcpStream, Error> {
        let mut stream = self.connect().await?;
        let login = self
            .authorization
            .as_ref()
            .and_then(|value| value.to_str().ok())
            .map(|value| format!("Proxy-Authorization: {value}\r\n"));
        stream
            .write_all(
                format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{}\r\n", login.unwrap_or_default())
                    .as_bytes(),
            )
            .await?;
        // A byte at a time, since a server that speaks first may follow right behind the answer.
        let mut answer = Vec::new();
        while !answer.ends_with(b"\r\n\r\n") && answer.len() < LONGEST_ANSWER {
            answer.push(stream.read_u8().await?);
        }
        match String::from_utf8_lossy(&answer).split_whitespace().nth(1) {
            Some(status) if status.starts_with('2') => Ok(stream),
            status => Err(format!("the host's proxy answered {:.3}", status.unwrap_or_default()).into()),
        }
    }
}
