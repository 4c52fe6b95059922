//! A model service is open for inference and nothing else.

use stell_testkit::{Origin, World};

use crate::{gate::outcomes, world};

const KEY: &str = "sk-ant-made-up-0123456789";
const MESSAGES: &str = "-H \"x-api-key: $ANTHROPIC_API_KEY\" https://api.anthropic.com/v1/messages";

/// `claude` here is a shell, which is all that recognition needs.
fn with_client(origin: &Origin, policy: &str) -> World {
    let mut world = world();
    world.policy_with_origin(origin, &["api.anthropic.com:443", "api.openai.com:443", "llm.example.com:443"], policy);
    world.stand_in_for("claude");
    world.set("ANTHROPIC_API_KEY", KEY);
    world.set("OPENAI_API_KEY", "sk-made-up-other");
    world
}

#[test]
fn a_recognised_client_gets_its_own_service_and_key_only() {
    let origin = Origin::start();
    let world = with_client(&origin, "");
    let script = format!(
        "curl -s -d {{}} {MESSAGES}?beta=true; curl -s -d {{}} https://api.openai.com/v1/responses; echo \"[${{OPENAI_API_KEY-}}]\""
    );
    let words =
        ["network: api.anthropic.com (inference)", "message_stop", r#"{"error":{"#, "--allow api.openai.com", "[]"];
    world.try_sh(&format!("stell run -- claude -c '{script}'")).says(0, &words);
    let seen = origin.take();
    assert_eq!((seen.len(), seen[0].header("x-api-key")), (1, KEY));
    world
        .try_run("", "test -z \"${ANTHROPIC_API_KEY-}\"; curl -s https://api.anthropic.com/v1/models")
        .says(0, &["permission_error"]);
}

#[test]
fn other_endpoints_and_provider_tools_are_refused_unless_named() {
    let origin = Origin::start();
    let requests = [
        format!("-d {{}} {MESSAGES}/count_tokens"),
        format!("-d {{}} {MESSAGES}/batches"),
        format!("--path-as-is -d {{}} {MESSAGES}/../files"),
        "-F file=@README https://api.anthropic.com/v1/files".to_owned(),
        "https://api.anthropic.com/v1/organizations/api_keys".to_owned(),
        format!(r#"-d '{{"tools":[{{"type":"web_search_20250305"}}]}}' {MESSAGES}"#),
        format!(r#"-H 'Content-Encoding: gzip' --data-binary @<(echo '{{"mcp_servers":[{{}}]}}' | gzip) {MESSAGES}"#),
        format!("-d 'not json' {MESSAGES}"),
        format!("-H 'Content-Encoding: gzip' --data-binary @<(head -c 70M /dev/zero | gzip -1) {MESSAGES}"),
        "-d {} -H 'x-api-key: theirs' https://api.anthropic.com/v1/messages".to_owned(),
    ];
    let requests = requests.each_ref().map(String::as_str);
    let (endpoint, tool, body) = ("403 network.endpoints", "403 network.provider_tools", "403 gate.body");
    let closed = with_client(&origin, "network.allow = ['*']");
    assert_eq!(
        outcomes(&closed, "", &requests),
        ["200", endpoint, endpoint, endpoint, endpoint, tool, tool, body, body, "403 credential.foreign"]
    );
    assert_eq!(origin.take().len(), 1);
    let policy =
        "[network]\nallow = ['*']\nendpoints = ['POST api.anthropic.com/v1/files']\nprovider_tools = ['web_search']";
    let named = with_client(&origin, policy);
    assert_eq!(outcomes(&named, "", &requests[1..7]), [endpoint, endpoint, "200", endpoint, "200", tool]);
}

#[test]
fn a_base_url_moves_the_service_and_the_key_with_it() {
    let origin = Origin::start();
    let mut world = with_client(&origin, "");
    let script = r#"stell run -- claude -c 'for url in $ANTHROPIC_BASE_URL/v1/messages $ANTHROPIC_BASE_URL/admin https://api.anthropic.com/v1/messages; do
        curl -s -o /dev/null -w "%{http_code} " -d {} -H "x-api-key: $ANTHROPIC_API_KEY" $url; done'"#;
    for (url, gets_key) in
        [("https://llm.example.com/anthropic".to_owned(), true), (format!("http://127.0.0.1:{}", origin.port), false)]
    {
        world.set("ANTHROPIC_BASE_URL", &url);
        assert_eq!(world.sh(script), "200 403 403");
        assert_eq!(origin.take()[0].header("x-api-key") == KEY, gets_key);
    }
}

#[test]
fn a_gateway_serves_only_inference_whatever_the_command() {
    let origin = Origin::start();
    let mut world = with_client(&origin, "");
    world.set("ANTHROPIC_BASE_URL", "https://llm.example.com");
    let requests = ["-d {} https://llm.example.com/v1/messages", "-d {} https://llm.example.com/v1/files"];
    assert_eq!(outcomes(&world, "--allow llm.example.com", &requests), ["200", "403 network.endpoints"]);
}
