//! One file for each verb.

pub mod accept;
pub mod allow;
pub mod diff;
pub mod doctor;
pub mod gc;
pub mod init;
pub mod log;
pub mod policy;
pub mod reject;
pub mod run;
pub mod runs;
pub mod show;
pub mod stop;
pub mod trust;
pub mod undo;

use stell_ledger::Run;
use stell_run::{Places, Runs, Wanted};

use crate::{failure::Failure, output::say, text::visible};

#[derive(clap::Args)]
pub struct Named {
    /// An id, a name or the start of one; this project's latest run if left out
    run: Option<String>,
}

impl Named {
    fn find(&self, wanted: Wanted) -> Result<(Runs, Run), Failure> {
        let mut runs = open_runs()?;
        let run = runs.find(self.run.as_deref(), wanted)?;
        Ok((runs, run))
    }
}

fn open_runs() -> Result<Runs, Failure> {
    let mut runs = Runs::open(Places::find()?)?;
    runs.recovered.drain(..).map(visible).for_each(say);
    Ok(runs)
}

/// For when the run that was meant turns out to have nothing to review.
fn mention_others(runs: &mut Runs, run: &Run) -> Result<(), Failure> {
    let others =
        runs.open_runs()?.into_iter().filter(|other| other.id != run.id).map(|other| other.id).collect::<Vec<_>>();
    if !others.is_empty() {
        say(format!("still open: {}", crate::text::some_of(others, 5)));
    }
    Ok(())
}
