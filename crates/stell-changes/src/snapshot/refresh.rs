//! Walks the project against the manifest, and writes what has changed into a new layer.
//!
//! A copied file costs one `stat`. A folder is listed again only if its own time, the rules or the index changed, so
//! linked files cost nothing.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use bstr::BString;
use rayon::prelude::*;
use rustix::{
    fs::{FileType, Mode, OFlags, Stat},
    io::Errno,
    process::{getegid, geteuid},
};

use super::{
    Progress, Visibility,
    facts::GitFacts,
    manifest::{Folder, Node, Stamp, digest_of},
    tracked::Tracked,
    writer::Writer,
    zone::{self, Zone},
};
use crate::{
    Project, Result,
    error::At,
    files::{self, FOLDER, Listed, READ},
    git::{Git, config, index::Index},
    ignore::{self, Rules},
    path,
    sensitive::has_sensitive_name,
};

/// An ignored file outside the ignored folders is copied up to this size, so that it is pinned like a source.
const LARGEST_COPIED_IGNORED_FILE: i64 = 4 << 20;

pub struct Refresh<'a> {
    project: &'a Project,
    facts: &'a GitFacts,
    visibility: &'a Visibility,
    hidden: Rules<'a>,
    now: i128,
    index_changed: bool,
    tracked: Tracked,
    progress: &'a dyn Progress,
    pub entries: AtomicUsize,
    /// The manifest must be saved.
    pub changed: AtomicBool,
    /// The project changed during the walk.
    pub disturbed: AtomicBool,
    pub unmountable: AtomicBool,
    pub unreadable: Mutex<Vec<BString>>,
    pub sensitive: Mutex<Vec<BString>>,
}

/// A folder on the host, and what holds for everything in it.
struct Place<'a> {
    path: &'a [u8],
    own: BorrowedFd<'a>,
    /// Where the shared entries of a linked worktree's `.git` are.
    common: Option<BorrowedFd<'a>>,
    zone: Zone,
    rules: &'a Rules<'a>,
    rules_changed: bool,
    tracked: &'a Tracked,
    is_ignored: bool,
    writer: &'a Writer<'a>,
}

impl Place<'_> {
    fn folder_of(&self, name: &[u8]) -> BorrowedFd<'_> {
        self.common.filter(|_| zone::is_common(name)).unwrap_or(self.own)
    }
}

/// A node that is yet to be written. If that fails and an older layer has the name, it needs a whiteout.
fn pending(kind: FileType) -> Node {
    if kind.is_dir() { Node::Folder(Box::default()) } else { Node::Copied(Stamp::default()) }
}

impl<'a> Refresh<'a> {
    pub fn new(
        project: &'a Project,
        facts: &'a GitFacts,
        visibility: &'a Visibility,
        now: i128,
        index_changed: bool,
        progress: &'a dyn Progress,
    ) -> Self {
        Self {
            project,
            facts,
            visibility,
            hidden: Rules::top(&visibility.hide, false),
            now,
            index_changed,
            tracked: Tracked::new(project, b"", facts.sha256),
            progress,
            entries: AtomicUsize::new(0),
            changed: AtomicBool::new(false),
            disturbed: AtomicBool::new(false),
            unmountable: AtomicBool::new(false),
            unreadable: Mutex::default(),
            sensitive: Mutex::default(),
        }
    }

    pub fn run(&self, top: &mut Folder, writer: &Writer, rules_changed: bool) -> Result<()> {
        let root = files::open_folder(&self.project.root)?;
        let rules = Rules::top(&self.facts.excludes, self.facts.ignore_case);
        let place = Place {
            path: b"",
            own: root.as_fd(),
            common: None,
            zone: Zone::Tree,
            rules: &rules,
            rules_changed,
            tracked: &self.tracked,
            is_ignored: false,
            writer,
        };
        self.folder(top, &place)
    }

    pub fn expected_files(&self) -> usize {
        self.tracked.len()
    }

