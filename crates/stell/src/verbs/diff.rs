use std::{io, process::ExitCode};

use stell_changes::Changes;
use stell_ledger::{Ending, Status};
use stell_run::Wanted;

use super::Named;
use crate::{
    failure::Outcome,
    output::{Output, Style, say},
    patch, summary,
    text::visible,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    named: Named,
    /// List the files, without their content
    #[arg(long)]
    stat: bool,
}

pub fn execute(arguments: Arguments, output: &mut Output) -> Outcome {
    let (mut runs, run) = arguments.named.find(Wanted::Latest)?;
    let changes = runs.changes(&run)?;
    match (run.status, run.ending) {
        (Status::Running, _) => say(format!("{} is still running, so this may change", run.id)),
        (Status::Rejected, _) => say(format!("{} was rejected", run.id)),
        (_, Some(Ending::Rebooted)) => say(format!("{} {}", run.id, summary::ending(Ending::Rebooted, None))),
        _ => {}
    }
    if output.is_json {
        let mut object = summary::changes_json(changes.as_ref());
        object["run"] = run.id.into();
        return output.json(object);
    }
    let Some(changes) = changes.as_ref().filter(|changes| changes.needs_review()) else {
        say(format!("{} has nothing {}to review", run.id, if run.status == Status::Accepted { "left " } else { "" }));
        changes
            .as_ref()
            .and_then(summary::ignored_line)
            .into_iter()
            .try_for_each(|line| output.line(format!("# {line}")))?;
        super::mention_others(&mut runs, &run)?;
        return Ok(ExitCode::SUCCESS);
    };
    output.page(&run.project);
    if arguments.stat {
        write_stat(output, changes)?;
    } else {
        write_overview(output, changes, "# ")?;
        changes.listed().try_for_each(|change| patch::write(output, change))?;
        for unseen in changes.unseen()? {
            let place = unseen.place.map_or("the index".into(), visible);
            output.styled(
                Style::Yellow,
                format!("# {place} holds another version of this file than the run's folder does:"),
            )?;
            patch::write(output, &changes.difference(&unseen)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn write_overview(output: &mut Output, changes: &Changes, prefix: &str) -> io::Result<()> {
    for commit in &changes.history.commits {
        let id = commit.id.get(..10).unwrap_or(&commit.id);
        output.styled(
            Style::Yellow,
            format!("{prefix}commit {id} {} ({})", visible(&commit.subject), visible(&commit.author)),
        )?;
        if !commit.paths.is_empty() {
            output.line(format!("{prefix}  {}", crate::text::some_of(commit.paths.iter().map(visible), 12)))?;
        }
    }
    [summary::totals(changes)]
        .into_iter()
        .chain(summary::remarks(changes))
        .try_for_each(|line| output.line(format!("{prefix}{line}")))
}

pub fn write_stat(output: &mut Output, changes: &Changes) -> io::Result<()> {
    for change in changes.listed() {
        let lines =
            patch::line_counts(change)?.map_or("binary".into(), |(added, removed)| format!("+{added} -{removed}"));
        let from = change.counterpart.as_ref().map(|from| format!("{} -> ", visible(from))).unwrap_or_default();
        let slash = if change.after.as_ref().or(change.before.as_ref()).is_some_and(|version| version.is_folder()) {
            "/"
        } else {
            ""
        };
        let (style, mark) = if change.sensitive { (Style::Yellow, "  (sensitive)") } else { (Style::Plain, "") };
        output.styled(
            style,
            format!(
                "{:8} {lines:>11}  {from}{}{slash}{mark}",
                summary::kind_name(change.kind()),
                visible(&change.path)
            ),
        )?;
    }
    write_overview(output, changes, "")
}
