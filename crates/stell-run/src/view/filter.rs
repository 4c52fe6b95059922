//! Takes credentials out of settings files.

use bstr::ByteSlice;
use serde_json::Value;

use super::secrets::{gives_a_secret, has_token, is_stand_in, names_a_secret, with_clean_urls};

/// The host's proxy and certificates go too: inside, the gate stands for both.
const DROPPED: [&str; 12] =
    ["auth", "cafile", "cainfo", "cert", "credential", "header", "key", "otp", "pass", "proxy", "secret", "token"];

/// Words in the name of a variable that is taken to hold no secret.
const PLAIN_VARIABLES: [&str; 8] = ["ENV", "LEVEL", "LOG", "MAX", "MODE", "MODEL", "RUSTFLAGS", "TIMEOUT"];

fn is_dropped(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let is_harmless = key == "goproxy" || key.ends_with(":registry") || key.contains("max") && key.ends_with("tokens");
    !is_harmless && (key == "ca" || key == "ca[]" || DROPPED.iter().any(|word| key.contains(word)))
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
    with_clean_urls(&elements.into_iter().fold(text.to_vec(), cut))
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
        let line = &line[..comment.unwrap_or(line.len())];
        let stands_in = line.split_once_str("=").is_some_and(|(_, value)| is_stand_in(value));
        let line = with_clean_urls(line);
        if (stands_in || !dropping) && !has_token(&line) {
            kept.extend([&line[..], b"\n"].concat());
        }
    }
    kept
}

/// Returns whether `value` may stay under `key`.
fn filter_value(key: &str, value: &mut Value) -> bool {
    // Under these, any name may hold a secret.
    let holds_anything = matches!(key, "env" | "environment" | "headers" | "http_headers" | "set");
    match value {
        Value::String(text) if is_stand_in(text.as_bytes()) => return true,
        Value::String(text) => {
            *text = with_clean_urls(text.as_bytes()).to_str_lossy().into();
            let names_a_variable = key.ends_with("env_key") || key.ends_with("env_var");
            return names_a_variable
                || !is_dropped(key) && !has_token(text.as_bytes()) && !gives_a_secret(text.as_bytes());
        }
        Value::Array(items) => {
            let mut is_announced = false;
            items.retain_mut(|item| {
                let word = item.as_str().unwrap_or_default().as_bytes();
                let is_secret = is_announced && !word.starts_with(b"-") && !is_stand_in(word);
                is_announced = word.starts_with(b"-") && names_a_secret(word);
                !is_secret && filter_value(key, item)
            });
        }
        Value::Object(members) => members.retain(|name, member| {
            let is_plain = |text: &str| {
                let is_setting =
                    name.split('_').any(|word| PLAIN_VARIABLES.contains(&word)) && !names_a_secret(name.as_bytes());
                text.starts_with('/') || text.len() < 6 || is_stand_in(text.as_bytes()) || is_setting
            };
            let text = member.get("value").filter(|_| member.get("relative").is_none()).unwrap_or(member).as_str();
            (!holds_anything || text.is_none_or(is_plain)) && filter_value(name, member)
        }),
        _ => {}
    }
    true
}

/// Reads TOML, or JSON with comments, and filters it.
pub fn structured(name: &str, text: &[u8]) -> Option<Value> {
    let text = text.to_str().ok()?;
    let mut value: Value =
        if name.ends_with(".toml") { toml::from_str(text).ok()? } else { json5::from_str(text).ok()? };
    filter_value("", &mut value);
    Some(value).filter(Value::is_object)
}

pub fn written(name: &str, value: &Value) -> Vec<u8> {
    if name.ends_with(".toml") { toml::to_string(value).unwrap_or_default() } else { format!("{value:#}") }.into()
}

/// A file that cannot be understood enters empty.
pub fn filtered(name: &str, text: &[u8]) -> Vec<u8> {
    match name.rsplit('.').next() {
        // UTF-16 would slip every key past the filter.
        _ if text.contains(&0) => Vec::new(),
        Some("toml") => structured(name, text).map(|value| written(name, &value)).unwrap_or_default(),
        Some("xml") => filtered_xml(text),
        _ => filtered_lines(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_no_secret_stays() {
        let lines = "@auth0:registry=https://u:${A}@r.example/\n//r.example/:_authToken='stell_abcdefghijklmnopqrstuvwxyzabcdefgh'\n";
        assert_eq!(filtered(".npmrc", lines.as_bytes()).as_bstr(), lines);
        let settings = serde_json::json!({
            "env": { "NODE_ENV": "production", "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "128000", "BASH_DEFAULT_TIMEOUT_MS": "600000" },
            "args": ["--token", "${T}", "--no-auth", "--port", "1", "KEY=$KEY run --api-key \"$KEY\""],
            "headers": { "Authorization": "Bearer ${T}" },
        });
        assert_eq!(structured("settings.json", settings.to_string().as_bytes()), Some(settings));
    }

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
            (
                "settings.json",
                r#"{url: "https://r.example", env: {A: "SECRET-1"}, a: [{apiKey: "SECRET"}], /* SECRET */}"#,
            ),
            (
                "env",
                "GOPROXY=https://u:stell_abcdefghijklmn@a.example,https://u:SECRET@r.example\nA_KEY=${A:-SECRET}\nB=https://u:SECRET@${H}",
            ),
            ("settings.xml", "<url>https://r.example/SECRET0123456789/</url>"),
            (
                "settings.json",
                r#"{url: "https://r.example/SECRET-01234567-0123-0123-0123-0123456789ab", allow: ["Bash(PGPASSWORD=SECRET psql:*)"],
                    args: ["--password", "SECRET", "Server=db;Password=SECRET", "a --token SECRET", "Authorization: Bearer SECRET"]}"#,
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
            let as_json = || written(name, &structured(name, text.as_bytes()).unwrap());
            let clean =
                String::from_utf8(if name.ends_with(".json") { as_json() } else { filtered(name, text.as_bytes()) })
                    .unwrap();
            assert!(clean.contains("https://r.example") && !clean.contains("SECRET"), "{name}: {clean}");
        }
    }
}