    fn folder(&self, node: &mut Folder, place: &Place) -> Result<()> {
        let stat = rustix::fs::fstat(place.own).at_entry("inspect", place.path)?;
        let is_new = node.mode == 0;
        let mut must_list = node.stamp != Stamp::of(&stat) || place.zone == Zone::OwnRepository;
        let mut rules_changed = place.rules_changed || node.is_ignored != place.is_ignored;
        if place.zone == Zone::Tree && !place.is_ignored && (must_list || rules_changed || node.ignore_file.is_some()) {
            let ignore_file = files::stat(place.own, ignore::FILE_NAME).ok();
            rules_changed |= node.ignore_file != ignore_file.as_ref().map(Stamp::of);
            node.ignore_file = ignore_file.map(|stat| Stamp::settled(&stat, self.now));
        }
        if must_list && place.zone == Zone::Tree && !place.is_ignored && !place.path.is_empty() {
            let is_repository = files::stat(place.own, b".git").is_ok();
            rules_changed |= std::mem::replace(&mut node.is_repository, is_repository) != is_repository;
        }
        // A submodule has rules and an index of its own.
        let nested = node.is_repository.then(|| {
            let project = Project::at(&self.project.on_host(place.path));
            (
                Rules::top(&self.facts.user_excludes, self.facts.ignore_case),
                Tracked::new(&project, place.path, self.facts.sha256),
            )
        });
        let (outer_rules, tracked) =
            nested.as_ref().map_or((place.rules, place.tracked), |(rules, tracked)| (rules, tracked));
        let has_ignore_file = node.ignore_file.is_some();
        let rules =
            outer_rules.inside(place.path, || if has_ignore_file { read_ignore_file(place.own) } else { Vec::new() });
        let place = &Place { rules: &rules, rules_changed, tracked, ..*place };
        must_list |= rules_changed
            || self.index_changed
                && node.depends_on_index
                && (!place.is_ignored || place.tracked.has_below(place.path));

        let stamp = Stamp::settled(&stat, self.now);
        if rules_changed || must_list && (node.stamp != stamp || place.zone != Zone::OwnRepository) {
            self.changed.store(true, Relaxed);
        }
        (node.stamp, node.is_ignored) = (stamp, place.is_ignored);
        if std::mem::replace(&mut node.mode, stat.st_mode) != stat.st_mode && (is_new || !place.path.is_empty()) {
            place.writer.folder().at_entry("snapshot", place.path)?;
        }
        let newcomers = if must_list { self.relist(node, place, &stat)? } else { Vec::new() };

        for name in self.entries(node, place, must_list)? {
            // Listing again next time brings it back once it can be read.
            node.stamp = Stamp::default();
            node.entries.retain(|(kept, _)| *kept != name);
            if newcomers.binary_search(&name).is_err() {
                self.remove(place, &name)?;
            }
        }
        self.entries.fetch_add(node.entries.len(), Relaxed);
        self.progress.advance(node.entries.len());
        place.writer.finish(&stat).at_entry("snapshot", place.path)
    }

    /// Brings each entry up to date, and returns those that could not be had.
    fn entries(&self, node: &mut Folder, place: &Place, was_listed: bool) -> Result<Vec<BString>> {
        let visit = |(name, node): &mut (BString, Node)| {
            let is_there = match node {
                Node::Copied(stamp) => self.file(place, name, stamp),
                Node::Folder(inner) => self.descend(place, name, inner, was_listed),
                Node::Linked(_) | Node::Generated(_) => Ok(true),
            };
            is_there.map(|is_there| (!is_there).then(|| name.clone())).transpose()
        };
        if matches!(place.zone, Zone::OwnRepository | Zone::OtherRepository) {
            // Objects last, so that whatever the refs and the index name is among them.
            let (objects, others): (Vec<_>, Vec<_>) = node.entries.iter_mut().partition(|(name, _)| name == "objects");
            others.into_iter().chain(objects).filter_map(visit).collect()
        } else if rayon::current_thread_index().is_some() {
            // Files stay on one thread, since creating them locks their folder.
            let (folders, others): (Vec<_>, Vec<_>) =
                node.entries.iter_mut().partition(|(_, node)| matches!(node, Node::Folder(_)));
            let (from_folders, from_others) = rayon::join(
                || folders.into_par_iter().filter_map(visit).collect::<Result<Vec<_>>>(),
                || {
                    others
                        .into_par_iter()
                        .with_min_len(if was_listed { usize::MAX / 2 } else { 512 })
                        .filter_map(visit)
                        .collect::<Result<Vec<_>>>()
                },
            );
            Ok([from_folders?, from_others?].concat())
        } else {
            node.entries.iter_mut().filter_map(visit).collect()
        }
    }

