//! `stell init`: a first policy. stell knows no registry by name; it asks the package managers that are installed.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    net::ToSocketAddrs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use stell_changes::{create_private_folder, program_folders, remove_tree};
use stell_policy::{Target, is_public};

use crate::{
    Places, Result,
    error::Doing,
    registries::{cargo_home, target_of, urls_in},
};

/// Each tool's name, and a script that prints the URLs from which it fetches. `$1` is an empty folder.
const QUESTIONS: [(&str, &str); 8] = [
    ("npm", r#"npm config get registry; npm config list 2> /dev/null | grep '^@.*:registry'"#),
    ("pnpm", "pnpm config get registry"),
    ("yarn", "yarn config get registry; yarn config get npmRegistryServer"),
    (
        "pip",
        r#"pip=pip; command -v pip > /dev/null || pip='python3 -m pip'
        $pip config list | grep index-url
        index=$($pip install --help | grep -A 4 -e '-i, --index-url'); echo "$index"
        # Its default index keeps the files on another host, whose name only pip's own source has.
        INDEX=$index python3 -c 'import os; from pip._internal.models.index import PyPI as p
if p.netloc in os.environ["INDEX"]: print("https://" + p.file_storage_domain)'"#,
    ),
    // With a proxy that is not there, the error names what it would have fetched.
    (
        "uv",
        "HTTPS_PROXY=http://0:1 HTTP_PROXY=http://0:1 NO_PROXY= UV_HTTP_RETRIES=0 uv pip install --no-cache --dry-run --target $1/uv pip 2>&1 | grep -i 'fetch'; echo $UV_INDEX $UV_EXTRA_INDEX_URL; grep -h '^ *[a-z-]*url' ~/.config/uv/uv.toml",
    ),
    (
        "cargo",
        r#"grep -hE '^ *(index|registry) *=' "$CARGO_HOME/config.toml"
        cached() { for config in "$1"/registry/index/*/config.json; do [ -e "$config" ] || return; host=${config%-*}
            echo "https://${host##*/}"; grep -o '"dl" *: *"[^"]*"' "$config"; done; }
        cached "$CARGO_HOME" && exit
        mkdir "$1/cargo"; cp "$CARGO_HOME/config.toml" "$1/cargo"
        CARGO_HOME=$1/cargo CARGO_NET_RETRY=0 CARGO_HTTP_TIMEOUT=10 cargo info -q itoa 2>&1 > /dev/null | grep config.json; cached "$1/cargo""#,
    ),
    ("go", r#"go env GOPROXY; sum=$(go env GOSUMDB); [ "$sum" = off ] || echo "https://${sum%%[+ ]*}""#),
    (
        "maven",
        r#"echo '<project><modelVersion>4.0.0</modelVersion><artifactId>a</artifactId><parent><groupId>a</groupId><artifactId>b</artifactId><version>1</version></parent></project>' > "$1/pom.xml"
        MAVEN_OPTS=-Duser.home=$HOME mvn -B -o -f "$1/pom.xml" -Dmaven.repo.local="$1/maven" validate 2>&1 | grep -o 'Cannot access [^)]*'"#,
    ),
];

const OPENING: &str = "# stell's policy for all of your projects. `stell policy show` prints what is in force.\n\n[network]\n\
    # Open to GET and HEAD only. These are the hosts that your package managers fetch from.\n";
const CLOSING: &str = r#"# Open to every request.
# allow = ["api.example.com", "db.example.com:5432"]

# The run sees a placeholder in this variable, and the gate swaps it for these hosts only. The tokens in your npm, pip,
# uv, Go and cargo settings need no entry.
# [[credential]]
# env = "EXAMPLE_API_KEY"
# hosts = ["api.example.com"]

[files]
# read = ["~/notes", ".env"]
# hide = ["config/secrets.yml"]

[env]
# pass = ["RUST_LOG"]

[limits]
# memory = "4GiB"
# disk = "20GiB"
"#;

pub struct Initialised {
    pub text: String,
    /// Each host, and the tools that use it.
    pub registries: BTreeMap<Target, Vec<&'static str>>,
    /// A policy that is there already is left alone.
    pub was_written: bool,
}

impl Places {
    pub fn init(&self) -> Result<Initialised> {
        let scratch = self.state.join(format!("init-{}", std::process::id()));
        create_private_folder(&scratch)?;
        let registries = self.ask_package_managers(&scratch);
        remove_tree(&scratch)?;
        let (text, file) = (policy_for(&registries), &self.user_policy);
        let write = || {
            file.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::File::create_new(file)?.write_all(text.as_bytes())
        };
        let was_written = match write() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
            written => written.map(|()| true).at("write", file)?,
        };
        Ok(Initialised { text, registries, was_written })
    }

    /// They run outside the project, whose settings an agent may have written.
    fn ask_package_managers(&self, scratch: &Path) -> BTreeMap<Target, Vec<&'static str>> {
        let project = self.project();
        let folders: Vec<PathBuf> =
            program_folders(if self.admit(&project).is_ok() { &project.root } else { scratch }).collect();
        let ask = |(tool, script): (&'static str, &str)| {
            let program = if tool == "maven" {
                "mvn"
            } else if tool == "pip" {
                "python3"
            } else {
                tool
            };
            folders.iter().find(|folder| folder.join(program).exists())?;
            let mut command = Command::new("/bin/sh");
            command
                .args(["-c", script, "sh"])
                .arg(scratch)
                .current_dir(scratch)
                .env("PATH", std::env::join_paths(&folders).ok()?);
            command
                .env("CARGO_HOME", cargo_home(self))
                .env("COREPACK_ENABLE_NETWORK", "0")
                .env("NO_UPDATE_NOTIFIER", "1");
            Some((tool, command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?))
        };
        let mut registries: BTreeMap<Target, Vec<&str>> = BTreeMap::new();
        for (tool, child) in QUESTIONS.into_iter().filter_map(ask).collect::<Vec<_>>() {
            let answer = child
                .wait_with_output()
                .map(|output| String::from_utf8_lossy(&stell_changes::without_credentials(&output.stdout)).into_owned())
                .unwrap_or_default();
            // Cargo's download addresses hold markers such as {crate}.
            for target in urls_in(&answer).filter_map(|url| target_of(url.split('{').next()?)) {
                let tools = registries.entry(target).or_default();
                tools.extend((!tools.contains(&tool)).then_some(tool));
            }
        }
        registries
    }
}

fn policy_for(registries: &BTreeMap<Target, Vec<&str>>) -> String {
    let list = |name: &str, entry: &dyn Fn(&Target) -> Option<String>| {
        let lines: String = registries
            .iter()
            .filter_map(|(target, tools)| Some(format!("  {}, # {}\n", entry(target)?, tools.join(", "))))
            .collect();
        format!("{name} = [{}{lines}]\n", if lines.is_empty() { "" } else { "\n" })
    };
    let is_remote = |target: &Target| !target.host.is_localhost();
    let is_private = |target: &Target| {
        target.to_string().to_socket_addrs().is_ok_and(|mut found| found.any(|address| !is_public(address.ip())))
    };
    [
        OPENING,
        &list("read", &|target| is_remote(target).then(|| format!("\"{}\"", target.as_rule()))),
        "# Those of them that have an address in a private network.\n",
        &list("private", &|target| (is_remote(target) && is_private(target)).then(|| format!("\"{}\"", target.host))),
        "# Ports of this machine's loopback. They carry anything, publishing too, so you must open them yourself.\n",
        &list("host_ports", &|target| (!is_remote(target)).then(|| target.port.to_string()))
            .lines()
            .map(|line| format!("# {line}\n"))
            .collect::<String>(),
        CLOSING,
    ]
    .concat()
}
