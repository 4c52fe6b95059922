//! What a run has changed and nobody has accepted yet.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap},
    path::Path,
};

use bstr::{BString, ByteSlice};
use ring::digest::{SHA256, digest};

use crate::{
    History, Kind, Result, Snapshot, Version, Workspace,
    error::At,
    git::index::Index,
    ignore::{self, Rules},
    path,
    sensitive::{Sensitivity, leads_into_home},
    text,
    view::{Entry, View},
    workspace::Views,
};

/// The kernel takes paths of up to 4,095 bytes.
const LONGEST_PATH: usize = 3800;
const DEEPEST: usize = 256;
const LARGEST_IGNORE_FILE: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
    Renamed,
}

#[derive(Debug)]
pub struct Change {
    pub path: BString,
    pub before: Option<Version>,
    pub after: Option<Version>,
    pub sensitive: bool,
    pub ignored: bool,
    /// For an exact rename, the path at its other end.
    pub counterpart: Option<BString>,
    /// A folder that comes or goes with what is in it.
    pub(crate) implied: bool,
}

impl Change {
    pub fn kind(&self) -> ChangeKind {
        match (&self.before, &self.after) {
            _ if self.counterpart.is_some() => ChangeKind::Renamed,
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }

    /// Whether a person should see it as a change of its own.
    pub(crate) fn is_listed(&self) -> bool {
        let is_source_of_rename = self.counterpart.is_some() && self.after.is_none();
        !self.implied && !is_source_of_rename
    }
}

pub struct Changes {
    /// Folders before what is in them.
    pub(crate) all: Vec<Change>,
    pub history: History,
    /// What cannot come over, in words.
    pub notes: Vec<String>,
    pub(crate) sensitivity: Sensitivity,
    pub(crate) views: Views,
    pub(crate) workspace: Workspace,
}

impl Changes {
    pub fn of(workspace: &Workspace) -> Result<Self> {
        let (snapshot, views) = (&workspace.snapshot, workspace.views()?);
        let indexes = Indexes::at(&views, snapshot.sha256, b"");
        let mut walk = Walk { snapshot, found: Vec::new(), notes: BTreeSet::new() };
        let rules = Rules::top(&snapshot.excludes, snapshot.ignore_case);
        let side = |view| Side { view, rules: &rules, is_ignored: false };
        walk.folder(side(&views.baseline), side(&views.run), &indexes, false)?;
        let (mut all, mut notes) = (walk.found, Vec::from_iter(walk.notes));

        let history =
            if snapshot.has_git { History::of(workspace, &views, &indexes, &mut notes)? } else { History::default() };
        let sensitivity = if all.is_empty() && history.is_empty() {
            Sensitivity::default()
        } else {
            Sensitivity::of(snapshot, &views.baseline)?
        };
        for change in &mut all {
            change.sensitive |= sensitivity.covers(&change.path);
            if let Some(link) = change.after.as_ref().filter(|after| after.kind == Kind::Link) {
                let target = link.read(u64::MAX).at_entry("read", &change.path)?;
                // Ignored links into HOME are how virtual environments find their Python.
                change.sensitive |= sensitivity.lies_below(&change.path)
                    || !change.ignored && leads_into_home(snapshot.root(), &change.path, &target);
            }
        }
        pair_renames(&mut all)?;
        Ok(Self { all, history, notes, sensitivity, views, workspace: workspace.clone() })
    }

    /// The changes to review.
    pub fn listed(&self) -> impl Iterator<Item = &Change> {
        self.all.iter().filter(|change| change.is_listed() && !change.ignored)
    }

    /// The changes to paths that git ignores.
    pub fn ignored(&self) -> impl Iterator<Item = &Change> {
        self.all.iter().filter(|change| change.is_listed() && change.ignored)
    }

    pub fn is_sensitive(&self, path: &[u8]) -> bool {
        self.sensitivity.covers(path)
    }

    pub fn needs_review(&self) -> bool {
        self.listed().next().is_some() || !self.history.is_empty() || !self.notes.is_empty()
    }

