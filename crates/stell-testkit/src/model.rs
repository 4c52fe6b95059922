//! A model that asks for one shell command after another, in the dialects of Anthropic, OpenAI and Gemini.
//!
//! It goes by what a request holds, not by its turn: side requests, such as for a title, offer no shell and get text.

use serde_json::{Value, json};

/// Every object in `value`, at any depth.
fn objects(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(objects).collect(),
        Value::Object(members) => [value].into_iter().chain(members.values().flat_map(objects)).collect(),
        _ => Vec::new(),
    }
}

/// What a conversation has shown so far. Over a WebSocket, each request holds only what is new.
#[derive(Default)]
pub struct Conversation {
    shell: Option<String>,
    done: usize,
}

struct Call {
    id: String,
    tool: String,
    arguments: Value,
}

impl Conversation {
    fn next_call(&mut self, commands: &[String], request: &Value) -> Option<Call> {
        if request["previous_response_id"].is_null() {
            *self = Self::default();
        }
        let all = objects(request);
        let is_result = |item: &&&Value| {
            let kinds = ["tool_result", "function_call_output", "custom_tool_call_output"];
            kinds.iter().any(|kind| item["type"] == *kind)
                || item["role"] == "tool"
                || item["functionResponse"].is_object()
        };
        self.done += all.iter().filter(is_result).count();
        let is_offered = |name: &&str| {
            all.iter().any(|item| {
                item["name"] == *name && (item["description"].is_string() || item.as_object().unwrap().len() == 1)
            })
        };
        self.shell = ["Bash", "bash", "run_shell_command", "exec_command", "exec"]
            .into_iter()
            .find(is_offered)
            .map(Into::into)
            .or(self.shell.take());
        let (tool, command) = (self.shell.clone()?, commands.get(self.done)?);
        let arguments = match tool.as_str() {
            // Codex's code mode takes JavaScript.
            "exec" => format!("text(await tools.exec_command({}))", json!({ "cmd": command })).into(),
            "exec_command" => json!({ "cmd": command }),
            _ => json!({ "command": command, "description": "a step" }),
        };
        Some(Call { id: format!("call_{}", self.done), tool, arguments })
    }

    /// The events that answer a request to `path`, or `None` if that is no model's.
    pub fn reply(&mut self, commands: &[String], path: &str, request: &Value) -> Option<Vec<Value>> {
        type Dialect = fn(Option<Call>, &Value) -> Vec<Value>;
        let dialects: [(&str, Dialect); 4] = [
            ("/messages", messages),
            ("/responses", responses),
            ("/chat/completions", chat),
            ("enerateContent", gemini),
        ];
        let (_, dialect) = dialects.into_iter().find(|(ending, _)| path.ends_with(ending))?;
        Some(dialect(self.next_call(commands, request), request))
    }
}

fn messages(call: Option<Call>, request: &Value) -> Vec<Value> {
    let (id, block, delta, stop_reason) = match call {
        Some(Call { id, tool, arguments }) => (
            id.clone(),
            json!({ "type": "tool_use", "id": id, "name": tool, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": arguments.to_string() }),
            "tool_use",
        ),
        None => (
            "end".into(),
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": "DONE" }),
            "end_turn",
        ),
    };
    let message = json!({
        "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": request["model"], "content": [],
        "stop_reason": null, "stop_sequence": null, "usage": { "input_tokens": 100, "output_tokens": 1 },
    });
    vec![
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason, "stop_sequence": null }, "usage": { "output_tokens": 20 } }),
        json!({ "type": "message_stop" }),
    ]
}

fn responses(call: Option<Call>, request: &Value) -> Vec<Value> {
    let item = match call {
        Some(Call { id, tool, arguments: Value::String(input) }) => {
            json!({ "type": "custom_tool_call", "id": id, "call_id": id, "name": tool, "input": input })
        }
        Some(Call { id, tool, arguments }) => {
            json!({ "type": "function_call", "id": id, "call_id": id, "name": tool, "arguments": arguments.to_string(), "status": "completed" })
        }
        None => {
            json!({ "type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": [{ "type": "output_text", "text": "DONE", "annotations": [] }] })
        }
    };
    // Codex warms its WebSocket up with a request that asks for nothing.
    let output = if request["generate"] == false { Vec::new() } else { vec![item] };
    let usage = json!({ "input_tokens": 100, "output_tokens": 20, "total_tokens": 120 });
    let response = |status: &str, output: &[Value]| json!({ "id": "resp", "object": "response", "created_at": 1, "model": request["model"], "status": status, "output": output, "usage": usage });
    let items = output.iter().flat_map(|item| {
        ["added", "done"]
            .map(|stage| json!({ "type": format!("response.output_item.{stage}"), "output_index": 0, "item": item }))
    });
    let (first, last) = (
        json!({ "type": "response.created", "response": response("in_progress", &[]) }),
        json!({ "type": "response.completed", "response": response("completed", &output) }),
    );
    [first].into_iter().chain(items).chain([last]).collect()
}

fn chat(call: Option<Call>, request: &Value) -> Vec<Value> {
    let (delta, reason) = match call {
        Some(Call { id, tool, arguments }) => {
            let call = json!({ "index": 0, "id": id, "type": "function", "function": { "name": tool, "arguments": arguments.to_string() } });
            (json!({ "role": "assistant", "tool_calls": [call] }), "tool_calls")
        }
        None => (json!({ "role": "assistant", "content": "DONE" }), "stop"),
    };
    let chunk = |delta: Value, reason: Option<&str>| json!({ "id": "chat", "object": "chat.completion.chunk", "created": 1, "model": request["model"], "choices": [{ "index": 0, "delta": delta, "finish_reason": reason }] });
    vec![chunk(delta, None), chunk(json!({}), Some(reason))]
}

fn gemini(call: Option<Call>, request: &Value) -> Vec<Value> {
    let part = match call {
        Some(Call { tool, arguments, .. }) => json!({ "functionCall": { "name": tool, "args": arguments } }),
        None if request["generationConfig"]["responseMimeType"] == "application/json" => {
            json!({ "text": json!({ "complexity_reasoning": "-", "complexity_score": 1, "reasoning": "-", "next_speaker": "user" }).to_string() })
        }
        None => json!({ "text": "DONE" }),
    };
    let usage = json!({ "promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120 });
    vec![
        json!({ "candidates": [{ "index": 0, "finishReason": "STOP", "content": { "role": "model", "parts": [part] } }], "usageMetadata": usage }),
    ]
}

pub fn as_event_stream(events: &[Value]) -> String {
    let name = |event: &Value| event["type"].as_str().map(|kind| format!("event: {kind}\n")).unwrap_or_default();
    let end = if events.first().is_some_and(|event| event["choices"].is_array()) { "data: [DONE]\n\n" } else { "" };
    events.iter().map(|event| format!("{}data: {event}\n\n", name(event))).chain([end.to_owned()]).collect()
}
