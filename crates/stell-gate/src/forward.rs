//! One request: check it, add the credential, send it on, and clean the reply.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, Version,
    header::{self, HeaderName},
    request::Parts,
    uri::Authority,
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body as _, Incoming};
use hyper_util::rt::TokioIo;
use stell_policy::{Host, Permit, Refusal, Target};

use crate::{
    Event, Shared,
    body::{self, Body, Error},
    connection::Line,
    credentials, inference,
    proxy::Proxy,
    reply,
    scrub::Scrubber,
    websocket,
};

const LONGEST_LOGGED_PATH: usize = 500;
const METHOD_OVERRIDES: [&str; 3] = ["x-http-method", "x-http-method-override", "x-method-override"];
/// Some front ends route by these instead of Host.
const HOST_OVERRIDES: [&str; 5] = ["forwarded", "x-forwarded-host", "x-host", "x-original-url", "x-rewrite-url"];
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
];

pub async fn answer(
    context: Arc<(Arc<Shared>, Line)>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let (shared, line) = &*context;
    let (head, incoming) = request.into_parts();
    let (is_head, waits_to_send, uri) =
        (head.method == Method::HEAD, head.headers.contains_key(header::EXPECT), head.uri.clone());
    let mut unread = Some(incoming);
    let reply = match forward(shared, line, head, &mut unread).await {
        Ok(reply) => reply,
        Err(error) => {
            if let Some(unread) = unread.filter(|_| !waits_to_send) {
                discard(unread).await;
            }
            explain(shared, &line.target, uri.path(), &*error)
        }
    };
    // Over HTTP/2 hyper would send a body that it is given, even in reply to HEAD.
    Ok(reply.map(|body| if is_head { Body::default() } else { body }))
}

