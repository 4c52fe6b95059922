//! Git settings for a run: an allow-list, with credentials taken out of URLs.
//!
//! A deny-list would miss the tokens that other tools keep in git's config. Signing, credential helpers and editors
//! are left out too, since none of them could work inside.

use bstr::{BString, ByteSlice};

use super::quote;

const WHOLE_SECTIONS: &[&str] = &[
    "add", "advice", "am", "apply", "blame", "branch", "checkout", "clean", "color", "column", "diff", "fetch", "grep",
    "i18n", "init", "log", "merge", "pretty", "pull", "rebase", "rerere", "stash", "status",
];

/// Section and key; a subsection may stand between them.
const KEYS: &[&str] = &[
    "commit.cleanup",
    "commit.verbose",
    "core.abbrev",
    "core.autocrlf",
    "core.commentchar",
    "core.eol",
    "core.filemode",
    "core.hookspath",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.quotepath",
    "core.repositoryformatversion",
    "core.safecrlf",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "core.whitespace",
    "extensions.objectformat",
    "extensions.partialclone",
    "filter.clean",
    "filter.process",
    "filter.required",
    "filter.smudge",
    "push.autosetupremote",
    "push.default",
    "push.followtags",
    "remote.fetch",
    "remote.partialclonefilter",
    "remote.promisor",
    "remote.push",
    "remote.pushdefault",
    "remote.pushurl",
    "remote.tagopt",
    "remote.url",
    "submodule.active",
    "submodule.branch",
    "submodule.url",
    "url.insteadof",
    "url.pushinsteadof",
    "user.email",
    "user.name",
];

/// The copy's files have other inodes and change times than the index remembers. Without this, the first `git status`
/// would read every file.
const FOR_THE_COPY: &str = "[core]\n\tcheckStat = minimal\n\ttrustctime = false\n";

pub struct Setting {
    pub scope: BString,
    /// The file that set it, if one did.
    pub file: Option<BString>,
    pub key: BString,
    pub value: BString,
}

pub const LIST: [&str; 5] = ["config", "--list", "-z", "--show-scope", "--show-origin"];

/// Reads what [`LIST`] prints.
pub fn parse(listing: &[u8]) -> Vec<Setting> {
    let fields: Vec<&[u8]> = listing.split_str("\0").collect();
    let setting = |[scope, origin, assignment]: &[&[u8]; 3]| {
        let (key, value) = assignment.split_once_str("\n").unwrap_or((assignment, b"true"));
        Setting {
            scope: (*scope).into(),
            file: origin.strip_prefix(b"file:").map(Into::into),
            key: key.into(),
            value: value.into(),
        }
    };
    fields.as_chunks().0.iter().map(setting).collect()
}

/// Takes user, password and query out of every URL. An SSH user is no secret, and is needed.
pub fn without_credentials(text: &[u8]) -> Vec<u8> {
    without_credentials_except(text, |_| false)
}

/// The same, but a `user:password` that `is_harmless` stays.
pub fn without_credentials_except(text: &[u8], is_harmless: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let mut parts = text.split_str("://");
    let mut clean = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (url, rest) = part.split_at(part.find_byteset(" \t\n\"'<").unwrap_or(part.len()));
        let authority = url.split_str("/").next().unwrap_or_default();
        // A password may hold a slash, and then looks like a port that is no number.
        let has_password = authority.split_once_str(":").is_some_and(|(_, port)| !port.iter().all(u8::is_ascii_digit));
        let is_ssh_user =
            clean.ends_with(b"ssh") && !authority.split_str("@").next().unwrap_or_default().contains(&b':');
        let at = authority.rfind_byte(b'@').or_else(|| url.find_byte(b'@').filter(|_| has_password));
        let url = &url[at.filter(|&at| !is_ssh_user && !is_harmless(&url[..at])).map_or(0, |at| at + 1)..];
        clean.extend([b"://", url.split_str("?").next().unwrap_or_default(), rest].concat());
    }
    clean
}

/// A config file with the settings that a run may see. `also` names further keys.
pub fn filtered<'a>(settings: impl IntoIterator<Item = &'a Setting>, also: &[&str]) -> Vec<u8> {
    let mut file = Vec::new();
    for Setting { key, value, .. } in settings {
        let Some((section, rest)) = key.split_once_str(".") else { continue };
        let (subsection, name) =
            rest.rsplit_once_str(".").map_or((None, rest), |(subsection, name)| (Some(subsection), name));
        let plain_key = [section, b".", name].concat();
        let is_allowed = WHOLE_SECTIONS.iter().any(|whole| whole.as_bytes() == section)
            || KEYS.iter().chain(also).any(|allowed| allowed.as_bytes() == plain_key)
            || section == b"alias" && !value.starts_with(b"!") && !value.starts_with(b"-c");
        if is_allowed {
            let subsection =
                subsection.map(|name| [b" ", &quote(&without_credentials(name))[..]].concat()).unwrap_or_default();
            file.extend(
                [b"[", section, &subsection, b"]\n\t", name, b" = ", &quote(&without_credentials(value)), b"\n"]
                    .concat(),
            );
        }
    }
    file
}

/// Like [`filtered`], for a repository's own config.
pub fn for_repository<'a>(settings: impl IntoIterator<Item = &'a Setting>, also: &[&str]) -> Vec<u8> {
    [filtered(settings, also), FOR_THE_COPY.into()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_and_unknown_keys_stay_out() {
        let assignments = [
            "user.name\nA \"B\"",
            "remote.origin.url\nhttps://me:p@ss@host.example/a@b.git",
            "remote.ssh.url\nssh://git@host.example:22/a.git",
            "url.https://TOKEN@host.example/.insteadof\ngh:",
            "http.https://host.example/.extraheader\nAuthorization: TOKEN",
            "github.token\nTOKEN",
            "alias.leak\n!curl -H TOKEN",
            "commit.gpgsign",
        ];
        let listing: String =
            assignments.iter().map(|assignment| format!("local\0file:config\0{assignment}\0")).collect();
        let expected = "[user]\n\tname = \"A \\\"B\\\"\"\n[remote \"origin\"]\n\turl = \"https://host.example/a@b.git\"\n\
            [remote \"ssh\"]\n\turl = \"ssh://git@host.example:22/a.git\"\n[url \"https://host.example/\"]\n\tinsteadof = \"gh:\"\n";
        assert_eq!(filtered(&parse(listing.as_bytes()), &[]).as_bstr(), expected);
    }
}
