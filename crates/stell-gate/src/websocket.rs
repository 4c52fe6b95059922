//! A WebSocket to a host that has a credential. Its messages get what requests and replies get: inspection on the way
//! out, and scrubbing on the way in.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::json;
use stell_policy::Permit;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message, Result,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};

use crate::{Shared, inference, scrub::Scrubber};

pub async fn relay(shared: Arc<Shared>, permit: Permit, client: Upgraded, server: Upgraded) -> Result<()> {
    let largest = Some(inference::LARGEST_REQUEST);
    let config = Some(WebSocketConfig::default().max_message_size(largest).max_frame_size(largest));
    let (to_client, mut from_client) =
        WebSocketStream::from_raw_socket(TokioIo::new(client), Role::Server, config).await.split();
    let (mut to_server, mut from_server) =
        WebSocketStream::from_raw_socket(TokioIo::new(server), Role::Client, config).await.split();
    let to_client = tokio::sync::Mutex::new(to_client);
    // Each side's pings are answered here, and go no further.
    let is_content = |message: &Message| !message.is_ping() && !message.is_pong();

    let outbound = async {
        while let Some(message) = from_client.next().await.transpose()? {
            let content = (message.is_text() || message.is_binary()).then(|| message.clone().into_data());
            if let Some(Err(refusal)) = content.map(|content| inference::check(&shared.network(), &permit, &content)) {
                let error = json!({ "type": "error", "status": 403, "error": { "type": "invalid_request_error", "message": refusal.to_string() } });
                let close = CloseFrame { code: CloseCode::Policy, reason: refusal.rule.clone().into() };
                shared.record_refusal(refusal);
                let mut to_client = to_client.lock().await;
                to_client.send(Message::text(error.to_string())).await?;
                return to_client.send(Message::Close(Some(close))).await;
            }
            if is_content(&message) {
                to_server.send(message).await?;
            }
        }
        Ok(())
    };
    let inbound = async {
        while let Some(message) = from_server.next().await.transpose()? {
            if is_content(&message) {
                let message = scrubbed(&shared.vault.secrets().scrubber, message)?;
                to_client.lock().await.send(message).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        outcome = outbound => outcome,
        outcome = inbound => outcome,
    }
}

fn scrubbed(scrubber: &Scrubber, message: Message) -> Result<Message> {
    Ok(match message {
        Message::Text(text) => Message::Text(scrubber.clean_whole(text.into()).try_into()?),
        Message::Binary(bytes) => Message::Binary(scrubber.clean_whole(bytes)),
        Message::Close(Some(CloseFrame { code, reason })) => {
            Message::Close(Some(CloseFrame { code, reason: scrubber.clean_whole(reason.into()).try_into()? }))
        }
        other => other,
    })
}