fn explain(shared: &Shared, target: &Target, path: &str, error: &(dyn std::error::Error + 'static)) -> Response<Body> {
    let service = shared.network().service_at(target);
    let (api, host) = (service.map(|service| service.api), target.host.as_str());
    let causes = || std::iter::successors(Some(error), |cause| cause.source());
    if let Some(refusal) = causes().find_map(|cause| cause.downcast_ref::<Refusal>()) {
        let is_closed = matches!(refusal.rule.as_str(), "network.endpoints" | "network.allow");
        let routine = is_closed && service.is_some_and(|service| service.is_routine(path));
        shared.record(Event::Refused { refusal: refusal.clone(), routine });
        return reply::refused(refusal, api, host);
    }
    let cause = causes().last().map(ToString::to_string).unwrap_or_default();
    let reply = reply::error(&format!("stell could not reach {target}: {cause}"), StatusCode::BAD_GATEWAY, api, host);
    shared.record(Event::Failed { target: target.clone(), error: cause });
    reply
}

/// A client that is still sending when the connection closes reports that, and never reads the refusal.
async fn discard(mut body: Incoming) {
    let _ = tokio::time::timeout(Duration::from_secs(2), async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

async fn forward(
    shared: &Arc<Shared>,
    line: &Line,
    mut head: Parts,
    unread: &mut Option<Incoming>,
) -> Result<Response<Body>, Error> {
    let (network, target) = (shared.network(), &line.target);
    check_names(line, &head)?;
    let upgrade = head.headers.get(header::UPGRADE).filter(|protocol| *protocol != "h2c").cloned();
    let has_body = unread.as_ref().is_some_and(|body| !body.is_end_stream());
    let overrides_method = head.headers.keys().any(|name| METHOD_OVERRIDES.contains(&name.as_str()))
        || head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("_method=")));
    let carries_more = has_body || upgrade.is_some() || overrides_method;
    let asked = stell_policy::Request { method: head.method.as_str(), path: head.uri.path(), carries_more };
    let (permit, only_reads) = (network.decide(target, &asked)?, asked.only_reads());

    let secrets = shared.vault.fresh_for(target).await?;
    // Plain HTTP on the host's loopback never gets the secret, so its replies need no scrubbing.
    let may_know_secret = line.is_tls || !target.host.is_localhost();
    let holds_credential = may_know_secret && secrets.bindings.iter().any(|binding| binding.is_for(target));
    let is_guarded = holds_credential || network.service_at(target).is_some();
    let codings = body::codings(&head.headers);
    let proxy_login = (!line.is_tls).then(|| Proxy::for_permit(&permit, true)?.authorization).flatten();
    // A proxy's error page may quote the request.
    let is_scrubbed = holds_credential || proxy_login.is_some();
    prepare(&mut head, line, upgrade.as_ref(), is_scrubbed)?;
    if is_guarded {
        let refuse = |rule, reason| {
            Err(Refusal::new(target.as_rule(), rule, reason, "send a plain request, or open a WebSocket").into())
        };
        if overrides_method {
            return refuse("gate.method", "it names a second method");
        }
        if upgrade.as_ref().is_some_and(|protocol| !protocol.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            return refuse("gate.upgrade", "the gate cannot read that protocol");
        }
        // Compressed messages could not be read.
        head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        credentials::attach(&secrets.bindings, &permit, line.is_tls, only_reads, &mut head)?;
    }
    if let Some(login) = proxy_login {
        head.headers.insert(header::PROXY_AUTHORIZATION, login);
    }
    let mut body = unread.take().filter(|_| has_body).map(body::boxed).unwrap_or_default();
    if permit.inference().is_some() && (has_body || head.method == Method::POST) {
        body = inspected(shared, &permit, body, &codings).await?;
    }

    let path = head.uri.path().chars().take(LONGEST_LOGGED_PATH).collect();
    let mut entry = LogEntry { shared, method: head.method.clone(), target, path, status: None };
    let client_upgrade = head.extensions.remove::<hyper::upgrade::OnUpgrade>().filter(|_| upgrade.is_some());
    let mut reply =
        shared.upstreams.client(&permit, upgrade.is_some())?.request(Request::from_parts(head, body)).await?;
    entry.status = Some(reply.status().as_u16());

    let is_switch = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
    if is_switch {
        let (client, server) =
            (client_upgrade.ok_or("the server switched protocols unasked")?, hyper::upgrade::on(&mut reply));
        let (slot, shared) = (shared.connections.clone().try_acquire_owned()?, shared.clone());
        tokio::spawn(async move {
            // A connection that breaks is the client's to report.
            match tokio::try_join!(client, server) {
                Ok((client, server)) if is_guarded => _ = websocket::relay(shared, permit, client, server).await,
                Ok((client, server)) => {
                    _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await
                }
                Err(_) => {}
            }
            drop(slot);
        });
    }
    let mut reply = reply.map(body::boxed);
    if is_scrubbed {
        reply = scrubbed(&secrets.scrubber, reply)?;
    }
    if is_guarded {
        // A session cookie is a credential too, and would be refused when it came back.
        reply.headers_mut().remove(header::SET_COOKIE);
    }
    if !is_switch {
        remove_hop_by_hop(reply.headers_mut());
    }
    // It would point clients at HTTP/3, which does not pass the gate.
    reply.headers_mut().remove(header::ALT_SVC);
    *reply.version_mut() = Version::HTTP_11;
    Ok(reply)
}

/// A shared front end serves whichever site the request names, so every name must be the one that was resolved.
fn check_names(line: &Line, head: &Parts) -> Result<(), Refusal> {
    let target = &line.target;
    let agrees = |authority: &Authority| {
        let is_port = authority.port_u16().is_none_or(|port| port == target.port);
        is_port
            && !authority.as_str().contains('@')
            && Host::from_url(authority.host()).is_ok_and(|host| host == target.host)
    };
    let mut hosts = head.headers.get_all(header::HOST).iter();
    let has_name =
        head.uri.authority().is_some() || head.headers.contains_key(header::HOST) || head.version == Version::HTTP_10;
    let all_agree = head.uri.authority().is_none_or(agrees)
        && hosts.all(|host| Authority::try_from(host.as_bytes()).is_ok_and(|host| agrees(&host)));
    if head.method == Method::CONNECT {
        return Err(Refusal::new(
            target.as_rule(),
            "gate.proxy",
            "CONNECT would lead past the gate",
            "connect directly; a run needs no proxy",
        ));
    }
    if has_name && all_agree && line.other_name.is_none() {
        return Ok(());
    }
    let reason = "the name that was resolved, the TLS server name and the Host header must agree";
    Err(Refusal::new(
        target.as_rule(),
        "gate.name",
        reason,
        "use one name throughout; [network.connect_to] changes only the address",
    ))
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<String> = body::items(headers, &header::CONNECTION).collect();
    remove_where(headers, |name| HOP_BY_HOP.contains(&name) || named.iter().any(|named| named == name));
}

/// Looking each unwanted name up would cost more: most are absent.
fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let unwanted: Vec<HeaderName> = headers.keys().filter(|name| is_unwanted(name.as_str())).cloned().collect();
    unwanted.iter().for_each(|name| drop(headers.remove(name)));
}

