use std::process::ExitCode;

use serde_json::{Value, json};
use stell_run::Wanted;

use super::Named;
use crate::{
    failure::Outcome,
    output::{Output, Style},
    summary,
    text::{self, visible},
};

pub fn execute(named: Named, output: &mut Output) -> Outcome {
    let (runs, run) = named.find(Wanted::Latest)?;
    let (changes, refusals, requests) =
        (runs.changes(&run)?, runs.refusals(&run.id, 0)?, runs.ledger.count_events(&run.id, "request")?);
    if output.is_json {
        let mut object = summary::run_json(&run);
        object
            .as_object_mut()
            .into_iter()
            .zip(summary::changes_json(changes.as_ref()).as_object())
            .for_each(|(object, more)| object.extend(more.clone()));
        let refused = |(refusal, count): &(stell_policy::Refusal, u64)| {
            let mut refusal = json!(refusal);
            refusal["count"] = (*count).into();
            refusal
        };
        (object["refused"], object["requests"]) = (refusals.iter().map(refused).collect::<Value>(), requests.into());
        return output.json(object);
    }
    let name = run.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    output.styled(Style::Bold, format!("{}{name}: {}", run.id, run.status.as_str()))?;
    output.line(format!("command   {}", text::command_line(&run.command)))?;
    output.line(format!("project   {}", visible(run.project.as_os_str().as_encoded_bytes())))?;
    output.line(format!("started   {}", text::local_time(run.started_at)))?;
    if let Some((ending, at)) = run.ending.zip(run.ended_at) {
        output.line(format!("ended     {}: it {}", text::local_time(at), summary::ending(ending, run.exit_code)))?;
    }
    output
        .line(format!("requests  {requests} sent, {} refused", refusals.iter().map(|(_, count)| count).sum::<u64>()))?;
    summary::refusal_lines(&refusals).iter().try_for_each(|line| output.line(format!("  {line}")))?;
    match &changes {
        Some(changes) => super::diff::write_stat(output, changes)?,
        None => output.line("its files have been cleaned up")?,
    }
    Ok(ExitCode::SUCCESS)
}
