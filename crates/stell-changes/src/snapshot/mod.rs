//! Pinned snapshots of a project.
//!
//! The live tree is never a layer of a run: an overlay on it would show some of the user's later edits and miss
//! others. A snapshot is a stack of layers that are never changed, and each new one holds only what has changed.

mod facts;
mod manifest;
mod refresh;
mod store;
mod tracked;
mod writer;
mod zone;

use std::{
    ffi::OsString,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::atomic::Ordering::Relaxed,
    time::SystemTime,
};

use bstr::BString;
use serde::{Deserialize, Serialize};
pub use store::Store;
pub use zone::is_secret;

use self::{
    facts::GitFacts,
    manifest::{Manifest, Stamp},
    refresh::Refresh,
    writer::Writer,
};
use crate::{
    Project, Result, files,
    stored::{self, Survives},
};

/// Below this many entries, starting threads costs more than they save.
const WORTH_THREADS: usize = 2000;
/// How often to walk a project that keeps changing, as during a `git switch`, before taking it as it is.
const MOST_WALKS: usize = 4;

/// What the policy says about the project's own files.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Visibility {
    /// Lines as in .gitignore.
    pub hide: BString,
    /// Paths at or below which untracked secret files are shown after all.
    pub show: Vec<BString>,
}

pub trait Progress: Sync {
    /// Called for a snapshot that starts from nothing, with a guess at its number of files.
    fn begin(&self, _expected: usize) {}
    fn advance(&self, _entries: usize) {}
    fn end(&self) {}
}

impl Progress for () {}

/// What a run needs to know about its base, for as long as it exists.
#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    root: OsString,
    store: OsString,
    /// Top first.
    layers: Vec<String>,
    pub(crate) unmountable: bool,
    pub(crate) mode: u32,
    /// Seconds and nanoseconds.
    pub(crate) taken_at: (i64, i64),
    pub(crate) has_git: bool,
    pub(crate) sha256: bool,
    pub(crate) ignore_case: bool,
    pub(crate) excludes: BString,
    /// Paths that are sensitive in this project only.
    pub sensitive: Vec<BString>,
    /// The user's git settings and ignore rules, for the run's HOME.
    pub git_config: BString,
    pub git_excludes: BString,
    /// Object folders that the repository borrows from, which a run must be able to read.
    pub borrowed: Vec<OsString>,
}

impl Snapshot {
    pub fn root(&self) -> &Path {
        self.root.as_ref()
    }

    pub fn store(&self) -> &Path {
        self.store.as_ref()
    }

    /// What the project's git settings make sensitive today, which may be more than when the snapshot was taken.
    pub(crate) fn sensitive_now(&self) -> Vec<BString> {
        GitFacts::gather(&Project::at(self.root()), now()).map(|facts| facts.sensitive).unwrap_or_default()
    }

    pub(crate) fn layer_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.layers.iter().map(|name| self.store().join(name))
    }
}

pub struct Taken {
    pub snapshot: Snapshot,
    /// Left out, because the user cannot read them.
    pub unreadable: Vec<BString>,
}

fn now() -> i128 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as i128)
}

