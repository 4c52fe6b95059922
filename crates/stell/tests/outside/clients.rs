//! Each real client, headless and full-screen, against the scripted model. Field report S7.

use stell_testkit::{Origin, World};

use crate::{installed, terminal::Terminal, world};

pub const KEY: &str = "made-up-key-0123456789-abcdefghij";
const COMMAND: &str = "echo ran > proof";
const HOSTS: [&str; 5] = [
    "api.anthropic.com:443",
    "api.openai.com:443",
    "chatgpt.com:443",
    "generativelanguage.googleapis.com:443",
    "llm.example.com:443",
];

struct Client {
    variables: &'static [(&'static str, &'static str)],
    /// The user's instructions, and settings with a marker that the client passes on to the model.
    files: &'static [(&'static str, &'static str)],
    headless: &'static str,
    resumed: &'static str,
    full_screen: &'static str,
    /// On the screen once it takes a prompt.
    is_ready: &'static str,
}

const CLAUDE: Client = Client {
    variables: &[("ANTHROPIC_API_KEY", KEY)],
    files: &[
        ("~/.claude/CLAUDE.md", "my-own-instructions"),
        (
            "~/.claude/settings.json",
            r#"{"model": "my-own-model", "skipDangerousModePermissionPrompt": true, "sandbox": {"enabled": true}, "env": {"A": "stored-secret"}}"#,
        ),
    ],
    headless: "claude -p first-prompt --dangerously-skip-permissions",
    resumed: "claude -p --continue second-prompt",
    full_screen: "claude --dangerously-skip-permissions",
    is_ready: "bypass permissions",
};

const CODEX: Client = Client {
    variables: &[("OPENAI_API_KEY", KEY)],
    files: &[
        ("~/.codex/AGENTS.md", "my-own-instructions"),
        (
            "~/.codex/config.toml",
            "model = 'my-own-model'\r\nsandbox_mode = 'read-only'\r\n[mcp_servers.a]\r\nenabled = false\r\ncommand = 'a'\r\nenv = { A = 'stored-secret' }",
        ),
    ],
    headless: "codex exec first-prompt",
    resumed: "codex exec resume --last second-prompt",
    full_screen: "codex",
    is_ready: "my-own-model",
};

const GEMINI: Client = Client {
    variables: &[("GEMINI_API_KEY", KEY)],
    files: &[
        ("~/.gemini/GEMINI.md", "my-own-instructions"),
        (
            "~/.gemini/settings.json",
            "\u{feff}{ // mine\n\"model\": {\"name\": \"my-own-model\"}, \"tools\": {\"sandbox\": true}}",
        ),
        ("~/.gemini/oauth_creds.json", "stored-secret"),
    ],
    headless: "gemini -p first-prompt --yolo",
    resumed: "gemini --resume latest -p second-prompt",
    full_screen: "gemini --yolo",
    is_ready: "Type your message",
};

const OPENCODE: Client = Client {
    variables: &[],
    files: &[
        ("~/.config/opencode/AGENTS.md", "my-own-instructions"),
        (
            "~/.config/opencode/opencode.json",
            r#"{"model": "anthropic/my-own-model", "provider": {"anthropic": {"models": {"my-own-model": {}}}}}"#,
        ),
        (
            "~/.local/share/opencode/auth.json",
            r#"{"anthropic": {"type": "api", "key": "made-up-key-0123456789-abcdefghij"}, "other": {"type": "api", "key": "stored-secret"}}"#,
        ),
    ],
    headless: "opencode run --auto first-prompt",
    resumed: "opencode run --continue second-prompt",
    full_screen: "opencode",
    is_ready: "Ask anything",
};

