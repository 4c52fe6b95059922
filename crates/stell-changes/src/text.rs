//! Line differences and three-way merges.

use std::ops::Range;

use bstr::ByteSlice;
use imara_diff::{Algorithm, Diff, InternedInput};

/// Larger files are compared whole, and never merged.
pub const LARGEST: u64 = 16 << 20;

/// Git's test: a zero byte near the start.
pub fn is_binary(content: &[u8]) -> bool {
    content.iter().take(8000).any(|&byte| byte == 0)
}

/// Lines `before` of the old text became lines `after` of the new.
#[derive(Clone, Debug, PartialEq)]
pub struct Hunk {
    pub before: Range<usize>,
    pub after: Range<usize>,
}

pub fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.lines_with_terminator().collect()
}

pub fn hunks(before: &[&[u8]], after: &[&[u8]]) -> Vec<Hunk> {
    let mut input = InternedInput::default();
    input.update_before(before.iter().copied());
    input.update_after(after.iter().copied());
    let mut diff = Diff::compute(Algorithm::Histogram, &input);
    diff.postprocess_lines(&input);
    let widen = |range: Range<u32>| range.start as usize..range.end as usize;
    diff.hunks().map(|hunk| Hunk { before: widen(hunk.before), after: widen(hunk.after) }).collect()
}

struct Side<'a> {
    lines: Vec<&'a [u8]>,
    hunks: std::iter::Peekable<std::vec::IntoIter<Hunk>>,
    /// The end of the last hunk taken, in the base and on this side.
    anchor: (usize, usize),
}

impl<'a> Side<'a> {
    fn new(base: &[&[u8]], text: &'a [u8]) -> Self {
        let lines = lines(text);
        Self { hunks: hunks(base, &lines).into_iter().peekable(), lines, anchor: (0, 0) }
    }

    /// Where a line of the base that no hunk covers is on this side.
    fn position_of(&self, base_line: usize) -> usize {
        self.anchor.1 + (base_line - self.anchor.0)
    }

    /// Takes the next hunk if it touches the region that ends at `end`, and grows the region.
    fn absorb(&mut self, end: &mut usize) -> bool {
        let Some(hunk) = self.hunks.next_if(|hunk| hunk.before.start <= *end) else { return false };
        *end = hunk.before.end.max(*end);
        self.anchor = (hunk.before.end, hunk.after.end);
        true
    }
}

/// Returns `None` where both sides changed the same or neighbouring lines differently, as git does.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let base = lines(base);
    let (mut ours, mut theirs) = (Side::new(&base, ours), Side::new(&base, theirs));
    let (mut merged, mut done): (Vec<&[u8]>, usize) = (Vec::new(), 0);
    while let Some(start) =
        [ours.hunks.peek(), theirs.hunks.peek()].into_iter().flatten().map(|hunk| hunk.before.start).min()
    {
        let (our_start, their_start) = (ours.position_of(start), theirs.position_of(start));
        let mut end = start;
        while ours.absorb(&mut end) || theirs.absorb(&mut end) {}
        let our_part = &ours.lines[our_start..ours.position_of(end)];
        let their_part = &theirs.lines[their_start..theirs.position_of(end)];
        merged.extend(&base[done..start]);
        merged.extend(match &base[start..end] {
            original if our_part == original => their_part,
            original if their_part == original || their_part == our_part => our_part,
            _ => return None,
        });
        done = end;
    }
    merged.extend(&base[done..]);
    Some(merged.concat())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn edited(base: &[String], random: &mut fastrand::Rng, author: &str) -> String {
        let mut lines = base.to_vec();
        for edit in 0..random.usize(0..3) {
            let start = random.usize(0..=lines.len());
            let end = (start + random.usize(0..3)).min(lines.len());
            let written = (0..random.usize(0..3)).map(|line| format!("{author} {edit} {line}\r\n"));
            lines.splice(start..end, written.collect::<Vec<_>>());
        }
        lines.concat()
    }

    #[test]
    fn merges_agree_with_git() {
        let folder = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(7);
        let (mut clean, mut conflicting) = (0, 0);
        for _ in 0..200 {
            let base: Vec<String> = (0..random.usize(0..20)).map(|line| format!("line {line}\r\n")).collect();
            let texts = [edited(&base, &mut random, "ours"), base.concat(), edited(&base, &mut random, "theirs")];
            for (name, text) in ["o", "b", "t"].iter().zip(&texts) {
                std::fs::write(folder.path().join(name), text).unwrap();
            }
            let git =
                Command::new("git").args(["merge-file", "-p", "o", "b", "t"]).current_dir(&folder).output().unwrap();
            let expected = git.status.success().then_some(git.stdout);
            *if expected.is_some() { &mut clean } else { &mut conflicting } += 1;
            assert_eq!(merge(texts[1].as_bytes(), texts[0].as_bytes(), texts[2].as_bytes()), expected, "{texts:?}");
        }
        assert!(clean > 20 && conflicting > 20);
    }
}