impl Store {
    /// `boot` tells one boot of the machine from another.
    pub fn take(
        &self,
        project: &Project,
        visibility: &Visibility,
        boot: &str,
        progress: &dyn Progress,
    ) -> Result<Taken> {
        let path = self.folder.join(store::MANIFEST);
        // The manifest is only a cache: without it, the snapshot starts from nothing.
        let is_usable = |manifest: &Manifest| match manifest.boot == boot {
            true => manifest.layers.iter().all(|layer| self.folder.join(layer).exists()),
            false => self.view(&manifest.layers).and_then(|view| manifest.top.is_whole_in(&view)).unwrap_or(false),
        };
        let mut manifest = stored::load(&path).ok().flatten().filter(is_usable).unwrap_or_default();
        let mut changed = std::mem::replace(&mut manifest.boot, boot.to_owned()) != boot;
        let (mut unreadable, mut started) = (Vec::new(), 0);
        for _ in 0..MOST_WALKS {
            started = now();
            let walk = self.walk(project, visibility, &mut manifest, started, progress);
            progress.end();
            let walk = walk?;
            (changed, unreadable) = (changed | walk.changed, walk.unreadable);
            self.fold(&mut manifest)?;
            if !walk.disturbed {
                break;
            }
        }
        if changed {
            stored::save(&path, &manifest, Survives::Kill)?;
        }
        let Manifest { layers, unmountable, facts, top, sensitive, .. } = manifest;
        let snapshot = Snapshot {
            root: project.root.clone().into(),
            store: self.folder.clone().into(),
            layers,
            unmountable,
            mode: top.mode & 0o777,
            taken_at: ((started / 1_000_000_000) as i64, (started % 1_000_000_000) as i64),
            has_git: project.has_git(),
            sha256: facts.sha256,
            ignore_case: facts.ignore_case,
            excludes: facts.excludes,
            sensitive: facts.sensitive.into_iter().chain(sensitive).collect(),
            git_config: facts.user_config,
            git_excludes: facts.user_excludes,
            borrowed: facts.borrowed,
        };
        Ok(Taken { snapshot, unreadable })
    }

    fn walk(
        &self,
        project: &Project,
        visibility: &Visibility,
        manifest: &mut Manifest,
        now: i128,
        progress: &dyn Progress,
    ) -> Result<Walk> {
        let mut rules_changed = std::mem::replace(&mut manifest.visibility, visibility.clone()) != *visibility;
        let facts_changed = !manifest.facts.are_current(project);
        if facts_changed {
            let old = std::mem::replace(&mut manifest.facts, GitFacts::gather(project, now)?);
            let new = &manifest.facts;
            rules_changed |= (&old.excludes, old.ignore_case, old.generated.len())
                != (&new.excludes, new.ignore_case, new.generated.len());
        }
        let stat_index = || project.git.as_ref().and_then(|git| rustix::fs::stat(git.own.join("index")).ok());
        let index = stat_index();
        let index_changed = manifest.index != index.as_ref().map(Stamp::of);
        manifest.index = index.as_ref().map(|stat| Stamp::settled(stat, now));

        let (store, name) = (files::open_folder(&self.folder)?, store::new_layer_name());
        let writer = Writer::new(store.as_fd(), name.as_bytes());
        let refresh = Refresh::new(project, &manifest.facts, visibility, now, index_changed, progress);
        let is_first = manifest.layers.is_empty();
        if is_first {
            progress.begin(refresh.expected_files());
        }
        let top = &mut manifest.top;
        let mut run = || refresh.run(top, &writer, rules_changed);
        let threads = (is_first || manifest.entries > WORTH_THREADS)
            .then(|| rayon::ThreadPoolBuilder::new().stack_size(16 << 20).build().ok());
        match threads.flatten() {
            Some(threads) => threads.install(run),
            None => run(),
        }?;

        if writer.exists() {
            manifest.layers.insert(0, name.clone());
        }
        manifest
            .sensitive
            .extend(refresh.sensitive.lock().into_iter().flat_map(|mut paths| std::mem::take(&mut *paths)));
        manifest.entries = refresh.entries.load(Relaxed);
        manifest.unmountable |= refresh.unmountable.load(Relaxed);
        Ok(Walk {
            changed: facts_changed || index_changed || writer.exists() || refresh.changed.load(Relaxed),
            disturbed: refresh.disturbed.load(Relaxed)
                || stat_index().as_ref().map(Stamp::of) != index.as_ref().map(Stamp::of),
            unreadable: refresh.unreadable.into_inner().unwrap_or_default(),
        })
    }
}

struct Walk {
    changed: bool,
    disturbed: bool,
    unreadable: Vec<BString>,
}
