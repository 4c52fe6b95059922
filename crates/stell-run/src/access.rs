//! What a run can reach through the gate, and with which of the user's secrets.

use std::{
    env,
    ffi::{OsStr, OsString},
};

use http::Uri;
use stell_gate::Binding;
use stell_policy::{Host, HostRule, Network, Policy, SERVICES, Service, Target};

use crate::{Error, Result, client::Client, error::Doing};

/// Never passed as they are, even when the policy names them.
const OTHER_SECRETS: [&str; 2] = ["GH_TOKEN", "GITHUB_TOKEN"];

pub struct Access {
    pub network: Network,
    pub bindings: Vec<Binding>,
    /// Base URLs of the model services that are open.
    pub variables: Vec<(&'static str, String)>,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Where the user's clients look for a service: a gateway's address and path if they have named one.
fn address_of(service: &Service) -> Result<(Target, String)> {
    let url = variable(service.base_url_variable)
        .unwrap_or_else(|| format!("https://{}{}", service.host, service.base_url_path));
    let unusable =
        |why: &dyn std::fmt::Display| Error::Refused(format!("cannot use {}: {why}", service.base_url_variable));
    let url: Uri = url.trim().parse().map_err(|error| unusable(&error))?;
    let (Some(authority), Some(scheme @ ("http" | "https"))) = (url.authority(), url.scheme_str()) else {
        return Err(unusable(&"it must begin with https:// or http://"));
    };
    if authority.as_str().contains('@') {
        return Err(unusable(&"it holds a credential; move that to the key's variable"));
    }
    let host = Host::from_url(authority.host()).map_err(|error| unusable(&error))?;
    let port = authority.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    Ok((Target { host, port }, url.path().trim_end_matches('/').to_owned()))
}

impl Access {
    pub fn new(policy: &Policy, client: Option<&Client>, notes: &mut Vec<String>) -> Result<Self> {
        let mut access = Self { network: Network::new(policy), bindings: Vec::new(), variables: Vec::new() };
        for credential in &policy.values.credential {
            let name = credential.env.as_str();
            let header = credential.header.as_ref().map_or("authorization", |header| header.as_str());
            if !access.bind(name, credential.hosts.clone(), header)? {
                notes.push(format!("{name} is not set, so its [[credential]] entry has no effect"));
            }
        }
        for service in &SERVICES {
            let client = client.filter(|client| client.api == service.api);
            let (target, path) = match address_of(service) {
                Err(_) if client.is_none() => continue,
                address => address?,
            };
            access.network.place_service(service, target.clone(), path, client.is_some());
            if access.network.reach(&target).is_ok() {
                access
                    .variables
                    .extend(variable(service.base_url_variable).map(|url| (service.base_url_variable, url)));
                let mut has_key = false;
                for (name, header) in service.keys {
                    // Where the policy binds a key, that is all of where it goes.
                    has_key |= access.is_bound(name) || access.bind(name, vec![HostRule::from(&target)], header)?;
                }
                if has_key && variable(service.base_url_variable).is_some_and(|url| url.starts_with("http:")) {
                    notes.push(format!("{} has no TLS, so the key is not sent there", service.base_url_variable));
                }
                notes.extend(
                    client
                        .filter(|_| !has_key)
                        .map(|client| format!("{} has no key: {}", client.program, client.how_to_log_in)),
                );
            }
        }
        let known_secrets =
            SERVICES.iter().flat_map(|service| service.keys).map(|(name, _)| *name).chain(OTHER_SECRETS);
        for name in known_secrets.filter(|name| policy.values.env.pass.iter().any(|passed| passed.as_str() == *name)) {
            if !access.is_bound(name) && access.bind(name, Vec::new(), "authorization")? {
                notes.push(format!(
                    "{name} is a credential, so the run gets a placeholder; [[credential]] says where it may go"
                ));
            }
        }
        Ok(access)
    }

    fn is_bound(&self, name: &str) -> bool {
        self.bindings.iter().any(|binding| binding.variable == name)
    }

    /// Returns whether the user has this secret.
    fn bind(&mut self, name: &str, hosts: Vec<HostRule>, header: &str) -> Result<bool> {
        let Some(secret) = variable(name) else { return Ok(false) };
        let binding = match self.bindings.iter().find(|binding| binding.variable == name) {
            Some(earlier) => earlier.also_for(hosts, header),
            None => Binding::new(name, &secret, hosts, header),
        };
        self.bindings.push(binding.doing("hold a credential")?);
        Ok(true)
    }

    pub fn conceal_word(&self, word: &OsStr) -> OsString {
        word.to_str().map_or_else(|| word.to_owned(), |text| self.conceal(text).into())
    }

    /// `text` with no secret that stell holds.
    pub fn conceal(&self, text: &str) -> String {
        self.bindings.iter().fold(text.to_owned(), |text, binding| binding.conceal(&text))
    }
}
