//! Tells a secret in a setting from a value that is none. Placeholders and references to variables are none: they are
//! how a token reaches the gate.

use bstr::ByteSlice;
use stell_changes::without_credentials_except;
use stell_gate::PLACEHOLDER_PREFIX;

/// Stands in a URL for what looked like a token. Without the URL, a tool would fall back to its public registry.
pub const REMOVED: &str = "removed-by-stell";

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    text.chunk_by(move |one, next| is_in_word(one) == is_in_word(next))
}

fn is_host(word: &[u8]) -> bool {
    let is_label = |label: &[u8]| label.len() < 32 && !label.iter().any(u8::is_ascii_uppercase);
    word.rsplit_once_str(".").is_some_and(|(_, last)| !last.is_empty() && last.iter().all(u8::is_ascii_lowercase))
        && word.split_str(".").all(is_label)
}

/// The part of a URL's `user:password` that is secret. Some services take a token as the user.
pub fn secret_of(login: &str) -> &str {
    match login.split_once(':') {
        Some((user, "" | "x" | "x-oauth-basic")) => user,
        parts => parts.map_or(login, |(_, password)| password),
    }
}

fn without_stand_ins(text: &[u8]) -> Vec<u8> {
    let cut = |text: Vec<u8>, (start, end): (&str, &str)| {
        let mut parts = text.split_str(start);
        let mut kept = parts.next().unwrap_or_default().to_vec();
        for part in parts {
            let name = part.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
            kept.extend(part[name..].strip_prefix(end.as_bytes()).unwrap_or(part));
        }
        kept
    };
    [(PLACEHOLDER_PREFIX, ""), ("${", "}"), ("{env:", "}")].into_iter().fold(text.to_vec(), cut)
}

/// Whether a value is nothing else, apart from quotes and a scheme.
pub fn is_stand_in(value: &[u8]) -> bool {
    let rest = without_stand_ins(value);
    let scheme = rest.trim_with(|c| c.is_whitespace() || "\"'".contains(c)).to_ascii_lowercase();
    rest.len() < value.len() && matches!(&scheme[..], b"" | b"basic" | b"bearer" | b"token")
}

/// No word, version or folder looks like one.
pub fn has_token(text: &[u8]) -> bool {
    let text = without_stand_ins(text);
    let is_mixed = |run: &[u8]| run.iter().any(u8::is_ascii_digit) && run.iter().any(u8::is_ascii_alphabetic);
    let is_uuid = |window: &[u8]| {
        let groups = window.split_str("-");
        window.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
            && groups.map(<[u8]>::len).eq([8, 4, 4, 4, 12])
    };
    words(&text).filter(|word| !is_host(word)).any(|word| {
        word.split(|byte| !byte.is_ascii_alphanumeric()).any(|run| run.len() >= 32 || run.len() >= 16 && is_mixed(run))
            || word.windows(36).any(is_uuid)
    })
}

/// For an option or a variable in a command line.
pub fn names_a_secret(name: &[u8]) -> bool {
    let name = words(name).last().unwrap_or_default().to_ascii_lowercase();
    let ends = ["auth", "key", "pass", "passwd", "password", "pwd", "secret", "token"];
    ends.iter().any(|end| name.ends_with_str(end))
        && !matches!(&name[..], b"key" | b"--key")
        && !name.starts_with(b"--no-")
}

/// As in `PGPASSWORD=x psql`, `--token x` or `Authorization: Bearer x`.
pub fn gives_a_secret(text: &[u8]) -> bool {
    let text = without_stand_ins(text);
    let words: Vec<&[u8]> = text.fields().collect();
    let is_literal = |value: &[u8]| {
        value.trim_start_with(|c| "\"'".contains(c)).first().is_some_and(|first| !b"$*-:;".contains(first))
    };
    let is_announced = |word: &[u8]| word.starts_with(b"--") && names_a_secret(word) || word.ends_with(b"Bearer");
    text.find_iter("=").any(|at| names_a_secret(&text[at.saturating_sub(64)..at]) && is_literal(&text[at + 1..]))
        || words.windows(2).any(|pair| is_announced(pair[0]) && is_literal(pair[1]))
}

/// Takes logins and queries out of the URLs in `text`, and the tokens that some registries take in the path.
pub fn with_clean_urls(text: &[u8]) -> Vec<u8> {
    if !text.contains_str("://") {
        return text.to_vec();
    }
    let is_harmless = |login: &[u8]| is_stand_in(secret_of(&login.to_str_lossy()).as_bytes());
    let text = without_credentials_except(text, is_harmless);
    words(&text)
        .flat_map(|word| if word.len() >= 16 && has_token(word) { REMOVED.as_bytes() } else { word })
        .copied()
        .collect()
}
