//! A scratch HOME with a project in it, and a shell in which `stell` is the binary under test.
//!
//! Started by root, commands run as an ordinary user, unless `STELL_TEST_AS_ROOT` is set.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::{CommandExt, ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::Origin;

const ORDINARY_USER: u32 = 4242;
/// `set -e` lets `! command` pass whatever the command does.
const PRELUDE: &str = r#"not() { if "$@"; then echo "should have failed: $*" >&2; exit 99; fi; }; "#;

/// One line for each entry of the work tree with its mode and content, then git's refs and index.
const FINGERPRINT: &str = r#"
    find . -path ./.git -prune -o -type f -printf '%p %m ' -exec cksum {} \; -o -printf '%p %y %m %l\n' | LC_ALL=C sort | cat -v
    if [ -e .git ]; then git for-each-ref; git symbolic-ref -q HEAD || git rev-parse HEAD; git ls-files --stage; fi"#;

pub struct World {
    pub home: PathBuf,
    pub project: PathBuf,
    top: TempDir,
    user: Option<u32>,
    variables: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self.stdout.trim_end().to_owned()
    }

    /// Checks the status, and that the output holds each of `words`.
    #[track_caller]
    pub fn says(self, status: i32, words: &[&str]) -> Self {
        let output = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.status, status, "{output}");
        words.iter().for_each(|word| assert!(output.contains(word), "no {word:?} in:\n{output}"));
        self
    }
}

impl World {
    /// An empty project folder, without git.
    pub fn empty(binary: &str) -> Self {
        let top = tempfile::Builder::new().prefix("stell-test-").tempdir().unwrap();
        let real_top = top.path().canonicalize().unwrap();
        let user = (rustix::process::geteuid().is_root() && env::var_os("STELL_TEST_AS_ROOT").is_none())
            .then_some(ORDINARY_USER);
        let (home, bin) = (real_top.join("home"), real_top.join("bin"));
        let project = home.join("project");
        for folder in [&home, &bin, &project] {
            fs::create_dir(folder).unwrap();
            chown(folder, user, user).unwrap();
        }
        fs::set_permissions(&top, fs::Permissions::from_mode(0o755)).unwrap();
        // The ordinary user may not be able to reach the build folder. A child copies, since a file that this process
        // had open for writing while another test forked could not be executed.
        if fs::hard_link(binary, bin.join("stell")).is_err() {
            assert!(Command::new("cp").arg(binary).arg(bin.join("stell")).status().unwrap().success());
        }
        let path = format!("{}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", bin.display());
        let variables =
            [("PATH", &*path), ("HOME", home.to_str().unwrap()), ("LC_ALL", "C.UTF-8"), ("GIT_CONFIG_NOSYSTEM", "1")];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let world = Self { home, project, top, user, variables };
        world.sh("git config --global user.name Tester; git config --global user.email tester@example.com; git config --global init.defaultBranch main");
        world
    }

