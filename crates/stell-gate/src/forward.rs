//! One request: check it, add the credential, send it on, and clean the reply.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, Version,
    header::{self, HeaderName},
    request::Parts,
    uri::Authority,
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body as _, Incoming};
use hyper_util::rt::TokioIo;
use stell_policy::{Api, Host, Permit, Refusal, Target};

use crate::{
    Event, Shared,
    body::{self, Body, Error},
    connection::{self, Line},
    credentials, inference, reply,
};

const LARGEST_INSPECTED: usize = 64 << 20;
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

/// The box states that the future is `Send`, which the compiler cannot work out through hyper's bounds.
pub fn answer(
    context: Arc<(Arc<Shared>, Line)>,
    request: Request<Incoming>,
) -> BoxFuture<'static, Result<Response<Body>, Infallible>> {
    Box::pin(async move {
        let is_head = request.method() == Method::HEAD;
        // Over HTTP/2 hyper would send a body that it is given, even in reply to HEAD.
        Ok(reply_to(&context.0, &context.1, request).await.map(|body| if is_head { Body::default() } else { body }))
    })
}

async fn reply_to(shared: &Shared, line: &Line, request: Request<Incoming>) -> Response<Body> {
    let (head, incoming) = request.into_parts();
    let (target, service) = (&line.target, shared.config.network.service_at(&line.target));
    let (api, routine) =
        (service.map(|service| service.api), service.is_some_and(|service| service.is_routine(head.uri.path())));
    let waits_to_send = head.headers.contains_key(header::EXPECT);
    let mut unread = Some(incoming);
    let error = match forward(shared, line, head, &mut unread).await {
        Ok(reply) => return reply,
        Err(error) => error,
    };
    if let Some(unread) = unread.filter(|_| !waits_to_send) {
        discard(unread).await;
    }
    let causes = || std::iter::successors(Some(&*error as &(dyn std::error::Error + 'static)), |cause| cause.source());
    if let Some(refusal) = causes().find_map(|cause| cause.downcast_ref::<Refusal>()) {
        // This status has Codex fall back to plain requests at once.
        let status = if refusal.rule == "gate.upgrade" && api.is_some() {
            StatusCode::UPGRADE_REQUIRED
        } else {
            StatusCode::FORBIDDEN
        };
        shared.record(Event::Refused {
            refusal: refusal.clone(),
            routine: routine || status == StatusCode::UPGRADE_REQUIRED,
        });
        return reply::refused(refusal, status, api, target.host.as_str());
    }
    let cause = causes().last().map(ToString::to_string).unwrap_or_default();
    let reply = reply::error(
        &format!("stell could not reach {target}: {cause}"),
        StatusCode::BAD_GATEWAY,
        api,
        target.host.as_str(),
    );
    shared.record(Event::Failed { target: target.clone(), error: cause });
    reply
}

/// A client that is still sending when the connection closes reports that, and never reads the refusal.
async fn discard(mut body: Incoming) {
    let _ = tokio::time::timeout(Duration::from_secs(2), async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

async fn forward(
    shared: &Shared,
    line: &Line,
    mut head: Parts,
    unread: &mut Option<Incoming>,
) -> Result<Response<Body>, Error> {
    let (config, target) = (&shared.config, &line.target);
    check_names(line, &head)?;
    let upgrade = head.headers.get(header::UPGRADE).filter(|protocol| *protocol != "h2c").cloned();
    let has_body = unread.as_ref().is_some_and(|body| !body.is_end_stream());
    let overrides_method = METHOD_OVERRIDES.iter().any(|name| head.headers.contains_key(*name))
        || head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("_method=")));
    // Plain HTTP on the host's loopback never gets the secret, so its replies need no scrubbing.
    let may_know_secret = line.is_tls || !target.host.is_localhost();
    let holds_credential = may_know_secret && config.bindings.iter().any(|binding| binding.is_for(target));
    let is_guarded = holds_credential || config.network.service_at(target).is_some();
    if is_guarded && (upgrade.is_some() || overrides_method) && config.network.reach(target).is_ok() {
        let (rule, reason) = match upgrade {
            Some(_) => ("gate.upgrade", "the gate cannot keep a credential safe on an upgraded connection"),
            None => ("gate.method", "it names a second method"),
        };
        return Err(Refusal::new(target.as_rule(), rule, reason, "send a plain HTTP request").into());
    }
    let carries_more = has_body || upgrade.is_some() || overrides_method;
    let permit = config
        .network
        .decide(target, &stell_policy::Request { method: head.method.as_str(), path: head.uri.path(), carries_more })?;

    let codings = body::codings(&head.headers);
    prepare(&mut head, line, upgrade.as_ref(), holds_credential)?;
    if is_guarded {
        credentials::attach(&config.bindings, &permit, line.is_tls, &mut head)?;
    }
    let mut body = unread.take().map(body::boxed).unwrap_or_default();
    if let Some(service) = permit.inference().filter(|_| has_body || head.method == Method::POST) {
        body = inspected(shared, &permit, service.api, body, &codings).await?;
    }

    let path = head.uri.path().chars().take(LONGEST_LOGGED_PATH).collect();
    let mut entry = LogEntry { shared, method: head.method.clone(), target, path, status: None };
    let client_upgrade = head.extensions.remove::<hyper::upgrade::OnUpgrade>().filter(|_| upgrade.is_some());
    let mut reply =
        shared.upstreams.client(&permit, upgrade.is_some())?.request(Request::from_parts(head, body)).await?;
    entry.status = Some(reply.status().as_u16());

    if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
        let (client, server) =
            (client_upgrade.ok_or("the server switched protocols unasked")?, hyper::upgrade::on(&mut reply));
        let slot = shared.connections.clone().try_acquire_owned()?;
        tokio::spawn(async move {
            if let Ok((client, server)) = tokio::try_join!(client, server) {
                let _ = connection::join(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
            }
            drop(slot);
        });
        return Ok(reply.map(body::boxed));
    }
    let mut reply = reply.map(body::boxed);
    if holds_credential {
        reply = scrubbed(shared, reply)?;
    }
    if is_guarded {
        // A session cookie is a credential too, and would be refused when it came back.
        reply.headers_mut().remove(header::SET_COOKIE);
    }
    remove_hop_by_hop(reply.headers_mut());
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
    let named: Vec<HeaderName> =
        body::items(headers, &header::CONNECTION).filter_map(|name| name.parse().ok()).collect();
    named.iter().map(HeaderName::as_str).chain(HOP_BY_HOP).for_each(|name| drop(headers.remove(name)));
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
    HOST_OVERRIDES.into_iter().chain(["host", "expect"]).for_each(|name| drop(headers.remove(name)));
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
async fn inspected(shared: &Shared, permit: &Permit, api: Api, body: Body, codings: &[String]) -> Result<Body, Error> {
    let what = permit.target().as_rule();
    let unreadable = |cause: String| {
        Refusal::new(
            &what,
            "gate.body",
            format!("the gate cannot read the request: {cause}"),
            "send one JSON object of at most 64 MiB",
        )
    };
    let _turn = shared.inspections.acquire().await?;
    let sent = collect(body).await.map_err(unreadable)?;
    let plain = body::decoded(body::whole(sent.clone()), codings)
        .ok_or_else(|| unreadable("its encoding is unknown".into()))?;
    let plain = collect(plain).await.map_err(unreadable)?;
    let asked = inference::inspect(api, &plain).map_err(|error| unreadable(error.to_string()))?;
    match asked.iter().find(|name| !shared.config.network.grants_provider_tool(name)) {
        None => Ok(body::whole(sent)),
        Some(name) => {
            let remedy = format!("add \"{name}\" to network.provider_tools in the policy");
            Err(Refusal::new(
                format!("{name} at {what}"),
                "network.provider_tools",
                "the provider would act for the run, past the gate",
                remedy,
            )
            .into())
        }
    }
}

async fn collect(body: Body) -> Result<bytes::Bytes, String> {
    const TOO_LARGE: &str = "it is too large";
    if body.size_hint().lower() > LARGEST_INSPECTED as u64 {
        return Err(TOO_LARGE.into());
    }
    match body::boxed(Limited::new(body, LARGEST_INSPECTED)).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(TOO_LARGE.into()),
        Err(error) => Err(error.to_string()),
    }
}

fn scrubbed(shared: &Shared, reply: Response<Body>) -> Result<Response<Body>, Error> {
    let (mut head, mut body) = reply.into_parts();
    // This drops the status line's own words.
    head.extensions.clear();
    shared.scrubber.clean_headers(&mut head.headers);
    if !body.is_end_stream() {
        let codings = body::codings(&head.headers);
        if !codings.is_empty() || !shared.scrubber.keeps_length() {
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers.remove(header::CONTENT_LENGTH);
        }
        body = shared.scrubber.clean_body(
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
