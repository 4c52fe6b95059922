//! Where things are on the host.

use std::{
    env,
    fs::File,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use stell_changes::Project;

use crate::{Error, Result, error::Doing};

/// All of these are absolute, with links resolved.
#[derive(Clone)]
pub struct Places {
    pub home: PathBuf,
    pub state: PathBuf,
    pub user_policy: PathBuf,
    pub current: PathBuf,
}

/// Resolves the part of `path` that exists.
fn resolved(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Ok(real), _) => real,
        (Err(_), Some((parent, name))) => resolved(parent).join(name),
        (Err(_), None) => path.to_owned(),
    }
}

impl Places {
    pub fn find() -> Result<Self> {
        let current = env::current_dir().doing("find the current folder")?;
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        // The XDG specification has relative values ignored.
        let xdg = |name| variable(name).filter(|path| path.is_absolute());
        let home = env::home_dir().filter(|home| home.is_absolute());
        let home = resolved(&home.ok_or_else(|| Error::Refused("HOME must be set to an absolute path".into()))?);
        let default_state = || xdg("XDG_STATE_HOME").unwrap_or_else(|| home.join(".local/state")).join("stell");
        Ok(Self {
            state: resolved(&current.join(variable("STELL_HOME").unwrap_or_else(default_state))),
            user_policy: xdg("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("stell/policy.toml"),
            home,
            current,
        })
    }

    pub fn project(&self) -> Project {
        Project::around(&self.current, &self.home)
    }

    pub(crate) fn runs(&self) -> PathBuf {
        self.state.join("runs")
    }

    pub(crate) fn run(&self, id: &str) -> PathBuf {
        self.runs().join(id)
    }

    /// Keeps the id of a run whose folder is to go from being given out again, with no need to ask the ledger.
    pub(crate) fn retire(&self, id: &str) -> Result<()> {
        let folder = self.state.join("retired");
        stell_changes::create_private_folder(&folder)?;
        File::options().append(true).create(true).mode(0o600).open(folder.join(id)).map(drop).at("write to", &folder)
    }

    pub(crate) fn is_retired(&self, id: &str) -> bool {
        self.state.join("retired").join(id).exists()
    }

    pub(crate) fn ledger(&self) -> PathBuf {
        self.state.join("ledger.db")
    }

    pub(crate) fn kept(&self) -> PathBuf {
        self.state.join("kept")
    }

    pub(crate) fn stores(&self) -> PathBuf {
        self.state.join("snapshots")
    }

    pub(crate) fn desks(&self) -> PathBuf {
        self.state.join("accepting")
    }

    /// The path that HOME has inside a run. Tools find themselves by it, so it is the user's own where it can be.
    pub(crate) fn home_inside(&self) -> &Path {
        if self.home.parent().is_some() { &self.home } else { Path::new("/home/stell") }
    }

    pub(crate) fn admit(&self, project: &Project) -> Result<()> {
        let is_system = ["/usr", "/etc", "/var", "/opt"].iter().any(|folder| project.root == Path::new(folder));
        match self.objection_to(&project.root).or(is_system.then(|| "it is a system folder".into())) {
            None => Ok(()),
            Some(objection) => Err(Error::Refused(format!(
                "{} cannot be a project: {objection}. Fix: start stell in the project's own folder, with STELL_HOME \
                 outside it",
                project.root.display()
            ))),
        }
    }

    /// Why no run may see all of `folder`, if that is so.
    pub(crate) fn objection_to(&self, folder: &Path) -> Option<String> {
        if folder.starts_with(&self.state) {
            return Some(format!("it is inside stell's state, {}", self.state.display()));
        }
        if ["/proc", "/sys", "/dev"].iter().any(|kernel| folder.starts_with(kernel)) && !folder.starts_with("/dev/shm")
        {
            return Some("it belongs to the kernel".into());
        }
        let private = [&self.home, &self.home.join(".local"), &self.home.join(".config"), &self.state];
        let shared = ["/tmp", "/var/tmp", "/run", "/dev/shm"].map(Path::new);
        let held =
            private.into_iter().map(PathBuf::as_path).chain(shared).find(|private| private.starts_with(folder))?;
        Some(format!("that would show all of {}", held.display()))
    }
}
