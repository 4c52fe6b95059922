//! What outlives a run's HOME, for that project alone: a client's history always, and additions to package caches once
//! the run is accepted. The host's own folders are never written.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use stell_changes::{Cargo, Project, carry, create_private_folder, lock_folder, remove_below, remove_tree};

use crate::{
    Places, Result,
    client::{Client, recognise},
    error::Doing,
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
    // Not `_cacache` alone, which `npm cache clean` could not remove if it were a mount point.
    (".npm", "npm_config_cache", ""),
    ("go/pkg", "GOPATH", "pkg"),
];

/// In the folder of a run whose additions were kept.
const KEPT_MARK: &str = "kept-caches";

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

    /// Returns whether the run had added anything.
    pub fn keep_caches(&self, run_folder: &Path) -> Result<bool> {
        let home = run_folder.join("home");
        let has_entries = |path: &&str| fs::read_dir(home.join(path)).is_ok_and(|mut entries| entries.next().is_some());
        let added: Vec<&str> = CACHES.iter().map(|(path, ..)| *path).filter(has_entries).collect();
        for path in &added {
            fs::write(run_folder.join(KEPT_MARK), "").at("write", run_folder)?;
            carry(&home, &self.folder.join("caches"), path, Cargo::Everything)?;
            // The two now share their files, which a continued run must not write.
            remove_below(&home, path)?;
        }
        Ok(!added.is_empty())
    }

    /// What one run added cannot be told apart afterwards, so taking it back drops it all.
    pub fn drop_caches_of(&self, run_folder: &Path) -> Result<()> {
        if run_folder.join(KEPT_MARK).exists() {
            remove_tree(&self.folder.join("caches"))?;
        }
        Ok(())
    }

    pub fn restore_history(&self, client: &Client, home: &Path) -> Result<()> {
        let (kept, _turn) = (self.folder.join("history"), self.lock()?);
        for (path, ending) in client.history {
            // A continued run's own database may hold conversations that the kept one lacks.
            if !is_database(path) || home.join(path).symlink_metadata().is_err() {
                files_of(path).try_for_each(|path| carry(&kept, home, &path, Cargo::FilesEndingIn(ending)))?;
            }
        }
        Ok(())
    }

    pub fn keep_history(&self, command: &[String], home: &Path) -> Result<()> {
        let Some(client) = recognise(command) else { return Ok(()) };
        let (kept, _turn) = (self.folder.join("history"), self.lock()?);
        for (path, ending) in client.history {
            // Another database's log would corrupt this one.
            if is_database(path) && home.join(path).is_file() {
                files_of(path).for_each(|path| drop(fs::remove_file(kept.join(path))));
            }
            files_of(path).try_for_each(|path| carry(home, &kept, &path, Cargo::FilesEndingIn(ending)))?;
        }
        Ok(())
    }

    fn lock(&self) -> Result<File> {
        create_private_folder(&self.folder)?;
        Ok(lock_folder(&self.folder)?)
    }
}

fn is_database(path: &str) -> bool {
    path.ends_with(".db")
}

/// SQLite's log goes with its database.
fn files_of(path: &str) -> impl Iterator<Item = String> {
    [path.to_owned()].into_iter().chain(is_database(path).then(|| format!("{path}-wal")))
}