    fn descend(&self, place: &Place, name: &[u8], node: &mut Folder, was_listed: bool) -> Result<bool> {
        let path = path::join(place.path, name);
        let is_ignored = match place.zone {
            Zone::Tree if was_listed => name != b".git" && (place.is_ignored || place.rules.ignore(&path, true)),
            _ => node.is_ignored,
        };
        let only_links =
            node.ignore_file.is_none() && node.entries.iter().all(|(_, node)| matches!(node, Node::Linked(_)));
        let is_quiet = only_links && !place.rules_changed && !self.index_changed && is_ignored == node.is_ignored;
        if is_quiet && files::stat(place.folder_of(name), name).is_ok_and(|stat| node.stamp == Stamp::of(&stat)) {
            self.entries.fetch_add(node.entries.len(), Relaxed);
            return Ok(true);
        }
        let (own, common, zone) = match &self.project.git {
            Some(git) if path == ".git" => {
                let common = (git.common != git.own).then(|| files::open_folder(&git.common)).transpose()?;
                (files::open_folder(&git.own)?, common, Zone::OwnRepository)
            }
            _ => {
                // The user may keep parts of a git folder elsewhere, behind links.
                let flags = if place.zone == Zone::OwnRepository { FOLDER } else { FOLDER | OFlags::NOFOLLOW };
                let opened = rustix::fs::openat(place.folder_of(name), name, flags, Mode::empty());
                let Some(own) = self.tolerate(&path, opened)? else { return Ok(false) };
                let zone = place.zone.below(name, || files::stat(&own, b"HEAD").is_ok());
                (own, None, zone)
            }
        };
        let writer = place.writer.below(name);
        let inner = Place {
            path: &path,
            own: own.as_fd(),
            common: common.as_ref().map(OwnedFd::as_fd),
            zone,
            is_ignored,
            writer: &writer,
            ..*place
        };
        self.folder(node, &inner).map(|()| true)
    }

    fn file(&self, place: &Place, name: &[u8], stamp: &mut Stamp) -> Result<bool> {
        let folder = place.folder_of(name);
        let is_own_index = place.zone == Zone::OwnRepository && name == b"index";
        let is_current = || files::stat(folder, name).is_ok_and(|stat| *stamp == Stamp::of(&stat));
        if *stamp != Stamp::default() && is_current() && !(is_own_index && place.rules_changed) {
            return Ok(true);
        }
        let path = path::join(place.path, name);
        let opened = rustix::fs::openat(folder, name, READ, Mode::empty());
        let stat = if opened.as_ref().is_err_and(|error| *error == Errno::LOOP) {
            let link = files::stat(folder, name)
                .and_then(|stat| Ok((stat, rustix::fs::readlinkat(folder, name, Vec::new())?)));
            let Some((stat, target)) = self.tolerate(&path, link)? else { return Ok(false) };
            if !place.is_ignored && has_sensitive_name(&path) {
                note(&self.sensitive, &path);
            }
            place
                .writer
                .folder()
                .and_then(|into| rustix::fs::symlinkat(target, into, name))
                .at_entry("snapshot", &path)?;
            stat
        } else {
            let regular = opened.and_then(|file| match rustix::fs::fstat(&file)? {
                stat if files::kind_of(&stat).is_file() => Ok((file, stat)),
                _ => Err(Errno::NOENT),
            });
            let Some((file, stat)) = self.tolerate(&path, regular)? else { return Ok(false) };
            let written = match self.rewritten(place, &path, is_own_index)? {
                Some(content) => place.writer.write(name, &content, &stat),
                None => place.writer.copy(name, file.into(), &stat),
            };
            written.at_entry("snapshot", &path)?;
            stat
        };
        *stamp = Stamp::settled(&stat, self.now);
        Ok(true)
    }

