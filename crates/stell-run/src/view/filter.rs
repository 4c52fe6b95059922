//! Takes credentials out of settings files.

use std::{collections::BTreeSet, path::Path};

use bstr::ByteSlice;
use serde_json::Value;

use super::secrets::{gives_a_secret, has_token, is_stand_in, names_a_secret, with_clean_urls};

/// The host's proxy and certificates go too: inside, the gate stands for both.
const DROPPED: [&str; 12] =
    ["auth", "cafile", "cainfo", "cert", "credential", "header", "key", "otp", "pass", "proxy", "secret", "token"];

/// Words in the name of a variable that is taken to hold no secret.
const PLAIN_VARIABLES: [&str; 10] =
    ["CC", "CXX", "ENV", "LEVEL", "LOG", "MAX", "MODE", "MODEL", "RUSTFLAGS", "TIMEOUT"];

/// A hook or a server that loses one of these goes whole, since half a command could do something else.
const COMMAND_PARTS: [&str; 2] = ["args", "command"];

fn is_dropped(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let is_harmless = key == "goproxy" || key.ends_with(":registry") || key.contains("max") && key.ends_with("tokens");
    !is_harmless && (key == "ca" || key == "ca[]" || DROPPED.iter().any(|word| key.contains(word)))
}

/// The properties of a Maven profile that are plainly no secret: URLs, versions and switches.
fn plain_properties(text: &[u8]) -> Vec<u8> {
    let tags: Vec<&[u8]> = text.split_str("<").collect();
    let plain = tags.windows(2).filter_map(|pair| {
        let (name, value) =
            pair[0].split_once_str(">").filter(|(name, _)| pair[1].starts_with(&[b"/", *name].concat()))?;
        let is_version = value.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
        let is_plain = is_version
            || value.starts_with(b"http") && value.contains_str("://")
            || matches!(value, b"true" | b"false" | b"UTF-8");
        (is_plain && !is_dropped(&name.to_str_lossy()) && !names_a_secret(name))
            .then(|| [b"<", pair[0], b"</", name, b">"].concat())
    });
    [b"<properties>".to_vec(), plain.flatten().collect(), b"</properties>".to_vec()].concat()
}