/// Readies a request for whichever HTTP version the server speaks. The path's bytes stay as they are.
fn prepare(head: &mut Parts, line: &Line, upgrade: Option<&HeaderValue>, is_scrubbed: bool) -> Result<(), Error> {
    let Target { host, port } = &line.target;
    let (scheme, usual_port) = if line.is_tls { ("https", 443) } else { ("http", 80) };
    let authority = if *port == usual_port { host.to_string() } else { line.target.to_string() };
    let path = head.uri.path_and_query().cloned().unwrap_or(http::uri::PathAndQuery::from_static("/"));
    head.uri = Uri::builder().scheme(scheme).authority(authority).path_and_query(path).build()?;
    head.version = Version::HTTP_11;

    let headers = &mut head.headers;
    remove_hop_by_hop(headers);
    remove_where(headers, |name| HOST_OVERRIDES.contains(&name) || matches!(name, "host" | "expect"));
    if let Some(protocol) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, protocol.clone());
    }
    // HTTP/2 lets a client split this header, and HTTP/1.1 does not.
    let cookies: Vec<&[u8]> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))?;
        headers.insert(header::COOKIE, joined);
    }
    if is_scrubbed {
        // A secret that is asked for in pieces could not be found.
        headers.remove(header::RANGE);
    }
    if is_scrubbed
        && !body::items(headers, &header::ACCEPT_ENCODING)
            .all(|offer| body::is_known(offer.split(';').next().unwrap_or_default()))
    {
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    Ok(())
}

/// Holds the whole body, and gives it back unchanged if it asks the provider for nothing but inference.
async fn inspected(shared: &Shared, permit: &Permit, body: Body, codings: &[String]) -> Result<Body, Error> {
    let unreadable = |cause: String| inference::unreadable(permit, cause);
    let _turn = shared.inspections.acquire().await?;
    let sent = collect(body).await.map_err(unreadable)?;
    let plain = body::decoded(body::whole(sent.clone()), codings)
        .ok_or_else(|| unreadable("its encoding is unknown".into()))?;
    let plain = collect(plain).await.map_err(unreadable)?;
    inference::check(&shared.network(), permit, &plain)?;
    Ok(body::whole(sent))
}

async fn collect(body: Body) -> Result<bytes::Bytes, String> {
    const TOO_LARGE: &str = "it is too large";
    if body.size_hint().lower() > inference::LARGEST_REQUEST as u64 {
        return Err(TOO_LARGE.into());
    }
    match body::boxed(Limited::new(body, inference::LARGEST_REQUEST)).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(TOO_LARGE.into()),
        Err(error) => Err(error.to_string()),
    }
}

fn scrubbed(scrubber: &Arc<Scrubber>, reply: Response<Body>) -> Result<Response<Body>, Error> {
    let (mut head, mut body) = reply.into_parts();
    // This drops the status line's own words.
    head.extensions.clear();
    scrubber.clean_headers(&mut head.headers);
    if !body.is_end_stream() {
        let codings = body::codings(&head.headers);
        if !codings.is_empty() || !scrubber.keeps_length() {
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers.remove(header::CONTENT_LENGTH);
        }
        body = scrubber.clean_body(
            body::decoded(body, &codings)
                .ok_or("its reply has an encoding that cannot be checked for the credential")?,
        );
    }
    Ok(Response::from_parts(head, body))
}

/// Records the request even if the client leaves before the reply.
struct LogEntry<'a> {
    shared: &'a Shared,
    method: Method,
    target: &'a Target,
    path: String,
    status: Option<u16>,
}

impl Drop for LogEntry<'_> {
    fn drop(&mut self) {
        let (method, path) = (self.method.to_string(), std::mem::take(&mut self.path));
        self.shared.record(Event::Request { method, target: self.target.clone(), path, status: self.status });
    }
}
