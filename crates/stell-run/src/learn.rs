//! `run --learn`: from what a run was refused, the policy that would allow it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Component, Path, PathBuf},
};

use stell_changes::Project;
use stell_policy::Refusal;

use crate::{Places, client::CLIENTS};

/// A run has its own of these.
const PRIVATE: [&str; 6] = ["/dev", "/proc", "/run", "/sys", "/var/run", "/var/tmp"];
/// Shells and git look for these at every start.
const ROUTINE: [&str; 8] =
    [".bash_history", ".bash_login", ".bash_profile", ".bashrc", ".config/git", ".inputrc", ".profile", ".zshenv"];

/// The entries of `files.read` for what the run looked for in vain and the host has.
pub fn files_to_read(places: &Places, project: &Project, missed: &[OsString]) -> Vec<String> {
    if missed.is_empty() {
        return Vec::new();
    }
    let logins: Vec<PathBuf> = CLIENTS.iter().flat_map(|client| client.login_files(places)).collect();
    let without_detours = |path: &Path| match path.components().any(|part| part == Component::ParentDir) {
        true => path.canonicalize().ok(),
        false => Some(path.to_owned()),
    };
    let missed: Vec<PathBuf> = missed.iter().filter_map(|path| without_detours(path.as_ref())).collect();
    let is_of_interest = |path: &&Path| {
        let is_own = PRIVATE.iter().any(|private| path.starts_with(private))
            || logins.iter().any(|login| login.starts_with(path))
            || ROUTINE.iter().any(|name| path.starts_with(places.home.join(name)));
        let is_hidden = |inside: bstr::BString| stell_changes::is_secret(&inside);
        !is_own && project.relative(path).is_none_or(is_hidden) && places.objection_to(path).is_none() && path.exists()
    };
    let paths: BTreeSet<&Path> = missed.iter().map(Path::new).filter(is_of_interest).collect();
    // A tool that looks at a folder on its way to a file needs only the file.
    let is_on_the_way = |path: &Path| paths.iter().any(|other| *other != path && other.starts_with(path));
    let written = |path: &Path| match (path.strip_prefix(&project.root), path.strip_prefix(&places.home)) {
        (Ok(inside), _) => inside.to_owned(),
        (_, Ok(in_home)) => Path::new("~").join(in_home),
        _ => PathBuf::from(path),
    };
    paths
        .iter()
        .filter(|path| !is_on_the_way(path))
        .take(100)
        .map(|path| written(path).to_string_lossy().into_owned())
        .collect()
}

/// Empty if nothing in a policy would help.
pub fn policy_lines(refusals: &[(Refusal, u64)], files: &[String]) -> Vec<String> {
    let mut lists: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (list, entry) in refusals.iter().filter_map(|(refusal, _)| refusal.grant.as_deref()) {
        lists.entry(list).or_default().insert(entry);
    }
    let allowed = lists.get("allow").cloned().unwrap_or_default();
    lists.entry("read").or_default().retain(|host| !allowed.contains(host));
    lists.retain(|_, entries| !entries.is_empty());
    let value = |entry: &str| entry.parse().map_or_else(|_| toml::Value::from(entry), toml::Value::Integer);
    let line = |list: &str, entries: Vec<toml::Value>| format!("{list} = {}", toml::Value::Array(entries));
    let mut lines = Vec::from_iter((!lists.is_empty()).then(|| "[network]".to_owned()));
    lines.extend(lists.iter().map(|(list, entries)| line(list, entries.iter().map(|entry| value(entry)).collect())));
    if !files.is_empty() {
        lines.extend(["[files]".to_owned(), line("read", files.iter().map(|file| file.as_str().into()).collect())]);
    }
    lines
}
