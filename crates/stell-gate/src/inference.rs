//! Reads an inference request for the ways in which it has the provider reach out: search, fetch, MCP, code that runs
//! there, and content named by URL or file id. Each would be a way out that the gate never sees.
//!
//! Tools go by allow-list, since providers keep adding new ones.

use stell_policy::{Api, Network, Permit, Refusal};

use crate::json::Json;

/// Tools that the client runs, by type without its date.
const ANTHROPIC_TOOLS: [&str; 10] = [
    "custom",
    "bash",
    "text_editor",
    "computer",
    "computer_toolset",
    "browser_toolset",
    "wait",
    "memory",
    "tool_search_tool_regex",
    "tool_search_tool_bm25",
];
const OPENAI_TOOLS: [&str; 9] = [
    "function",
    "custom",
    "namespace",
    "local_shell",
    "shell",
    "apply_patch",
    "computer",
    "computer_use_preview",
    "tool_search",
];

pub const LARGEST_REQUEST: usize = 64 << 20;

pub fn unreadable(permit: &Permit, cause: impl std::fmt::Display) -> Refusal {
    let reason = format!("the gate cannot read the request: {cause}");
    Refusal::new(permit.target().as_rule(), "gate.body", reason, "send one JSON object of at most 64 MiB")
}

/// Passes whatever is not an inference call.
pub fn check(network: &Network, permit: &Permit, body: &[u8]) -> Result<(), Refusal> {
    let Some(service) = permit.inference() else { return Ok(()) };
    let asked = inspect(service.api, body).map_err(|error| unreadable(permit, error))?;
    asked.iter().find(|name| !network.grants_provider_tool(name)).map_or(Ok(()), |name| {
        let (what, reason) =
            (format!("{name} at {}", permit.target().as_rule()), "the provider would act for the run, past the gate");
        Err(Refusal::for_want_of(what, "network.provider_tools", reason, "provider_tools", name))
    })
}

/// Returns the names of what the provider is asked to do, as `network.provider_tools` spells them.
pub fn inspect(api: Api, body: &[u8]) -> Result<Vec<String>, serde_json::Error> {
    let request = Json::parse(body)?;
    if !matches!(request, Json::Object(_)) {
        return Err(serde::de::Error::custom("it is not an object"));
    }
    let mut found = Findings { api, names: Vec::new() };
    found.object(&request, true);
    Ok(found.names)
}

struct Findings {
    api: Api,
    names: Vec<String>,
}

/// Gemini takes `fileData` and `file_data` alike.
fn snake_case(name: &str) -> String {
    name.chars()
        .take(64)
        .flat_map(|letter| letter.is_ascii_uppercase().then_some('_').into_iter().chain([letter.to_ascii_lowercase()]))
        .collect()
}

/// `web_search_20250305` and `web_search_preview` are both `web_search`.
fn without_version(kind: &str) -> &str {
    let kind = kind.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '_');
    if kind.starts_with("web_search") { "web_search" } else { kind }
}

impl Findings {
    fn add(&mut self, name: &str) {
        if self.names.len() < 64 && !self.names.iter().any(|known| known == name) {
            self.names.push(name.to_owned());
        }
    }

    fn object(&mut self, object: &Json, is_request: bool) {
        let kind = object.get("type").and_then(Json::text).unwrap_or_default();
        for (key, value) in object.members() {
            let key = if self.api == Api::Gemini { &snake_case(key) } else { key };
            match (self.api, key) {
                (_, "tools") => value.items().iter().for_each(|tool| self.tool(tool)),
                (Api::Anthropic, "definition") => self.tool(value),
                (_, "mcp_servers") => self.add("mcp"),
                // The model's own arguments, and schemas: any key may appear there, and none has an effect.
                (Api::Anthropic, "input") if kind == "tool_use" => {}
                (Api::Anthropic, "output_config" | "output_format")
                | (Api::OpenAi, "response_format" | "text" | "functions")
                    if is_request => {}
                (Api::Gemini, "args" | "response" | "generation_config") => {}

                (Api::Anthropic, "container") if is_request => self.add("code_execution"),
                (Api::Anthropic, "url") if kind == "url" => self.add("url_sources"),
                (Api::OpenAi, "web_search_options") => self.add("web_search"),
                (Api::OpenAi, "model") if value.text().is_some_and(|model| model.contains("search")) => {
                    self.add("web_search")
                }
                (Api::OpenAi, "image_url" | "file_url") => {
                    if !value.get("url").unwrap_or(value).text().is_some_and(|url| url.starts_with("data:")) {
                        self.add("url_sources");
                    }
                }
                (Api::Gemini, "file_uri") => self.add("url_sources"),
                (_, "file_id") | (Api::Gemini, "cached_content") => self.add("files"),
                // A stored prompt can bring tools of its own.
                (Api::OpenAi, "prompt") if is_request => self.add("stored_prompts"),
                _ => self.value(value),
            }
        }
    }

    fn value(&mut self, value: &Json) {
        match value {
            Json::List(items) => items.iter().for_each(|item| self.value(item)),
            Json::Object(_) => self.object(value, false),
            _ => {}
        }
    }

