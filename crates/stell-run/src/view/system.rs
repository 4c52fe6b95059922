//! The operating system's part of the view.

use std::{env, fs, os::unix::fs::MetadataExt, path::Path};

use bstr::ByteSlice;
use stell_policy::Policy;
use stell_sandbox::{Identity, Mount, Step};

use super::{Builder, CA_FILE, root_only};

const SYSTEM_FOLDERS: [&str; 11] = [
    "/usr",
    "/etc",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
    "/sys/devices/system",
];
const CA_BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
];
const BROWSERS: [&str; 4] = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];
const SHIMS: &str = "/run/stell/bin";
const HOSTS: &str = "127.0.0.1 localhost stell\n::1 localhost ip6-localhost ip6-loopback\n";

/// The steps that every run begins with, in order.
pub fn base(policy: &Policy) -> Vec<Step> {
    let host_folder = |folder| match fs::read_link(folder) {
        Ok(target) => Some((folder, Mount::Link(target))),
        Err(error) => (error.kind() == std::io::ErrorKind::InvalidInput).then_some((folder, Mount::ReadOnly)),
    };
    let size = policy.values.limits.disk.map(|size| size.0);
    let scratch = ["/dev/shm", "/tmp", "/var/tmp"].map(|folder| (folder, Mount::Scratch(size)));
    let steps = SYSTEM_FOLDERS
        .into_iter()
        .filter_map(host_folder)
        .chain([("/proc", Mount::Processes), ("/dev", Mount::Devices)])
        .chain(scratch);
    steps.map(|(at, mount)| Step { at: at.into(), mount }).collect()
}

impl Builder<'_> {
    pub(super) fn add_system(&mut self, may_write: bool) {
        let ca_bundle = self.trust.pem();
        let identity = Identity::current();
        self.cover("/etc/hosts", HOSTS);
        self.cover("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        for bundle in CA_BUNDLES {
            self.cover(bundle, ca_bundle.clone());
        }
        self.add(CA_FILE, Mount::File(ca_bundle.into()));
        self.cover_java_trust("/etc/ssl/certs/java/cacerts".as_ref());
        self.cover_java_trust("/etc/pki/ca-trust/extracted/java/cacerts".as_ref());
        self.add_browsers();
        self.add_account(identity);
        // What the user owns there may be private, and root owns all of it; of those, only toolchains enter.
        for entry in fs::read_dir("/opt").into_iter().flatten().flatten().filter(|_| !identity.started_by_root) {
            if entry.metadata().is_ok_and(|found| found.uid() != identity.uid) {
                self.follow_and_show(&entry.path());
            }
        }
        if identity.started_by_root {
            let memory = may_write.then(|| self.places.state.join("system-files"));
            root_only::find(memory.as_deref()).into_iter().for_each(|path| self.add(path, Mount::Mask));
        }
    }

    pub(super) fn cover(&mut self, file: impl AsRef<Path>, content: impl Into<Vec<u8>>) {
        if file.as_ref().symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            self.add(file.as_ref(), Mount::Cover(content.into()));
        }
    }

    /// Java reads no variable for this, short of one that it announces on every start.
    pub(super) fn cover_java_trust(&mut self, store: &Path) {
        if store.symlink_metadata().is_ok_and(|found| found.is_file()) {
            self.add(store, Mount::Cover(self.trust.java()));
        }
    }

    /// Chromium's own sandbox needs user namespaces, and the run is one already.
    fn add_browsers(&mut self) {
        for name in BROWSERS.into_iter().filter(|name| Path::new("/usr/bin").join(name).exists()) {
            self.add_shim(name, &format!("#!/bin/sh\nexec /usr/bin/{name} --no-sandbox \"$@\"\n"));
        }
    }

    /// A script that comes first on PATH.
    pub(super) fn add_shim(&mut self, name: &str, script: &str) {
        self.add(Path::new(SHIMS).join(name), Mount::Script(script.into()));
        let mut path = std::ffi::OsString::from(format!("{SHIMS}:"));
        path.push(env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into()));
        self.view.variables.push(("PATH", path));
    }

    /// Many tools fail for a user without a name, and the host's directory service is out of reach.
    fn add_account(&mut self, Identity { uid, gid, started_by_root }: Identity) {
        let entry_in = |table: &[u8], id: u32| {
            let fields = table.lines().map(|line| line.to_str_lossy().split(':').map(String::from).collect::<Vec<_>>());
            fields.into_iter().find(|fields| fields.get(2) == Some(&id.to_string()))
        };
        let (users, home) = (fs::read("/etc/passwd").unwrap_or_default(), self.places.home_inside().to_string_lossy());
        let known = entry_in(&users, uid).filter(|_| !started_by_root).unwrap_or_default();
        let is_name = |name: &String| !started_by_root && !name.is_empty() && !name.contains([':', '\n']);
        let name =
            known.first().cloned().or_else(|| env::var("USER").ok().filter(is_name)).unwrap_or_else(|| "stell".into());
        // Java and ssh take HOME from here.
        if known.get(5).is_none_or(|known| *known != home) {
            let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
            self.cover("/etc/passwd", [format!("{name}:x:{uid}:{gid}::{home}:{shell}\n").as_bytes(), &users].concat());
            let groups = fs::read("/etc/group").unwrap_or_default();
            if entry_in(&groups, gid).is_none() {
                self.cover("/etc/group", [format!("{name}:x:{gid}:\n").as_bytes(), &groups].concat());
            }
        }
        self.view.variables.extend(["USER", "LOGNAME"].map(|variable| (variable, name.clone().into())));
    }
}
