//! The tokens for private registries that the user's own settings hold.

use std::{env, fs, path::PathBuf};

use http::Uri;
use stell_policy::{Host, Target};

use crate::{
    Places,
    environment::REGISTRY_URLS,
    view::{SETTINGS_IN_HOME, secret_of},
};

pub struct Token {
    pub target: Target,
    pub secret: String,
    /// The variable from which the tool reads it. Without one, the placeholder takes its place in the settings.
    pub variable: Option<String>,
}

pub fn target_of(url: &str) -> Option<Target> {
    let url: Uri = url.trim().trim_start_matches("sparse+").parse().ok()?;
    let port = url.port_u16().or(match url.scheme_str()? {
        "https" => Some(443),
        "http" => Some(80),
        _ => None,
    })?;
    Some(Target { host: Host::from_url(url.host()?).ok()?, port })
}

/// Every http and https URL in `text`.
pub fn urls_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|character: char| character.is_whitespace() || "\"'`<>(),|[]".contains(character));
    words.filter_map(|word| word.get(word.find("https://").or_else(|| word.find("http://"))?..))
}

pub fn cargo_home(places: &Places) -> PathBuf {
    env::var_os("CARGO_HOME").map_or_else(|| places.home.join(".cargo"), Into::into)
}

pub fn tokens(places: &Places) -> Vec<Token> {
    let mut tokens = Vec::new();
    let files = SETTINGS_IN_HOME.iter().filter_map(|name| fs::read_to_string(places.home.join(name)).ok());
    for text in files.chain(REGISTRY_URLS.iter().filter_map(|name| env::var(name).ok())) {
        for line in
            text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']))
        {
            tokens.extend(npm_token(line).into_iter().chain(urls_in(line).filter_map(url_password)));
        }
    }
    let table = |name| fs::read_to_string(cargo_home(places).join(name)).ok()?.parse::<toml::Table>().ok();
    let (config, credentials) =
        (table("config.toml").unwrap_or_default(), table("credentials.toml").unwrap_or_default());
    for (name, registry) in config.get("registries").and_then(toml::Value::as_table).into_iter().flatten() {
        let token = || {
            let stored = credentials.get("registries").and_then(|all| all.get(name)).unwrap_or(registry);
            let secret = stored.get("token")?.as_str()?.to_owned();
            let variable = format!("CARGO_REGISTRIES_{}_TOKEN", name.to_uppercase().replace('-', "_"));
            Some(Token { target: target_of(registry.get("index")?.as_str()?)?, secret, variable: Some(variable) })
        };
        tokens.extend(token());
    }
    tokens
}

/// `//host/path/:_authToken=TOKEN` or `:_auth=`, or `=${VARIABLE}`.
fn npm_token(line: &str) -> Option<Token> {
    let (key, value) = line.split_once('=')?;
    let (place, _) = key.trim().rsplit_once(':').filter(|(_, name)| matches!(*name, "_authToken" | "_auth"))?;
    let target = target_of(&format!("https:{place}"))?;
    let value = match value.trim().strip_prefix(['"', '\'']) {
        Some(quoted) => quoted.split(['"', '\'']).next()?,
        None => value.split([';', '#']).next()?.trim(),
    };
    match value.strip_prefix("${").and_then(|name| name.strip_suffix('}')) {
        Some(name) => Some(Token { target, secret: env::var(name).ok()?, variable: Some(name.to_owned()) }),
        None => Some(Token { target, secret: value.to_owned(), variable: None }),
    }
}

/// A password with an escape in it is written one way and sent another, so it is left out.
fn url_password(url: &str) -> Option<Token> {
    let (login, _) = url.split_once("://")?.1.split('/').next()?.rsplit_once('@')?;
    let secret = secret_of(login);
    (!secret.is_empty() && !secret.contains(['%', '$'])).then_some(Token {
        target: target_of(url)?,
        secret: secret.to_owned(),
        variable: None,
    })
}
