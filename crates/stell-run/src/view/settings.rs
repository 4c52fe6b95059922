//! The user's git and package-manager settings, as copies without credentials.

use std::{fs, path::Path};

use bstr::ByteSlice;
use stell_changes::{Snapshot, without_credentials};
use stell_sandbox::Mount;

use super::Builder;

const IN_HOME: [&str; 10] = [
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
const IN_SYSTEM: [&str; 7] = [
    "/etc/environment",
    "/etc/npmrc",
    "/etc/pip.conf",
    "/etc/uv/uv.toml",
    "/etc/xdg/pip/pip.conf",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
];

/// The host's proxy and certificates go too: inside, the gate stands for both.
const DROPPED: [&str; 12] =
    ["auth", "cafile", "cainfo", "cert", "credential", "header", "key", "otp", "pass", "proxy", "secret", "token"];

fn is_dropped(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key != "goproxy" && (key == "ca" || key == "ca[]" || DROPPED.iter().any(|word| key.contains(word)))
}

/// Some registries take the token as a part of the URL's path. No word, version or folder looks like one.
pub fn has_token(text: &[u8]) -> bool {
    let is_mixed = |run: &[u8]| run.iter().any(u8::is_ascii_digit) && run.iter().any(u8::is_ascii_alphabetic);
    text.split(|byte| !byte.is_ascii_alphanumeric()).any(|run| run.len() >= 32 || run.len() >= 16 && is_mixed(run))
}

/// Maven's. Its credentials are all in `servers`, `proxies` and the `properties` of profiles.
fn filtered_xml(text: &[u8]) -> Vec<u8> {
    let cut = |text: Vec<u8>, (open, close): (&str, &str)| {
        let mut parts = text.split_str(open);
        let mut kept = parts.next().unwrap_or_default().to_vec();
        for part in parts {
            let rest =
                part.split_once_str(close).map(|(_, rest)| rest).or_else(|| part.trim_start().strip_prefix(b"/>"));
            kept.extend(rest.unwrap_or_default());
        }
        kept
    };
    let elements =
        [("<!--", "-->"), ("<servers", "</servers>"), ("<proxies", "</proxies>"), ("<properties", "</properties>")];
    without_credentials(&elements.into_iter().fold(text.to_vec(), cut))
}

/// For `key = value` files. Comments go, since people comment old tokens out.
fn filtered_lines(text: &[u8]) -> Vec<u8> {
    let (mut kept, mut dropping) = (Vec::new(), false);
    for line in text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).lines() {
        let content = line.trim();
        if content.is_empty() || content.starts_with(b"#") || content.starts_with(b";") {
            continue;
        }
        let is_bare_url = content.starts_with(b"http://") || content.starts_with(b"https://");
        let continues = !line.starts_with(content) && (is_bare_url || !content.contains(&b'='));
        if !continues {
            let key = content
                .trim_start_with(|c| c == '"')
                .split(|byte| b"= \t".contains(byte))
                .find(|word| *word != b"export");
            dropping = is_dropped(&key.unwrap_or_default().to_str_lossy());
        }
        let comment = [" #", " ;", "\t#", "\t;"].iter().filter_map(|mark| line.find(mark)).min();
        let line = without_credentials(&line[..comment.unwrap_or(line.len())]);
        if !dropping && !has_token(&line) {
            kept.extend([&line[..], b"\n"].concat());
        }
    }
    kept
}

fn filter_table(table: &mut toml::Table) {
    // A table such as `[source.my-proxy]` only names things; `KEY = { value = ... }` holds one.
    table.retain(|key, value| !is_dropped(key) || value.is_table() && value.get("value").is_none());
    table.iter_mut().for_each(|(_, value)| filter_value(value));
    table.retain(|_, value| !value.as_str().is_some_and(|text| has_token(text.as_bytes())));
}

fn filter_value(value: &mut toml::Value) {
    match value {
        toml::Value::String(text) => *text = without_credentials(text.as_bytes()).to_str_lossy().into(),
        toml::Value::Array(items) => items.iter_mut().for_each(filter_value),
        toml::Value::Table(table) => filter_table(table),
        _ => {}
    }
}

/// A file that cannot be understood enters empty.
pub fn filtered(name: &str, text: &[u8]) -> Vec<u8> {
    // UTF-16 would slip every key past the filter.
    if text.contains(&0) {
        return Vec::new();
    }
    if !name.ends_with(".toml") {
        return if name.ends_with(".xml") { filtered_xml(text) } else { filtered_lines(text) };
    }
    let mut table: toml::Table = toml::from_slice(text).unwrap_or_default();
    // Cargo's variables can be anything, so only paths and numbers stay.
    if let Some(variables) = table.get_mut("env").and_then(toml::Value::as_table_mut) {
        let is_plain = |text: &str| text.starts_with('/') || text.len() < 4;
        variables.retain(|_, value| {
            value.get("relative").is_some() || value.get("value").unwrap_or(value).as_str().is_some_and(is_plain)
        });
    }
    filter_table(&mut table);
    table.to_string().into()
}

impl Builder<'_> {
    /// For a settings file inside a folder that is shown.
    pub(super) fn cover_settings(&mut self, file: &Path) {
        if let Some(text) = fs::read(file).ok().filter(|text| !text.is_empty()) {
            self.cover(file, filtered(&file.to_string_lossy(), &text));
        }
    }

    pub(super) fn add_settings(&mut self, snapshot: Option<&Snapshot>) {
        let home = self.places.home_inside();
        for name in IN_HOME {
            if let Ok(text) = fs::read(self.places.home.join(name)) {
                self.add(home.join(name), Mount::File(filtered(name, &text)));
            }
        }
        IN_SYSTEM.iter().for_each(|file| self.cover_settings(file.as_ref()));
        // The system's git settings are among the user's.
        self.cover("/etc/gitconfig", "");
        let git_files = snapshot
            .into_iter()
            .flat_map(|git| [(".gitconfig", &git.git_config), (".config/git/ignore", &git.git_excludes)]);
        for (name, content) in git_files.filter(|(_, content)| !content.is_empty()) {
            self.add(home.join(name), Mount::File(content.to_vec()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_keep_their_hosts_and_lose_their_secrets() {
        let cases = [
            (
                ".npmrc",
                "\u{feff}registry=https://u:SECRET@r.example/\r\n//r.example/:_authToken=SECRET\r\n; old=SECRET\r\n_AUTH = SECRET\r\n",
            ),
            (
                ".npmrc",
                "registry=https://u:a/SECRET@r.example/?token=SECRET ; SECRET\n@a:registry=https://r.example/SECRET0123456789/a",
            ),
            (
                "settings.xml",
                "<url>https://r.example</url><!-- SECRET --><proxies/><servers>\n<password>SECRET</password></servers>",
            ),
            (".yarnrc", "registry \"https://r.example\"\n\"//r.example/:_password\" \"SECRET\"\n"),
            ("pip.conf", "[global]\nextra-index-url =\n    https://SECRET@r.example/a?b=c\npassword:\n    SECRET\n"),
            ("env", "GOPROXY=https://u:SECRET@r.example\nexport MY_API_KEY=SECRET\n"),
            (
                "config.toml",
                "[registries.a]\nindex = 'https://u:SECRET@r.example'\ntoken = '''\nSECRET'''\n[env]\nDB_PWD = 'SECRET'",
            ),
        ];
        for (name, text) in cases {
            let clean = String::from_utf8(filtered(name, text.as_bytes())).unwrap();
            assert!(clean.contains("https://r.example") && !clean.contains("SECRET"), "{name}: {clean}");
        }
    }
}