    /// A repository with one commit: `README`, ten numbered `lines`, `src/main.c`, `src/deep/util.c`, and a
    /// `.gitignore` for `build/`, `*.log` and `.env`.
    pub fn new(binary: &str) -> Self {
        let world = Self::empty(binary);
        world.sh(r"git init -q; mkdir -p src/deep; echo readme > README; seq 10 > lines; echo main > src/main.c; echo util > src/deep/util.c
            printf 'build/\n*.log\n.env\n' > .gitignore; git add .; git commit -qm first");
        world
    }

    /// Whether stell is started by root.
    pub fn is_root(&self) -> bool {
        self.user.is_none() && rustix::process::geteuid().is_root()
    }

    /// A folder outside HOME that only the test process writes.
    pub fn outside(&self) -> &Path {
        self.top.path()
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.retain(|(known, _)| known != name);
        self.variables.push((name.to_owned(), value.to_owned()));
    }

    pub fn prepend_path(&mut self, folder: &Path) {
        let path = self
            .variables
            .iter()
            .find(|(name, _)| name == "PATH")
            .map(|(_, path)| format!("{}:{path}", folder.display()));
        self.set("PATH", &path.unwrap());
    }

    /// Writes a file in the project, or below HOME if `path` begins with `~/`.
    pub fn write(&self, path: &str, content: &str) {
        let path = path.strip_prefix("~/").map_or_else(|| self.project.join(path), |rest| self.home.join(rest));
        let mut command = self.shell(r#"mkdir -p "$(dirname "$FILE")"; printf %s "$CONTENT" > "$FILE""#);
        ran(command.env("FILE", path).env("CONTENT", content)).succeeds();
    }

    /// Puts a shell on PATH under a client's name.
    pub fn stand_in_for(&mut self, client: &str) {
        self.write(
            &format!("~/bin/{client}"),
            "#!/bin/sh\nif [ \"$1\" = --settings ]; then shift 2; fi; exec sh \"$@\"",
        );
        self.sh(&format!("chmod +x ~/bin/{client}"));
        self.prepend_path(&self.home.join("bin"));
    }

    /// Writes the user's policy.
    pub fn policy(&self, text: &str) {
        self.write("~/.config/stell/policy.toml", text);
    }

    /// Trusts `origin`, and writes a policy of `text` that sends each of `targets` there.
    pub fn policy_with_origin(&mut self, origin: &Origin, targets: &[&str], text: &str) {
        self.write("~/origin-ca.pem", &origin.ca_pem);
        self.set("SSL_CERT_FILE", self.home.join("origin-ca.pem").to_str().unwrap());
        let redirections: String =
            targets.iter().map(|target| format!("'{target}' = '127.0.0.1:{}'\n", origin.port)).collect();
        self.policy(&format!("{text}\n[network.connect_to]\n{redirections}"));
    }

    /// A strict bash in the project, with nothing of the test's environment.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("/bin/bash");
        command
            .args(["--norc", "-euo", "pipefail", "-c", &format!("{PRELUDE}{script}")])
            .current_dir(&self.project)
            .stdin(Stdio::null());
        command.env_clear().envs(self.variables.iter().cloned());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub fn try_sh(&self, script: &str) -> Ran {
        ran(&mut self.shell(script))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).succeeds()
    }

    fn shell_inside(&self, options: &str, script: &str) -> Command {
        let mut command = self.shell(&format!(r#"exec stell run {options} -- bash -euo pipefail -c "$SCRIPT""#));
        command.env("SCRIPT", format!("{PRELUDE}{script}"));
        command
    }

    /// Runs `script` inside a run.
    pub fn try_run(&self, options: &str, script: &str) -> Ran {
        ran(&mut self.shell_inside(options, script))
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.try_run("", script).succeeds()
    }

    /// Starts a run that does `before`, waits for [`Live::finish`], and then does `after`.
    #[track_caller]
    pub fn start(&self, options: &str, before: &str, after: &str) -> Live {
        let mut command =
            self.shell_inside(options, &format!("{{ {before}\n}} >&2; echo $STELL_RUN; cat > /dev/null; {after}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdout, mut id) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        stdout.read_line(&mut id).unwrap();
        let live = Live { id: id.trim().to_owned(), child, stdout };
        if live.id.is_empty() {
            panic!("the run ended early: {:?}", live.finish());
        }
        live
    }

    /// The answer of `stell VERB --json`.
    #[track_caller]
    pub fn json(&self, verb: &str) -> Value {
        serde_json::from_str(&self.sh(&format!("stell {verb} --json"))).unwrap()
    }

    /// The latest run's changes, as in `added a, modified b!`, where `!` marks a sensitive path.
    #[track_caller]
    pub fn changes(&self) -> String {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let describe = |change: &Value| {
            format!(
                "{} {}{}",
                text(&change["kind"]),
                text(&change["path"]),
                if change["sensitive"] == true { "!" } else { "" }
            )
        };
        self.json("diff")["changes"].as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    /// The latest run's status.
    pub fn status(&self) -> String {
        self.json("runs")["runs"][0]["status"].as_str().unwrap().to_owned()
    }

    /// Equal for two states of the project only if files, modes, links, refs and index all are.
    pub fn fingerprint(&self) -> String {
        self.sh(FINGERPRINT)
    }

    /// The same, of what a new run sees.
    pub fn fingerprint_inside(&self, options: &str) -> String {
        self.try_run(options, FINGERPRINT).succeeds()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // Overlays leave a folder that nobody may enter.
        let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(&self.home).output();
    }
}

fn status_of(status: std::process::ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap()
}

fn ran(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { status: status_of(output.status), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A run that is waiting.
pub struct Live {
    pub id: String,
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Live {
    /// stell's own process.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Lets it go on, and returns once every process that holds its output is gone.
    pub fn finish(mut self) -> Ran {
        drop(self.child.stdin.take());
        self.wait()
    }

    /// Like [`Self::finish`], for a run that something else ends.
    pub fn wait(mut self) -> Ran {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.stdout.read_to_string(&mut stdout).unwrap();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        Ran { status: status_of(self.child.wait().unwrap()), stdout, stderr }
    }
}
