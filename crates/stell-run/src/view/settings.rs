//! The user's git, package-manager and client settings, as copies without credentials.

use std::{fs, path::Path};

use bstr::ByteSlice;
use serde_json::Value;
use stell_changes::Snapshot;
use stell_sandbox::Mount;

use super::{
    Builder, filter,
    secrets::{REMOVED, with_clean_urls},
};
use crate::client::{Client, Settings};

pub const IN_HOME: [&str; 10] = [
    ".npmrc",
    ".yarnrc",
    ".pip/pip.conf",
    ".config/pip/pip.conf",
    ".config/go/env",
    ".cargo/config.toml",
    ".config/uv/uv.toml",
    ".bunfig.toml",
    ".tool-versions",
    ".m2/settings.xml",
];
const IN_SYSTEM: [&str; 8] = [
    "/etc/environment",
    "/etc/maven/settings.xml",
    "/etc/npmrc",
    "/etc/pip.conf",
    "/etc/uv/uv.toml",
    "/etc/xdg/pip/pip.conf",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
];

fn merge(into: &mut Value, overrides: Value) {
    match (into, overrides) {
        (Value::Object(into), Value::Object(overrides)) => {
            overrides.into_iter().for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value))
        }
        (into, value) => *into = value,
    }
}

impl Builder<'_> {
    /// A secret that stell holds has become its placeholder, which the filter lets through.
    fn read_settings(&self, file: &Path) -> Option<Vec<u8>> {
        Some(self.access.conceal(&String::from_utf8_lossy(&fs::read(file).ok()?)).into())
            .filter(|text: &Vec<u8>| !text.is_empty())
    }

    /// For a settings file inside a folder that is shown.
    pub(super) fn cover_settings(&mut self, file: &Path) {
        if let Some(text) = self.read_settings(file) {
            self.cover(file, filter::filtered(&file.to_string_lossy(), &text));
        }
    }

    pub(super) fn add_settings(&mut self, snapshot: Option<&Snapshot>) {
        let home = self.places.home_inside();
        for name in IN_HOME {
            let on_host = name.strip_prefix(".cargo/").map_or_else(
                || self.places.home.join(name),
                |name| crate::registries::cargo_home(self.places).join(name),
            );
            if let Some(text) = self.read_settings(&on_host) {
                let text = filter::filtered(name, &text);
                if text.contains_str(REMOVED) {
                    self.view.notes.push(format!("a URL in ~/{name} seems to hold a token, which the run does not get; --read ~/{name} would show the file whole, with any secret in it"));
                }
                self.add(home.join(name), Mount::File(text));
            }
        }
        IN_SYSTEM.iter().for_each(|file| self.cover_settings(file.as_ref()));
        // The system's git settings are among the user's.
        self.cover("/etc/gitconfig", "");
        let git_files = snapshot
            .into_iter()
            .flat_map(|git| [(".gitconfig", &git.git_config), (".config/git/ignore", &git.git_excludes)]);
        for (name, content) in git_files.filter(|(_, content)| !content.is_empty()) {
            self.add(home.join(name), Mount::File(self.access.conceal(&content.to_string()).into()));
        }
    }

    pub(super) fn add_client(&mut self, client: &Client) {
        let home = self.places.home_inside();
        // A flag or the project's settings can turn the client's own sandbox back on.
        self.add_shim("bwrap", include_str!("bwrap.sh"));
        for settings in client.settings {
            let content = self.rebuilt(client, settings);
            if content.as_object().is_some_and(|keys| !keys.is_empty()) {
                self.add(home.join(settings.path), Mount::File(filter::written(settings.path, &content)));
            }
        }
        if let Some((path, content)) = client.login_file(self.places, |name| self.access.placeholder_of(name)) {
            self.add(home.join(path), Mount::File(content.to_string().into()));
        }
        for path in client.instructions {
            let Some(real) = self.resolve(&client.on_host(self.places, path)) else { continue };
            if real.is_dir() {
                self.add_layered(path, None, &real);
                self.hide_secrets(&real, &home.join(path));
                // Skills and commands are often links into a folder of the user's own.
                let links = fs::read_dir(&real)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
                for link in links {
                    if let Some(target) = self.follow(&link.path()).filter(|target| self.show(target)) {
                        self.hide_secrets(&target, &target);
                    }
                }
            } else if let Some(text) = self.read_settings(&real) {
                self.add(home.join(path), Mount::File(text));
            }
        }
    }

    /// `folder` appears at `inside`. A skill may come with its `.env`, and a plugin with the login that cloned it.
    fn hide_secrets(&mut self, folder: &Path, inside: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
            if name == ".git" {
                let config = fs::read(entry.path().join("config")).unwrap_or_default();
                let lines = config
                    .lines_with_terminator()
                    .filter(|line| !line.to_ascii_lowercase().contains_str("extraheader"));
                let clean: Vec<u8> = lines.flat_map(with_clean_urls).collect();
                if kind.is_dir() && clean != config {
                    self.add(inside.join(".git/config"), Mount::Cover(clean));
                }
            } else if kind.is_dir() && name != "node_modules" {
                self.hide_secrets(&entry.path(), &inside.join(name));
            } else if kind.is_file() && stell_changes::is_secret(name.as_encoded_bytes()) {
                self.add(inside.join(name), Mount::Cover(Vec::new()));
            }
        }
    }

    fn rebuilt(&mut self, client: &Client, Settings { path, only, overrides }: &Settings) -> Value {
        let file = client.on_host(self.places, path);
        let parsed = self.read_settings(&file).map(|text| filter::structured(path, &text, only));
        if parsed.as_ref().is_some_and(Option::is_none) {
            self.view.notes.push(format!("{} cannot be parsed, so the run goes without it", file.display()));
        }
        let (mut content, lost) = parsed.flatten().unwrap_or_default();
        let is_given =
            |place: &str| self.access.variables.iter().any(|(name, _)| place.strip_prefix("env.") == Some(name));
        let is_in_another = |place: &str| place.match_indices('.').any(|(end, _)| lost.contains(&place[..end]));
        let lost: Vec<&str> =
            lost.iter().map(String::as_str).filter(|place| !is_given(place) && !is_in_another(place)).collect();
        if !lost.is_empty() {
            self.view.notes.push(format!("what may be secret in ~/{path} stays outside: {}", lost.join(", ")));
        }
        let key = client
            .services
            .iter()
            .flat_map(|service| service.keys)
            .find_map(|(name, _)| self.access.placeholder_of(name))
            .unwrap_or_default();
        let (key_end, project) =
            (Value::from(&key[key.len().saturating_sub(20)..]), Value::from(self.project.root.to_string_lossy()));
        let overrides = overrides.replace("$KEY_END", &key_end.to_string()).replace("$PROJECT", &project.to_string());
        let mut overrides: Value = serde_json::from_str(&overrides).unwrap_or_default();
        // An override that only turns a provider's tool off gives way to the policy.
        overrides
            .as_object_mut()
            .into_iter()
            .for_each(|keys| keys.retain(|key, _| !self.access.network.base.grants_provider_tool(key)));
        merge(&mut content, overrides);
        content
    }
}
