//! Decides connections and requests.
//!
//! A decision is a value: the gate resolves a name, connects and adds a credential only with a [`Permit`], and only
//! this module makes one.

use std::{collections::BTreeSet, net::IpAddr};

use crate::{HostRule, Policy, Refusal, SERVICES, Service, Target, file::NetworkTable, is_public};

/// How the gate treats a connection before it has seen a request.
#[derive(Debug)]
pub enum Passage {
    /// Bytes pass unread to a port of the host's loopback.
    HostPort(Permit),
    /// TLS passes undecrypted, once its server name agrees.
    Tunnel(Permit),
    /// Any protocol may pass; what turns out to be HTTP is still read.
    AnyProtocol(Permit),
    /// Each request is decided by itself. Closed hosts come here too, so that the refusal can be explained.
    Http,
}

pub struct Request<'a> {
    pub method: &'a str,
    pub path: &'a str,
    /// Whether it does more than its method says: a body, an upgrade or a method override.
    pub carries_more: bool,
}

impl Request<'_> {
    pub fn only_reads(&self) -> bool {
        matches!(self.method, "GET" | "HEAD") && !self.carries_more
    }
}

#[derive(Clone, Debug)]
pub struct Permit {
    target: Target,
    connect_to: Option<String>,
    may_be_private: bool,
    inference: Option<&'static Service>,
}

impl Permit {
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The `host:port` to resolve and connect to.
    pub fn destination(&self) -> String {
        self.connect_to.clone().unwrap_or_else(|| self.target.to_string())
    }

    /// The service whose inference call this is, if its body must be inspected.
    pub fn inference(&self) -> Option<&'static Service> {
        self.inference
    }

    pub fn check_address(&self, address: IpAddr) -> Result<(), Refusal> {
        if self.may_be_private || is_public(address) {
            return Ok(());
        }
        let reason = "it resolves to an address that is not public";
        Err(Refusal::for_want_of(self.target.as_rule(), "network.private", reason, "private", &self.target.host))
    }
}

/// A model service at the address where the user's client looks for it.
#[derive(Clone, Debug)]
struct ServicePlace {
    service: &'static Service,
    target: Target,
    path_prefix: String,
    is_open: bool,
}

#[derive(Clone, Debug)]
pub struct Network {
    rules: NetworkTable,
    credential_hosts: Vec<HostRule>,
    places: Vec<ServicePlace>,
}

impl Network {
    pub fn new(policy: &Policy) -> Self {
        let credential_hosts =
            policy.values.credential.iter().flat_map(|credential| credential.hosts.clone()).collect();
        Self { rules: policy.values.network.clone(), credential_hosts, places: Vec::new() }
    }

    /// Says where the user's clients look for a service. With `is_open`, it takes no other rule to reach it.
    pub fn place_service(&mut self, service: &'static Service, target: Target, path_prefix: String, is_open: bool) {
        self.places.push(ServicePlace { service, target, path_prefix, is_open });
    }

    /// The ports on which the gate must listen.
    pub fn ports(&self) -> BTreeSet<u16> {
        let rules = [&self.rules.allow, &self.rules.read, &self.rules.tunnel];
        let granted = rules.into_iter().flatten().filter_map(HostRule::port);
        let services = self.opened().map(|open| open.target.port);
        let host_ports = self.rules.host_ports.iter().map(|port| port.get());
        // SSH's is there so that its refusal is on record.
        [22, 80, 443].into_iter().chain(granted).chain(services).chain(host_ports).collect()
    }

    /// Whether a run may meet a server's own certificate, and so needs the host's trust store.
    pub fn has_undecrypted_hosts(&self) -> bool {
        let has_other_port = |rule: &HostRule| rule.port().is_some_and(|port| !matches!(port, 80 | 443));
        !self.rules.tunnel.is_empty()
            || !self.rules.host_ports.is_empty()
            || self.rules.allow.iter().any(has_other_port)
    }

    pub fn grants_provider_tool(&self, name: &str) -> bool {
        self.rules.provider_tools.iter().any(|granted| granted == name)
    }

    /// What is open, in the words of the policy.
    pub fn describe(&self) -> Vec<String> {
        let services = self.opened().map(|open| format!("{} (inference)", open.target.as_rule()));
        let lists = [(&self.rules.allow, ""), (&self.rules.read, " (read)"), (&self.rules.tunnel, " (tunnel)")];
        let hosts = lists.into_iter().flat_map(|(rules, how)| rules.iter().map(move |rule| format!("{rule}{how}")));
        services.chain(hosts).chain(self.rules.host_ports.iter().map(|port| format!("localhost:{port}"))).collect()
    }

