//! Makes the programs on PATH work, wherever they are installed.
//!
//! Showing the parent of each `bin` would be simple, but `~/.cargo`, `~/.docker` and `~/.fly` keep tokens beside
//! theirs. So a parent is shown whole only if it is plainly an installation, and otherwise only its library folders.

use std::{
    env,
    ffi::OsStr,
    fs,
    io::Read,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use stell_sandbox::Mount;

use super::Builder;

const SYSTEM_PROGRAMS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
/// What programs look for beside their `bin`. Most of the list is for Homebrew, conda, Ruby and virtual environments.
const BESIDE_BIN: [&str; 12] = [
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "Cellar",
    "go",
    "pyvenv.cfg",
    "gems",
    "specifications",
    "extensions",
    "x86_64-conda-linux-gnu",
];

/// Each entry, if a parent has it, marks that parent as an installation and nothing else: of a version manager, Go, a
/// JDK, Maven, Volta or Flutter.
const MARKERS: [(&str, &str); 6] = [
    ("shims", ""),
    ("pkg", "tool"),
    ("lib", "modules"),
    ("bin", "m2.conf"),
    ("tools", "image"),
    ("bin", "cache/dart-sdk"),
];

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
        let interpreter = program.as_ref().and_then(|program| self.interpreter_of(program));
        program.iter().chain(&interpreter).for_each(|program| self.add_program(program));
        if let Some(java) = env::var_os("JAVA_HOME")
            .map(PathBuf::from)
            .filter(|java| java.is_absolute())
            .and_then(|java| self.follow(&java))
        {
            self.add_installation(&java);
            self.cover_java_trust(&java.join("lib/security/cacerts"));
        }
        if let Some(nvm) =
            env::var_os("NVM_DIR").map(PathBuf::from).filter(|nvm| nvm.is_absolute() && nvm.join("nvm.sh").exists())
        {
            self.follow_and_show(&nvm);
            self.cover_node_settings(&nvm);
        }
        if Path::new("/usr/bin/rustup").exists() {
            self.add_rustup("/usr/bin".as_ref());
        }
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
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (name, is_link) = (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_symlink()));
            if name == "rustup" {
                self.add_rustup(folder);
            } else if name == ".git" || stell_changes::is_secret(name.as_encoded_bytes()) {
                self.add(entry.path(), Mount::Mask);
            }
            if is_link && fs::read_link(entry.path()).is_ok_and(|target| target.components().count() > 1) {
                self.add_program(&entry.path());
            }
        }
    }

    fn add_installation(&mut self, parent: &Path) {
        let is_local = parent == self.places.home.join(".local");
        if self.places.objection_to(parent).is_some() && !is_local {
            return;
        }
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        // A link there could lead anywhere, and an agent that once worked in that folder may have left it.
        let (links, plain): (Vec<_>, Vec<_>) =
            entries.partition(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let has = |name: &str| plain.iter().any(|entry| entry.file_name() == name);
        if MARKERS.iter().any(|(name, below)| has(name) && parent.join(name).join(below).exists()) && self.show(parent)
        {
            self.cover_java_trust(&parent.join("lib/security/cacerts"));
            self.cover_node_settings(parent);
            return self.cover_settings(&parent.join("conf/settings.xml"));
        }
        // ~/.local/share holds every application's data.
        let names =
            BESIDE_BIN.into_iter().chain(has("Cellar").then_some("opt")).filter(|name| !(is_local && *name == "share"));
        for (name, path) in names.map(|name| (name, parent.join(name))) {
            let stays_inside =
                || path.canonicalize().is_ok_and(|real| BESIDE_BIN.iter().any(|name| real == parent.join(name)));
            if has(name) || links.iter().any(|link| link.file_name() == name) && stays_inside() {
                self.follow_and_show(&path);
            }
        }
    }

    /// Where `npm config set --global` writes, for each Node of a version manager's.
    fn cover_node_settings(&mut self, manager: &Path) {
        let Some(manager) = self.resolve(manager) else { return };
        for folder in ["versions/node", "versions", "installs/node", "installs/nodejs"] {
            let versions = fs::read_dir(manager.join(folder)).into_iter().flatten().flatten();
            for version in versions.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
                self.cover_settings(&version.path().join("etc/npmrc"));
            }
        }
    }

    pub(super) fn follow_and_show(&mut self, path: &Path) {
        if let Some(real) = self.follow(path) {
            self.show(&real);
        }
    }

    /// The absolute path in a script's `#!` line, unless the script is the project's.
    fn interpreter_of(&self, script: &Path) -> Option<PathBuf> {
        let is_outside = |path: &Path| !path.starts_with(&self.project.root);
        let real =
            script.canonicalize().ok().filter(|real| real.is_file() && is_outside(script) && is_outside(real))?;
        let mut start = [0; 256];
        let length = fs::File::open(real).and_then(|mut file| file.read(&mut start)).ok()?;
        let word = start[..length].strip_prefix(b"#!")?.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?;
        Some(PathBuf::from(OsStr::from_bytes(word))).filter(|path| path.is_absolute())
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
        if bin.parent().is_some_and(|cargo_home| self.shows(cargo_home)) {
            for name in ["credentials", "credentials.toml"] {
                self.add(bin.with_file_name(name), Mount::Mask);
            }
            self.cover_settings(&bin.with_file_name("config.toml"));
        }
    }

    fn add_program(&mut self, path: &Path) {
        let Some(real) = self.follow(path).filter(|real| !self.shows(real)) else { return };
        if !real.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0) {
            return;
        }
        match (outermost_node_modules(&real), real.parent()) {
            (Some(packages), _) => _ = self.show(packages),
            (None, Some(folder)) if folder.ends_with("bin") => self.add_program_folder(folder, false),
            (None, folder) => {
                self.show(&real);
                // Zig and others keep their library beside the program.
                let library =
                    folder.filter(|folder| self.places.objection_to(folder).is_none()).map(|folder| folder.join("lib"));
                if let Some(library) =
                    library.filter(|library| library.symlink_metadata().is_ok_and(|found| found.is_dir()))
                {
                    self.show(&library);
                }
            }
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
