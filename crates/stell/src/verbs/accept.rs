use std::path::PathBuf;

use bstr::BString;
use serde_json::json;
use stell_changes::{Accepted, Changes, Project, Selection};
use stell_ledger::Run;
use stell_run::{Places, Wanted};

use super::Named;
use crate::{
    failure::{Failure, Outcome},
    output::Output,
    summary::{self, paths_json},
    text::{self, count, visible},
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    named: Named,
    /// Take only this file or folder; the rest stays pending
    #[arg(long, value_name = "PATH")]
    only: Vec<PathBuf>,
    /// Leave this file or folder pending
    #[arg(long, value_name = "PATH")]
    exclude: Vec<PathBuf>,
    /// Take this sensitive file or folder too
    #[arg(long, value_name = "PATH")]
    sensitive: Vec<PathBuf>,
    /// Take what git ignores too
    #[arg(long)]
    ignored: bool,
}

/// Paths count from the current folder, as in git, or from the project's top when that is elsewhere.
fn in_project(paths: &[PathBuf], places: &Places, run: &Run) -> Result<Vec<BString>, Failure> {
    let project = Project::at(&run.project);
    let from = if places.current.starts_with(&run.project) { &places.current } else { &run.project };
    let outside =
        |path: &PathBuf| Failure::Usage(format!("{} is outside the project {}", path.display(), run.project.display()));
    paths.iter().map(|path| project.relative(&from.join(path)).ok_or_else(|| outside(path))).collect()
}

pub fn execute(arguments: Arguments, output: &mut Output) -> Outcome {
    let (mut runs, run) = arguments.named.find(Wanted::ToDecideOn)?;
    let paths = |paths| in_project(paths, &runs.places, &run);
    let selection = Selection {
        only: paths(&arguments.only)?,
        exclude: paths(&arguments.exclude)?,
        sensitive: paths(&arguments.sensitive)?,
        ignored: arguments.ignored,
    };
    let stell_run::Taken { accepted, left, kept_caches } = runs.accept(&run, &selection)?;
    let is_pending = left.as_ref().is_some_and(Changes::needs_review);
    if accepted.applied.is_empty() && !is_pending {
        super::mention_others(&mut runs, &run)?;
    }
    let object = json!({
        "run": run.id,
        "applied": paths_json(&accepted.applied),
        "sensitive": paths_json(&accepted.held_back),
        "moved": paths_json(&accepted.moved),
        "parked": accepted.parked.as_ref().map(|parked| json!({ "refs": paths_json(&parked.refs), "reason": parked.reason })),
        "pending": is_pending,
    });
    let way_to_top = runs.places.current.strip_prefix(&run.project).map_or(0, |below| below.components().count());
    let mut lines = describe(&run.id, &accepted, left.as_ref(), &"../".repeat(way_to_top));
    lines.extend(kept_caches.then(|| "  its additions to package caches are kept for this project's runs".into()));
    output.answer(object, lines)
}

fn describe(id: &str, accepted: &Accepted, left: Option<&Changes>, way_to_top: &str) -> Vec<String> {
    let names = |names: &[BString]| text::some_of(names.iter().map(visible), 6);
    let mut taken = Vec::from_iter((!accepted.applied.is_empty()).then(|| count(accepted.applied.len(), "file")));
    taken.extend(
        (!accepted.moved.is_empty())
            .then(|| format!("{} on {}", count(accepted.commits, "commit"), names(&accepted.moved))),
    );
    taken.extend((accepted.signed > 0).then(|| format!("{} signed", accepted.signed)));
    taken.extend((accepted.staged > 0 && accepted.moved.is_empty()).then(|| format!("{} staged", accepted.staged)));
    let mut lines = vec![match taken.is_empty() && accepted.switched_to.is_none() {
        true => format!("nothing accepted from {id}"),
        false => format!(
            "accepted from {id}: {}; `stell undo` takes it back",
            if taken.is_empty() { "no files".into() } else { taken.join(", ") }
        ),
    }];
    lines.extend(accepted.switched_to.iter().map(|branch| format!("  you are now on branch {}", visible(branch))));
    if let Some(parked) = &accepted.parked {
        let place = if parked.refs.is_empty() {
            "no branch was moved".into()
        } else {
            format!("commits parked under {}", names(&parked.refs))
        };
        lines.push(format!("  {place}: {}", visible(&parked.reason)));
        if let Some(first) =
            parked.refs.first().filter(|_| !accepted.applied.is_empty() && accepted.held_back.is_empty())
        {
            lines.push(format!("  their files are in your folder, uncommitted; to merge the commits instead: git stash -u; git merge {}", text::shell_word(first)));
        }
    }
    if !accepted.held_back.is_empty() {
        let (shown, more) = accepted.held_back.split_at(accepted.held_back.len().min(20));
        lines.push("  left out as sensitive, because they can make the host run code or steer an agent:".into());
        lines.extend(shown.iter().map(|path| format!("    {}", visible(path))));
        lines.extend((!more.is_empty()).then(|| format!("    and {} more", more.len())));
        let option = |path: &BString| {
            let front = if way_to_top.is_empty() && path.starts_with(b"-") { "./" } else { way_to_top };
            format!(" --sensitive {}", text::shell_word([front.as_bytes(), path].concat()))
        };
        let options: String = shown.iter().take(4).map(option).collect();
        lines.push(format!("  read each in `stell diff {id}`, then name it, as in: stell accept {id}{options}"));
    }
    if let Some(left) = left {
        lines.extend(
            left.needs_review()
                .then(|| format!("  still pending: {}; `stell reject {id}` drops that", summary::totals(left))),
        );
        lines.extend(
            summary::ignored_line(left)
                .into_iter()
                .chain(left.notes.iter().map(visible))
                .map(|line| format!("  {line}")),
        );
    }
    lines
}
