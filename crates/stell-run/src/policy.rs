//! Finds a project's policy files, and remembers which content the user trusts.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use ring::digest::{SHA256, digest};
use stell_changes::{Project, create_private_folder};
use stell_policy::{FileError, Layer, Policy, PolicyFile, Setting, read_policy_text};

use crate::{Error, Places, Result, error::Doing};

const PROJECT_FILE: &str = "stell.toml";

/// The layers that come from the command line.
#[derive(Default)]
pub struct PolicySources {
    pub file: Option<PathBuf>,
    pub flags: PolicyFile,
}

pub struct Trust {
    pub file: PathBuf,
    /// What trusting it grants.
    pub widens: Vec<Setting>,
}

fn fingerprint(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

/// Anything but a regular file could be made to hang stell, or to show another file's lines in an error.
fn read_project_file(path: &Path) -> Result<Option<String>> {
    match path.symlink_metadata() {
        Ok(found) if !found.is_file() => Err(Error::Refused(format!("{} must be a regular file", path.display()))),
        _ => Ok(read_policy_text(path)?),
    }
}

impl Places {
    fn trust_record(&self, project: &Project) -> PathBuf {
        self.state.join("trusted").join(project.key())
    }

    fn user_layers(&self) -> Result<Policy> {
        let mut policy = Policy::default();
        if let Some(text) = read_policy_text(&self.user_policy)? {
            policy.add(PolicyFile::parse(&text, &self.user_policy)?, &Layer::User(self.user_policy.clone()));
        }
        Ok(policy)
    }

    pub fn policy(&self, project: &Project, sources: &PolicySources) -> Result<Policy> {
        let mut policy = self.user_layers()?;
        let path = project.root.join(PROJECT_FILE);
        if let Some(text) = read_project_file(&path)? {
            let trusted = fs::read_to_string(self.trust_record(project)).is_ok_and(|known| known == fingerprint(&text));
            policy.add(PolicyFile::parse(&text, &path)?, &Layer::Project { path, trusted });
        }
        if let Some(path) = &sources.file {
            let missing =
                || FileError::Unreadable { path: path.clone(), source: io::Error::other("there is no such file") };
            policy.add(
                PolicyFile::parse(&read_policy_text(path)?.ok_or_else(missing)?, path)?,
                &Layer::File(path.clone()),
            );
        }
        policy.add(sources.flags.clone(), &Layer::Flags);
        Ok(policy)
    }

    /// The same with what `stell allow` has granted, which a run keeps apart because it can change at any moment.
    pub fn policy_with_grants(&self, project: &Project, sources: &PolicySources) -> Result<Policy> {
        let mut policy = self.policy(project, sources)?;
        policy.add(self.granted_in(project)?, &Layer::Grants);
        Ok(policy)
    }

    /// Trusts the project's file as it is now; any later edit ends that.
    pub(crate) fn trust(&self, project: &Project) -> Result<Trust> {
        let file = project.root.join(PROJECT_FILE);
        let text = read_project_file(&file)?
            .ok_or_else(|| Error::NotFound(format!("there is no {} to trust", file.display())))?;
        let mut policy = self.user_layers()?;
        policy.add(PolicyFile::parse(&text, &file)?, &Layer::Project { path: file.clone(), trusted: false });
        let record = self.trust_record(project);
        create_private_folder(record.parent().unwrap_or(&self.state))?;
        let opened = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&record);
        opened.and_then(|mut record| record.write_all(fingerprint(&text).as_bytes())).at("write", &record)?;
        Ok(Trust { file, widens: policy.set_aside })
    }

    /// Returns whether there was any trust to end.
    pub(crate) fn distrust(&self, project: &Project) -> Result<bool> {
        let record = self.trust_record(project);
        match fs::remove_file(&record) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).at("remove", &record),
        }
    }
}
