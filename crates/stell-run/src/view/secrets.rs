//! Tells a secret in a setting from a value that is none. Placeholders and references to variables are none: they are
//! how a token reaches the gate.

use bstr::ByteSlice;
use stell_changes::without_credentials_except;
use stell_gate::PLACEHOLDER_PREFIX;

/// Stands in a URL for what looked like a token. Without the URL, a tool would fall back to its public registry.
pub const REMOVED: &str = "removed-by-stell";

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-".contains(byte)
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
    text.split(|byte| !byte.is_ascii_alphanumeric()).any(|run| run.len() >= 32 || run.len() >= 16 && is_mixed(run))
        || text.windows(36).any(is_uuid)
}

/// For an option or a variable in a command line.
pub fn names_a_secret(name: &[u8]) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "key", "pass", "passwd", "password", "pwd", "secret", "token"].iter().any(|end| name.ends_with_str(end))
}

/// As in `PGPASSWORD=x psql`, `--token x` or `Authorization: Bearer x`.
pub fn gives_a_secret(text: &[u8]) -> bool {
    let text = without_stand_ins(text);
    let words: Vec<&[u8]> = text.fields().collect();
    let is_literal = |value: &[u8]| {
        value.trim_start_with(|c| "\"'".contains(c)).first().is_some_and(|first| !b"$*-;".contains(first))
    };
    let is_announced = |word: &[u8]| word.starts_with(b"--") && names_a_secret(word) || word.ends_with(b"Bearer");
    text.find_iter("=").any(|at| names_a_secret(&text[..at]) && is_literal(&text[at + 1..]))
        || words.windows(2).any(|pair| is_announced(pair[0]) && is_literal(pair[1]))
}

/// Takes logins and queries out of the URLs in `text`, and the tokens that some registries take in the path.
pub fn with_clean_urls(text: &[u8]) -> Vec<u8> {
    if !text.contains_str("://") {
        return text.to_vec();
    }
    let is_harmless = |login: &[u8]| is_stand_in(login.split_once_str(":").map_or(login, |(_, password)| password));
    let text = without_credentials_except(text, is_harmless);
    let words = text.chunk_by(|one, next| is_in_name(one) == is_in_name(next));
    words
        .flat_map(|word| if word.len() >= 16 && has_token(word) { REMOVED.as_bytes() } else { word })
        .copied()
        .collect()
}
