//! Stacks policy files and remembers which one set each value.
//!
//! Lists add up and single values are replaced. An untrusted file goes through the same steps, but each step says
//! whether it narrows, and the others are set aside.

use std::{fmt, path::PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use crate::{Mode, PolicyFile, file::Profile};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layer {
    Default,
    User(PathBuf),
    Project {
        path: PathBuf,
        trusted: bool,
    },
    /// What `stell allow` has granted.
    Grants,
    File(PathBuf),
    Flags,
}

impl Layer {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::User(_) => "user",
            Self::Project { .. } => "project",
            Self::Grants => "stell allow",
            Self::File(_) => "--policy",
            Self::Flags => "flags",
        }
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::User(path) | Self::Project { path, .. } | Self::File(path) => {
                write!(formatter, "{} {}", self.name(), path.display())
            }
            Self::Default | Self::Grants | Self::Flags => formatter.write_str(self.name()),
        }
    }
}

/// One value, or one item of a list, and where it came from.
#[derive(Clone, Debug)]
pub struct Setting {
    pub key: String,
    pub value: Value,
    pub layer: Layer,
}

#[derive(Debug)]
pub struct Policy {
    pub values: PolicyFile,
    pub settings: Vec<Setting>,
    /// What an untrusted project file asked for in vain.
    pub set_aside: Vec<Setting>,
}

impl Default for Policy {
    fn default() -> Self {
        let mut defaults = PolicyFile { mode: Some(Mode::Advisory), ..PolicyFile::default() };
        defaults.guard.profile = Some(Profile::Standard);
        let mut policy = Self { values: PolicyFile::default(), settings: Vec::new(), set_aside: Vec::new() };
        policy.add(defaults, &Layer::Default);
        policy
    }
}

impl Policy {
    pub fn add(&mut self, file: PolicyFile, layer: &Layer) {
        let Self { values, settings, set_aside } = self;
        let mut stack = Stack { layer, settings, set_aside };
        let PolicyFile { mode, files, env, network, credential, github, guard, limits, budget } = file;

        stack.ceiling("mode", &mut values.mode, mode);
        stack.list("files.read", &mut values.files.read, files.read, WIDENS);
        stack.list("files.hide", &mut values.files.hide, files.hide, NARROWS);
        stack.list("env.pass", &mut values.env.pass, env.pass, WIDENS);
        stack.list("network.allow", &mut values.network.allow, network.allow, WIDENS);
        stack.list("network.read", &mut values.network.read, network.read, WIDENS);
        stack.list("network.tunnel", &mut values.network.tunnel, network.tunnel, WIDENS);
        stack.list("network.deny", &mut values.network.deny, network.deny, NARROWS);
        stack.list("network.private", &mut values.network.private, network.private, WIDENS);
        stack.list("network.host_ports", &mut values.network.host_ports, network.host_ports, WIDENS);
        stack.list("network.endpoints", &mut values.network.endpoints, network.endpoints, WIDENS);
        stack.list("network.provider_tools", &mut values.network.provider_tools, network.provider_tools, WIDENS);
        for (target, address) in network.connect_to {
            if stack.replace(&format!("network.connect_to.\"{target}\""), &address, WIDENS) {
                values.network.connect_to.insert(target, address);
            }
        }
        stack.list("credential", &mut values.credential, credential, WIDENS);
        stack.list("github.repos", &mut values.github.repos, github.repos, WIDENS);
        stack.list("github.branches", &mut values.github.branches, github.branches, WIDENS);
        stack.ceiling("guard.profile", &mut values.guard.profile, guard.profile);
        stack.list("guard.allow", &mut values.guard.allow, guard.allow, WIDENS);
        stack.list("guard.deny", &mut values.guard.deny, guard.deny, NARROWS);
        stack.ceiling("limits.memory", &mut values.limits.memory, limits.memory);
        stack.ceiling("limits.cpus", &mut values.limits.cpus, limits.cpus);
        stack.ceiling("limits.processes", &mut values.limits.processes, limits.processes);
        stack.ceiling("limits.disk", &mut values.limits.disk, limits.disk);
        stack.ceiling("limits.file_size", &mut values.limits.file_size, limits.file_size);
        stack.ceiling("limits.open_files", &mut values.limits.open_files, limits.open_files);
        stack.ceiling("budget.tokens", &mut values.budget.tokens, budget.tokens);
    }
}

