use serde_json::json;
use stell_run::Wanted;

use super::Named;
use crate::{failure::Outcome, output::Output};

pub fn execute(named: Named, output: &mut Output) -> Outcome {
    let (mut runs, run) = named.find(Wanted::ToDecideOn)?;
    runs.reject(&run)?;
    output.answer(json!({ "run": run.id }), [format!("rejected {}; `stell undo` brings it back", run.id)])
}
