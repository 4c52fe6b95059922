//! One row for each client.

use stell_policy::service::{ANTHROPIC, CHATGPT, COPILOT_ANTHROPIC, COPILOT_OPENAI, GEMINI, OPENAI};

use super::{Client, Settings, Subscription, login::Expiry};

pub static CLIENTS: [Client; 5] = [
    Client {
        program: "claude",
        // Only this outranks a project's settings.
        options: &["--settings", r#"{"sandbox":{"enabled":false}}"#],
        services: &[&ANTHROPIC],
        sets: &[("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"), ("DISABLE_INSTALLATION_CHECKS", "1")],
        passes: &[
            "ANTHROPIC_MODEL",
            "ANTHROPIC_DEFAULT_HAIKU_MODEL",
            "ANTHROPIC_DEFAULT_OPUS_MODEL",
            "ANTHROPIC_DEFAULT_SONNET_MODEL",
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
            "MAX_THINKING_TOKENS",
        ],
        moved: &[(".claude/", "CLAUDE_CONFIG_DIR", ""), (".claude.json", "CLAUDE_CONFIG_DIR", ".claude.json")],
        settings: &[
            Settings {
                path: ".claude/settings.json",
                only: &[],
                // The preflight asks Anthropic about each domain, on an endpoint that stays closed.
                overrides: r#"{"sandbox": {"enabled": false}, "skipWebFetchPreflight": true}"#,
            },
            Settings {
                path: ".claude.json",
                only: &["bypassPermissionsModeAccepted", "editorMode", "lastOnboardingVersion", "mcpServers", "theme"],
                overrides: r#"{"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": [$KEY_END]},
                    "projects": {$PROJECT: {"hasTrustDialogAccepted": true}}}"#,
            },
        ],
        instructions: &[
            ".claude/CLAUDE.md",
            ".claude/agents",
            ".claude/commands",
            ".claude/hooks",
            ".claude/keybindings.json",
            ".claude/output-styles",
            ".claude/plugins",
            ".claude/rules",
            ".claude/skills",
        ],
        history: &[(".claude/projects", ".jsonl"), (".claude/history.jsonl", "")],
        stored_keys: &[
            (".claude/settings.json", "/env/ANTHROPIC_API_KEY", "ANTHROPIC_API_KEY"),
            (".claude/settings.json", "/env/ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"),
            (".claude/settings.json", "/env/ANTHROPIC_BASE_URL", "ANTHROPIC_BASE_URL"),
            (".claude.json", "/primaryApiKey", "ANTHROPIC_API_KEY"),
        ],
        subscription: Some(Subscription {
            service: &ANTHROPIC,
            file: ".claude/.credentials.json",
            token: "/claudeAiOauth/accessToken",
            expiry: Expiry::Milliseconds("/claudeAiOauth/expiresAt"),
            renewal: &["auth", "status"],
            variable: "CLAUDE_CODE_OAUTH_TOKEN",
            gives_way_to: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
        }),
        how_to_log_in: "log in with `claude` on the host, or set ANTHROPIC_API_KEY",
    },
    Client {
        program: "codex",
        options: &[],
        services: &[&OPENAI, &CHATGPT],
        sets: &[("CODEX_CA_CERTIFICATE", crate::view::CA_FILE)],
        passes: &[],
        moved: &[(".codex/", "CODEX_HOME", "")],
        settings: &[
            Settings {
                path: ".codex/config.toml",
                only: &[],
                overrides: r#"{"sandbox_mode": "danger-full-access", "web_search": "disabled", "check_for_update_on_startup": false,
                "cli_auth_credentials_store": "file", "analytics": {"enabled": false}, "projects": {$PROJECT: {"trust_level": "trusted"}},
                "features": {"api_key_model_discovery": false,
                    "apps": false, "daemon_auto_start": false, "image_generation": false, "plugins": false}}"#,
            },
            Settings { path: ".codex/hooks.json", only: &[], overrides: "{}" },
        ],
        instructions: &[
            ".codex/AGENTS.md",
            ".codex/agents",
            ".codex/prompts",
            ".codex/rules",
            ".codex/skills",
            ".agents/skills",
        ],
        history: &[(".codex/sessions", ".jsonl"), (".codex/history.jsonl", ""), (".codex/session_index.jsonl", "")],
        stored_keys: &[(".codex/auth.json", "/OPENAI_API_KEY", "CODEX_API_KEY")],
        subscription: Some(Subscription {
            service: &CHATGPT,
            file: ".codex/auth.json",
            token: "/tokens/access_token",
            expiry: Expiry::InToken,
            renewal: &["debug", "models"],
            variable: "STELL_CHATGPT_TOKEN",
            gives_way_to: &["CODEX_API_KEY"],
        }),
        how_to_log_in: "run `codex login` on the host, or set OPENAI_API_KEY",
    },
    Client {
        program: "gemini",
        options: &[],
        services: &[&GEMINI],
        sets: &[("GEMINI_SANDBOX", "false"), ("GEMINI_CLI_TRUST_WORKSPACE", "true")],
        passes: &["GEMINI_MODEL"],
        moved: &[(".gemini/", "GEMINI_CLI_HOME", ".gemini/")],
        settings: &[Settings {
            path: ".gemini/settings.json",
            only: &[],
            overrides: r#"{"security": {"auth": {"selectedType": "gemini-api-key"}, "toolSandboxing": false}, "tools": {"sandbox": false},
                "privacy": {"usageStatisticsEnabled": false}, "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}}"#,
        }],
        instructions: &[
            ".gemini/GEMINI.md",
            ".gemini/agents",
            ".gemini/commands",
            ".gemini/policies",
            ".gemini/skills",
            ".agents/skills",
        ],
        history: &[(".gemini/tmp", ".jsonl"), (".gemini/tmp", ".project_root"), (".gemini/projects.json", "")],
        stored_keys: &[],
        subscription: None,
        how_to_log_in: "set GEMINI_API_KEY; a Google login is not supported",
    },
    Client {
        program: "opencode",
        options: &[],
        services: &[&ANTHROPIC, &OPENAI, &GEMINI],
        sets: &[
            ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
            ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
            ("OPENCODE_DISABLE_SHARE", "1"),
        ],
        passes: &[],
        moved: &[(".config/", "XDG_CONFIG_HOME", ""), (".local/share/", "XDG_DATA_HOME", "")],
        settings: &[
            Settings { path: ".config/opencode/opencode.json", only: &[], overrides: "{}" },
            Settings { path: ".config/opencode/opencode.jsonc", only: &[], overrides: "{}" },
        ],
        instructions: &[
            ".config/opencode/AGENTS.md",
            ".config/opencode/agent",
            ".config/opencode/agents",
            ".config/opencode/command",
            ".config/opencode/commands",
            ".config/opencode/node_modules",
            ".config/opencode/package.json",
            ".config/opencode/package-lock.json",
            ".config/opencode/plugins",
            ".config/opencode/skills",
            ".config/opencode/themes",
            ".config/opencode/tools",
            ".cache/opencode/models.json",
        ],
        history: &[(".local/share/opencode/opencode.db", "")],
        stored_keys: &[
            (".local/share/opencode/auth.json", "/anthropic/key", "ANTHROPIC_API_KEY"),
            (".local/share/opencode/auth.json", "/openai/key", "OPENAI_API_KEY"),
            (".local/share/opencode/auth.json", "/google/key", "GOOGLE_GENERATIVE_AI_API_KEY"),
        ],
        subscription: None,
        how_to_log_in: "give it an API key for Anthropic, OpenAI or Google; its subscription logins are not supported",
    },
    Client {
        program: "copilot",
        options: &[],
        services: &[&COPILOT_OPENAI, &COPILOT_ANTHROPIC],
        sets: &[("COPILOT_OFFLINE", "true"), ("COPILOT_AUTO_UPDATE", "false")],
        passes: &[
            "COPILOT_MODEL",
            "COPILOT_PROVIDER_MAX_OUTPUT_TOKENS",
            "COPILOT_PROVIDER_MAX_PROMPT_TOKENS",
            "COPILOT_PROVIDER_MODEL_ID",
            "COPILOT_PROVIDER_TRANSPORT",
            "COPILOT_PROVIDER_TYPE",
            "COPILOT_PROVIDER_WIRE_API",
            "COPILOT_PROVIDER_WIRE_MODEL",
        ],
        moved: &[(".copilot/", "COPILOT_HOME", "")],
        settings: &[
            Settings { path: ".copilot/settings.json", only: &[], overrides: "{}" },
            Settings { path: ".copilot/mcp-config.json", only: &[], overrides: "{}" },
            Settings {
                path: ".copilot/config.json",
                only: &["firstLaunchAt", "model", "theme"],
                overrides: r#"{"trustedFolders": [$PROJECT]}"#,
            },
        ],
        // The last is its own code, which it would otherwise unpack again for every run.
        instructions: &[
            ".copilot/copilot-instructions.md",
            ".copilot/agents",
            ".copilot/hooks",
            ".copilot/skills",
            ".cache/copilot/pkg",
        ],
        history: &[(".copilot/session-state", ".jsonl"), (".copilot/session-state", "workspace.yaml")],
        stored_keys: &[],
        subscription: None,
        how_to_log_in: "set COPILOT_PROVIDER_BASE_URL and COPILOT_PROVIDER_API_KEY; a GitHub login is not supported",
    },
];

impl Client {
    /// Copilot's two services share their variables, and one more variable chooses between them.
    pub fn chosen_services(&self) -> &'static [&'static stell_policy::Service] {
        match (self.program, std::env::var("COPILOT_PROVIDER_TYPE").as_deref()) {
            ("copilot", Ok("anthropic")) => &self.services[1..],
            ("copilot", _) => &self.services[..1],
            _ => self.services,
        }
    }
}
