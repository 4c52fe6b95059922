//! Swaps placeholders for secrets, and keeps other people's keys away from the same hosts.
//!
//! An injected instruction can bring its own key and upload to its author's account on a host that the user allowed.
//! So where stell holds the key, or could, no other credential passes.

use std::io;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderName, HeaderValue, request::Parts};
use percent_encoding::percent_decode_str;
use ring::rand::{SecureRandom, SystemRandom};
use secrecy::{ExposeSecret, SecretString};
use stell_policy::{HostRule, Permit, Refusal, Target};

pub const PLACEHOLDER_PREFIX: &str = "stell_";
const SHORTEST_PLACEHOLDER: usize = 20;
/// In Basic form, a part this long that is no e-mail address is taken for a second key.
const SHORTEST_KEY: usize = 24;

/// Header and parameter names end in one of these, punctuation and case aside, when they carry a credential.
const CREDENTIAL_ENDINGS: [&str; 15] = [
    "accesskey",
    "accesstoken",
    "apikey",
    "apitoken",
    "auth",
    "authkey",
    "authorization",
    "authtoken",
    "cookie",
    "jobtoken",
    "oauthtoken",
    "password",
    "privatetoken",
    "secret",
    "subscriptionkey",
];

/// One secret, and where it may go.
#[derive(Clone)]
pub struct Binding {
    pub variable: String,
    /// As long as the secret where possible, so that scrubbing keeps a reply's length.
    pub placeholder: String,
    /// Whether it is swapped only in a plain GET or HEAD.
    pub only_reads: bool,
    pub(crate) secret: SecretString,
    hosts: Vec<HostRule>,
    header: HeaderName,
}

impl Binding {
    pub fn new(variable: &str, secret: &str, hosts: Vec<HostRule>, header: &str) -> io::Result<Self> {
        // A key that was read from a file often brings its line end along.
        let secret = secret.trim();
        HeaderValue::from_str(secret)
            .map_err(|_| io::Error::other(format!("{variable} holds characters that no header can carry")))?;
        let mut random = vec![0; secret.len().max(SHORTEST_PLACEHOLDER) - PLACEHOLDER_PREFIX.len()];
        SystemRandom::new().fill(&mut random).map_err(|_| io::Error::other("the system has no randomness"))?;
        let letters = random.iter().map(|byte| char::from(b'a' + byte % 26));
        let (placeholder, header) =
            (PLACEHOLDER_PREFIX.chars().chain(letters).collect(), header.parse().map_err(io::Error::other)?);
        Ok(Self { variable: variable.to_owned(), placeholder, only_reads: false, secret: secret.into(), hosts, header })
    }

    /// The same secret and placeholder, for other hosts or another header.
    pub fn also_for(&self, hosts: Vec<HostRule>, header: &str) -> io::Result<Self> {
        Ok(Self { only_reads: false, hosts, header: header.parse().map_err(io::Error::other)?, ..self.clone() })
    }

    pub fn holds(&self, secret: &str) -> bool {
        self.secret.expose_secret() == secret.trim()
    }

    pub fn header(&self) -> &str {
        self.header.as_str()
    }

    pub fn hosts(&self) -> &[HostRule] {
        &self.hosts
    }

    /// `text` with the placeholder wherever it had the secret.
    pub fn conceal(&self, text: &str) -> String {
        let secret = self.secret.expose_secret();
        if secret.len() < crate::scrub::SHORTEST_SECRET {
            text.to_owned()
        } else {
            text.replace(secret, &self.placeholder)
        }
    }

    pub(crate) fn is_for(&self, target: &Target) -> bool {
        self.hosts.iter().any(|rule| rule.applies_to(target))
    }

    /// `value` with the secret in the placeholder's place, if it has one of the known forms.
    fn swapped(&self, value: &str) -> Option<String> {
        let (placeholder, secret) = (self.placeholder.as_str(), self.secret.expose_secret());
        match value.split_once(' ').map(|(scheme, rest)| (scheme, rest.trim_start())) {
            None if value == placeholder => Some(secret.to_owned()),
            Some((scheme, rest)) if rest == placeholder && scheme.len() < SHORTEST_KEY => {
                Some(format!("{scheme} {secret}"))
            }
            Some((scheme, encoded)) if scheme.eq_ignore_ascii_case("basic") => {
                let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
                let is_name = |part: &str| part.len() < SHORTEST_KEY || part.contains('@');
                let pair = match pair.split_once(':')? {
                    (user, password) if password == placeholder && is_name(user) => format!("{user}:{secret}"),
                    (user, password) if user == placeholder && is_name(password) => format!("{secret}:{password}"),
                    _ => return None,
                };
                Some(format!("{scheme} {}", BASE64_STANDARD.encode(pair)))
            }
            _ => None,
        }
    }
}

fn names_a_credential(name: &str) -> bool {
    let letters: String =
        name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect();
    matches!(letters.as_str(), "key" | "token") || CREDENTIAL_ENDINGS.iter().any(|ending| letters.ends_with(ending))
}

/// For a request to a host that has a credential or is a model service.
pub fn attach(
    bindings: &[Binding],
    permit: &Permit,
    is_tls: bool,
    only_reads: bool,
    request: &mut Parts,
) -> Result<(), Refusal> {
    let target = permit.target();
    let foreign = |place: String| {
        let remedy = "put the key in a variable on the host, and bind it with [[credential]] in the policy if it is no model key";
        Refusal::new(
            target.as_rule(),
            "credential.foreign",
            format!("{place} holds a credential that stell did not give out"),
            remedy,
        )
    };
    let is_ours = |value: &str| value.is_empty() || bindings.iter().any(|binding| binding.swapped(value).is_some());
    for pair in request.uri.query().unwrap_or_default().split(['&', ';']) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let name = percent_decode_str(name).decode_utf8_lossy();
        if names_a_credential(&name) && !is_ours(value) {
            return Err(foreign(format!("the parameter `{}`", name.chars().take(40).collect::<String>())));
        }
    }
    for (name, value) in request.headers.iter_mut() {
        let mut bound = bindings
            .iter()
            .filter(|binding| binding.header == name && binding.is_for(target) && (only_reads || !binding.only_reads))
            .peekable();
        if bound.peek().is_none() && !names_a_credential(name.as_str()) && !name.as_str().ends_with("-token") {
            continue;
        }
        let text = value.to_str().unwrap_or("unreadable");
        match bound.find_map(|binding| binding.swapped(text)).and_then(|swapped| HeaderValue::try_from(swapped).ok()) {
            Some(swapped) if is_tls => {
                *value = swapped;
                value.set_sensitive(true);
            }
            // A model on the host's own loopback gets the placeholder, which most of those accept.
            Some(_) if target.host.is_localhost() => {}
            Some(_) => {
                return Err(Refusal::new(
                    target.as_rule(),
                    "credential.tls",
                    "a credential is sent only over verified TLS",
                    "use https://",
                ));
            }
            None if is_ours(text) => {}
            None => return Err(foreign(format!("the header `{name}`"))),
        }
    }
    Ok(())
}
