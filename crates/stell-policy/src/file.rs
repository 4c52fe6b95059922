//! One policy file, as written.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    num::NonZero,
    path::{Path, PathBuf},
    str::FromStr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};

use crate::{Endpoint, HeaderName, HostRule, Invalid, SERVICES, Size, Target, Tokens, VariableName};

const LARGEST_FILE: u64 = 8 << 20;
const GITHUB_DOMAINS: [&str; 3] = ["github.com", "githubusercontent.com", "githubcopilot.com"];

macro_rules! table {
    ($(#[$about:meta])* $name:ident { $($(#[$field_about:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[$field_about])* pub $field: $kind,)* }
    };
}

table! {
    /// What a run may see, reach and use.
    PolicyFile {
        /// What a run may do on GitHub.
        mode: Option<Mode>,
        files: Files,
        env: Env,
        network: NetworkTable,
        /// Secrets that the gate adds to requests; the run sees a placeholder.
        credential: Vec<Credential>,
        github: Github,
        guard: Guard,
        limits: Limits,
        budget: Budget,
    }
}

table! {
    Files {
        /// More to see, read-only. A relative path is inside the project.
        read: Vec<String>,
        /// Paths of the project to leave out, written as in .gitignore.
        hide: Vec<String>,
    }
}

table! {
    Env {
        /// Variables to pass into the run.
        pass: Vec<VariableName>,
    }
}

table! {
    NetworkTable {
        /// Hosts open to every request. Without a port: 80 and 443.
        allow: Vec<HostRule>,
        /// Hosts open to GET and HEAD.
        read: Vec<HostRule>,
        /// Hosts that are allowed and not decrypted.
        #[serde(deserialize_with = "tunnel_rules")]
        tunnel: Vec<HostRule>,
        /// Hosts that stay closed whatever else allows them.
        deny: Vec<HostRule>,
        /// Allowed hosts that may resolve to a private, loopback or link-local address.
        private: Vec<HostRule>,
        /// Ports of this machine's loopback.
        host_ports: Vec<NonZero<u16>>,
        /// Calls on a model service beyond inference, as in "POST api.anthropic.com/v1/files".
        endpoints: Vec<Endpoint>,
        /// What a model provider may do for the run, as in "web_search".
        provider_tools: Vec<String>,
        /// "name:port" = "address:port". The name and its checks stay; the address changes.
        #[serde(deserialize_with = "redirections")]
        connect_to: BTreeMap<Target, String>,
    }
}

table! {
    Github {
        /// Repositories that a run may use, as in "acme/widget".
        repos: Vec<String>,
        /// Refs that a run may create and move.
        branches: Vec<String>,
    }
}

table! {
    Guard {
        profile: Option<Profile>,
        /// Programs that the command guard lets pass.
        allow: Vec<String>,
        /// Programs that the command guard stops.
        deny: Vec<String>,
    }
}

table! {
    Limits {
        /// Memory for all of the run's processes together.
        memory: Option<Size>,
        /// Processors' worth of time.
        #[serde(deserialize_with = "processors")]
        cpus: Option<f64>,
        /// Processes and threads at one time.
        processes: Option<NonZero<u64>>,
        /// What the run may write to its copy, HOME and /tmp.
        disk: Option<Size>,
        /// The largest single file.
        file_size: Option<Size>,
        /// Open files for each process.
        open_files: Option<NonZero<u64>>,
    }
}

table! {
    Budget {
        /// Tokens over a rolling seven days.
        tokens: Option<Tokens>,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    /// The variable that holds the secret on the host, and the placeholder in the run.
    pub env: VariableName,
    /// The only hosts that receive the secret.
    #[serde(deserialize_with = "credential_hosts")]
    pub hosts: Vec<HostRule>,
    /// The header that carries it; Authorization unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<HeaderName>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Advisory,
    Issues,
    Prs,
    Merge,
}

impl FromStr for Mode {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        serde_json::from_value(text.to_ascii_lowercase().into()).map_err(|error| Invalid(error.to_string()))
    }
}

/// Strictest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    Strict,
    Standard,
    Minimal,
}

fn tunnel_rules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<HostRule>, D::Error> {
    let rules = Vec::<HostRule>::deserialize(deserializer)?;
    for domain in
        GITHUB_DOMAINS.into_iter().chain(SERVICES.iter().map(|service| service.host).filter(|host| !host.is_empty()))
    {
        if let Some(rule) = rules.iter().find(|rule| rule.reaches_into(domain)) {
            let problem = format!("`{rule}` cannot be a tunnel: the gate must read what goes to {domain}");
            return Err(D::Error::custom(format!("{problem}; list it under `allow` instead")));
        }
    }
    Ok(rules)
}

