//! The main job, with the real Claude Code and a scripted model.

use std::path::PathBuf;

use stell_testkit::{Origin, World};

use crate::world;

const KEY: &str = "sk-ant-made-up-0123456789";
const MAIN_JOB: &str = r#"stell run -- claude -p "fix the test" --dangerously-skip-permissions"#;

fn packages() -> PathBuf {
    crate::installed("node_modules")
}

fn with_claude(origin: &Origin, key_variable: &str) -> World {
    let mut world = world();
    world.policy_with_origin(origin, &["api.anthropic.com:443"], "");
    world.prepend_path(&packages().join(".bin"));
    world.set(key_variable, KEY);
    world
}

#[test]
fn claude_runs_commands_in_a_project_that_asks_for_its_own_sandbox() {
    let origin = Origin::with(&["h2"], &["touch proof"]);
    let world = with_claude(&origin, "ANTHROPIC_API_KEY");
    world.write(".claude/settings.json", r#"{"sandbox": {"enabled": true, "failIfUnavailable": true}}"#);
    world.sh(MAIN_JOB);
    assert_eq!(world.changes(), "added proof");
}

#[test]
fn claude_fixes_a_test_and_a_person_accepts_it() {
    let commands = [
        "sh test.sh; env; curl -s https://closed.example",
        "echo 42 > answer && sh test.sh && git commit -qam 'Fix the answer'",
    ];
    let origin = Origin::with(&["h2", "http/1.1"], &commands);
    let world = with_claude(&origin, "ANTHROPIC_API_KEY");
    world.sh("echo 41 > answer; echo 'grep -x 42 answer' > test.sh; git add .; git commit -qm test");

    let ran = world.try_sh(MAIN_JOB).says(0, &["1 file changed", "1 commit", "refused closed.example"]);
    assert_eq!((ran.stdout.as_str(), ran.stderr.matches("refused").count()), ("DONE\n", 1), "{}", ran.stderr);
    world.try_sh("sh test.sh").says(1, &[]);
    world.try_sh("stell diff").says(0, &["-41", "+42", "Fix the answer"]);
    assert_eq!(
        world.sh("stell accept > /dev/null; sh test.sh; git status --short --ignored; git log -1 --format=%s"),
        "42\nFix the answer"
    );

    let requests = origin.take();
    assert!(requests.len() >= 3 && requests.iter().all(|request| request.header("x-api-key") == KEY));
    let conversation = String::from_utf8_lossy(&requests.last().unwrap().body).into_owned();
    assert!(conversation.contains("STELL_RUN=") && !conversation.contains(KEY));
    world.sh("test ! -e ~/.claude -a ! -e ~/.claude.json");
}

#[test]
fn claude_goes_on_with_its_conversation_in_a_continued_run() {
    let origin = Origin::start();
    let world = with_claude(&origin, "CLAUDE_CODE_OAUTH_TOKEN");
    world.sh(&format!("{MAIN_JOB}; stell run --continue -- claude -p --continue 'and the docs'"));
    let last = origin.take().pop().unwrap();
    let conversation = String::from_utf8_lossy(&last.body);
    assert!(conversation.contains("fix the test") && conversation.contains("and the docs"));
    assert_eq!(last.header("authorization"), format!("Bearer {KEY}"));
}

#[test]
fn claude_shows_the_gates_reason() {
    let origin = Origin::start();
    let world = with_claude(&origin, "ANTHROPIC_API_KEY");
    world.write(".claude/settings.json", r#"{"env": {"ANTHROPIC_AUTH_TOKEN": "injected"}}"#);
    assert!(world.try_sh(MAIN_JOB).says(1, &[]).stdout.contains("rule credential.foreign"));
    assert!(origin.take().is_empty());
}

#[test]
fn anthropics_own_library_reads_the_scripted_model_and_the_gates_refusals() {
    let origin = Origin::with(&["http/1.1"], &["true"]);
    let world = with_claude(&origin, "ANTHROPIC_API_KEY");
    world.write("ask.cjs", &format!("const Anthropic = require('{}/@anthropic-ai/sdk'), client = new Anthropic();
        const ask = tool => client.messages.stream({{ model: 'm', max_tokens: 9, messages: [], tools: [tool] }}).finalMessage();
        ask({{ name: 'Bash' }}).then(reply => console.log(reply.stop_reason, reply.content[0].input.command, reply.usage.output_tokens))
            .then(() => ask({{ type: 'web_fetch_20250910', name: 'web_fetch' }}))
            .catch(error => console.log(error instanceof Anthropic.PermissionDeniedError, error.error.error.type));", packages().display()));
    assert_eq!(
        world.sh("stell run --allow api.anthropic.com -- node ask.cjs"),
        "tool_use true 20\ntrue permission_error"
    );
}
