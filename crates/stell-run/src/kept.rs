//! What outlives a run's HOME, for that project alone: a client's history always, and additions to package caches once
//! the run is accepted. The host's own folders are never written.

use std::{
    env,
    path::{Path, PathBuf},
};

use stell_changes::{Cargo, Project, carry, remove_below, remove_tree};

use crate::{
    Places, Result,
    client::{CLIENTS, Client},
};

/// Below HOME, each with a variable that moves it on the host and what follows that variable's value.
const CACHES: [(&str, &str, &str); 14] = [
    (".bun/install/cache", "BUN_INSTALL_CACHE_DIR", ""),
    (".cache/go-build", "GOCACHE", ""),
    (".cache/ms-playwright", "PLAYWRIGHT_BROWSERS_PATH", ""),
    (".cache/node/corepack", "COREPACK_HOME", ""),
    (".cache/pip", "PIP_CACHE_DIR", ""),
    (".cache/uv", "UV_CACHE_DIR", ""),
    (".cache/yarn", "YARN_CACHE_FOLDER", ""),
    (".cargo/git", "CARGO_HOME", "git"),
    (".cargo/registry", "CARGO_HOME", "registry"),
    (".gradle/caches", "GRADLE_USER_HOME", "caches"),
    (".local/share/pnpm/store", "PNPM_HOME", "store"),
    (".m2/repository", "", ""),
    (".npm/_cacache", "npm_config_cache", "_cacache"),
    ("go/pkg", "GOPATH", "pkg"),
];

pub struct Kept {
    folder: PathBuf,
}

impl Kept {
    pub fn of(places: &Places, project: &Path) -> Self {
        Self { folder: places.kept().join(Project::key_of(project)) }
    }

    /// Each cache's path below HOME, what stell keeps of it, and where the host has it.
    pub fn caches(&self, places: &Places) -> impl Iterator<Item = (&'static str, Option<PathBuf>, PathBuf)> {
        let (caches, xdg) = (self.folder.join("caches"), env::var_os("XDG_CACHE_HOME").map(PathBuf::from));
        let has_any = caches.exists();
        CACHES.into_iter().map(move |(path, variable, then)| {
            let moved = env::var_os(variable)
                .map(|folder| Path::new(&folder).join(then))
                .or_else(|| Some(xdg.as_ref()?.join(path.strip_prefix(".cache/")?)));
            // A run wrote these, and could have left a link that leads anywhere.
            let kept = Some(caches.join(path))
                .filter(|kept| has_any && kept.canonicalize().is_ok_and(|real| real == *kept && real.is_dir()));
            (path, kept, moved.filter(|folder| folder.is_absolute()).unwrap_or_else(|| places.home.join(path)))
        })
    }

    pub fn keep_caches(&self, home: &Path) -> Result<()> {
        for (path, ..) in CACHES {
            carry(home, &self.folder.join("caches"), path, Cargo::Everything)?;
            // The two now share their files, which a continued run must not write.
            remove_below(home, path)?;
        }
        Ok(())
    }

    /// What one run added cannot be told apart afterwards, so an undo drops it all.
    pub fn drop_caches(&self) -> Result<()> {
        Ok(remove_tree(&self.folder.join("caches"))?)
    }

    pub fn restore_history(&self, client: &Client, home: &Path) -> Result<()> {
        carry_history(client, &self.folder.join("history"), home)
    }

    pub fn keep_history(&self, command: &[String], home: &Path) -> Result<()> {
        let program = command.first().and_then(|program| Path::new(program).file_name());
        let client = CLIENTS.iter().find(|client| program.is_some_and(|program| program == client.program));
        client.map_or(Ok(()), |client| carry_history(client, home, &self.folder.join("history")))
    }
}

fn carry_history(client: &Client, from: &Path, to: &Path) -> Result<()> {
    Ok(client.history.iter().try_for_each(|(path, ending)| carry(from, to, path, Cargo::FilesEndingIn(ending)))?)
}
