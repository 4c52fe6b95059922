//! What a run can reach through the gate, and with which of the user's secrets.

use std::{
    env,
    ffi::{OsStr, OsString},
};

use http::Uri;
use stell_changes::Project;
use stell_gate::{Binding, Login};
use stell_policy::{Host, HostRule, Network, Policy, SERVICES, Service, Target};

use crate::{Error, Places, Result, client::Client, error::Doing, grants::LiveNetwork, registries};

/// Never passed as they are, even when the policy names them.
const OTHER_SECRETS: [&str; 3] = ["COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"];
const AUTHORIZATION: &str = "authorization";

/// Gives a key or a base URL, by the name of its variable.
type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Access {
    pub network: LiveNetwork,
    /// One without a variable stands in a settings file.
    pub bindings: Vec<Binding>,
    pub login: Option<Login>,
    /// Base URLs of the model services that are open.
    pub variables: Vec<(&'static str, String)>,
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Where the user's clients look for a service: a gateway's address and path if they have named one.
fn address_of(service: &Service, value_of: Lookup) -> Result<Option<(Target, String)>> {
    let usual = (!service.host.is_empty()).then(|| format!("https://{}{}", service.host, service.base_url_path));
    let Some(url) = value_of(service.base_url_variable).or(usual) else { return Ok(None) };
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
    Ok(Some((Target { host, port }, url.path().trim_end_matches('/').to_owned())))
}

impl Access {
    pub fn new(
        places: &Places,
        project: &Project,
        policy: &Policy,
        client: Option<&'static Client>,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let network = LiveNetwork::new(Network::new(policy), places, project);
        let mut access = Self { network, bindings: Vec::new(), login: None, variables: Vec::new() };
        for credential in &policy.values.credential {
            let (name, header) =
                (credential.env.as_str(), credential.header.as_ref().map_or(AUTHORIZATION, |header| header.as_str()));
            match variable(name) {
                Some(secret) => _ = access.bind(name, &secret, credential.hosts.clone(), header)?,
                None => notes.push(format!("{name} is not set, so its [[credential]] entry has no effect")),
            }
        }
        let key = &|name: &str| client.map_or_else(|| variable(name), |client| client.value_of(places, name));
        if let Some(client) = client {
            access.open_for(client, places, project, key, notes)?;
        }
        for service in SERVICES.into_iter().filter(|service| !service.host.is_empty()) {
            // A variable that this run's client does not read cannot stop the run.
            if let Ok(Some(address)) = address_of(service, key) {
                access.place(service, address, false, key, notes)?;
            }
        }
        // These go with GET and HEAD alone, even if the host is opened further later, so that they cannot publish.
        let network = access.network.now();
        if network.has_read_only_hosts() {
            for token in registries::tokens(places).into_iter().filter(|token| network.is_read_only(&token.target)) {
                access
                    .bind(
                        token.variable.as_deref().unwrap_or_default(),
                        &token.secret,
                        vec![HostRule::from(&token.target)],
                        AUTHORIZATION,
                    )?
                    .only_reads = true;
            }
        }
        let known_secrets =
            SERVICES.iter().flat_map(|service| service.keys).map(|(name, _)| *name).chain(OTHER_SECRETS);
        for name in known_secrets.filter(|name| policy.values.env.pass.iter().any(|passed| passed.as_str() == *name)) {
            if let Some(secret) = variable(name).filter(|_| access.placeholder_of(name).is_none()) {
                access.bind(name, &secret, Vec::new(), AUTHORIZATION)?;
                notes.push(format!(
                    "{name} is a credential, so the run gets a placeholder; [[credential]] says where it may go"
                ));
            }
        }
        Ok(access)
    }

    fn open_for(
        &mut self,
        client: &'static Client,
        places: &Places,
        project: &Project,
        key: Lookup,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let subscription =
            client.subscription.as_ref().filter(|login| login.gives_way_to.iter().all(|name| key(name).is_none()));
        if let Some((login, (token, _))) =
            subscription.and_then(|login| Some((login, login.read(&client.on_host(places, login.file))?)))
            && let Some(address) = address_of(login.service, key)?
        {
            self.bind(login.variable, &token, vec![HostRule::from(&address.0)], AUTHORIZATION)?;
            let placeholder = self.placeholder_of(login.variable).unwrap_or_default().to_owned();
            self.login = Some(Login { placeholder, current: Box::new(login.source(client, places, &project.root)) });
            return self.place(login.service, address, true, key, notes);
        }
        let is_set_up = |service: &&&Service| {
            key(service.base_url_variable).is_some() || service.keys.iter().any(|(name, _)| key(name).is_some())
        };
        let services = client.chosen_services();
        let mut open: Vec<&&Service> = services.iter().filter(is_set_up).collect();
        if open.is_empty() {
            notes.push(format!("{} has no key: {}", client.program, client.how_to_log_in));
            open.extend(services.first());
        }
        for service in open {
            address_of(service, key)?.map_or(Ok(()), |address| self.place(service, address, true, key, notes))?;
        }
        Ok(())
    }

    /// Tells the network where a service is, and binds its keys if it can be reached.
    fn place(
        &mut self,
        service: &'static Service,
        (target, path): (Target, String),
        is_open: bool,
        key: Lookup,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        self.network.base.place_service(service, target.clone(), path, is_open);
        self.network.forget();
        if self.network.now().reach(&target).is_err() {
            return Ok(());
        }
        let url = key(service.base_url_variable);
        for (name, header) in service.keys {
            // Where the policy binds a key, that is all of where it goes.
            if let Some(secret) = key(name).filter(|_| self.placeholder_of(name).is_none()) {
                self.bind(name, &secret, vec![HostRule::from(&target)], header)?;
                let is_plain = url.as_ref().is_some_and(|url| url.starts_with("http:"));
                notes.extend(
                    is_plain.then(|| format!("{} has no TLS, so {name} is not sent there", service.base_url_variable)),
                );
            }
        }
        self.variables.extend(url.map(|url| (service.base_url_variable, url)));
        Ok(())
    }

    pub fn placeholder_of(&self, name: &str) -> Option<&str> {
        self.bindings.iter().find(|binding| binding.variable == name).map(|binding| binding.placeholder.as_str())
    }

    /// One secret has one placeholder, however often it is bound.
    fn bind(&mut self, name: &str, secret: &str, hosts: Vec<HostRule>, header: &str) -> Result<&mut Binding> {
        let binding = match self.bindings.iter().find(|binding| binding.holds(secret)) {
            Some(earlier) => earlier.also_for(hosts, header),
            None => Binding::new(name, secret, hosts, header),
        };
        let mut binding = binding.doing("hold a credential")?;
        name.clone_into(&mut binding.variable);
        Ok(self.bindings.push_mut(binding))
    }

    pub fn conceal_word(&self, word: &OsStr) -> OsString {
        word.to_str().map_or_else(|| word.to_owned(), |text| self.conceal(text).into())
    }

    /// `text` with no secret that stell holds.
    pub fn conceal(&self, text: &str) -> String {
        self.bindings.iter().fold(text.to_owned(), |text, binding| binding.conceal(&text))
    }
}
