use std::{process::ExitCode, time::Duration};

use serde_json::{Value, json};
use stell_ledger::{Event, Status, Verdict};
use stell_run::Wanted;

use crate::{
    failure::{Failure, Outcome},
    output::Output,
    text::{self, count, visible},
};

/// How many events are shown when no run is named.
const RECENT: u32 = 200;

#[derive(clap::Args)]
pub struct Arguments {
    /// Show all of this run's events, instead of the recent ones of every run
    run: Option<String>,
    /// Keep printing events as they come, until the named run ends
    #[arg(long, short, conflicts_with = "verify")]
    follow: bool,
    /// Check the hash chain of the whole ledger
    #[arg(long)]
    verify: bool,
}

pub fn execute(arguments: Arguments, output: &mut Output) -> Outcome {
    let mut runs = super::open_runs()?;
    let id = arguments.run.as_deref().map(|name| runs.find(Some(name), Wanted::Latest)).transpose()?.map(|run| run.id);
    if arguments.verify {
        return match runs.ledger.verify()? {
            Verdict::Broken { at } => Err(Failure::BrokenChain(at)),
            Verdict::Intact { events, head } => output.answer(
                json!({ "events": events, "head": head }),
                [format!("the chain is intact: {}, ending in {head}", count(events as usize, "event"))],
            ),
        };
    }
    let mut events = runs.ledger.events(id.as_deref(), 0, id.is_none().then_some(RECENT))?;
    if !arguments.follow {
        output.page(&runs.places.project().root);
        return output.answer(
            json!({ "events": events.iter().map(event_json).collect::<Value>() }),
            events.iter().map(describe),
        );
    }
    let (mut last, mut has_ended) = (0, false);
    loop {
        for event in events {
            last = event.number;
            output.line(if output.is_json { event_json(&event).to_string() } else { describe(&event) })?;
        }
        output.flush()?;
        if has_ended {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(Duration::from_millis(100));
        has_ended = id.is_some() && runs.find(id.as_deref(), Wanted::Latest)?.status != Status::Running;
        events = runs.ledger.events(id.as_deref(), last, None)?;
    }
}

fn event_json(event: &Event) -> Value {
    json!({ "number": event.number, "at": text::utc_time(event.at), "run": event.run, "kind": event.kind, "data": event.data })
}

fn describe(event: &Event) -> String {
    let field = |name: &str| match &event.data[name] {
        Value::String(text) => text.clone(),
        Value::Null => "-".into(),
        other => other.to_string(),
    };
    let details = match event.kind.as_str() {
        "start" => text::command_line(
            &serde_json::from_value::<Vec<String>>(event.data["command"].clone()).unwrap_or_default(),
        ),
        "end" => format!("{}, status {}, {}", field("ending"), field("exit_code"), field("status")),
        "request" => format!("{} {}{} {}", field("method"), field("target"), field("path"), field("status")),
        "connection" => field("target"),
        "failed" => format!("{}: {}", field("target"), field("error")),
        "refused" => {
            format!("{}: {} (rule {}). Fix: {}", field("what"), field("reason"), field("rule"), field("remedy"))
        }
        _ if event.data == json!({}) => String::new(),
        _ => event.data.to_string(),
    };
    let details = if event.data["count"].is_null() { details } else { format!("{details} ({} times)", field("count")) };
    visible(
        format!(
            "{}  {:16}  {:10}  {details}",
            text::local_time(event.at),
            event.run.as_deref().unwrap_or("-"),
            event.kind
        )
        .trim_end(),
    )
}
