//! Subscription logins, which the host's real client renews. Field report N6.

use serde_json::json;
use stell_testkit::{Origin, Seen, World};

use crate::clients::with_clients;

const LOOK: &str =
    "grep -rsal -e 'host-[r]efresh' -e 'renewe[d]-' -e 'first-[t]oken' ~ /proc/self/environ > leaks; true";

/// The host's client reaches the origin as its proxy, and the gate goes there directly.
fn logged_in(origin: &Origin, file: &str, login: &serde_json::Value) -> World {
    let mut world = with_clients(origin);
    world.write(file, &login.to_string());
    world.set("HTTPS_PROXY", &format!("http://127.0.0.1:{}", origin.port));
    world.set("NO_PROXY", "127.0.0.1");
    world
}

fn tokens_sent_to(requests: &[Seen], path: &str) -> Vec<String> {
    let mut tokens: Vec<String> = requests
        .iter()
        .filter(|request| request.path.starts_with(path))
        .map(|request| request.header("authorization").into())
        .collect();
    tokens.dedup();
    tokens
}

fn renews_once_for_all_runs(origin: &Origin, world: &World, file: &str, command: &str, model_path: &str) {
    world.sh(&format!("for n in 1 2 3; do stell run --timeout 120 -- {command} & pids+=($!); done; for pid in ${{pids[@]}}; do wait $pid; done"));
    let requests = origin.take();
    assert_eq!(requests.iter().filter(|request| request.path.ends_with("/oauth/token")).count(), 1);
    let [token] = &tokens_sent_to(&requests, model_path)[..] else { panic!("{requests:?}") };
    let stored = world.sh(&format!("cat {file}"));
    assert!(
        token.starts_with("Bearer renewed-token") && stored.contains(&token[7..]) && stored.contains("renewed-refresh")
    );
    assert_eq!(world.sh("stell accept $(stell runs | head -1 | cut -d' ' -f1) > /dev/null; cat leaks"), "");
}

const CLAUDE_FILE: &str = "~/.claude/.credentials.json";

fn claude_login(token: &str, end: u64) -> serde_json::Value {
    json!({ "claudeAiOauth": { "accessToken": token, "refreshToken": "host-refresh", "expiresAt": end, "scopes": ["user:inference", "user:profile"] } })
}

#[test]
fn an_expired_claude_login_is_renewed_by_the_hosts_client() {
    let origin = Origin::with(&["h2", "http/1.1"], &[LOOK]);
    let world = logged_in(&origin, CLAUDE_FILE, &claude_login("first-token", 1000));
    renews_once_for_all_runs(
        &origin,
        &world,
        CLAUDE_FILE,
        "claude -p go --dangerously-skip-permissions",
        "/v1/messages",
    );
}

#[test]
fn an_expired_codex_login_is_renewed_by_the_hosts_client() {
    let origin = Origin::with(&["h2", "http/1.1"], &[LOOK]);
    let world = logged_in(&origin, "~/placeholder", &json!({}));
    let claims = json!({ "exp": 1000, "https://api.openai.com/auth": { "chatgpt_plan_type": "pro", "chatgpt_account_id": "account" } });
    let token =
        format!("e30.{}.first-token", world.sh(&format!("printf %s '{claims}' | basenc -w 0 --base64url | tr -d =")));
    let tokens =
        json!({ "id_token": token, "access_token": token, "refresh_token": "host-refresh", "account_id": "account" });
    world.write("~/.codex/auth.json", &json!({ "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z" }).to_string());
    renews_once_for_all_runs(&origin, &world, "~/.codex/auth.json", "codex exec go", "/backend-api/codex/responses");
}

#[test]
fn a_token_that_the_host_rotates_during_a_run_is_picked_up() {
    let origin = Origin::with(&["h2", "http/1.1"], &["curl -s https://llm.example.com/events"]);
    let world = logged_in(&origin, CLAUDE_FILE, &claude_login("first-token", u64::MAX >> 12));
    world.write("~/next", &claude_login("second-token", u64::MAX >> 12).to_string());
    world.sh(&format!(
        "stell run --timeout 120 --allow llm.example.com -- claude -p go --dangerously-skip-permissions &
        until stell log | grep -q /events; do sleep 0.1; done; mv ~/next {CLAUDE_FILE}; curl -s http://127.0.0.1:{}/release; wait $!",
        origin.port
    ));
    assert_eq!(tokens_sent_to(&origin.take(), "/v1/messages"), ["Bearer first-token", "Bearer second-token"]);
}

#[test]
fn a_login_that_cannot_be_renewed_is_explained() {
    let origin = Origin::start();
    let mut world = logged_in(&origin, CLAUDE_FILE, &claude_login("first-token", 1000));
    world.set("HTTPS_PROXY", "http://127.0.0.1:1");
    world
        .try_sh("stell run --timeout 120 -- claude -p go")
        .says(1, &["credential.login", "log in with `claude` on the host"]);
    assert!(origin.take().is_empty());
}
