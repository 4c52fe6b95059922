//! Words for people. Text from a run never reaches the terminal as anything but text.

/// Characters that reorder or hide what is around them. Joiners stay, since scripts and emoji need them.
fn is_invisible(character: char) -> bool {
    matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

fn escaped(bytes: &[u8], keeps_tabs: bool) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\t' if keeps_tabs => text.push('\t'),
                '\t' | '\n' | '\r' => text.extend(character.escape_default()),
                _ if character.is_ascii_control() => text += &format!("\\x{:02x}", character as u8),
                _ if character.is_control() || is_invisible(character) => text.extend(character.escape_unicode()),
                _ => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

pub fn visible(text: impl AsRef<[u8]>) -> String {
    escaped(text.as_ref(), false)
}

/// For a line of a file.
pub fn visible_with_tabs(text: &[u8]) -> String {
    escaped(text, true)
}

/// A word that can be pasted into a shell and stay that one word.
pub fn shell_word(word: impl AsRef<[u8]>) -> String {
    let word = word.as_ref();
    if !word.is_empty() && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:=@+,%".contains(byte)) {
        return visible(word);
    }
    if visible(word).as_bytes() == word {
        return format!("'{}'", visible(word).replace('\'', "'\\''"));
    }
    format!("$'{}'", word.escape_ascii())
}

pub fn command_line(words: &[String]) -> String {
    words.iter().map(shell_word).collect::<Vec<_>>().join(" ")
}

pub fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

pub fn shortened(text: &str, most: usize) -> String {
    if text.chars().count() <= most {
        text.to_owned()
    } else {
        text.chars().take(most - 3).chain("...".chars()).collect()
    }
}

/// Up to `most` items, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(most).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn span(milliseconds: i64) -> String {
    match milliseconds.max(0) / 1000 {
        0..10 => format!("{:.1}s", milliseconds.max(0) as f64 / 1000.0),
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn timestamp(milliseconds: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}

pub fn local_time(milliseconds: i64) -> String {
    timestamp(milliseconds).to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// RFC 3339, for JSON.
pub fn utc_time(milliseconds: i64) -> String {
    timestamp(milliseconds).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_visible_and_ordinary_text_stays() {
        assert_eq!(visible(b"\x1b[2J\r\n\xff\xc2\x9b\xe2\x80\xae"), r"\x1b[2J\r\n\xff\u{9b}\u{202e}");
        assert_eq!(visible("naïve 日本語 👩\u{200d}💻"), "naïve 日本語 👩\u{200d}💻");
    }

    #[test]
    fn a_shell_reads_a_quoted_word_back_unchanged() {
        for word in [&b"plain"[..], b"", b"a b", b"$(x)`y`!", b"it's", b"line\nbreak's \"\\", b"\xff\x1b"] {
            let script = format!("printf %s {}", shell_word(word));
            assert_eq!(std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout, word);
        }
    }
}
