//! The user's git and package-manager settings, as copies without credentials.

use std::fs;

use bstr::ByteSlice;
use stell_changes::{Snapshot, without_credentials};
use stell_sandbox::Mount;

use super::Builder;

const IN_HOME: [&str; 8] = [
    ".npmrc",
    ".yarnrc",
    ".pip/pip.conf",
    ".config/pip/pip.conf",
    ".config/go/env",
    ".cargo/config.toml",
    ".config/uv/uv.toml",
    ".bunfig.toml",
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
        if !dropping {
            kept.extend([&without_credentials(line)[..], b"\n"].concat());
        }
    }
    kept
}

fn filter_table(table: &mut toml::Table) {
    // A table such as `[source.my-proxy]` only names things; `KEY = { value = ... }` holds one.
    table.retain(|key, value| !is_dropped(key) || value.is_table() && value.get("value").is_none());
    table.iter_mut().for_each(|(_, value)| filter_value(value));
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
    if !name.ends_with(".toml") {
        // UTF-16 would slip every key past the filter.
        return if text.contains(&0) { Vec::new() } else { filtered_lines(text) };
    }
    let mut table: toml::Table = toml::from_slice(text).unwrap_or_default();
    filter_table(&mut table);
    table.to_string().into()
}

impl Builder<'_> {
    pub(super) fn add_settings(&mut self, snapshot: Option<&Snapshot>) {
        let home = self.places.home_inside();
        for name in IN_HOME {
            if let Ok(text) = fs::read(self.places.home.join(name)) {
                self.add(home.join(name), Mount::File(filtered(name, &text)));
            }
        }
        for name in IN_SYSTEM {
            if let Some(text) = fs::read(name).ok().filter(|text| !text.is_empty()) {
                self.cover(name, filtered(name, &text));
            }
        }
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
            (".yarnrc", "registry \"https://r.example\"\n\"//r.example/:_password\" \"SECRET\"\n"),
            ("pip.conf", "[global]\nextra-index-url =\n    https://SECRET@r.example/a?b=c\npassword:\n    SECRET\n"),
            ("env", "GOPROXY=https://u:SECRET@r.example\nexport MY_API_KEY=SECRET\n"),
            (
                "config.toml",
                "[registries.a]\nindex = 'https://u:SECRET@r.example'\ntoken = '''\nSECRET'''\n[env]\nA_KEY = 'SECRET'",
            ),
        ];
        for (name, text) in cases {
            let clean = String::from_utf8(filtered(name, text.as_bytes())).unwrap();
            assert!(clean.contains("https://r.example") && !clean.contains("SECRET"), "{name}: {clean}");
        }
    }
}
