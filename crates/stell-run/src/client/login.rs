//! Subscription logins.
//!
//! A refresh token works once. A copy that a run or stell spent would log the host out, so stell reads only the access
//! token, and when that runs out has the host's own client renew it.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use stell_policy::{Refusal, Service};

use super::Client;
use crate::Places;

/// In milliseconds. A token this close to its end could run out on the way.
const MARGIN: i64 = 10_000;
const TIME_TO_RENEW: Duration = Duration::from_secs(60);
const CHATGPT_CLAIMS: &str = "https://api.openai.com/auth";

pub enum Expiry {
    /// At this place in the file.
    Milliseconds(&'static str),
    /// The token is a JWT.
    InToken,
}

pub struct Subscription {
    pub service: &'static Service,
    /// Where the client keeps its login, and the access token's place in that JSON.
    pub file: &'static str,
    pub token: &'static str,
    pub expiry: Expiry,
    /// Arguments with which the client renews an expired login and calls no model.
    pub renewal: &'static [&'static str],
    /// Holds the placeholder.
    pub variable: &'static str,
    /// Keys that the client prefers to its login.
    pub gives_way_to: &'static [&'static str],
}

pub fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_str(fs::read_to_string(path).ok()?.trim_start_matches('\u{feff}')).ok()
}

fn claims_of(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

impl Subscription {
    /// The access token, and whether it is still good.
    pub fn read(&self, file: &Path) -> Option<(String, bool)> {
        let login = read_json(file)?;
        let token = login.pointer(self.token)?.as_str().filter(|token| !token.is_empty())?;
        let end = match self.expiry {
            Expiry::Milliseconds(pointer) => login.pointer(pointer).and_then(Value::as_i64),
            Expiry::InToken => claims_of(token).and_then(|claims| claims["exp"].as_i64()?.checked_mul(1000)),
        };
        Some((token.to_owned(), end.is_none_or(|end| end > stell_ledger::now() + MARGIN)))
    }

    /// What the gate calls before each request.
    pub fn source(
        &'static self,
        client: &'static Client,
        places: &Places,
        project: &Path,
    ) -> impl Fn() -> Result<String, Refusal> + use<> {
        let (file, state, project) = (client.on_host(places, self.file), places.state.clone(), project.to_owned());
        move || {
            let good = || self.read(&file).and_then(|(token, is_good)| is_good.then_some(token));
            let renewed = || {
                // One run renews, and the others find its work done.
                let _turn = stell_changes::lock_folder(&state).ok()?;
                good().or_else(|| self.renew(client.program, &project).and_then(|()| good()))
            };
            good().or_else(renewed).ok_or_else(|| {
                let reason = format!("the host's {} login has run out, and could not be renewed", client.program);
                Refusal::new(self.service.host, "credential.login", reason, client.how_to_log_in)
            })
        }
    }

    /// Outside the project, so that the client loads nothing that an agent wrote.
    fn renew(&self, program: &str, project: &Path) -> Option<()> {
        let folders: Vec<PathBuf> = stell_changes::program_folders(project).collect();
        let mut command = Command::new(folders.iter().map(|folder| folder.join(program)).find(|file| file.is_file())?);
        command.args(self.renewal).current_dir("/").env("PATH", std::env::join_paths(&folders).ok()?).process_group(0);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?;
        let began = Instant::now();
        while child.try_wait().ok()?.is_none() {
            if began.elapsed() > TIME_TO_RENEW {
                child.kill().ok()?;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Some(())
    }
}

impl Client {
    /// Codex takes its login from a file, so it gets one with placeholders. `placeholder_of` takes a variable.
    pub fn login_file<'a>(
        &self,
        places: &Places,
        placeholder_of: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<(&'static str, Value)> {
        let subscription = self.subscription.as_ref().filter(|_| self.program == "codex")?;
        let Some(token) = placeholder_of(subscription.variable) else {
            let key = placeholder_of("CODEX_API_KEY").or(placeholder_of("OPENAI_API_KEY"))?;
            return Some((subscription.file, json!({ "auth_mode": "apikey", "OPENAI_API_KEY": key })));
        };
        let tokens = read_json(&self.on_host(places, subscription.file))?["tokens"].take();
        let claims = tokens["id_token"].as_str().and_then(claims_of).unwrap_or_default();
        let kept = ["chatgpt_account_id", "chatgpt_plan_type", "chatgpt_user_id"]
            .map(|name| (name.to_owned(), claims[CHATGPT_CLAIMS][name].clone()));
        let part = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
        let unsigned = format!(
            "{}.{}.none",
            part(json!({ "alg": "none" })),
            part(json!({ CHATGPT_CLAIMS: Value::Object(kept.into_iter().collect()) }))
        );
        let tokens = json!({ "id_token": unsigned, "access_token": token, "refresh_token": "", "account_id": tokens["account_id"] });
        // With this date it never tries to renew.
        Some((
            subscription.file,
            json!({ "auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2200-01-01T00:00:00Z" }),
        ))
    }
}
