//! A model that speaks Anthropic's Messages API and asks for one shell command after another.

use serde_json::{Value, json};

/// The event stream that answers `request`. Side requests, such as for a title, offer no shell and get plain text.
pub fn reply(commands: &[String], request: &Value) -> String {
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let blocks = items(&request["messages"]).into_iter().flat_map(|message| items(&message["content"]));
    let done = blocks.filter(|block| block["type"] == "tool_result").count();
    let has_shell = items(&request["tools"]).iter().any(|tool| tool["name"] == "Bash");
    let (block, delta, stop_reason) = match commands.get(done).filter(|_| has_shell) {
        Some(command) => (
            json!({ "type": "tool_use", "id": format!("toolu_{done}"), "name": "Bash", "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": json!({ "command": command }).to_string() }),
            "tool_use",
        ),
        None => (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": "DONE" }), "end_turn"),
    };
    let message = json!({
        "id": format!("msg_{done}"), "type": "message", "role": "assistant", "model": request["model"], "content": [],
        "stop_reason": null, "stop_sequence": null, "usage": { "input_tokens": 100, "output_tokens": 1 },
    });
    let events = [
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason, "stop_sequence": null }, "usage": { "output_tokens": 20 } }),
        json!({ "type": "message_stop" }),
    ];
    events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())).collect()
}
