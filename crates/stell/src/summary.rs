//! How runs and their changes are described, in words and as JSON.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use serde_json::{Value, json};
use stell_changes::{Change, ChangeKind, Changes};
use stell_ledger::{Ending, Run};
use stell_policy::{Refusal, Size};

use crate::text::{self, count, visible};

const MOST_REFUSALS: usize = 8;

pub fn kind_name(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Added => "added",
        ChangeKind::Modified => "modified",
        ChangeKind::Deleted => "deleted",
        ChangeKind::Renamed => "renamed",
    }
}

pub fn ending(ending: Ending, exit_code: Option<i32>) -> String {
    match ending {
        Ending::Exited => format!("exited with {}", exit_code.unwrap_or_default()),
        Ending::TimedOut => "reached its timeout".into(),
        Ending::Stopped => "was stopped".into(),
        Ending::OverDisk => "was killed for passing limits.disk; raise that in the policy to allow more".into(),
        Ending::OverMemory => "was killed for passing limits.memory; raise that in the policy to allow more".into(),
        Ending::NotStarted => "could not be started".into(),
        Ending::Killed => "ended when stell was killed".into(),
        Ending::Rebooted => "was cut short by a reboot, so its last writes may be missing or incomplete".into(),
    }
}

/// Such as `3 files changed (1 added, 2 modified), 1 commit`.
pub fn totals(changes: &Changes) -> String {
    let kinds = [ChangeKind::Added, ChangeKind::Modified, ChangeKind::Deleted, ChangeKind::Renamed];
    let counts = kinds.map(|kind| (changes.listed().filter(|change| change.kind() == kind).count(), kind_name(kind)));
    let by_kind: Vec<String> =
        counts.iter().filter(|(number, _)| *number > 0).map(|(number, name)| format!("{number} {name}")).collect();
    let mut parts = vec![match changes.listed().count() {
        0 => "no files changed".into(),
        number => format!("{} changed ({})", count(number, "file"), by_kind.join(", ")),
    }];
    let (commits, staged) = (changes.history.commits.len(), changes.history.only_staged().count());
    parts.extend((commits > 0).then(|| count(commits, "commit")));
    parts.extend((staged > 0).then(|| format!("{staged} staged")));
    parts.join(", ")
}

/// What a person should know besides the files themselves.
pub fn remarks(changes: &Changes) -> Vec<String> {
    let history = &changes.history;
    let mut lines = Vec::new();
    if !history.refs().is_empty() {
        let describe = |change: &stell_changes::RefChange| {
            format!("{}{}", visible(change.short_name()), if change.old.is_none() { " (new)" } else { "" })
        };
        lines.push(format!("refs: {}", text::some_of(history.refs().iter().map(describe), 6)));
    }
    lines.extend(history.new_branch().map(|branch| format!("switched to branch {}", visible(branch))));
    lines.extend(
        history.rewritten.iter().map(|(name, lost)| {
            format!("history rewritten: {} loses {}", visible(name), count(*lost, "earlier commit"))
        }),
    );
    let in_files = changes.listed().filter(|change| change.sensitive).map(|change| &change.path);
    let sensitive: BTreeSet<_> = in_files.chain(history.paths().filter(|path| changes.is_sensitive(path))).collect();
    if !sensitive.is_empty() {
        lines.push(format!(
            "sensitive, left out of a plain accept: {}",
            text::some_of(sensitive.into_iter().map(visible), 6)
        ));
    }
    lines.extend(ignored_line(changes));
    lines.extend(changes.notes.iter().map(visible));
    lines
}

fn ignored_totals(changes: &Changes) -> (usize, u64) {
    (
        changes.ignored().count(),
        changes.ignored().filter_map(|change| change.after.as_ref()).map(|after| after.size).sum(),
    )
}

pub fn ignored_line(changes: &Changes) -> Option<String> {
    let (number, bytes) = ignored_totals(changes);
    let places: BTreeSet<&[u8]> =
        changes.ignored().filter_map(|change| change.path.split_inclusive(|&byte| byte == b'/').next()).collect();
    let places = text::some_of(places.into_iter().map(visible), 3);
    (number > 0).then(|| {
        format!(
            "ignored by git: {} ({}) in {places}; `stell accept --ignored` takes them too",
            count(number, "file"),
            Size(bytes)
        )
    })
}

pub fn refusal_lines(refusals: &[(Refusal, u64)]) -> Vec<String> {
    let describe = |(Refusal { what, rule, reason, remedy, .. }, times): &(Refusal, u64)| {
        let times = if *times > 1 { format!(" ({times} times)") } else { String::new() };
        visible(format!(
            "refused {}{times}: {reason} (rule {rule}). Fix: {}",
            text::shortened(what, 120),
            text::shortened(remedy, 200)
        ))
    };
    let more = refusals.len().saturating_sub(MOST_REFUSALS);
    refusals
        .iter()
        .take(MOST_REFUSALS)
        .map(describe)
        .chain((more > 0).then(|| format!("{} more; see `stell log`", count(more, "refusal"))))
        .collect()
}

pub fn run_json(run: &Run) -> Value {
    json!({
        "id": run.id,
        "name": run.name,
        "status": run.status.as_str(),
        "ending": run.ending.map(Ending::as_str),
        "exit_code": run.exit_code,
        // The gate does not meter tokens, so none are on record.
        "tokens": 0,
        "project": run.project.to_string_lossy(),
        "command": run.command,
        "started_at": text::utc_time(run.started_at),
        "ended_at": run.ended_at.map(text::utc_time),
    })
}

pub fn paths_json<'a>(paths: impl IntoIterator<Item = &'a bstr::BString>) -> Value {
    paths.into_iter().map(ToString::to_string).collect()
}

fn change_json(change: &Change) -> Value {
    let mut object =
        json!({ "path": change.path.to_string(), "kind": kind_name(change.kind()), "sensitive": change.sensitive });
    if !change.path.is_utf8() {
        object["path_bytes"] = change.path.to_vec().into();
    }
    if let Some(from) = &change.counterpart {
        object["from"] = from.to_string().into();
    }
    object
}

/// A run whose files are gone has no changes.
pub fn changes_json(changes: Option<&Changes>) -> Value {
    let (files, bytes) = changes.map_or((0, 0), ignored_totals);
    let history = changes.map(|changes| &changes.history);
    let commit = |commit: &stell_changes::Commit| json!({ "id": commit.id, "author": commit.author.to_string(), "subject": commit.subject.to_string(), "paths": paths_json(&commit.paths) });
    let moved = |change: &stell_changes::RefChange| json!({ "name": change.name.to_string(), "old": change.old, "new": change.new });
    json!({
        "changes": changes.into_iter().flat_map(Changes::listed).map(change_json).collect::<Value>(),
        "commits": history.into_iter().flat_map(|history| &history.commits).map(commit).collect::<Value>(),
        "refs": history.into_iter().flat_map(|history| history.refs()).map(moved).collect::<Value>(),
        "staged": paths_json(history.into_iter().flat_map(|history| history.only_staged())),
        "ignored": { "files": files, "bytes": bytes },
        "notes": changes.map_or(&[][..], |changes| &changes.notes),
    })
}
