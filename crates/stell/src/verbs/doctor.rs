use std::process::ExitCode;

use serde_json::{Value, json};
use stell_run::{
    Places,
    doctor::{self, Finding, Health},
};

use crate::{
    failure::Outcome,
    output::{Output, Style},
    text::visible,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The part that runs inside the trial run
    #[arg(long, hide = true)]
    inside: Option<std::path::PathBuf>,
}

pub fn execute(arguments: Arguments, output: &mut Output) -> Outcome {
    if let Some(secret) = arguments.inside {
        output.line(json!(doctor::inside(&secret)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let findings = Places::find()?.examine()?;
    let is_sound = findings.iter().all(|finding| finding.health != Health::Failed);
    if output.is_json {
        output.line(
            json!({ "ok": is_sound, "checks": findings.iter().map(|finding| json!(finding)).collect::<Value>() }),
        )?;
    }
    for Finding { name, health, detail } in findings.iter().filter(|_| !output.is_json).collect::<Vec<_>>() {
        let (style, word) = match health {
            Health::Ok => (Style::Green, "ok"),
            Health::Limited => (Style::Yellow, "limited"),
            Health::Failed => (Style::Red, "FAILED"),
        };
        let detail: Vec<String> = detail.lines().map(visible).collect();
        output.styled(style, format!("{word:8} {name:16} {}", detail.join("\n")))?;
    }
    Ok(ExitCode::from(u8::from(!is_sound)))
}