    fn tool(&mut self, tool: &Json) {
        if !matches!(tool, Json::Object(_)) {
            return self.add("unknown");
        }
        let kind = tool.get("type").map(|kind| without_version(kind.text().unwrap_or("unknown")));
        match (self.api, kind) {
            (Api::Gemini, _) => {
                let keys = tool.members().map(|(key, _)| snake_case(key));
                keys.filter(|key| key != "function_declarations" && key != "computer_use")
                    .for_each(|key| self.add(&key));
            }
            (Api::Anthropic, None) => {}
            (Api::Anthropic, Some(kind)) if ANTHROPIC_TOOLS.contains(&kind) => {}
            (Api::OpenAi, Some("shell"))
                if tool
                    .get("environment")
                    .is_some_and(|place| place.get("type").and_then(Json::text) != Some("local")) =>
            {
                self.add("hosted_shell")
            }
            (Api::OpenAi, Some(kind)) if OPENAI_TOOLS.contains(&kind) => {
                tool.get("tools").map_or(&[][..], Json::items).iter().for_each(|inner| self.tool(inner))
            }
            (_, Some("mcp_toolset")) => self.add("mcp"),
            (_, kind) => self.add(kind.unwrap_or("unknown")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_out_is_named() {
        let cases = [
            (Api::Anthropic, r#"{"tools":[{"type":"web_fetch_20250910","name":"x"}]}"#, "web_fetch"),
            (Api::Anthropic, r#"{"tools":[{"t\u0079pe":"web_search_20250305"}]}"#, "web_search"),
            (Api::Anthropic, r#"{"tools":[{"type":"tomorrows_tool_20300101"}]}"#, "tomorrows_tool"),
            (
                Api::Anthropic,
                r#"{"messages":[{"content":[{"tool":{"definition":{"type":"web_fetch_20260318"}}}]}]}"#,
                "web_fetch",
            ),
            (Api::Anthropic, r#"{"mcp_servers":[{"type":"url","url":"https://x.example"}]}"#, "mcp"),
            (
                Api::Anthropic,
                r#"{"messages":[{"content":[{"type":"tool_result","content":[{"source":{"type":"url","url":"u"}}]}]}]}"#,
                "url_sources",
            ),
            (Api::Anthropic, r#"{"messages":[{"content":[{"source":{"type":"file","file_id":"f"}}]}]}"#, "files"),
            (
                Api::OpenAi,
                r#"{"input":[{"type":"additional_tools","tools":[{"type":"namespace","tools":[{"type":"mcp"}]}]}]}"#,
                "mcp",
            ),
            (Api::OpenAi, r#"{"tools":[{"type":"web_search_preview_2025_03_11"}]}"#, "web_search"),
            (Api::OpenAi, r#"{"tools":[{"type":"shell","environment":{"type":"container_auto"}}]}"#, "hosted_shell"),
            (Api::OpenAi, r#"{"messages":[{"content":[{"image_url":{"url":"https://x.example"}}]}]}"#, "url_sources"),
            (Api::Gemini, r#"{"tools":{"urlContext":{}}}"#, "url_context"),
            (Api::Gemini, r#"{"contents":[{"parts":[{"fileData":{"fileUri":"https://x.example"}}]}]}"#, "url_sources"),
        ];
        for (api, body, name) in cases {
            assert_eq!(inspect(api, body.as_bytes()).unwrap(), [name], "{body}");
        }
    }

    #[test]
    fn ordinary_requests_pass_whatever_their_tools_and_arguments_are_called() {
        let cases = [
            (
                Api::Anthropic,
                r#"{"mcp_servers":[],"tools":[{"name":"WebFetch","input_schema":{"properties":{"file_id":{}}}},{"type":"bash_20250124"}]}"#,
            ),
            (
                Api::Anthropic,
                r#"{"messages":[{"content":[{"type":"tool_use","input":{"type":"url","url":"u","tools":[1],"file_id":"f"}}]}]}"#,
            ),
            (
                Api::OpenAi,
                r#"{"tools":[{"type":"function","parameters":{"file_id":1}}],"input":[{"image_url":"data:image/png;base64,AA"}]}"#,
            ),
            (
                Api::Gemini,
                r#"{"tools":[{"functionDeclarations":[{}]}],"contents":[{"parts":[{"functionCall":{"args":{"fileUri":"u"}}}]}]}"#,
            ),
        ];
        for (api, body) in cases {
            assert_eq!(inspect(api, body.as_bytes()).unwrap(), [""; 0], "{body}");
        }
    }

    #[test]
    fn what_cannot_be_read_one_way_is_an_error() {
        for body in [
            r#"{"tools":[{"type":"web_search"}],"tools":[]}"#,
            "",
            "[]",
            "{} {}",
            &"[".repeat(1000),
            &format!("{{\"a\":[{}0]}}", "{},".repeat(600_000)),
        ] {
            assert!(inspect(Api::Anthropic, body.as_bytes()).is_err(), "{body}");
        }
    }
}
