//! What only git can tell about a project. Starting git costs as much as starting the sandbox, so the answers are kept
//! until one of the files behind them changes.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::manifest::{Stamp, digest_of};
use crate::{
    Project, Result,
    git::{self, Git, Refs, config},
    path::as_os,
};

/// The variables that decide which config files git reads.
const VARIABLES: [&str; 5] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

#[derive(Default, Serialize, Deserialize)]
pub struct GitFacts {
    surroundings: u64,
    watched: Vec<(OsString, Option<Stamp>)>,
    /// Entries of the run's `.git` that stell writes itself; `None` is an empty folder.
    pub generated: Vec<(BString, Option<BString>)>,
    pub user_config: BString,
    pub user_excludes: BString,
    /// The user's ignore rules, then the repository's.
    pub excludes: BString,
    pub ignore_case: bool,
    pub sha256: bool,
    /// Hook folders and config files inside the project.
    pub sensitive: Vec<BString>,
    /// Object folders of other repositories that this one depends on.
    pub borrowed: Vec<OsString>,
}

fn surroundings(project: &Project) -> u64 {
    digest_of((VARIABLES.map(env::var_os), project.git.as_ref().map(|git| (&git.own, &git.common))))
}

impl GitFacts {
    pub fn are_current(&self, project: &Project) -> bool {
        let stamp = |path: &OsStr| rustix::fs::stat(path).ok().map(|stat| Stamp::of(&stat));
        self.surroundings == surroundings(project) && self.watched.iter().all(|(path, known)| stamp(path) == *known)
    }

    pub fn gather(project: &Project, now: i128) -> Result<Self> {
        let mut facts = Self { surroundings: surroundings(project), ..Self::default() };
        let home = PathBuf::from(env::var_os("HOME").unwrap_or_default());
        let config_home =
            env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty()).map_or(home.join(".config"), Into::into);
        let expand = |from: &Path, path: &[u8]| match path.strip_prefix(b"~/") {
            Some(rest) => home.join(as_os(rest)),
            None => from.join(as_os(path)),
        };

        // Naming the repository skips git's check of its owner, which is safe for commands that only read.
        let repository = project.git.as_ref().map_or(Path::new("/dev/null"), |git| &git.own);
        let git = Git::in_project(&project.root).with("GIT_DIR", repository);
        let mut settings = Vec::new();
        if git.is_installed() || project.has_git() {
            settings = config::parse(&git.run(&config::LIST.each_ref().map(|word| word as &dyn AsRef<OsStr>))?);
            settings.retain(|setting| setting.file.is_some());
        }
        let value = |key: &str| settings.iter().rev().find(|setting| setting.key == key).map(|setting| &setting.value);
        let is_local = |setting: &&config::Setting| setting.scope == "local" || setting.scope == "worktree";

        let mut config_files = vec![home.join(".gitconfig"), config_home.join("git/config"), "/etc/gitconfig".into()];
        config_files
            .extend(["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].iter().filter_map(env::var_os).map(PathBuf::from));
        for setting in &settings {
            let file = as_os(setting.file.as_ref().map_or(b"", |file| file));
            config_files.push(file.to_owned());
            if setting.key.starts_with(b"include") && setting.key.ends_with(b".path") {
                config_files.push(expand(file.parent().unwrap_or(file), &setting.value));
            }
        }
        let usual_hooks = project.git.as_ref().map(|git| git.common.join("hooks"));
        let hooks =
            value("core.hookspath").map(|path| expand(&project.root, path)).into_iter().chain(usual_hooks.clone());
        let hooks: Vec<PathBuf> = hooks.collect();
        let in_project =
            config_files.iter().chain(&hooks).flat_map(|path| [Some(path.clone()), path.canonicalize().ok()]).flatten();
        facts.sensitive = in_project
            .filter_map(|path| project.relative(&path))
            .filter(|path| !path.is_empty() && !path.starts_with(b".git/"))
            .collect();
        facts.sensitive.sort();
        facts.sensitive.dedup();

        let user_excludes =
            value("core.excludesfile").map_or(config_home.join("git/ignore"), |path| expand(&project.root, path));
        facts.user_excludes = fs::read(&user_excludes).unwrap_or_default().into();
        facts.excludes = facts.user_excludes.clone();
        facts.user_config = config::filtered(settings.iter().filter(|setting| !is_local(setting)), &[]).into();
        facts.ignore_case = value("core.ignorecase").is_some_and(|value| value.eq_ignore_ascii_case(b"true"));
        facts.sha256 = value("extensions.objectformat").is_some_and(|format| format == "sha256");

        let mut watched = config_files;
        watched.extend(usual_hooks.into_iter().chain([user_excludes]));
        if let Some(folders) = &project.git {
            let (exclude, alternates) =
                (folders.common.join("info/exclude"), folders.common.join("objects/info/alternates"));
            facts.excludes.extend([b"\n", &fs::read(&exclude).unwrap_or_default()[..]].concat());
            facts.borrowed = borrowed_by(&folders.common.join("objects"), 5);
            facts
                .generated
                .push(("config".into(), Some(config::for_repository(settings.iter().filter(is_local), &[]).into())));
            watched.extend([exclude, alternates, folders.common.join("config"), folders.own.join("config.worktree")]);
            if settings.iter().any(|setting| setting.key.starts_with(b"includeif.onbranch:")) {
                watched.push(folders.own.join("HEAD"));
            }
            if value("extensions.refstorage").is_some_and(|format| format == "reftable") {
                facts.add_refs_as_files(&Refs::ask(&git)?);
                watched.extend([&folders.common, &folders.own].map(|folder| folder.join("reftable/tables.list")));
            }
        }
        watched.sort();
        watched.dedup();
        let stamp = |path: &Path| rustix::fs::stat(path).ok().map(|stat| Stamp::settled(&stat, now));
        facts.watched = watched.into_iter().map(|path| (path.clone().into(), stamp(&path))).collect();
        Ok(facts)
    }

    /// A run's refs are always plain files, which stell can read back without git.
    fn add_refs_as_files(&mut self, refs: &Refs) {
        let packed = refs.all.iter().map(|(name, id)| [id.as_bytes(), b" ", name].concat());
        let packed = [b"# pack-refs with: sorted \n", &git::as_lines(packed)[..]].concat();
        self.generated.extend([
            ("HEAD".into(), Some(refs.head.as_file().into())),
            ("packed-refs".into(), Some(packed.into())),
            ("refs".into(), None),
        ]);
    }
}

fn borrowed_by(objects: &Path, depth: u32) -> Vec<OsString> {
    let list = fs::read(objects.join("info/alternates")).unwrap_or_default();
    let lines = list.lines().filter(|line| depth > 0 && !line.is_empty() && !line.starts_with(b"#"));
    let folders = lines.filter_map(|line| objects.join(OsStr::from_bytes(line)).canonicalize().ok());
    folders.flat_map(|folder| borrowed_by(&folder, depth - 1).into_iter().chain([folder.into()])).collect()
}
