//! Runs the host's git, on the user's repository or on one that stell made. Never on one that a run could write.

pub mod config;
pub mod index;
mod refs;

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Seek, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use bstr::ByteSlice;
pub use refs::{Head, Refs, parse_packed_refs};
use rustix::fs::{Access, MemfdFlags};

use crate::{Error, Result};

/// An object's name in hexadecimal.
pub type Id = String;

#[derive(Clone)]
pub struct Git {
    project: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    may_prompt: bool,
}

impl Git {
    /// Git as the user would run it in their project, but with no hook or monitor.
    pub fn in_project(root: &Path) -> Self {
        Self { project: root.to_owned(), variables: Vec::new(), may_prompt: false }
    }

    /// Git on a repository of stell's, with none of the user's settings.
    pub fn in_scratch(root: &Path, repository: &Path) -> Self {
        Self::in_project(root)
            .with("GIT_DIR", repository)
            .with("GIT_CONFIG_GLOBAL", "/dev/null")
            .with("GIT_CONFIG_NOSYSTEM", "1")
    }

    pub fn with(mut self, variable: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((variable, value.as_ref().to_owned()));
        self
    }

    /// For a command that may ask for a passphrase.
    pub fn in_foreground(self) -> Self {
        Self { may_prompt: true, ..self }
    }

    pub fn borrowing_from(self, object_folders: &[PathBuf]) -> Self {
        let quoted: Vec<Vec<u8>> = object_folders.iter().map(|folder| quote(folder.as_os_str().as_bytes())).collect();
        self.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", OsString::from_vec(quoted.join(&b':')))
    }

    pub fn is_installed(&self) -> bool {
        self.program().is_some()
    }

    fn program(&self) -> Option<PathBuf> {
        let mut candidates = crate::program_folders(&self.project).map(|folder| folder.join("git"));
        candidates.find(|git| git.is_file() && rustix::fs::access(git, Access::EXEC_OK).is_ok())
    }

    pub fn run(&self, arguments: &[&dyn AsRef<OsStr>]) -> Result<Vec<u8>> {
        self.feed(arguments, b"")
    }

    pub fn feed(&self, arguments: &[&dyn AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let verb = arguments.first().map(|verb| verb.as_ref().to_string_lossy().into_owned()).unwrap_or_default();
        match self.command(arguments, input).and_then(|mut command| command.output()) {
            Ok(output) if output.status.success() => Ok(output.stdout),
            Ok(output) => Err(Error::Git { verb, message: output.stderr.trim().to_str_lossy().into_owned() }),
            Err(error) => Err(Error::Git { verb, message: error.to_string() }),
        }
    }

    fn command(&self, arguments: &[&dyn AsRef<OsStr>], input: &[u8]) -> io::Result<Command> {
        let mut command = Command::new(self.program().ok_or_else(|| io::Error::other("git is not installed"))?);
        for (name, _) in env::vars_os() {
            if name.as_bytes().starts_with(b"GIT_") && !name.as_bytes().starts_with(b"GIT_CONFIG_") {
                command.env_remove(name);
            }
        }
        // With all its input in a file and a process group of its own, git finishes and unlocks if stell is killed.
        let mut stdin = File::from(rustix::fs::memfd_create("input", MemfdFlags::CLOEXEC)?);
        stdin.write_all(input)?;
        stdin.rewind()?;
        let is_scratch = self.variables.iter().any(|(name, _)| *name == "GIT_DIR");
        command
            .current_dir(if is_scratch { Path::new("/") } else { &self.project })
            .args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "gc.auto=0"])
            .args(arguments)
            .envs([("GIT_NO_REPLACE_OBJECTS", "1"), ("GIT_NO_LAZY_FETCH", "1"), ("LC_ALL", "C")])
            .envs(self.variables.iter().cloned())
            .stdin(Stdio::from(stdin));
        if !self.may_prompt {
            command.process_group(0);
        }
        Ok(command)
    }
}

/// Quotes as git's config files and lists of folders both read it.
fn quote(text: &[u8]) -> Vec<u8> {
    [b"\"", &text.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n")[..], b"\""].concat()
}

/// One line for each item, as git reads revisions and updates.
pub fn as_lines<T: AsRef<[u8]>>(items: impl IntoIterator<Item = T>) -> Vec<u8> {
    items.into_iter().flat_map(|item| [item.as_ref(), b"\n"].concat()).collect()
}
