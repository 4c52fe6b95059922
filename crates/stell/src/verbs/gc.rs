use std::time::Duration;

use serde_json::json;
use stell_policy::{Period, Size};

use crate::{failure::Outcome, output::Output, text::count};

#[derive(clap::Args)]
pub struct Arguments {
    /// Keep accepted and rejected runs for undo for this long, instead of 7 days
    #[arg(long, value_name = "DURATION")]
    older_than: Option<Period>,
    /// Keep none of them, nor runs that wrote only ignored files; nothing can then be undone
    #[arg(long, conflicts_with = "older_than")]
    all: bool,
}

pub fn execute(arguments: Arguments, output: &mut Output) -> Outcome {
    let undo_period = if arguments.all {
        Duration::ZERO
    } else {
        arguments.older_than.map_or(stell_run::UNDO_PERIOD, |period| period.0)
    };
    let done = super::open_runs()?.gc(undo_period)?;
    let mut lines =
        vec![format!("removed the files of {} and freed {}", count(done.removed.len(), "run"), Size(done.freed))];
    lines.extend((done.open > 0).then(|| format!("kept {} running or waiting for review", count(done.open, "run"))));
    lines.extend((done.recent > 0).then(|| {
        format!("kept {} for undo or for ignored output; `stell gc --all` removes those too", count(done.recent, "run"))
    }));
    output.answer(json!({ "removed": done.removed, "freed_bytes": done.freed, "kept_open": done.open, "kept_recent": done.recent }), lines)
}
