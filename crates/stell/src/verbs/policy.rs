use std::{path::PathBuf, process::ExitCode};

use serde_json::{Value, json};
use stell_policy::{HostRule, Mode, PolicyFile, Setting, VariableName};
use stell_run::{Places, PolicySources};

use crate::{
    failure::{Failure, Outcome},
    output::Output,
    text::visible,
};

/// The last two layers of the policy.
#[derive(clap::Args)]
pub struct Flags {
    /// Add a policy file, over the user's and the project's
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// What the run may do on GitHub: advisory, issues, prs or merge
    #[arg(long)]
    mode: Option<Mode>,
    /// Open a host, as in example.com, *.example.com or example.com:5432
    #[arg(long, value_name = "HOST[:PORT]")]
    allow: Vec<HostRule>,
    /// Show a file or folder, read-only
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// Pass on an environment variable
    #[arg(long, value_name = "NAME")]
    env: Vec<VariableName>,
}

impl Flags {
    pub fn into_sources(self) -> Result<PolicySources, Failure> {
        let mut flags = PolicyFile { mode: self.mode, ..PolicyFile::default() };
        (flags.network.allow, flags.env.pass) = (self.allow, self.env);
        for path in self.read {
            let path = if path.starts_with('~') { path.into() } else { std::path::absolute(path)? };
            flags.files.read.push(path.to_string_lossy().into_owned());
        }
        Ok(PolicySources { file: self.policy, flags })
    }
}

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// Each value in force, with the layer that set it
    Show(Flags),
    /// The JSON Schema of a policy file
    Schema,
}

pub fn assignment(setting: &Setting) -> String {
    visible(format!("{} = {}", setting.key, setting.value))
}

pub fn settings_json(settings: &[Setting]) -> Value {
    settings
        .iter()
        .map(|setting| json!({ "key": setting.key, "value": setting.value, "layer": setting.layer.name() }))
        .collect()
}

pub fn execute(arguments: Arguments, output: &mut Output) -> Outcome {
    let Arguments::Show(flags) = arguments else {
        output.line(format_args!("{:#}", stell_policy::schema()))?;
        return Ok(ExitCode::SUCCESS);
    };
    let places = Places::find()?;
    let mut policy = places.policy_with_grants(&places.project(), &flags.into_sources()?)?;
    policy.settings.sort_by(|a, b| a.key.cmp(&b.key));
    let width = policy.settings.iter().map(|setting| assignment(setting).chars().count()).max().unwrap_or(0).min(60);
    let mut lines: Vec<String> = policy
        .settings
        .iter()
        .map(|setting| format!("{:width$}  # {}", assignment(setting), visible(setting.layer.to_string())))
        .collect();
    if !policy.set_aside.is_empty() {
        lines.push("\nNot in force, because stell.toml is not trusted; read it, then run `stell trust`:".into());
        lines.extend(policy.set_aside.iter().map(|setting| format!("  {}", assignment(setting))));
    }
    let object = json!({ "policy": policy.values, "settings": settings_json(&policy.settings), "untrusted": settings_json(&policy.set_aside) });
    output.answer(object, lines)
}
