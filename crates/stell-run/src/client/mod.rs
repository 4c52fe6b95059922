//! The agent clients that stell knows by name. Each is one row of [`presets`].

mod login;
mod presets;

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};

pub use login::Subscription;
pub use presets::CLIENTS;
use stell_policy::Service;

use crate::{Places, access::variable};

/// Paths are below HOME, as the client has them inside a run.
pub struct Client {
    pub program: &'static str,
    /// Put before the user's arguments, which therefore win.
    pub options: &'static [&'static str],
    /// Those that the user has a key for are opened, or else the first.
    pub services: &'static [&'static Service],
    /// Variables that turn off its telemetry, its updates and its own sandbox, and that name the gate's certificate.
    pub sets: &'static [(&'static str, &'static str)],
    /// The user's variables that it reads and that hold no secret.
    pub passes: &'static [&'static str],
    /// The start of a path, a variable with which the user may have moved it, and what follows that variable's value.
    pub moved: &'static [(&'static str, &'static str, &'static str)],
    pub settings: &'static [Settings],
    /// Files and folders that enter as they are.
    pub instructions: &'static [&'static str],
    /// Paths, and the ending of the files there, that are kept for the project's later runs.
    pub history: &'static [(&'static str, &'static str)],
    /// A JSON file, the place in it of a key or base URL that the client has stored, and the variable that stands for it.
    pub stored_keys: &'static [(&'static str, &'static str, &'static str)],
    pub subscription: Option<Subscription>,
    /// What to tell a user who has no key for it.
    pub how_to_log_in: &'static str,
}

/// A JSON or TOML file that is rebuilt for each run: the user's without its secrets, and `overrides` on top.
pub struct Settings {
    pub path: &'static str,
    /// If not empty, the only keys to take.
    pub only: &'static [&'static str],
    /// JSON, in which `$PROJECT` is the project's path and `$KEY_END` the end of the first key's placeholder.
    pub overrides: &'static str,
}

pub fn recognise(command: &[impl AsRef<OsStr>]) -> Option<&'static Client> {
    let program = Path::new(command.first()?).file_name()?;
    CLIENTS.iter().find(|client| program == client.program)
}

impl Client {
    pub fn on_host(&self, places: &Places, path: &str) -> PathBuf {
        let moved = self.moved.iter().find_map(|(start, variable, then)| {
            let folder = PathBuf::from(env::var_os(variable).filter(|folder| !folder.is_empty())?);
            Some(folder.join(format!("{then}{}", path.strip_prefix(start)?)))
        });
        moved.unwrap_or_else(|| places.home.join(path))
    }

    /// A key or a base URL as the client on the host would have it. Its settings' `env` outranks the shell.
    pub fn value_of(&self, places: &Places, name: &str) -> Option<String> {
        let stored = |is_env: bool| {
            let mut stored = self
                .stored_keys
                .iter()
                .filter(|(_, at, variable)| *variable == name && at.starts_with("/env/") == is_env);
            stored.find_map(|(file, at, _)| {
                let value = login::read_json(&self.on_host(places, file))?.pointer(at)?.as_str()?.to_owned();
                Some(value).filter(|value| !value.is_empty())
            })
        };
        stored(true).or_else(|| variable(name)).or_else(|| stored(false))
    }

    /// The host's files that may hold its keys or its refresh token.
    pub fn login_files(&self, places: &Places) -> Vec<PathBuf> {
        let files =
            self.stored_keys.iter().map(|(file, ..)| *file).chain(self.subscription.as_ref().map(|login| login.file));
        files.flat_map(|file| [self.on_host(places, file), places.home.join(file)]).collect()
    }
}

impl Places {
    /// For each known client that is on PATH: its name, and what is missing for it to reach its model.
    pub fn installed_clients(&self) -> Vec<(&'static str, Option<&'static str>)> {
        let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        let has_key = |client: &Client| {
            let mut keys = client.chosen_services().iter().flat_map(|service| service.keys);
            keys.any(|(name, _)| client.value_of(self, name).is_some())
                || client
                    .subscription
                    .as_ref()
                    .is_some_and(|login| login.read(&client.on_host(self, login.file)).is_some())
        };
        let installed =
            CLIENTS.iter().filter(|client| folders.iter().any(|folder| folder.join(client.program).exists()));
        installed.map(|client| (client.program, (!has_key(client)).then_some(client.how_to_log_in))).collect()
    }
}
