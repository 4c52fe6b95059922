//! Everything needed to finish a set of edits or to take them back, on disk before the first is made.
//!
//! All contents go into one file, so that one sync makes them safe however many there are.

use std::{fs::File, io::Seek, os::fd::AsFd, path::Path, sync::Arc};

use bstr::BString;
use rustix::fs::Timespec;
use serde::{Deserialize, Serialize};

use super::{
    apply::{OnSurprise, Tree},
    git_edits::GitEdits,
    merge::Edit,
};
use crate::{
    Kind, Result, Version,
    error::At,
    files,
    stored::{self, Survives},
    version::Content,
};

const RECORD: &str = "journal";
const CONTENTS: &str = "contents";

#[derive(Serialize, Deserialize)]
struct Kept {
    kind: Kind,
    mode: u32,
    size: u64,
    offset: u64,
}

#[derive(Serialize, Deserialize)]
struct Record {
    files: Vec<(BString, Option<Kept>, Option<Kept>)>,
    git: GitEdits,
    draft_name: String,
}

pub struct Journal {
    pub files: Vec<Edit>,
    pub git: GitEdits,
    draft_name: String,
}

impl Journal {
    pub fn write(folder: &Path, edits: &[Edit], git: GitEdits) -> Result<()> {
        let mut contents: File =
            files::create_file(files::open_folder(folder)?.as_fd(), CONTENTS.as_bytes()).at("write", folder)?;
        let mut keep = |path: &[u8], version: &Option<Version>| {
            let kept = version.as_ref().map(|version| {
                let offset = contents.stream_position()?;
                version.copy_to(&mut contents).map(|()| Kept {
                    kind: version.kind,
                    mode: version.mode,
                    size: version.size,
                    offset,
                })
            });
            kept.transpose().at_entry("keep a copy of", path)
        };
        let files = edits
            .iter()
            .map(|edit| Ok((edit.path.clone(), keep(&edit.path, &edit.old)?, keep(&edit.path, &edit.new)?)))
            .collect::<Result<_>>()?;
        contents.sync_data().at("write", folder)?;
        let draft_name =
            format!(".stell-{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), folder));
        stored::save(&folder.join(RECORD), &Record { files, git, draft_name }, Survives::PowerCut)
    }

    pub fn exists_in(folder: &Path) -> bool {
        folder.join(RECORD).exists()
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let Record { files, git, draft_name } = stored::load_required(&folder.join(RECORD))?;
        let file = Arc::new(folder.join(CONTENTS));
        let version = |Kept { kind, mode, size, offset }| Version {
            kind,
            mode,
            size,
            modified: Timespec::default(),
            content: Content::Part { file: file.clone(), offset },
        };
        let files = files
            .into_iter()
            .map(|(path, old, new)| Edit { path, old: old.map(version), new: new.map(version) })
            .collect();
        Ok(Self { files, git, draft_name })
    }

    /// Git goes first: it may run the user's filters on the work tree, which must not yet hold the run's files.
    pub fn play(&self, root: &Path) -> Result<()> {
        self.git.check(root)?;
        self.git.apply(root)?;
        Tree::open(root)?.apply(&self.files, &self.draft_name, OnSurprise::Stop)
    }

    pub fn rewind(&self, root: &Path) -> Result<()> {
        let reversed: Vec<Edit> = self.files.iter().map(Edit::reversed).collect();
        Tree::open(root)?.apply(&reversed, &self.draft_name, OnSurprise::LeaveIt)?;
        self.git.reversed().apply(root)
    }
}