    /// Puts the run's own work on disk, which its volatile mount does not do.
    pub fn sync(&self) -> Result<()> {
        let workspace = &self.workspace;
        let mut files: Vec<&Version> = self.listed().filter_map(|change| change.after.as_ref()).collect();
        let git_files = if self.history.is_empty() { Vec::new() } else { crate::history::written_files(&self.views)? };
        files.extend(&git_files);
        crate::files::sync_each(&workspace.folder, &files, |file| file.sync()).at("sync", &workspace.folder)
    }
}

/// The index before and after the run, read only if needed: each costs as much as the project is large.
pub(crate) struct Indexes<'a> {
    views: &'a Views,
    sha256: bool,
    /// Where the repository lies in the project.
    top: BString,
    loaded: OnceCell<[Option<Index>; 2]>,
}

impl<'a> Indexes<'a> {
    fn at(views: &'a Views, sha256: bool, top: &[u8]) -> Self {
        Self { views, sha256, top: top.into(), loaded: OnceCell::new() }
    }

    pub fn both(&self) -> &[Option<Index>; 2] {
        let read = |view: &View| {
            let marker = path::join(&self.top, b".git");
            let pointer = view.read(&marker, 4096).ok()?;
            let elsewhere = pointer.as_ref().and_then(|text| text.strip_prefix(b"gitdir:")).and_then(|folder| {
                path::relative(
                    "/".as_ref(),
                    &Path::new("/").join(path::as_os(&self.top)).join(path::as_os(folder.trim())),
                )
            });
            Index::in_view(&view.find(&elsewhere.unwrap_or(marker)).ok()?.view, self.sha256).ok()?
        };
        self.loaded.get_or_init(|| [read(&self.views.baseline), read(&self.views.run)])
    }

    fn track(&self, path: &[u8]) -> bool {
        let path = &path[path::join(&self.top, b"").len()..];
        self.both().iter().flatten().any(|index| index.tracks(path))
    }
}

#[derive(Clone, Copy)]
struct Side<'a> {
    view: &'a View,
    rules: &'a Rules<'a>,
    is_ignored: bool,
}

impl<'a> Side<'a> {
    fn own_rules(&self) -> Rules<'a> {
        let view = self.view;
        self.rules.inside(&view.path, move || {
            view.read(ignore::FILE_NAME, LARGEST_IGNORE_FILE).ok().flatten().unwrap_or_default()
        })
    }

    fn enter(self, rules: &'a Rules, entry: &'a Entry, is_folder: bool) -> Self {
        Self { view: &entry.view, rules, is_ignored: self.is_ignored || rules.ignore(&entry.view.path, is_folder) }
    }
}

struct Walk<'a> {
    snapshot: &'a Snapshot,
    found: Vec<Change>,
    notes: BTreeSet<String>,
}