const NARROWS: bool = true;
const WIDENS: bool = false;

struct Stack<'a> {
    layer: &'a Layer,
    settings: &'a mut Vec<Setting>,
    set_aside: &'a mut Vec<Setting>,
}

impl Stack<'_> {
    fn admits(&self, narrows: bool) -> bool {
        narrows || !matches!(self.layer, Layer::Project { trusted: false, .. })
    }

    fn record(&mut self, key: &str, value: &impl Serialize, narrows: bool) -> bool {
        let admitted = self.admits(narrows);
        let setting = Setting { key: key.to_owned(), value: json!(value), layer: self.layer.clone() };
        if admitted { &mut *self.settings } else { &mut *self.set_aside }.push(setting);
        admitted
    }

    fn replace(&mut self, key: &str, value: &impl Serialize, narrows: bool) -> bool {
        if self.admits(narrows) {
            self.settings.retain(|setting| setting.key != key);
        }
        self.record(key, value, narrows)
    }

    fn list<T: Serialize>(&mut self, key: &str, current: &mut Vec<T>, added: Vec<T>, narrows: bool) {
        current.extend(added.into_iter().filter(|item| self.record(key, item, narrows)));
    }

    /// A single value of which less is narrower.
    fn ceiling<T: Serialize + PartialOrd>(&mut self, key: &str, current: &mut Option<T>, wanted: Option<T>) {
        let Some(wanted) = wanted else { return };
        if self.replace(key, &wanted, current.as_ref().is_none_or(|current| wanted <= *current)) {
            *current = Some(wanted);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Size;

    const PROJECT: &str = "mode = 'merge'\nfiles = { read = ['~'], hide = ['a'] }\nenv.pass = ['K']\n\
        limits = { memory = '8GiB', disk = '1GiB' }\n[network]\nallow = ['x.example']\ndeny = ['y.example']\n\
        connect_to = { 'api.anthropic.com:443' = 'x.example:443' }\n[[credential]]\nenv = 'K'\nhosts = ['x.example']";

    fn stacked(trusted: bool) -> Policy {
        let mut policy = Policy::default();
        let user = "limits = { memory = '4GiB', disk = '2GiB' }";
        policy.add(PolicyFile::parse(user, "u".as_ref()).unwrap(), &Layer::User("u".into()));
        policy.add(PolicyFile::parse(PROJECT, "p".as_ref()).unwrap(), &Layer::Project { path: "p".into(), trusted });
        policy
    }

    #[test]
    fn an_untrusted_project_only_narrows() {
        let policy = stacked(false);
        let from_project = policy.settings.iter().filter(|setting| setting.layer.name() == "project");
        let keys: Vec<&str> = from_project.map(|setting| setting.key.as_str()).collect();
        assert_eq!(keys, ["files.hide", "network.deny", "limits.disk"]);
        assert_eq!(policy.values.limits.memory, Some(Size(4 << 30)));
        assert_eq!(policy.values.mode, Some(Mode::Advisory));
        assert!(policy.values.network.connect_to.is_empty() && policy.values.credential.is_empty());
        assert_eq!(policy.set_aside.len(), 7);
    }

    #[test]
    fn a_trusted_project_widens() {
        let policy = stacked(true);
        assert!(policy.set_aside.is_empty());
        assert_eq!(policy.values.limits.memory, Some(Size(8 << 30)));
        assert_eq!(policy.settings.iter().filter(|setting| setting.key == "limits.memory").count(), 1);
    }
}
