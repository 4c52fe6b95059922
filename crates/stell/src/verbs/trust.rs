use serde_json::json;

use super::policy::{assignment, settings_json};
use crate::{failure::Outcome, output::Output, text::visible};

#[derive(clap::Args)]
pub struct Arguments {
    /// Stop trusting it
    #[arg(long)]
    revoke: bool,
}

pub fn execute(arguments: Arguments, output: &mut Output) -> Outcome {
    let mut runs = super::open_runs()?;
    if arguments.revoke {
        let message = if runs.distrust()? { "stell.toml is no longer trusted" } else { "stell.toml was not trusted" };
        return output.answer(json!({ "trusted": false }), [message]);
    }
    let trust = runs.trust()?;
    let file = trust.file.to_string_lossy();
    let heading = format!(
        "trusted {} until it next changes; it widens{}",
        visible(&*file),
        if trust.widens.is_empty() { " nothing" } else { ":" }
    );
    let lines = [heading].into_iter().chain(trust.widens.iter().map(|setting| format!("  {}", assignment(setting))));
    output.answer(json!({ "trusted": true, "file": file, "widens": settings_json(&trust.widens) }), lines)
}