fn credential_hosts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<HostRule>, D::Error> {
    let rules = Vec::<HostRule>::deserialize(deserializer)?;
    if rules.is_empty() || rules.iter().any(HostRule::covers_every_name) {
        return Err(D::Error::custom("name the hosts that may receive this secret; `*` would give it to anyone"));
    }
    Ok(rules)
}

fn redirections<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Target, String>, D::Error> {
    let map = BTreeMap::<Target, String>::deserialize(deserializer)?;
    let has_port =
        |to: &str| to.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    match map.values().find(|to| !has_port(to)) {
        Some(to) => Err(D::Error::custom(format!("`{to}` is not an address and port such as 127.0.0.1:8443"))),
        None => Ok(map),
    }
}

fn processors<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    let count = f64::deserialize(deserializer)?;
    (0.01..=65_536.0)
        .contains(&count)
        .then_some(Some(count))
        .ok_or_else(|| D::Error::custom("cpus must be at least 0.01"))
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read the policy {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{}:{line}:{column}: {problem}\n  {line} | {excerpt}", path.display())]
    Invalid { path: PathBuf, line: usize, column: usize, problem: String, excerpt: String },
}

/// Returns `None` where there is no such file.
pub fn read_policy_text(path: &Path) -> Result<Option<String>, FileError> {
    let read = || {
        let mut bytes = Vec::new();
        fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(io::Error::other("it is larger than 8 MiB"));
        }
        String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
    };
    match read() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|source| FileError::Unreadable { path: path.to_owned(), source }),
    }
}

impl PolicyFile {
    pub fn parse(text: &str, path: &Path) -> Result<Self, FileError> {
        toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.split('\n').count();
            FileError::Invalid {
                path: path.to_owned(),
                line,
                column: before.chars().rev().take_while(|&c| c != '\n').count() + 1,
                problem: suggest_nearest(error.message()).unwrap_or_else(|| error.message().to_owned()),
                excerpt: text.lines().nth(line - 1).unwrap_or_default().chars().take(200).collect(),
            }
        })
    }
}

/// Rewrites serde's "unknown field `x`, expected one of `a`, `b`".
fn suggest_nearest(message: &str) -> Option<String> {
    let kind = if message.starts_with("unknown field") {
        "key"
    } else {
        message.starts_with("unknown variant").then_some("value")?
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    let written: String = quoted.next()?.chars().take(100).collect();
    let known: Vec<&str> = quoted.collect();
    let likeness = |name: &str| strsim::jaro_winkler(&written.to_lowercase(), name);
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    Some(format!("unknown {kind} `{written}`; did you mean `{nearest}`? (known here: {})", known.join(", ")))
}

/// The JSON Schema of a policy file.
pub fn schema() -> serde_json::Value {
    schemars::schema_for!(PolicyFile).to_value()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(text: &str) -> String {
        PolicyFile::parse(text, Path::new("p.toml")).unwrap_err().to_string()
    }

    #[test]
    fn an_unknown_key_points_at_its_line_and_suggests_the_nearest() {
        let message = problem("\n[network]\nalow = []\n");
        assert!(message.starts_with("p.toml:3:1: unknown key `alow`; did you mean `allow`?"), "{message}");
        assert!(problem("[Network]").contains("did you mean `network`"));
        assert!(problem("mode = \"PRs\"").contains("did you mean `prs`"));
    }

    #[test]
    fn a_byte_order_mark_and_crlf_read_like_a_clean_file() {
        let file = PolicyFile::parse("\u{feff}[network]\r\n\r\nallow = [\"A.example\"]\r\n", Path::new("p")).unwrap();
        assert_eq!(file.network.allow, ["a.example".parse().unwrap()]);
    }

    #[test]
    fn github_and_model_hosts_cannot_be_tunnels() {
        for rule in ["api.anthropic.com", "*.anthropic.com", "github.com", "api.github.com:443", "*.com", "*"] {
            assert!(problem(&format!("network.tunnel = [\"{rule}\"]")).contains("cannot be a tunnel"), "{rule}");
        }
        assert!(PolicyFile::parse("network.tunnel = [\"*.example.com\"]", Path::new("p")).is_ok());
    }

    #[test]
    fn values_that_make_no_sense_are_named() {
        assert!(problem("[[credential]]\nenv = \"K\"\nhosts = [\"*\"]").contains("anyone"));
        assert!(problem("limits.memory = \"lots\"").contains("not a size"));
        assert!(problem("limits.cpus = 0").contains("at least"));
        assert!(problem("[network.connect_to]\n\"a.example:443\" = \"nowhere\"").contains("address and port"));
    }
}