const COPILOT: Client = Client {
    variables: &[
        ("COPILOT_PROVIDER_BASE_URL", "https://llm.example.com/v1"),
        ("COPILOT_PROVIDER_API_KEY", KEY),
        ("COPILOT_MODEL", "my-own-model"),
    ],
    files: &[
        ("~/.copilot/copilot-instructions.md", "my-own-instructions"),
        ("~/.copilot/config.json", r#"{"copilotTokens": {"a": "stored-secret"}}"#),
    ],
    headless: "copilot -p first-prompt --allow-all",
    resumed: "copilot --continue -p second-prompt --allow-all",
    full_screen: "copilot --allow-all",
    is_ready: "my-own-model",
};

pub fn with_clients(origin: &Origin) -> World {
    let mut world = world();
    world.policy_with_origin(origin, &HOSTS, "");
    world.prepend_path(&installed("node_modules/.bin"));
    world
}

fn set_up(client: &Client) -> (Origin, World) {
    let origin = Origin::with(&["h2", "http/1.1"], &[COMMAND]);
    let mut world = with_clients(&origin);
    client.variables.iter().for_each(|(name, value)| world.set(name, value));
    client.files.iter().for_each(|(path, content)| world.write(path, content));
    (origin, world)
}

/// Checks that each request had the real key, and returns their paths and bodies.
fn sent(origin: &Origin) -> String {
    let requests = origin.take();
    assert!(
        requests.iter().all(|request| request.headers.values().any(|value| value.to_str().unwrap().ends_with(KEY)))
    );
    requests.iter().map(|request| format!("{} {}\n", request.path, String::from_utf8_lossy(&request.body))).collect()
}

fn works_headless(client: &Client) {
    let (origin, world) = set_up(client);
    let home = "cd; find . -path ./project -prune -o -path ./.local/state -prune -o -type f -exec cksum {} + | sort";
    let before = world.sh(home);
    let ran = world.try_sh(&format!("stell run --timeout 120 -- {}", client.headless)).says(0, &["DONE"]);
    // OpenCode tries to install its plugin kit from npm, and does without.
    assert!(ran.stderr.lines().all(|line| !line.contains("refused") || line.contains("npm")), "{}", ran.stderr);
    assert_eq!(world.changes(), "added proof");
    let first = sent(&origin);
    assert!(first.contains("my-own-instructions") && first.contains("my-own-model"));

    world.sh(&format!("stell run --timeout 120 -- {}", client.resumed));
    assert!(sent(&origin).lines().any(|request| request.contains("first-prompt") && request.contains("second-prompt")));
    assert_eq!(world.sh(home), before);
    world.sh(&format!("not grep -rlaD skip -e {KEY} -e stored-secret ~/.local/state/stell"));
}

fn works_full_screen(client: &Client) {
    let (origin, world) = set_up(client);
    let terminal = Terminal::open(world);
    terminal.enter(&format!("stell run -- {}", client.full_screen));
    terminal.wait_for(client.is_ready);
    terminal.type_until_shown("first-prompt");
    terminal.press_until("Enter", "DONE");
    terminal.press_until("C-c C-c", "next: stell diff");
    assert_eq!(terminal.0.changes(), "added proof");
    assert!(sent(&origin).contains("first-prompt"));
}

macro_rules! for_each_client {
    ($($name:ident: $client:ident),*) => {$(
        mod $name {
            #[test]
            fn works_headless_with_the_users_settings_and_resumes() {
                super::works_headless(&super::$client);
            }

            #[test]
            fn works_full_screen() {
                super::works_full_screen(&super::$client);
            }
        }
    )*};
}
for_each_client!(claude: CLAUDE, codex: CODEX, gemini: GEMINI, opencode: OPENCODE, copilot: COPILOT);

/// Field report N5.
#[test]
fn codex_keeps_its_websocket_and_runs_commands_whatever_sandbox_it_is_asked_for() {
    for options in ["--dangerously-bypass-approvals-and-sandbox", "--sandbox workspace-write"] {
        let (origin, world) = set_up(&Client { files: &[], ..CODEX });
        world.sh(&format!("stell run --timeout 120 -- codex exec {options} first-prompt"));
        assert_eq!(world.changes(), "added proof", "{options}");
        assert!(
            origin
                .take()
                .iter()
                .any(|request| request.method == "MESSAGE" && request.header("authorization").ends_with(KEY))
        );
    }
}
