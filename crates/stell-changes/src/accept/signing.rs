//! Signs a run's commits on the host, where the key is, if the user's git signs every commit.
//!
//! A signed commit has another id. The pairs are kept, so that a continued run's later commits find their parents.

use std::{collections::BTreeMap, path::PathBuf};

use bstr::ByteSlice;

use crate::{
    Error, History, Result, Workspace,
    git::{Git, Id},
    history,
    stored::{self, Survives},
};

pub struct Signatures {
    file: PathBuf,
    /// From the run's commit to the signed one.
    pairs: BTreeMap<Id, Id>,
}

impl Signatures {
    pub fn of(workspace: &Workspace) -> Result<Self> {
        let file = workspace.folder.join("signatures");
        Ok(Self { pairs: stored::load(&file)?.unwrap_or_default(), file })
    }

    /// What the user's repository calls one of the run's commits.
    pub fn on_host(&self, id: &Id) -> Id {
        self.pairs.get(id).unwrap_or(id).clone()
    }

    /// Commits that a remote has already are left as they are. Returns how many were signed.
    pub fn sign(&mut self, git: &Git, workspace: &Workspace, history: &History) -> Result<usize> {
        let setting = || git.run(&[&"config", &"--type=bool", &"commit.gpgsign"]);
        let signs = !history.commits.is_empty() && setting().is_ok_and(|value| value.trim() == b"true");
        if !signs && self.pairs.is_empty() {
            return Ok(0);
        }
        let git = git.clone().borrowing_from(&history::object_folders(workspace));
        let own: Vec<&Id> = history
            .commits
            .iter()
            .rev()
            .map(|commit| &commit.id)
            .filter(|id| signs && !history.on_remotes.contains(*id))
            .collect();
        for id in &own {
            let signed = self.signed_copy(&git, id)?;
            self.pairs.insert((*id).clone(), signed);
        }
        for tag in history.claims.refs.iter().filter(|change| change.name.starts_with(b"refs/tags/")) {
            if let Some(copy) = self.retargeted(&git, &tag.new)? {
                self.pairs.insert(tag.new.clone(), copy);
            }
        }
        stored::save(&self.file, &self.pairs, Survives::PowerCut).map(|()| own.len())
    }

    /// If `id` is an annotated tag of a commit that was signed, a copy that names the signed one.
    fn retargeted(&self, git: &Git, id: &Id) -> Result<Option<Id>> {
        let tag = git.run(&[&"cat-file", &"tag", id]).unwrap_or_default();
        let parts = tag.strip_prefix(b"object ").and_then(|tag| tag.split_once_str("\n"));
        let signed = parts.and_then(|(target, rest)| Some((self.pairs.get(&*target.to_str_lossy())?, rest)));
        let Some((target, rest)) = signed else { return Ok(None) };
        let copy = git.feed(&[&"mktag"], &[b"object ", target.as_bytes(), b"\n", rest].concat())?;
        Ok(Some(copy.trim().to_str_lossy().into()))
    }

    fn signed_copy(&self, git: &Git, id: &Id) -> Result<Id> {
        let commit = git.run(&[&"cat-file", &"commit", id])?;
        let (headers, message) = commit.split_once_str("\n\n").unwrap_or((&commit, b""));
        let (mut git, mut arguments) = (git.clone().in_foreground(), vec!["commit-tree".to_owned(), "-S".into()]);
        for (header, value) in headers.lines().filter_map(|line| line.split_once_str(" ")) {
            match header {
                b"tree" => arguments.push(value.to_str_lossy().into()),
                b"parent" => arguments.extend(["-p".into(), self.on_host(&value.to_str_lossy().into())]),
                // The committer is whoever signs.
                b"author" => {
                    let parts =
                        value.split_once_str(" <").and_then(|(name, rest)| Some((name, rest.split_once_str("> ")?)));
                    let (name, (email, date)) =
                        parts.ok_or_else(|| Error::Refused(format!("commit {id} has no author to sign for")))?;
                    for (variable, value) in [
                        ("GIT_AUTHOR_NAME", name),
                        ("GIT_AUTHOR_EMAIL", email),
                        ("GIT_AUTHOR_DATE", &[b"@", date].concat()),
                    ] {
                        git = git.with(variable, value.to_os_str_lossy());
                    }
                }
                _ => {}
            }
        }
        let arguments: Vec<&dyn AsRef<std::ffi::OsStr>> = arguments.iter().map(|word| word as _).collect();
        Ok(git.feed(&arguments, message)?.trim().to_str_lossy().into())
    }
}
