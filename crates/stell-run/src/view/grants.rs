//! The `[files]` table: more to see, and less.

use std::{
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use stell_changes::{Project, Visibility};
use stell_policy::Policy;
use stell_sandbox::Mount;

use super::Builder;
use crate::{Error, Places, Result};

/// How many entries of a granted folder are searched for sockets.
const MOST_SEARCHED: usize = 20_000;

fn absolute(places: &Places, project: &Project, written: &str) -> PathBuf {
    match Path::new(written).strip_prefix("~") {
        Ok(rest) => places.home.join(rest),
        Err(_) => project.root.join(written),
    }
}

/// The part that the snapshot carries out.
pub fn visibility(places: &Places, project: &Project, policy: &Policy) -> Result<Visibility> {
    let files = &policy.values.files;
    // With `!`, a project's file could bring back what the user's policy hides.
    if let Some(pattern) = files.hide.iter().find(|pattern| pattern.starts_with('!') || pattern.contains('\n')) {
        return Err(Error::Refused(format!("files.hide takes one plain pattern an entry, not {pattern:?}")));
    }
    let as_pattern = |written: &String| {
        let is_path =
            written.starts_with("./") || written.starts_with("~/") || Path::new(written).starts_with(&project.root);
        let inside = project.relative(&absolute(places, project, written)).filter(|_| is_path);
        inside.map_or_else(|| written.replace('#', "\\#"), |inside| format!("/{inside}"))
    };
    Ok(Visibility {
        hide: files.hide.iter().map(as_pattern).collect::<Vec<_>>().join("\n").into(),
        show: files.read.iter().filter_map(|written| project.relative(&absolute(places, project, written))).collect(),
    })
}

impl Builder<'_> {
    pub(super) fn add_grants(&mut self, policy: &Policy) -> Result<()> {
        let mut granted = Vec::new();
        for written in &policy.values.files.read {
            let path = absolute(self.places, self.project, written);
            if self.project.relative(&path).is_some() {
                continue;
            }
            let outside = path
                .strip_prefix(&self.project.root)
                .ok()
                .and_then(|rest| Some(self.project.root.parent()?.join(rest.strip_prefix("..").ok()?)));
            let Some(real) = self.follow(&outside.unwrap_or(path)) else {
                self.view
                    .notes
                    .push(format!("{written} is not there, or leads through the project, so the run does not see it"));
                continue;
            };
            let is_plain = real.is_dir() || real.is_file();
            if let Some(objection) =
                self.places.objection_to(&real).or((!is_plain).then(|| "it is a socket, a pipe or a device".into()))
            {
                return Err(Error::Refused(format!(
                    "a run cannot be given {written} to read (rule files.read): {objection}. Fix: name only the files or folders that it needs"
                )));
            }
            self.show(&real);
            self.mask_sockets(real.clone());
            granted.push(real);
        }
        // Only inside a grant: hiding the system's files, such as a client's managed settings, could widen a run.
        for path in policy.values.files.hide.iter().filter(|written| written.starts_with(['~', '/'])) {
            let path = if path.starts_with('~') { absolute(self.places, self.project, path) } else { path.into() };
            let real = path.canonicalize().ok().filter(|real| granted.iter().any(|folder| real.starts_with(folder)));
            real.into_iter().for_each(|real| self.add(real, Mount::Mask));
        }
        Ok(())
    }

    /// A read-only mount does not keep a run from connecting to a socket or writing to a pipe.
    fn mask_sockets(&mut self, top: PathBuf) {
        let (mut folders, mut searched) = (std::collections::VecDeque::from([top]), 0);
        while let Some(folder) = folders.pop_front().filter(|_| searched < MOST_SEARCHED) {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                searched += 1;
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => folders.push_back(entry.path()),
                    Ok(kind) if kind.is_socket() || kind.is_fifo() => self.add(entry.path(), Mount::Mask),
                    _ => {}
                }
            }
        }
    }
}