    pub fn service_at(&self, target: &Target) -> Option<&'static Service> {
        let known = || SERVICES.into_iter().find(|service| service.host == target.host.as_str());
        self.place_at(target).map(|place| place.service).or_else(known)
    }

    /// Whether some request to this target can pass.
    pub fn reach(&self, target: &Target) -> Result<(), Refusal> {
        self.reach_by(target, "allow")
    }

    /// `list` is the narrowest that would do for what is asked.
    fn reach_by(&self, target: &Target, list: &str) -> Result<(), Refusal> {
        if let Some(rule) = self.rules.deny.iter().find(|rule| rule.applies_to(target)) {
            let remedy = format!("remove \"{rule}\" from network.deny in the policy");
            return Err(Refusal::new(target.as_rule(), "network.deny", "the policy closes it", remedy));
        }
        if self.is_open(target) || covers(&self.rules.read, target) || self.opened_at(target).is_some() {
            return Ok(());
        }
        Err(if target.host.is_localhost() {
            Refusal::for_want_of(
                target,
                "network.host_ports",
                "this port of the host is closed",
                "host_ports",
                target.port,
            )
        } else {
            Refusal::for_want_of(
                target.as_rule(),
                "network.allow",
                "the policy does not list it",
                list,
                target.as_rule(),
            )
        })
    }

    pub fn passage(&self, target: &Target) -> Passage {
        if target.host.is_localhost() && self.rules.host_ports.iter().any(|port| port.get() == target.port) {
            return Passage::HostPort(self.permit(target, None));
        }
        let must_read =
            self.service_at(target).is_some() || self.credential_hosts.iter().any(|rule| rule.applies_to(target));
        if must_read || self.reach(target).is_err() {
            Passage::Http
        } else if covers(&self.rules.tunnel, target) && target.port != 80 {
            Passage::Tunnel(self.permit(target, None))
        } else if self.is_open(target) && !target.is_web_port() {
            Passage::AnyProtocol(self.permit(target, None))
        } else {
            Passage::Http
        }
    }

    pub fn decide(&self, target: &Target, request: &Request) -> Result<Permit, Refusal> {
        let (method, path, only_reads) = (request.method, request.path, request.only_reads());
        self.reach_by(target, if only_reads { "read" } else { "allow" })?;
        if !(only_reads || self.opened_at(target).is_some() || self.is_open(target)) {
            let (what, reason) =
                (format!("{method:.20} {}", target.as_rule()), "this host is open to plain GET and HEAD only");
            return Err(Refusal::for_want_of(what, "network.read", reason, "allow", target.as_rule()));
        }
        let Some(service) = self.service_at(target) else { return Ok(self.permit(target, None)) };
        let service_path = match self.place_at(target) {
            Some(open) => path.strip_prefix(&open.path_prefix).map(|rest| format!("{}{rest}", open.base_path())),
            None => Some(path.to_owned()),
        };
        if service_path.is_some_and(|path| service.is_inference(method, &path)) {
            return Ok(self.permit(target, Some(service)));
        }
        if is_plain(path) && self.rules.endpoints.iter().any(|endpoint| endpoint.covers(method, &target.host, path)) {
            return Ok(self.permit(target, None));
        }
        let call = format!("{method:.20} {}{path:.500}", target.host);
        Err(Refusal::for_want_of(
            &call,
            "network.endpoints",
            "a model service is open for inference only",
            "endpoints",
            &call,
        ))
    }

    pub fn has_read_only_hosts(&self) -> bool {
        !self.rules.read.is_empty()
    }

    /// Whether nothing but GET and HEAD can go there.
    pub fn is_read_only(&self, target: &Target) -> bool {
        covers(&self.rules.read, target) && !self.is_open(target)
    }

    /// The same, with more hosts open.
    pub fn with_grants(&self, allow: Vec<HostRule>, read: Vec<HostRule>) -> Self {
        let mut network = self.clone();
        network.rules.allow.extend(allow);
        network.rules.read.extend(read);
        network
    }

    fn opened_at(&self, target: &Target) -> Option<&ServicePlace> {
        self.opened().find(|open| open.target == *target)
    }

    fn opened(&self) -> impl Iterator<Item = &ServicePlace> {
        self.places.iter().filter(|place| place.is_open)
    }

    fn place_at(&self, target: &Target) -> Option<&ServicePlace> {
        self.opened_at(target).or_else(|| self.places.iter().find(|place| place.target == *target))
    }

    fn is_open(&self, target: &Target) -> bool {
        covers(&self.rules.allow, target) || covers(&self.rules.tunnel, target)
    }

    fn permit(&self, target: &Target, inference: Option<&'static Service>) -> Permit {
        let connect_to = self.rules.connect_to.get(target).cloned();
        // The user chose these addresses themselves, in the policy or in the client's base URL.
        let chosen = connect_to.is_some()
            || target.host.is_localhost()
            || self.opened_at(target).is_some_and(ServicePlace::is_gateway);
        let may_be_private = chosen || self.rules.private.iter().any(|rule| rule.applies_to(target));
        Permit { target: target.clone(), connect_to, may_be_private, inference }
    }
}