    /// The content of a file that does not enter as it is.
    fn rewritten(&self, place: &Place, path: &[u8], is_own_index: bool) -> Result<Option<Vec<u8>>> {
        if let Some(git) = self.project.git.as_ref().filter(|_| is_own_index) {
            let listing = files::list(files::open_folder(&git.own)?).at("list", &git.own)?;
            if !self.visibility.hide.is_empty() || listing.iter().any(|entry| entry.name.starts_with(b"sharedindex.")) {
                let is_hidden = |path: &[u8]| {
                    self.hidden.ignore(path, false)
                        || path::ancestors(path).any(|folder| self.hidden.ignore(folder, true))
                };
                return Index::of_host(&git.own, self.facts.sha256)?
                    .into_bytes(is_hidden)
                    .map(Some)
                    .at_entry("rewrite", path);
            }
        } else if place.zone == Zone::OtherRepository && path.ends_with(b"/config") {
            let file = self.project.on_host(path);
            let mut arguments: Vec<&dyn AsRef<OsStr>> = config::LIST.iter().map(|word| word as _).collect();
            arguments.extend([&"--file" as &dyn AsRef<OsStr>, &file]);
            // A config that git cannot read is of no use to the run either.
            let listing = Git::in_scratch(&self.project.root, "/dev/null".as_ref()).run(&arguments).unwrap_or_default();
            let settings = config::parse(&listing);
            let value = |key: &str| {
                settings.iter().rev().find(|setting| setting.key == key).map(|setting| path::as_os(&setting.value))
            };
            let work_tree = self
                .project
                .root
                .join(path::as_os(path::split(path).0))
                .join(value("core.worktree").unwrap_or("..".as_ref()));
            value("core.hookspath")
                .and_then(|hooks| self.project.relative(&work_tree.join(hooks)))
                .inspect(|hooks| note(&self.sensitive, hooks));
            return Ok(Some(config::for_repository(
                &settings,
                &["core.bare", "core.worktree", "extensions.refstorage"],
            )));
        }
        Ok(None)
    }

    /// Matches the entries to the folder as it is now. Returns the names that no older layer has, in order.
    fn relist(&self, node: &mut Folder, place: &Place, stat: &Stat) -> Result<Vec<BString>> {
        let mut old = std::mem::take(&mut node.entries).into_iter().peekable();
        let mut newcomers = Vec::new();
        node.depends_on_index = false;
        for entry in self.listing(place).at_entry("list", place.path)? {
            while let Some((gone, _)) = old.next_if(|(name, _)| *name < entry.name) {
                self.remove(place, &gone)?;
            }
            let known = old.next_if(|(name, _)| *name == entry.name).map(|(_, node)| node);
            let was_known = known.is_some();
            match self.admit(place, &entry, known, stat, &mut node.depends_on_index)? {
                Some(admitted) => {
                    newcomers.extend((!was_known).then(|| entry.name.clone()));
                    node.entries.push((entry.name, admitted));
                }
                None if was_known => self.remove(place, &entry.name)?,
                None => {}
            }
        }
        old.try_for_each(|(gone, _)| self.remove(place, &gone))?;
        Ok(newcomers)
    }

    fn listing(&self, place: &Place) -> io::Result<Vec<Listed>> {
        let mut listing = files::list(place.own)?;
        if let Some(common) = place.common {
            listing.retain(|entry| !zone::is_common(&entry.name));
            listing.extend(files::list(common)?.into_iter().filter(|entry| zone::is_common(&entry.name)));
        }
        listing.retain(|entry| {
            place.zone.takes(&entry.name) && (entry.kind.is_dir() || entry.kind.is_file() || entry.kind.is_symlink())
        });
        for entry in &mut listing {
            let is_own_git = place.path.is_empty() && entry.name == ".git" && self.project.has_git();
            if is_own_git
                || place.zone == Zone::OwnRepository && entry.kind.is_symlink() && zone::is_common(&entry.name)
            {
                entry.kind = FileType::Directory;
            }
        }
        if place.zone == Zone::OwnRepository {
            listing.retain(|entry| self.generated(place, &entry.name).is_none());
            listing.extend(self.facts.generated.iter().map(|(name, _)| Listed {
                name: name.clone(),
                kind: FileType::Unknown,
                inode: 0,
            }));
        }
        listing.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(listing)
    }

