//! The command line: parse, call, print. No rule lives here.
#![forbid(unsafe_code)]

mod failure;
mod output;
mod patch;
mod progress;
mod summary;
mod text;
mod verbs;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{failure::Failure, output::Output};

const EXAMPLE: &str = "Example:
  stell run -- claude -p \"fix the test\" --dangerously-skip-permissions
  stell diff
  stell accept";

/// Leave a coding agent working unattended: in a private copy, with no credentials, and no network but a gate.
#[derive(Parser)]
#[command(version, arg_required_else_help = true, after_help = EXAMPLE)]
struct Arguments {
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Run a command in a private copy of this project
    Run(verbs::run::Arguments),
    /// Show what a run changed
    Diff(verbs::diff::Arguments),
    /// Bring a run's changes into the project
    Accept(verbs::accept::Arguments),
    /// Set a run's changes aside
    Reject(verbs::Named),
    /// Take back the last accept or reject
    Undo(verbs::Named),
    /// List this project's runs
    Runs(verbs::runs::Arguments),
    /// Show one run: its command, outcome, changes and refused requests
    Show(verbs::Named),
    /// End a run and keep its changes
    Stop(verbs::Named),
    /// Show the ledger's events, or check its hash chain
    Log(verbs::log::Arguments),
    /// Remove the files of reviewed runs, and snapshots that nothing uses
    Gc(verbs::gc::Arguments),
    /// Open a host, also to runs that are under way
    Allow(verbs::allow::Arguments),
    /// Write a first policy, which lets your package managers fetch
    Init,
    /// Try each layer on this machine, and say how to fix what fails
    Doctor(verbs::doctor::Arguments),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Let this project's stell.toml, as it is now, widen what runs may do
    Trust(verbs::trust::Arguments),
    /// Show the policy in force, or the schema of its files
    #[command(subcommand)]
    Policy(verbs::policy::Arguments),
}

fn main() -> ExitCode {
    let Arguments { json, verb } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error)
            if error.use_stderr()
                && std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json") =>
        {
            return Failure::Usage(error.render().to_string().trim().to_owned()).report(true, false);
        }
        Err(error) => error.exit(),
    };
    let is_run = matches!(verb, Verb::Run(_));
    let output = &mut Output::new(json);
    let outcome = match verb {
        Verb::Run(arguments) => verbs::run::execute(arguments, output),
        Verb::Diff(arguments) => verbs::diff::execute(arguments, output),
        Verb::Accept(arguments) => verbs::accept::execute(arguments, output),
        Verb::Reject(arguments) => verbs::reject::execute(arguments, output),
        Verb::Undo(arguments) => verbs::undo::execute(arguments, output),
        Verb::Runs(arguments) => verbs::runs::execute(arguments, output),
        Verb::Show(arguments) => verbs::show::execute(arguments, output),
        Verb::Stop(arguments) => verbs::stop::execute(arguments, output),
        Verb::Log(arguments) => verbs::log::execute(arguments, output),
        Verb::Gc(arguments) => verbs::gc::execute(arguments, output),
        Verb::Allow(arguments) => verbs::allow::execute(arguments, output),
        Verb::Init => verbs::init::execute(output),
        Verb::Doctor(arguments) => verbs::doctor::execute(arguments, output),
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "stell", &mut script);
            output.line(String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS).map_err(Into::into)
        }
        Verb::Trust(arguments) => verbs::trust::execute(arguments, output),
        Verb::Policy(arguments) => verbs::policy::execute(arguments, output),
    };
    let flushed = output.finish();
    outcome.and_then(|status| Ok(flushed.map(|()| status)?)).unwrap_or_else(|failure| failure.report(json, is_run))
}