impl Walk<'_> {
    fn folder(&mut self, base: Side, run: Side, indexes: &Indexes, in_repository: bool) -> Result<()> {
        let names = run.view.names_beside(base.view)?;
        if (run.view.path.len() > LONGEST_PATH || path::ancestors(&run.view.path).count() >= DEEPEST)
            && !names.is_empty()
        {
            self.notes.insert(format!(
                "what lies over {DEEPEST} folders or {LONGEST_PATH} bytes of path deep cannot be reviewed or accepted"
            ));
            return Ok(());
        }
        let is_top = run.view.path.is_empty();
        let in_repository = in_repository || !is_top && !names.is_empty() && is_repository(run.view)?;
        // A submodule has rules and an index of its own.
        let is_nested = !is_top && !base.is_ignored && !names.is_empty() && base.view.entry(b".git")?.version.is_some();
        let nested = is_nested.then(|| {
            (
                Rules::top(&self.snapshot.git_excludes, self.snapshot.ignore_case),
                Indexes::at(indexes.views, indexes.sha256, &base.view.path),
            )
        });
        let (base, run, indexes) = match &nested {
            Some((rules, indexes)) => (Side { rules, ..base }, Side { rules, ..run }, indexes),
            None => (base, run, indexes),
        };
        let (base_rules, run_rules) = (base.own_rules(), run.own_rules());
        for name in
            names.iter().filter(|name| !(is_top && self.snapshot.has_git && *name == ".git")).collect::<Vec<_>>()
        {
            let (before, after) = (base.view.entry(name)?, run.view.entry(name)?);
            let is_folder = |entry: &Entry| entry.version.as_ref().is_some_and(Version::is_folder);
            let any_folder = is_folder(&before) || is_folder(&after);
            let (base, run) = (base.enter(&base_rules, &before, any_folder), run.enter(&run_rules, &after, any_folder));
            let path = &after.view.path;
            // What the user had keeps the user's rules, so that a run cannot hide its edits by ignoring them.
            let ignored = match before.version {
                Some(_) => base.is_ignored,
                None => run.is_ignored,
            } && !indexes.track(path);

            let position = self.found.len();
            let differs =
                !is_unchanged(before.version.as_ref(), after.version.as_ref(), ignored).at_entry("compare", path)?;
            if differs {
                let (before, after) = (before.version.clone(), after.version.clone());
                self.found.push(Change {
                    path: path.clone(),
                    before,
                    after,
                    sensitive: in_repository,
                    ignored,
                    counterpart: None,
                    implied: false,
                });
            }
            if any_folder {
                self.folder(base, run, indexes, in_repository)?;
                if differs && self.found.len() > position + 1 {
                    self.found[position].implied = before.version.is_none() || after.version.is_none();
                }
            }
        }
        Ok(())
    }
}

/// Ignored files can be large and many, so there size and time decide.
fn is_unchanged(before: Option<&Version>, after: Option<&Version>, ignored: bool) -> std::io::Result<bool> {
    match (before, after) {
        (Some(before), Some(after)) if ignored && before.kind == Kind::File => {
            Ok((before.kind, before.mode, before.size, before.modified)
                == (after.kind, after.mode, after.size, after.modified))
        }
        _ => Version::same(before, after),
    }
}

/// Git takes such a folder for a repository, whatever its name, and obeys its config.
fn is_repository(folder: &View) -> Result<bool> {
    let has = |name: &[u8]| folder.entry(name).map(|entry| entry.version.is_some());
    Ok(has(b"HEAD")? && (has(b"objects")? || has(b"commondir")?))
}

/// Pairs each deleted file with an added one of the same content and mode.
fn pair_renames(changes: &mut [Change]) -> Result<()> {
    let candidate = |change: &Change| match (&change.before, &change.after) {
        (Some(file), None) | (None, Some(file))
            if (change.after.is_some() || !change.ignored)
                && file.kind == Kind::File
                && (1..=text::LARGEST).contains(&file.size) =>
        {
            Some((file.clone(), change.after.is_some()))
        }
        _ => None,
    };
    let sizes: BTreeSet<(u64, bool)> =
        changes.iter().filter_map(candidate).map(|(file, is_added)| (file.size, is_added)).collect();
    let mut groups: HashMap<_, [Vec<usize>; 2]> = HashMap::new();
    for (position, change) in changes.iter().enumerate() {
        if let Some((file, is_added)) =
            candidate(change).filter(|(file, is_added)| sizes.contains(&(file.size, !is_added)))
        {
            let content = digest(&SHA256, &file.read(text::LARGEST).at_entry("read", &change.path)?);
            groups.entry((content.as_ref().to_vec(), file.mode, change.sensitive)).or_default()[usize::from(is_added)]
                .push(position);
        }
    }
    for [mut deleted, mut added] in groups.into_values() {
        for positions in [&mut deleted, &mut added] {
            positions
                .sort_by_key(|&position| (changes[position].ignored, path::split(&changes[position].path).1.to_vec()));
        }
        for (from, to) in deleted.into_iter().zip(added) {
            // Otherwise a file moved into an ignored folder would be deleted and arrive nowhere.
            changes[to].ignored = false;
            changes[from].counterpart = Some(changes[to].path.clone());
            changes[to].counterpart = Some(changes[from].path.clone());
        }
    }
    Ok(())
}
