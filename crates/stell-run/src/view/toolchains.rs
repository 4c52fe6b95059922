//! Makes the programs on PATH work, wherever they are installed.
//!
//! Showing the parent of each `bin` would be simple, but `~/.cargo`, `~/.docker` and `~/.fly` keep tokens beside
//! theirs. So a parent is shown whole only if it is plainly an installation, and otherwise only its library folders.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use stell_sandbox::Mount;

use super::Builder;

const SYSTEM_PROGRAMS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
const LIBRARY_FOLDERS: [&str; 6] = ["lib", "lib64", "libexec", "include", "share", "Cellar"];

/// Each entry, if a parent has it, marks that parent as an installation: of a version manager, a virtual environment,
/// conda, Go, a JDK, Maven, Volta or Flutter.
const MARKERS: [(&str, &str); 8] = [
    ("shims", ""),
    ("pyvenv.cfg", ""),
    ("conda-meta", ""),
    ("pkg", "tool"),
    ("lib", "modules"),
    ("bin", "m2.conf"),
    ("tools", "image"),
    ("bin", "cache/dart-sdk"),
];

/// What such installations may keep credentials in.
const CREDENTIAL_FILES: [&str; 5] = [".condarc", "credentials", "credentials.toml", "etc/npmrc", "pip.conf"];

impl Builder<'_> {
    pub(super) fn add_toolchains(&mut self, program: &Path) {
        let path = env::var_os("PATH").unwrap_or_default();
        let mut folders: Vec<PathBuf> = Vec::new();
        for folder in env::split_paths(&path).filter(|folder| folder.is_absolute() && !is_windows_drive(folder)) {
            if !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        // A distribution's own folders are long, and lead nowhere else.
        for folder in folders.iter().filter(|folder| !SYSTEM_PROGRAMS.iter().any(|system| folder == &Path::new(system)))
        {
            if let Some(real) = self.follow(folder) {
                self.add_program_folder(&real, true);
            }
        }
        let program = match program.components().count() {
            1 if program.is_relative() => folders.iter().map(|folder| folder.join(program)).find(|file| file.is_file()),
            _ => Some(self.places.current.join(program)),
        };
        program.into_iter().for_each(|program| self.add_program(&program));
        // A project's virtual environment links here, and links in the project are never followed.
        let uv_pythons = self.places.home.join(".local/share/uv/python");
        self.follow_and_show(&uv_pythons);
    }

    fn add_program_folder(&mut self, folder: &Path, is_on_path: bool) {
        let was_shown = self.shows(folder);
        if !was_shown && !self.show(outermost_node_modules(folder).unwrap_or(folder)) || was_shown && !is_on_path {
            return;
        }
        let is_bin = folder.ends_with("bin") || folder.ends_with("sbin") || folder.ends_with("shims");
        if let Some(parent) = folder.parent().filter(|parent| is_bin && !self.shows(parent)) {
            self.add_installation(parent);
        }
        if folder.join("rustup").exists() {
            self.add_rustup(folder);
        }
        let links = fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        for link in links.map(|entry| entry.path()).collect::<Vec<_>>() {
            if fs::read_link(&link).is_ok_and(|target| target.components().count() > 1) {
                self.add_program(&link);
            }
        }
    }

    fn add_installation(&mut self, parent: &Path) {
        let is_local = parent == self.places.home.join(".local");
        if self.places.objection_to(parent).is_some() && !is_local {
            return;
        }
        let names: Vec<_> =
            fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
        let has = |name: &str| names.iter().any(|known| known == name);
        let is_installation = MARKERS
            .iter()
            .any(|(name, below)| has(name) && (below.is_empty() || parent.join(name).join(below).exists()));
        if is_installation && self.show(parent) {
            for file in CREDENTIAL_FILES.iter().filter(|file| has(file.split('/').next().unwrap_or(file))) {
                self.cover(parent.join(file), "");
            }
            return;
        }
        // ~/.local/share holds every application's data.
        let folders = LIBRARY_FOLDERS
            .into_iter()
            .chain(has("Cellar").then_some("opt"))
            .filter(|name| has(name) && !(is_local && *name == "share"));
        for folder in folders.map(|name| parent.join(name)).collect::<Vec<_>>() {
            self.follow_and_show(&folder);
        }
    }

    fn follow_and_show(&mut self, path: &Path) {
        if let Some(real) = self.follow(path) {
            self.show(&real);
        }
    }

    fn add_rustup(&mut self, bin: &Path) {
        let beside = bin.ancestors().nth(2).map(|home| home.join(".rustup"));
        let candidates =
            [env::var_os("RUSTUP_HOME").map(PathBuf::from), Some(self.places.home.join(".rustup")), beside];
        if let Some(home) =
            candidates.into_iter().flatten().filter(|home| home.is_absolute()).find_map(|home| self.follow(&home))
        {
            self.show(&home);
            self.view.variables.push(("RUSTUP_HOME", home.into()));
        }
        // Container images keep CARGO_HOME below /usr/local, where all of it is shown.
        self.add(bin.with_file_name("credentials.toml"), Mount::Mask);
    }

    fn add_program(&mut self, path: &Path) {
        let Some(real) = self.follow(path).filter(|real| !self.shows(real)) else { return };
        if !real.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0) {
            return;
        }
        match (outermost_node_modules(&real), real.parent()) {
            (Some(packages), _) => _ = self.show(packages),
            (None, Some(folder)) if folder.ends_with("bin") => self.add_program_folder(folder, false),
            _ => _ = self.show(&real),
        }
    }
}

fn outermost_node_modules(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|folder| folder.ends_with("node_modules")).last()
}

/// WSL puts Windows' PATH on Linux's. Those programs cannot run inside, and their folders hold the user's data.
fn is_windows_drive(folder: &Path) -> bool {
    matches!(folder.as_os_str().as_encoded_bytes(), [b'/', b'm', b'n', b't', b'/', b'a'..=b'z', b'/', ..])
        && env::var_os("WSL_DISTRO_NAME").is_some()
}
