use serde_json::json;

use super::Named;
use crate::{failure::Outcome, output::Output, summary::paths_json, text::count};

pub fn execute(named: Named, output: &mut Output) -> Outcome {
    let undone = super::open_runs()?.undo(named.run.as_deref())?;
    let (id, status) = (&undone.run.id, undone.run.status.as_str());
    let (decision, restored) = match &undone.restored {
        Some(paths) => ("accept", format!(" ({})", count(paths.len(), "file"))),
        None => ("reject", String::new()),
    };
    let object = json!({ "run": id, "undone": decision, "restored": paths_json(undone.restored.iter().flatten()), "status": status });
    output.answer(object, [format!("undid the {decision} of {id}{restored}; it is {status} again")])
}