impl ServicePlace {
    fn is_gateway(&self) -> bool {
        self.target.host.as_str() != self.service.host
    }

    fn base_path(&self) -> &'static str {
        if self.path_prefix.is_empty() { "" } else { self.service.base_url_path }
    }
}

fn covers(rules: &[HostRule], target: &Target) -> bool {
    rules.iter().any(|rule| rule.covers(target))
}

/// Whether a server cannot read this path as another one.
fn is_plain(path: &str) -> bool {
    !path.contains(['%', '\\', ';']) && !path.split('/').any(|segment| matches!(segment, "." | ".."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Layer, PolicyFile};

    fn network(table: &str) -> Network {
        let mut policy = Policy::default();
        policy.add(PolicyFile::parse(&format!("[network]\n{table}"), "p".as_ref()).unwrap(), &Layer::Flags);
        Network::new(&policy)
    }

    fn decide(network: &Network, call: &str) -> Result<Permit, String> {
        let (method, rest) = call.split_once(' ').unwrap();
        let (host, path) = rest.split_at(rest.find('/').unwrap());
        let target = Target { host: host.parse().unwrap(), port: 443 };
        network.decide(&target, &Request { method, path, carries_more: false }).map_err(|refusal| refusal.rule)
    }

    #[test]
    fn each_list_opens_what_it_says() {
        let network = network("allow = ['*.a.example']\nread = ['r.example']\ndeny = ['no.a.example']");
        assert!(decide(&network, "DELETE x.a.example/").is_ok());
        assert!(decide(&network, "GET r.example/").is_ok());
        assert_eq!(decide(&network, "POST r.example/").unwrap_err(), "network.read");
        assert_eq!(decide(&network, "GET no.a.example/").unwrap_err(), "network.deny");
        assert_eq!(decide(&network, "GET other.example/").unwrap_err(), "network.allow");
    }

    #[test]
    fn a_model_service_serves_inference_only_even_under_a_wildcard() {
        let network = network("allow = ['*']\nendpoints = ['GET api.anthropic.com/v1/files/*']");
        assert!(decide(&network, "POST api.anthropic.com/v1/messages").unwrap().inference().is_some());
        assert!(decide(&network, "GET api.anthropic.com/v1/models/claude-x.1").is_ok());
        assert!(decide(&network, "GET api.anthropic.com/v1/files/f1").is_ok());
        let paths = ["/v1/files", "/v1/messages/batches", "/v1/models/..", "/v1/models/a%2f..", "/v1/files/../skills"];
        for path in paths {
            assert_eq!(decide(&network, &format!("GET api.anthropic.com{path}")).unwrap_err(), "network.endpoints");
        }
    }

    #[test]
    fn a_gateway_serves_inference_below_its_own_path() {
        let mut network = network("");
        network.place_service(&crate::service::OPENAI, "llm.example:443".parse().unwrap(), "/openai/v1".into(), true);
        assert!(decide(&network, "POST llm.example/openai/v1/responses").is_ok());
        assert_eq!(decide(&network, "POST llm.example/openai/v1/files").unwrap_err(), "network.endpoints");
        assert_eq!(decide(&network, "POST api.openai.com/v1/responses").unwrap_err(), "network.allow");
    }

    #[test]
    fn a_listed_name_may_be_private_only_where_the_policy_says_so() {
        let network = network("allow = ['*']\nprivate = ['nas.example']\nconnect_to = { 'c.example:443' = '[::1]:1' }");
        let check = |host: &str, address: &str| {
            decide(&network, &format!("GET {host}/")).unwrap().check_address(address.parse().unwrap())
        };
        assert_eq!(check("x.example", "169.254.169.254").unwrap_err().rule, "network.private");
        assert!(check("x.example", "11.0.0.1").is_ok());
        assert!(check("nas.example", "192.168.0.2").is_ok());
        assert!(check("c.example", "::1").is_ok());
    }
}
