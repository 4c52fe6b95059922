//! What `stell allow` has granted. A live run's gate looks at this file at every request.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use stell_changes::{Project, lock_folder};
use stell_policy::{HostRule, Network, PolicyFile};

use crate::{Places, Result, Runs, error::Doing};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "scope", content = "of")]
pub enum Scope {
    User,
    /// By its key.
    Project(String),
    Run(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub host: HostRule,
    pub read_only: bool,
    #[serde(flatten)]
    pub scope: Scope,
}

fn read(file: &Path) -> Result<Vec<Grant>> {
    match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).at("read", file),
    }
}

fn as_policy(grants: Vec<Grant>, scopes: &[Scope]) -> PolicyFile {
    let mut file = PolicyFile::default();
    for grant in grants.into_iter().filter(|grant| scopes.contains(&grant.scope)) {
        if grant.read_only { &mut file.network.read } else { &mut file.network.allow }.push(grant.host);
    }
    file
}

impl Places {
    fn grants_file(&self) -> PathBuf {
        self.state.join("grants.json")
    }

    pub fn grants(&self) -> Result<Vec<Grant>> {
        read(&self.grants_file())
    }

    /// The grants that every run in `project` has.
    pub(crate) fn granted_in(&self, project: &Project) -> Result<PolicyFile> {
        Ok(as_policy(self.grants()?, &[Scope::User, Scope::Project(project.key())]))
    }
}

impl Runs {
    /// Adds a grant, or with `remove` takes away whichever that host has in that scope. Returns whether it had one.
    pub fn change_grant(&mut self, grant: &Grant, remove: bool) -> Result<bool> {
        let (file, draft) = (self.places.grants_file(), self.places.state.join("grants.draft"));
        let _turn = lock_folder(&self.places.state)?;
        let (had, mut kept): (Vec<_>, Vec<_>) =
            read(&file)?.into_iter().partition(|known| (&known.host, &known.scope) == (&grant.host, &grant.scope));
        kept.extend((!remove).then(|| grant.clone()));
        let write = || {
            let mut new = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            new.write_all(&serde_json::to_vec(&kept)?)?;
            new.sync_data().and_then(|()| fs::rename(&draft, &file))
        };
        write().at("write", &file)?;
        self.ledger.record(None, [(if remove { "revoke" } else { "grant" }, json!(grant))])?;
        Ok(!had.is_empty())
    }
}

type Version = Option<(u64, i64, i64, u64)>;

/// The policy's network, with the grants as they are now.
pub struct LiveNetwork {
    pub(crate) base: Network,
    file: PathBuf,
    pub(crate) scopes: Vec<Scope>,
    known: Mutex<Option<(Version, Arc<Network>)>>,
}

impl LiveNetwork {
    pub fn new(base: Network, places: &Places, project: &Project) -> Self {
        Self {
            base,
            file: places.grants_file(),
            scopes: vec![Scope::User, Scope::Project(project.key())],
            known: Mutex::default(),
        }
    }

    /// For after a change to `base` or `scopes`.
    pub(crate) fn forget(&mut self) {
        self.known = Mutex::default();
    }

    pub fn now(&self) -> Arc<Network> {
        let version =
            fs::metadata(&self.file).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec(), file.len()));
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, network)) = known.as_ref().filter(|(seen, _)| *seen == version) {
            return network.clone();
        }
        // A file that cannot be read grants nothing.
        let granted = as_policy(read(&self.file).unwrap_or_default(), &self.scopes).network;
        known.insert((version, self.base.with_grants(granted.allow, granted.read).into())).1.clone()
    }
}
