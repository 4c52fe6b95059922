//! The certificates that a run trusts, in the forms that its tools read.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// The host's store, which `SSL_CERT_FILE` replaces and `NODE_EXTRA_CA_CERTS` adds to.
pub(crate) fn host_roots() -> Vec<CertificateDer<'static>> {
    let extra = std::env::var_os("NODE_EXTRA_CA_CERTS").and_then(|file| CertificateDer::pem_file_iter(file).ok());
    let mut roots = rustls_native_certs::load_native_certs().certs;
    let extra: Vec<_> = extra.into_iter().flatten().flatten().filter(|root| !roots.contains(root)).collect();
    roots.extend(extra);
    roots
}

pub struct TrustStore(Vec<CertificateDer<'static>>);

impl TrustStore {
    pub(crate) fn new(authority: CertificateDer<'static>, with_host_roots: bool) -> Self {
        Self([authority].into_iter().chain(with_host_roots.then(host_roots).into_iter().flatten()).collect())
    }

    pub fn pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        self.0.iter().map(|root| pem::encode_config(&pem::Pem::new("CERTIFICATE", root.to_vec()), config)).collect()
    }

    /// A JKS key store with Java's usual password, which every JDK reads as its `cacerts`.
    pub fn java(&self) -> Vec<u8> {
        let number = |value: usize| (value as u32).to_be_bytes().to_vec();
        let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let mut store = [number(0xfeed_feed), number(2), number(self.0.len())].concat();
        for (position, root) in self.0.iter().enumerate() {
            let (trusted_entry, date) = (number(2), vec![0; 8]);
            store.extend(
                [
                    trusted_entry,
                    text(&format!("root-{position}")),
                    date,
                    text("X.509"),
                    number(root.len()),
                    root.to_vec(),
                ]
                .concat(),
            );
        }
        let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
        let check = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password[..], b"Mighty Aphrodite", &store].concat());
        store.extend(check.as_ref());
        store
    }
}
