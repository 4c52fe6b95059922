//! What the origin answers.
//!
//! | Path | Reply |
//! |---|---|
//! | A model's | the scripted model's, over a WebSocket too |
//! | `.../oauth/token` | a new access token, `renewed-token-N`, and a new refresh token |
//! | `/echo/CODING` | the request's headers, in the body and in a header; `plain`, `gzip`, `deflate`, `br`, `zstd` or a made-up coding |
//! | `/echo/bytewise` | the same, one byte at a time |
//! | `/events` | one event, and a second only once `/release` has been asked for |
//! | `/ticks` | 200 events, each with the time at which it was sent |
//! | `/files/PATH` | a file of the served folder |
//! | `/upgrade` | switches protocols, then echoes; as a WebSocket, each message with the Authorization header after it |
//! | `CONNECT` | this origin again, as a proxy would give |
//! | anything else | `hello` |

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use async_compression::tokio::bufread::{BrotliEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use http::Response;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Frame, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::derive_accept_key, protocol::Role},
};

use crate::{
    Seen,
    model::{Conversation, as_event_stream},
    origin::State,
};

pub type Body = UnsyncBoxBody<Bytes, Infallible>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).boxed_unsync()
}

fn streamed(parts: impl stream::Stream<Item = Bytes> + Send + 'static) -> Body {
    BodyExt::boxed_unsync(StreamBody::new(parts.map(|part| Ok(Frame::data(part)))))
}

pub async fn answer(state: Arc<State>, request: Seen, upgrade: OnUpgrade) -> http::Result<Response<Body>> {
    let (reply, path) = (Response::builder(), request.path.split('?').next().unwrap().to_owned());
    let as_json = |value: serde_json::Value| {
        Response::builder().header("content-type", "application/json").body(whole(value.to_string()))
    };
    if request.header("upgrade") == "websocket" {
        let accept = derive_accept_key(request.header("sec-websocket-key").as_bytes());
        tokio::spawn(converse(state, request, upgrade));
        return reply
            .status(101)
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-accept", accept)
            .body(whole(""));
    }
    if let Some(coding) = path.strip_prefix("/echo/") {
        let text: String =
            request.headers.iter().map(|(name, value)| format!("{name}={} ", value.to_str().unwrap())).collect();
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
    if let Some(name) = path.strip_prefix("/files/") {
        let file = state.folder.lock().unwrap().join(name.replace("%2f", "/").replace("%2F", "/"));
        let (file, kind) =
            if file.is_dir() { (file.join("index.html"), "text/html") } else { (file, "application/octet-stream") };
        return match std::fs::read(file) {
            Ok(content) => reply.header("content-type", kind).body(whole(if request.method == "HEAD" {
                Vec::new()
            } else {
                content
            })),
            Err(_) => reply.status(404).body(whole("")),
        };
    }
    if let Some(events) = Conversation::default().reply(
        &state.commands,
        &path,
        &serde_json::from_slice(&request.body).unwrap_or_default(),
    ) {
        return match path.ends_with(":generateContent") {
            true => as_json(events[0].clone()),
            false => reply.header("content-type", "text/event-stream").body(whole(as_event_stream(&events))),
        };
    }
    match path.as_str() {
        "/events" => {
            let second = async move {
                state.released.notified().await;
                "data: second\n\n".into()
            };
            reply
                .header("content-type", "text/event-stream")
                .body(streamed(stream::iter(["data: first\n\n".into()]).chain(stream::once(second))))
        }
        "/ticks" => {
            reply.header("content-type", "text/event-stream").body(streamed(stream::iter(0..200).then(|_| async {
                tokio::time::sleep(Duration::from_millis(5)).await;
                format!("data: {}\n\n", UNIX_EPOCH.elapsed().unwrap().as_secs_f64()).into()
            })))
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
        "/backend-api/wham/accounts/check" => {
            let id = request.header("chatgpt-account-id");
            as_json(
                json!({ "accounts": [{ "id": id, "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT" }] }),
            )
        }
        _ if path.ends_with("/oauth/token") => {
            let token = format!("renewed-token-{}", request.connection);
            as_json(
                json!({ "access_token": token, "refresh_token": "renewed-refresh", "expires_in": 28_800, "scope": "user:inference user:profile" }),
            )
        }
        _ if request.method == "HEAD" => reply.body(whole("")),
        _ => reply.body(whole("hello\n")),
    }
}

/// Each message is remembered as a request with the method `MESSAGE`.
async fn converse(state: Arc<State>, request: Seen, upgrade: OnUpgrade) -> Option<()> {
    let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await.ok()?), Role::Server, None).await;
    let mut conversation = Conversation::default();
    loop {
        let Message::Text(text) = socket.next().await?.ok()? else { continue };
        state.seen.lock().unwrap().push(Seen {
            method: "MESSAGE".into(),
            body: text.clone().into(),
            ..request.clone()
        });
        let events =
            conversation.reply(&state.commands, &request.path, &serde_json::from_str(&text).unwrap_or_default());
        let echo = || vec![format!("{text} {}", request.header("authorization"))];
        for reply in events.map_or_else(echo, |events| events.iter().map(ToString::to_string).collect()) {
            socket.send(Message::text(reply)).await.ok()?;
        }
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
