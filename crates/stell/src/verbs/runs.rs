use serde_json::{Value, json};
use stell_ledger::{Ending, Run};

use crate::{
    failure::Outcome,
    output::{Output, say},
    summary,
    text::{self, visible},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// List the runs of every project
    #[arg(long)]
    all: bool,
}

pub fn execute(arguments: Arguments, output: &mut Output) -> Outcome {
    let mut runs = super::open_runs()?;
    let list = runs.list(arguments.all)?;
    if output.is_json {
        return output.json(json!({ "runs": list.iter().map(summary::run_json).collect::<Value>() }));
    }
    if list.is_empty() {
        say("no runs here yet; start one with `stell run -- COMMAND`, or see other projects' with `stell runs --all`");
    }
    let label = |run: &Run| run.name.as_ref().map_or(run.id.clone(), |name| format!("{} ({name})", run.id));
    let width = list.iter().map(|run| label(run).chars().count()).max().unwrap_or(0);
    let row = |run: &Run| {
        let outcome = match run.ending {
            Some(Ending::Exited) => format!("exit {}", run.exit_code.unwrap_or_default()),
            other => other.map_or("", Ending::as_str).to_owned(),
        };
        let project = if arguments.all {
            format!("{}  ", visible(run.project.as_os_str().as_encoded_bytes()))
        } else {
            String::new()
        };
        let (age, command) =
            (text::span(stell_ledger::now() - run.started_at), text::shortened(&text::command_line(&run.command), 60));
        format!("{:width$}  {:8}  {outcome:12} {age:>5} ago  {project}{command}", label(run), run.status.as_str())
    };
    output.page(&runs.places.project().root);
    output.answer(Value::Null, list.iter().map(row))
}
