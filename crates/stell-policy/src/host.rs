//! Host names and the patterns that grant them, checked once so that the rest compares plain strings.

use std::{fmt, net::IpAddr, str::FromStr, sync::Arc};

use crate::{Invalid, written_as_text};

/// A DNS name in lower case, without a final dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(Arc<str>);

impl Host {
    pub fn localhost() -> Self {
        Self("localhost".into())
    }

    pub fn is_localhost(&self) -> bool {
        &*self.0 == "localhost"
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Reads the host of a URL or a `Host` header, where loopback has several spellings.
    pub fn from_url(text: &str) -> Result<Self, Invalid> {
        match text.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) if address.is_loopback() => Ok(Self::localhost()),
            _ => text.parse(),
        }
    }

    fn is_below(&self, domain: &str) -> bool {
        self.0.strip_suffix(domain).is_some_and(|front| front.ends_with('.'))
    }

    pub(crate) fn is_within(&self, domain: &str) -> bool {
        &*self.0 == domain || self.is_below(domain)
    }
}

impl FromStr for Host {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len()) && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err(Invalid(format!("`{}` is not a host name such as api.example.com", text.escape_debug())));
        }
        // Resolvers read 127.1 and 0x7f000001 as addresses too.
        let last = name.rsplit('.').next().unwrap_or_default();
        if last.bytes().all(|b| b.is_ascii_digit()) || last.starts_with("0x") {
            return Err(Invalid(format!(
                "`{text}` is an address; allow a name and point it there with [network.connect_to], or use \
                 network.host_ports for this machine"
            )));
        }
        Ok(Self(name.into()))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), Invalid> {
    if text.contains('/') {
        return Err(Invalid(format!("`{text}` looks like a URL; write the host alone, as in api.example.com")));
    }
    let Some((name, port)) = text.rsplit_once(':') else { return Ok((text, None)) };
    match port.parse() {
        Ok(port @ 1..) => Ok((name, Some(port))),
        _ => Err(Invalid(format!("`{port}` in `{text}` is not a port from 1 to 65535"))),
    }
}

/// Where a connection is headed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    pub fn is_web_port(&self) -> bool {
        matches!(self.port, 80 | 443)
    }

    /// The shortest rule that grants this target.
    pub fn as_rule(&self) -> String {
        if self.is_web_port() { self.host.to_string() } else { self.to_string() }
    }
}

impl FromStr for Target {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, port) = split_port(text)?;
        let port = port.ok_or_else(|| Invalid(format!("`{text}` needs a port, as in {name}:443")))?;
        Ok(Self { host: name.parse()?, port })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Names {
    Every,
    Below(Host),
    Only(Host),
}

/// `example.com`, `*.example.com` or `*`, with an optional port. Without one it covers 80 and 443.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRule {
    names: Names,
    port: Option<u16>,
}

impl HostRule {
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    pub fn covers_every_name(&self) -> bool {
        self.names == Names::Every
    }

    pub fn covers_name(&self, host: &Host) -> bool {
        match &self.names {
            Names::Every => !host.is_localhost(),
            Names::Below(domain) => host.is_below(domain.as_str()),
            Names::Only(name) => host == name,
        }
    }

    pub fn covers(&self, target: &Target) -> bool {
        self.covers_name(&target.host) && self.port.map_or(target.is_web_port(), |port| port == target.port)
    }

    /// Like [`Self::covers`], for lists that describe a host instead of granting it: no port means every port.
    pub fn applies_to(&self, target: &Target) -> bool {
        self.covers_name(&target.host) && self.port.is_none_or(|port| port == target.port)
    }

    /// Whether any name in `domain` is covered.
    pub(crate) fn reaches_into(&self, domain: &str) -> bool {
        match &self.names {
            Names::Every => true,
            Names::Below(parent) => parent.is_within(domain) || Host(domain.into()).is_below(parent.as_str()),
            Names::Only(name) => name.is_within(domain),
        }
    }
}

impl From<&Target> for HostRule {
    fn from(target: &Target) -> Self {
        Self { names: Names::Only(target.host.clone()), port: Some(target.port) }
    }
}

impl FromStr for HostRule {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, port) = split_port(text.trim())?;
        let names = match name.strip_prefix("*.") {
            Some(domain) => Names::Below(domain.parse()?),
            None if name == "*" => Names::Every,
            None => Names::Only(Host::from_url(name)?),
        };
        if names == Names::Only(Host::localhost()) {
            return Err(Invalid(format!("`{text}` is this machine; list its port in network.host_ports instead")));
        }
        Ok(Self { names, port })
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.names {
            Names::Every => formatter.write_str("*")?,
            Names::Below(domain) => write!(formatter, "*.{domain}")?,
            Names::Only(name) => name.fmt(formatter)?,
        }
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

/// One more call on a model service, as in `POST api.anthropic.com/v1/files`. A final `*` matches any rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    method: String,
    host: Host,
    path: String,
}

impl Endpoint {
    pub(crate) fn covers(&self, method: &str, host: &Host, path: &str) -> bool {
        let path_matches = self.path.strip_suffix('*').map_or(path == self.path, |front| path.starts_with(front));
        self.method == method && self.host == *host && path_matches
    }
}

impl FromStr for Endpoint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid(format!("`{text}` is not an endpoint such as \"POST api.anthropic.com/v1/files\""));
        let (method, rest) = text.trim().split_once(' ').ok_or_else(invalid)?;
        let (host, path) = rest.trim_start().split_once('/').ok_or_else(invalid)?;
        let host = host.parse().map_err(|_| invalid())?;
        Ok(Self { method: method.to_ascii_uppercase(), host, path: format!("/{path}") })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}{}", self.method, self.host, self.path)
    }
}

written_as_text!(Target);
written_as_text!(HostRule);
written_as_text!(Endpoint);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_cover_exactly_what_they_name() {
        let cases = [
            ("example.com", "EXAMPLE.com.:443", true),
            ("example.com", "example.com:80", true),
            ("example.com", "example.com:22", false),
            ("example.com", "www.example.com:443", false),
            ("example.com:5432", "example.com:443", false),
            ("*.example.com", "a.b.example.com:443", true),
            ("*.example.com", "example.com:443", false),
            ("*.example.com", "badexample.com:443", false),
            ("*", "example.org:443", true),
            ("*", "localhost:443", false),
        ];
        for (rule, target, covered) in cases {
            assert_eq!(rule.parse::<HostRule>().unwrap().covers(&target.parse().unwrap()), covered, "{rule} {target}");
        }
    }

    #[test]
    fn a_mistaken_rule_says_what_to_write() {
        let cases = [
            ("https://example.com/", "looks like a URL"),
            ("localhost:5432", "host_ports"),
            ("127.0.0.1:5432", "host_ports"),
            ("192.0.2.1", "connect_to"),
            ("0x7f000001", "connect_to"),
            ("example.com:0", "not a port"),
            ("a*.example.com", "not a host name"),
            ("", "not a host name"),
        ];
        for (rule, hint) in cases {
            let error = rule.parse::<HostRule>().unwrap_err().to_string();
            assert!(error.contains(hint), "{rule}: {error}");
        }
    }
}
