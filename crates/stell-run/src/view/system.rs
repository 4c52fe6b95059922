//! The operating system's part of the view.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use stell_policy::Policy;
use stell_sandbox::{Identity, Mount, Step};

use super::{Builder, CA_FILE};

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
const SETTINGS_FOLDERS: [&str; 3] = ["/etc", "/usr/etc", "/usr/local/etc"];
const CA_BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
];
const HOSTS: &str = "127.0.0.1 localhost stell\n::1 localhost ip6-localhost ip6-loopback\n";

/// The steps that every run begins with, in order.
pub fn base(policy: &Policy) -> Vec<Step> {
    let host_folder = |folder| match fs::read_link(folder) {
        Ok(target) => Some((folder, Mount::Link(target))),
        Err(error) => (error.kind() == std::io::ErrorKind::InvalidInput).then_some((folder, Mount::ReadOnly)),
    };
    // /opt is too large to search for what only root may read, so root's runs get its toolchains alone.
    let host_folders = SYSTEM_FOLDERS.into_iter().chain((!Identity::current().started_by_root).then_some("/opt"));
    let size = policy.values.limits.disk.map(|size| size.0);
    let scratch = ["/dev/shm", "/tmp", "/var/tmp"].map(|folder| (folder, Mount::Scratch(size)));
    let steps = host_folders
        .filter_map(host_folder)
        .chain([("/proc", Mount::Processes), ("/dev", Mount::Devices)])
        .chain(scratch);
    steps.map(|(at, mount)| Step { at: at.into(), mount }).collect()
}

impl Builder<'_> {
    pub(super) fn add_system(&mut self, ca_bundle: String) {
        let identity = Identity::current();
        self.cover("/etc/hosts", HOSTS);
        self.cover("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        for bundle in CA_BUNDLES {
            self.cover(bundle, ca_bundle.clone());
        }
        self.add(CA_FILE, Mount::File(ca_bundle.into()));
        self.add_account(identity);
        if identity.started_by_root {
            for folder in SETTINGS_FOLDERS {
                self.mask_private(folder.as_ref(), true);
            }
            self.mask_private("/proc".as_ref(), false);
        }
    }

    pub(super) fn cover(&mut self, file: impl AsRef<Path>, content: impl Into<Vec<u8>>) {
        if file.as_ref().symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            self.add(file.as_ref(), Mount::Cover(content.into()));
        }
    }

    /// Many tools fail for a user without a name, and the host's directory service is out of reach.
    fn add_account(&mut self, Identity { uid, gid, started_by_root }: Identity) {
        let name_in = |table: &[u8], id: u32| {
            let line = table.lines().find(|line| line.split_str(":").nth(2) == Some(id.to_string().as_bytes()))?;
            Some(line.split_str(":").next()?.to_str_lossy().into_owned())
        };
        let users = fs::read("/etc/passwd").unwrap_or_default();
        let name = name_in(&users, uid).filter(|_| !started_by_root).unwrap_or_else(|| {
            let is_name = |name: &String| !started_by_root && !name.is_empty() && !name.contains([':', '\n']);
            let name = env::var("USER").ok().filter(is_name).unwrap_or_else(|| "stell".into());
            let line = format!("{name}:x:{uid}:{gid}::{}:/bin/sh\n", self.places.home_inside().display());
            self.cover("/etc/passwd", [line.as_bytes(), &users].concat());
            let groups = fs::read("/etc/group").unwrap_or_default();
            if name_in(&groups, gid).is_none() {
                self.cover("/etc/group", [format!("{name}:x:{gid}:\n").as_bytes(), &groups].concat());
            }
            name
        });
        self.view.variables.extend(["USER", "LOGNAME"].map(|variable| (variable, name.clone().into())));
    }

    /// Masks what other users may not read: in root's run, the user inside is still its owner.
    fn mask_private(&mut self, top: &Path, deep: bool) {
        let mut folders: Vec<PathBuf> = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let is_process = !deep && entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
                if is_process || entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    continue;
                }
                let Ok(found) = entry.metadata() else { continue };
                let needed = if found.is_dir() { 0o005 } else { 0o004 };
                if found.mode() & needed != needed {
                    self.add(entry.path(), Mount::Mask);
                } else if found.is_dir() && deep {
                    folders.push(entry.path());
                }
            }
        }
    }
}
