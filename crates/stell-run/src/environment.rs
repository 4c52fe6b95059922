//! A run's environment: an allow-list of the user's variables, and stell's own.

use std::{collections::BTreeMap, env, ffi::OsString, os::unix::ffi::OsStringExt};

use stell_policy::Policy;

use crate::{
    access::Access,
    client::Client,
    view::{CA_FILE, with_clean_urls},
};

const PASSED: &[&str] = &[
    // Terminal and locale
    "CI",
    "CLICOLOR",
    "CLICOLOR_FORCE",
    "COLORTERM",
    "COLUMNS",
    "FORCE_COLOR",
    "LANG",
    "LANGUAGE",
    "LINES",
    "NO_COLOR",
    "TERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "TZ",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NUMERIC",
    "LC_TIME",
    // Who and with what
    "GIT_AUTHOR_EMAIL",
    "GIT_AUTHOR_NAME",
    "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_NAME",
    "PATH",
    "SHELL",
    // Where toolchains are, and which version is chosen
    "ASDF_DATA_DIR",
    "ASDF_DIR",
    "CONDA_PREFIX",
    "GOROOT",
    "JAVA_HOME",
    "MISE_DATA_DIR",
    "NVM_BIN",
    "NVM_DIR",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "RBENV_ROOT",
    "RBENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "VIRTUAL_ENV",
    "VOLTA_HOME",
];

const SET: [(&str, &str); 8] = [
    ("PATH", "/usr/local/bin:/usr/bin:/bin"),
    // The settings lose this with their credentials, and without it cargo sends no token, not even a placeholder.
    ("CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS", "cargo:token"),
    ("ELECTRON_DISABLE_SANDBOX", "1"),
    ("NPM_CONFIG_LOGS_DIR", "/tmp/npm-logs"),
    // With a new HOME it would check at every run.
    ("NPM_CONFIG_UPDATE_NOTIFIER", "false"),
    ("PUPPETEER_DANGEROUS_NO_SANDBOX", "true"),
    // The cache is another mount, so uv would try a hard link and warn.
    ("UV_LINK_MODE", "copy"),
    // The audit after each install is a POST, which a registry under `read` refuses.
    ("npm_config_audit", "false"),
];

/// These may hold a URL with a password in it.
pub const REGISTRY_URLS: [&str; 10] = [
    "GOFLAGS",
    "GOPRIVATE",
    "GOPROXY",
    "GOSUMDB",
    "NPM_CONFIG_REGISTRY",
    "PIP_EXTRA_INDEX_URL",
    "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "npm_config_registry",
];

/// No one of these reaches every tool.
const CA_VARIABLES: [&str; 9] = [
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];

/// `own` holds the variables that follow from the file view.
pub fn build(
    policy: &Policy,
    client: Option<&Client>,
    access: &Access,
    own: Vec<(&str, OsString)>,
) -> Vec<(OsString, OsString)> {
    let mut variables: BTreeMap<&str, OsString> = SET.into_iter().map(|(name, value)| (name, value.into())).collect();
    let without_password =
        |url: OsString| OsString::from_vec(with_clean_urls(access.conceal_word(&url).as_encoded_bytes()));
    variables.extend(REGISTRY_URLS.into_iter().filter_map(|name| Some((name, without_password(env::var_os(name)?)))));
    variables.extend(client.into_iter().flat_map(|client| client.sets).map(|(name, value)| (*name, value.into())));
    let passed = PASSED.iter().chain(client.into_iter().flat_map(|client| client.passes)).copied();
    for name in passed.chain(policy.values.env.pass.iter().map(|name| name.as_str())) {
        variables.extend(env::var_os(name).map(|value| (name, access.conceal_word(&value))));
    }
    variables.extend(access.variables.iter().map(|(name, value)| (*name, value.into())));
    variables.extend(CA_VARIABLES.map(|name| (name, CA_FILE.into())));
    variables.extend(own);
    variables.extend(
        access
            .bindings
            .iter()
            .filter(|binding| !binding.variable.is_empty())
            .map(|binding| (binding.variable.as_str(), binding.placeholder.clone().into())),
    );
    variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
}
