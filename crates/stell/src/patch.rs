//! One change as a unified diff with git's headers.

use std::io;

use stell_changes::{Change, Kind, Version, text as lines};

use crate::{
    output::{Output, Style},
    text::{visible, visible_with_tabs},
};

const CONTEXT: usize = 3;

fn git_mode(version: &Version) -> u32 {
    match version.kind {
        Kind::File => 0o100_000 | version.mode,
        Kind::Link => 0o120_000,
        Kind::Folder => 0o040_000 | version.mode,
    }
}

/// Both sides as text, or `None` if either is binary or too large.
fn texts(before: Option<&Version>, after: Option<&Version>) -> io::Result<Option<[Vec<u8>; 2]>> {
    if [before, after].into_iter().flatten().any(|version| version.size > lines::LARGEST) {
        return Ok(None);
    }
    let read = |version: Option<&Version>| version.map_or(Ok(Vec::new()), |version| version.read(lines::LARGEST));
    Ok(Some([read(before)?, read(after)?]).filter(|texts| !texts.iter().any(|text| lines::is_binary(text))))
}

/// Lines added and removed, or `None` where that has no meaning.
pub fn line_counts(change: &Change) -> io::Result<Option<(usize, usize)>> {
    if change.counterpart.is_some() {
        return Ok(Some((0, 0)));
    }
    Ok(texts(change.before.as_ref(), change.after.as_ref())?.map(|[before, after]| {
        let hunks = lines::hunks(&lines::lines(&before), &lines::lines(&after));
        hunks.iter().fold((0, 0), |(added, removed), hunk| (added + hunk.after.len(), removed + hunk.before.len()))
    }))
}

pub fn write(output: &mut Output, change: &Change) -> io::Result<()> {
    let (path, before, after) = (visible(&change.path), change.before.as_ref(), change.after.as_ref());
    if change.sensitive {
        output.styled(Style::Yellow, format!("# sensitive: {path}"))?;
    }
    if let Some(from) = change.counterpart.as_ref().map(visible) {
        return output.styled(
            Style::Bold,
            format!("diff --git a/{from} b/{path}\nsimilarity index 100%\nrename from {from}\nrename to {path}"),
        );
    }
    if before.zip(after).is_some_and(|(before, after)| before.kind != after.kind) {
        write_pair(output, &path, before, None)?;
        return write_pair(output, &path, None, after);
    }
    write_pair(output, &path, before, after)
}

fn write_pair(output: &mut Output, path: &str, before: Option<&Version>, after: Option<&Version>) -> io::Result<()> {
    if before.or(after).is_some_and(Version::is_folder) {
        let what = match (before, after) {
            (Some(before), Some(after)) => format!("folder mode {:o} -> {:o}", before.mode, after.mode),
            (None, _) => "new folder".into(),
            (_, None) => "deleted folder".into(),
        };
        return output.styled(Style::Bold, format!("# {what}: {path}/"));
    }
    output.styled(Style::Bold, format!("diff --git a/{path} b/{path}"))?;
    match (before.map(git_mode), after.map(git_mode)) {
        (None, Some(mode)) => output.styled(Style::Bold, format!("new file mode {mode:06o}"))?,
        (Some(mode), None) => output.styled(Style::Bold, format!("deleted file mode {mode:06o}"))?,
        (Some(old), Some(new)) if old != new => {
            output.styled(Style::Bold, format!("old mode {old:06o}\nnew mode {new:06o}"))?
        }
        _ => {}
    }
    let name = |side: &str, version: Option<&Version>| version.map_or("/dev/null".into(), |_| format!("{side}/{path}"));
    let (old_name, new_name) = (name("a", before), name("b", after));
    match texts(before, after)? {
        None => {
            let size = |version: Option<&Version>| version.map_or(0, |version| version.size);
            output.line(format!(
                "Binary files {old_name} and {new_name} differ ({} -> {} bytes)",
                size(before),
                size(after)
            ))
        }
        Some([before, after]) if before == after => Ok(()),
        Some([before, after]) => {
            output.styled(Style::Bold, format!("--- {old_name}\n+++ {new_name}"))?;
            write_hunks(output, &lines::lines(&before), &lines::lines(&after))
        }
    }
}

fn write_hunks(output: &mut Output, before: &[&[u8]], after: &[&[u8]]) -> io::Result<()> {
    for group in
        lines::hunks(before, after).chunk_by(|first, second| second.before.start - first.before.end <= 2 * CONTEXT)
    {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let (lead, trail) = (first.before.start.min(CONTEXT), (before.len() - last.before.end).min(CONTEXT));
        let range = |start: usize, end: usize| {
            let length = end + trail - (start - lead);
            format!("{},{length}", start - lead + usize::from(length > 0))
        };
        output.styled(
            Style::Cyan,
            format!(
                "@@ -{} +{} @@",
                range(first.before.start, last.before.end),
                range(first.after.start, last.after.end)
            ),
        )?;
        let mut shown = first.before.start - lead;
        for hunk in group {
            write_lines(output, Style::Plain, ' ', &before[shown..hunk.before.start])?;
            write_lines(output, Style::Red, '-', &before[hunk.before.clone()])?;
            write_lines(output, Style::Green, '+', &after[hunk.after.clone()])?;
            shown = hunk.before.end;
        }
        write_lines(output, Style::Plain, ' ', &before[shown..shown + trail])?;
    }
    Ok(())
}

fn write_lines(output: &mut Output, style: Style, sign: char, lines: &[&[u8]]) -> io::Result<()> {
    for line in lines {
        output.styled(style, format_args!("{sign}{}", visible_with_tabs(line.strip_suffix(b"\n").unwrap_or(line))))?;
        if !line.ends_with(b"\n") {
            output.line("\\ No newline at end of file")?;
        }
    }
    Ok(())
}
