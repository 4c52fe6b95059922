use stell_run::Wanted;

use super::Named;
use crate::{failure::Outcome, output::Output, summary};

pub fn execute(named: Named, output: &mut Output) -> Outcome {
    let (mut runs, run) = named.find(Wanted::TheRunningOne)?;
    let run = runs.stop(&run)?;
    output.answer(summary::run_json(&run), [format!("stopped {0}; its changes are kept, see `stell diff {0}`", run.id)])
}
