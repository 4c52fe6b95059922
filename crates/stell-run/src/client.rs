//! The agent clients that stell knows by name.

use std::{ffi::OsString, path::Path};

use stell_policy::Api;

pub struct Client {
    pub program: &'static str,
    /// The model service that is opened for it.
    pub api: Api,
    /// Variables that turn off its telemetry and updates.
    pub sets: &'static [(&'static str, &'static str)],
    /// The user's variables that it reads and that hold no secret.
    pub passes: &'static [&'static str],
    /// What to tell a user who has no key for it.
    pub how_to_log_in: &'static str,
}

static CLIENTS: [Client; 1] = [Client {
    program: "claude",
    api: Api::Anthropic,
    sets: &[("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")],
    passes: &[
        "ANTHROPIC_MODEL",
        "ANTHROPIC_DEFAULT_HAIKU_MODEL",
        "ANTHROPIC_DEFAULT_OPUS_MODEL",
        "ANTHROPIC_DEFAULT_SONNET_MODEL",
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
        "MAX_THINKING_TOKENS",
    ],
    how_to_log_in: "set ANTHROPIC_API_KEY, or CLAUDE_CODE_OAUTH_TOKEN from `claude setup-token`",
}];

pub fn recognise(command: &[OsString]) -> Option<&'static Client> {
    let program = Path::new(command.first()?).file_name()?;
    CLIENTS.iter().find(|client| program == client.program)
}