    fn generated(&self, place: &Place, name: &[u8]) -> Option<&Option<BString>> {
        let generated = self.facts.generated.iter().filter(|_| place.zone == Zone::OwnRepository);
        generated.into_iter().find(|(generated, _)| generated == name).map(|(_, content)| content)
    }

    /// Decides how an entry enters the snapshot, if it does.
    fn admit(
        &self,
        place: &Place,
        entry: &Listed,
        known: Option<Node>,
        folder: &Stat,
        depends_on_index: &mut bool,
    ) -> Result<Option<Node>> {
        let (name, is_folder) = (entry.name.as_slice(), entry.kind.is_dir());
        let path = path::join(place.path, name);
        if let Some(content) = self.generated(place, name) {
            let digest = digest_of(content);
            match content {
                _ if matches!(known, Some(Node::Generated(known)) if known == digest) => Ok(()),
                Some(content) => place.writer.write(name, content, folder),
                None => place.writer.below(name).folder().map(drop).map_err(Into::into),
            }
            .at_entry("snapshot", &path)?;
            return Ok(Some(Node::Generated(digest)));
        }
        let mut may_link = place.zone == Zone::Objects;
        if place.zone == Zone::Tree && path != ".git" {
            if self.hidden.ignore(&path, is_folder) {
                return Ok(None);
            }
            let is_secret =
                zone::is_secret(&path) && !self.visibility.show.iter().any(|shown| path::is_within(&path, shown));
            if !is_folder && (is_secret || place.is_ignored || place.rules.ignore(&path, false)) {
                *depends_on_index = true;
                may_link = !place.tracked.has(&path);
                if may_link && is_secret {
                    return Ok(None);
                }
            }
        }
        Ok(Some(match known {
            Some(known @ Node::Folder(_)) if is_folder => known,
            Some(known @ Node::Copied(_)) if !is_folder => known,
            Some(Node::Linked(inode)) if may_link && !is_folder && inode == entry.inode => Node::Linked(inode),
            _ if may_link && !is_folder && self.link(place, name) => Node::Linked(entry.inode),
            _ => pending(entry.kind),
        }))
    }

    /// An overlay cannot copy up a file of another user or group, so such a file is copied now, as is one that the
    /// file system will not link.
    fn link(&self, place: &Place, name: &[u8]) -> bool {
        static OWNER: OnceLock<(u32, u32)> = OnceLock::new();
        let owner = *OWNER.get_or_init(|| (geteuid().as_raw(), getegid().as_raw()));
        let is_worth_linking = |stat: Stat| {
            (stat.st_uid, stat.st_gid) == owner
                && (place.is_ignored || place.zone != Zone::Tree || stat.st_size > LARGEST_COPIED_IGNORED_FILE)
        };
        files::stat(place.own, name).is_ok_and(is_worth_linking) && place.writer.link(place.own, name).is_ok()
    }

    fn remove(&self, place: &Place, name: &[u8]) -> Result<()> {
        let written = place.writer.folder().map_err(Into::into).and_then(|folder| files::write_whiteout(folder, name));
        self.unmountable.fetch_or(!written.at_entry("snapshot", &path::join(place.path, name))?, Relaxed);
        Ok(())
    }

    /// Lets the walk go on past an entry that has just vanished or that the user cannot read.
    fn tolerate<T>(&self, path: &[u8], outcome: rustix::io::Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(Errno::ACCESS | Errno::PERM) => note(&self.unreadable, path),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::INVAL | Errno::NXIO) => {
                self.disturbed.store(true, Relaxed)
            }
            Err(error) => return Err(error).at_entry("read", path),
        }
        Ok(None)
    }
}

fn note(paths: &Mutex<Vec<BString>>, path: &[u8]) {
    paths.lock().into_iter().for_each(|mut paths| paths.push(path.into()));
}

/// Like git, this does not follow a link.
fn read_ignore_file(folder: BorrowedFd) -> Vec<u8> {
    let mut text = Vec::new();
    if let Ok(file) = rustix::fs::openat(folder, ignore::FILE_NAME, READ, Mode::empty()) {
        let _ = File::from(file).read_to_end(&mut text);
    }
    text
}