/// Maven's. Its credentials are all in `servers`, `proxies` and the `properties` of profiles.
fn filtered_xml(text: &[u8]) -> Vec<u8> {
    let cut = |text: Vec<u8>, (open, close): (&str, &str)| {
        let mut parts = text.split_str(open);
        let mut kept = parts.next().unwrap_or_default().to_vec();
        for part in parts {
            let (inside, rest) =
                part.split_once_str(close).unwrap_or((b"", part.trim_start().strip_prefix(b"/>").unwrap_or_default()));
            if open == "<properties" {
                kept.extend(plain_properties(inside));
            }
            kept.extend(rest);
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

/// The dotted names of the settings that were dropped or changed.
pub type Lost = BTreeSet<String>;

/// Returns whether `value` may stay at `place`, a dotted name that ends with `key`.
fn filter_value(place: &str, key: &str, value: &mut Value, lost: &mut Lost) -> bool {
    let names_variables = ["env_key", "env_var", "env_http_headers"].iter().any(|end| key.ends_with(end));
    match value {
        _ if names_variables => true,
        Value::String(text) if is_stand_in(text.as_bytes()) => true,
        Value::String(text) => {
            let clean = with_clean_urls(text.as_bytes()).to_str_lossy().into_owned();
            lost.extend((clean != *text).then(|| place.to_owned()));
            *text = clean;
            let is_file = text.starts_with('/') && Path::new(text).exists();
            !is_dropped(key) && (is_file || !has_token(text.as_bytes()) && !gives_a_secret(text.as_bytes()))
        }
        Value::Array(items) => {
            let (before, mut is_announced) = (items.len(), false);
            items.retain_mut(|item| {
                let word = item.as_str().unwrap_or_default().as_bytes();
                let is_secret = is_announced && !word.starts_with(b"-") && !is_stand_in(word);
                is_announced = word.starts_with(b"-") && names_a_secret(word);
                !is_secret && filter_value(place, key, item, lost)
            });
            lost.extend((items.len() < before).then(|| place.to_owned()));
            items.len() == before || !COMMAND_PARTS.contains(&key)
        }
        Value::Object(members) => {
            // Under these, any name may hold a secret.
            let holds_anything = matches!(key, "env" | "environment" | "headers" | "http_headers" | "set");
            let mut is_whole = true;
            members.retain(|name, member| {
                let text = member.get("value").filter(|_| member.get("relative").is_none()).unwrap_or(member).as_str();
                let place = if place.is_empty() { name.clone() } else { format!("{place}.{name}") };
                let stays = (!holds_anything || text.is_none_or(|text| is_plain_variable(name, text)))
                    && filter_value(&place, name, member, lost);
                is_whole &= stays || !COMMAND_PARTS.contains(&name.as_str());
                lost.extend((!stays).then_some(place));
                stays
            });
            is_whole
        }
        _ => true,
    }
}

fn is_plain_variable(name: &str, value: &str) -> bool {
    let is_setting = name.split('_').any(|word| PLAIN_VARIABLES.contains(&word)) && !names_a_secret(name.as_bytes());
    value.starts_with('/') || value.len() < 6 || is_stand_in(value.as_bytes()) || is_setting
}

/// Reads TOML, or JSON with comments, and filters it. If `only` names keys, others are not taken.
pub fn structured(name: &str, text: &[u8], only: &[&str]) -> Option<(Value, Lost)> {
    let (text, mut lost) = (text.to_str().ok()?, Lost::new());
    let mut value: Value =
        if name.ends_with(".toml") { toml::from_str(text).ok()? } else { json5::from_str(text).ok()? };
    value.as_object_mut()?.retain(|key, _| only.is_empty() || only.contains(&key.as_str()));
    filter_value("", "", &mut value, &mut lost);
    Some((value, lost))
}

pub fn written(name: &str, value: &Value) -> Vec<u8> {
    if name.ends_with(".toml") { toml::to_string(value).unwrap_or_default() } else { format!("{value:#}") }.into()
}

/// A file that cannot be understood enters empty.
pub fn filtered(name: &str, text: &[u8]) -> Vec<u8> {
    match name.rsplit('.').next() {
        // UTF-16 would slip every key past the filter.
        _ if text.contains(&0) => Vec::new(),
        Some("toml") => structured(name, text, &[]).map(|(value, _)| written(name, &value)).unwrap_or_default(),
        Some("xml") => filtered_xml(text),
        _ => filtered_lines(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_no_secret_stays() {
        let lines = "@auth0:registry=https://u:${A}@artifactory01prod.example/\n//r.example/:_authToken='stell_abcdefghijklmnopqrstuvwxyzabcdefgh'\n";
        assert_eq!(filtered(".npmrc", lines.as_bytes()).as_bstr(), lines);
        let settings = serde_json::json!({
            "env": { "NODE_ENV": "production", "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "128000", "BASH_DEFAULT_TIMEOUT_MS": "600000" },
            "args": ["--token", "${T}", "--no-auth", "/data", "sort --key 2", "sorted(key=str)", "Bash(API_KEY=:*)", "KEY=$KEY run --api-key \"$KEY\""],
            "headers": { "Authorization": "Bearer ${T}" },
        });
        assert_eq!(structured("settings.json", settings.to_string().as_bytes(), &[]), Some((settings, Lost::new())));
        let maven = "<properties><a.url>https://r.example</a.url><release>17</release></properties>";
        assert_eq!(filtered("settings.xml", maven.as_bytes()).as_bstr(), maven);
    }

    #[test]
    fn a_server_that_loses_an_argument_goes_whole_and_is_named() {
        let text = br#"{servers: {a: {command: "a", args: ["--password", "x"]}, b: {command: "b"}}}"#;
        let (settings, lost) = structured("settings.json", text, &[]).unwrap();
        assert_eq!(settings, serde_json::json!({ "servers": { "b": { "command": "b" } } }));
        assert!(lost.contains("servers.a"));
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
            (
                "settings.xml",
                "<url>https://r.example/SECRET0123456789/</url><properties><login>SECRET</login></properties>",
            ),
            ("pip.conf", "index-url = https://SECRET:x-oauth-basic@r.example"),
            (
                "settings.json",
                r#"{url: "https://r.example/SECRET-01234567-0123-0123-0123-0123456789ab", allow: ["Bash(PGPASSWORD=SECRET psql:*)"],
                    other: ["--password", "SECRET", "Server=db;Password=SECRET", "a --token SECRET", "Authorization: Bearer SECRET"]}"#,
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
            let as_json = || written(name, &structured(name, text.as_bytes(), &[]).unwrap().0);
            let clean =
                String::from_utf8(if name.ends_with(".json") { as_json() } else { filtered(name, text.as_bytes()) })
                    .unwrap();
            assert!(clean.contains("https://r.example") && !clean.contains("SECRET"), "{name}: {clean}");
        }
    }
}
