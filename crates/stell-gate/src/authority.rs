//! A run's certificate authority. Its key exists only in this process's memory, and only the run trusts it.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer},
};
use stell_policy::Host;

use crate::{TrustStore, locked};

const DAY: Duration = Duration::from_secs(86_400);
const MOST_CACHED: usize = 1024;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    servers: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

fn parameters(common_name: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (parameters.not_before, parameters.not_after) = (now - DAY, now + 365 * DAY);
    Ok(parameters)
}

/// P-256 is the fastest that every client takes; rcgen's default is 25 times slower.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

impl Authority {
    pub fn new() -> io::Result<Self> {
        let create = || {
            let mut parameters = parameters("stell gate, for one run", Vec::new())?;
            parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            let key = new_key()?;
            let certificate = parameters.self_signed(&key)?.into();
            Ok(Self { issuer: Issuer::new(parameters, key), certificate, servers: Mutex::default() })
        };
        create().map_err(io::Error::other::<rcgen::Error>)
    }

    /// `with_host_roots` is for a run that also meets real certificates.
    pub fn trust_store(&self, with_host_roots: bool) -> TrustStore {
        TrustStore::new(self.certificate.clone(), with_host_roots)
    }

    pub(crate) fn server_for(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        let mut servers = locked(&self.servers);
        if let Some(server) = servers.get(host) {
            return Ok(server.clone());
        }
        let server = Arc::new(self.issue(host).map_err(io::Error::other)?);
        if servers.len() >= MOST_CACHED {
            servers.clear();
        }
        servers.insert(host.clone(), server.clone());
        Ok(server)
    }

    fn issue(&self, host: &Host) -> Result<ServerConfig, crate::body::Error> {
        let addresses = ["127.0.0.1", "::1"].into_iter().filter(|_| host.is_localhost());
        let mut parameters = parameters("stell gate", addresses.chain([host.as_str()]).map(Into::into).collect())?;
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 refuses a certificate without it.
        parameters.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = parameters.signed_by(&key, &self.issuer)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let server =
            ServerConfig::builder_with_provider(crate::cryptography()).with_safe_default_protocol_versions()?;
        let mut server = server.with_no_client_auth().with_single_cert(vec![certificate.into()], key.into())?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(server)
    }
}
