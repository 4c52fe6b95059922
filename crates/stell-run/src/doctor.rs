//! `stell doctor`: starts real runs in a scratch project, and has this same program try each layer from inside.

use std::{
    env, fs,
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    path::Path,
    process::{Command, Output, Stdio},
};

use serde::{Deserialize, Serialize};
use stell_changes::{create_private_folder, program_folders, remove_tree};

use crate::{Places, PolicySources, Result, Runs, error::Doing};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    /// Runs work, but something that they could have is missing.
    Limited,
    Failed,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub name: String,
    pub health: Health,
    pub detail: String,
}

fn finding(name: &str, otherwise: Health, outcome: std::result::Result<impl ToString, impl ToString>) -> Finding {
    let (health, detail) =
        outcome.map_or_else(|fix| (otherwise, fix.to_string()), |detail| (Health::Ok, detail.to_string()));
    Finding { name: name.to_owned(), health, detail }
}

/// `secret` is a file of the host's that no run is given.
pub fn inside(secret: &Path) -> Vec<Finding> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let processes = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok());
    let canary = fs::File::options().read(true).write(true).open("/run/stell/canary");
    let ask_gate = || {
        let (mut gate, mut reply) = (TcpStream::connect("doctor.invalid:80")?, String::new());
        gate.write_all(b"GET / HTTP/1.0\r\nHost: doctor.invalid\r\n\r\n")?;
        gate.read_to_string(&mut reply).map(|_| reply.contains("x-stell-blocked"))
    };
    let fault = "This is a fault in stell or the kernel; please report it.";
    let resolver = "Add `dns` to the hosts line of /etc/nsswitch.conf.";
    let checks = [
        (
            "user namespaces",
            "the run is not root, and sees only its own processes",
            !rustix::process::getuid().is_root() && processes.count() == 2,
            fault,
        ),
        (
            "privileges",
            "no capabilities, and none to be gained",
            status.contains("CapPrm:\t0000000000000000") && status.contains("NoNewPrivs:\t1"),
            fault,
        ),
        (
            "file view",
            "the system is read-only, and your other files are not there",
            fs::write("/usr/stell-doctor", "").is_err() && !secret.exists(),
            fault,
        ),
        (
            "Landlock",
            "a write that only it forbids was refused",
            canary.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied),
            fault,
        ),
        ("seccomp", "the filter is in force", status.contains("Seccomp:\t2"), fault),
        ("renames", "a folder of the project could be renamed", fs::rename("folder", "renamed").is_ok(), fault),
        ("gate", "a name resolved, and the gate refused it in words", ask_gate().unwrap_or(false), resolver),
    ];
    let describe = |(name, claim, holds, fix): (&str, &str, bool, &str)| {
        finding(name, Health::Failed, holds.then_some(claim).ok_or(format!("not so: {claim}\nFix: {fix}")))
    };
    checks.into_iter().map(describe).collect()
}

/// What stell said on standard error, as one text.
fn words(run: &Output) -> String {
    String::from_utf8_lossy(&run.stderr).trim().replace("stell: ", "")
}

impl Places {
    pub fn examine(&self) -> Result<Vec<Finding>> {
        let scratch = self.state.join(format!("doctor-{}", std::process::id()));
        let mut findings = create_private_folder(&scratch.join("project/folder"))
            .map_err(Into::into)
            .and_then(|()| try_layers(&scratch))?;
        remove_tree(&scratch)?;

        let project = self.project();
        let git = program_folders(&project.root).map(|folder| folder.join("git")).find(|git| git.exists());
        findings.push(finding(
            "git",
            Health::Limited,
            git.as_ref()
                .map(|git| git.display())
                .ok_or("not installed\nFix: install git, to use stell in a repository."),
        ));
        findings.push(finding(
            "policy",
            Health::Failed,
            self.policy_with_grants(&project, &PolicySources::default()).map(|_| "its files can be read"),
        ));
        findings.push(finding(
            "ledger",
            Health::Failed,
            Runs::open(self.clone()).map(|_| self.ledger().display().to_string()),
        ));
        for (client, fix) in self.installed_clients() {
            findings.push(finding(
                client,
                Health::Limited,
                fix.map_or(Ok("has a key or a login"), |fix| Err(format!("has no key\nFix: {fix}."))),
            ));
        }
        Ok(findings)
    }
}

fn try_layers(scratch: &Path) -> Result<Vec<Finding>> {
    let (stell, secret, policy) =
        (env::current_exe().doing("find stell itself")?, scratch.join("secret"), scratch.join("policy.toml"));
    let run = |limits: &str| {
        fs::write(&secret, "").and_then(|()| fs::write(&policy, limits)).at("write to", scratch)?;
        let mut command = Command::new(&stell);
        command
            .args(["run", "--quiet", "--policy"])
            .arg(&policy)
            .arg("--")
            .arg(&stell)
            .args(["doctor", "--inside"])
            .arg(&secret);
        command
            .current_dir(scratch.join("project"))
            .env("STELL_HOME", scratch.join("state"))
            .env("XDG_CONFIG_HOME", scratch)
            .env("HOME", scratch);
        command.stdin(Stdio::null()).output().doing("start a trial run")
    };
    let trial = run("")?;
    let Ok(mut findings) = serde_json::from_slice::<Vec<Finding>>(&trial.stdout) else {
        return Ok(vec![finding("sandbox", Health::Failed, Err::<&str, _>(words(&trial)))]);
    };
    let copy = match (scratch.join("project/folder").exists(), words(&trial)) {
        (false, _) => Err((Health::Failed, "the run changed the host's files".to_owned())),
        (true, words) if words.is_empty() => Ok("an overlay, and the host's files stayed as they were"),
        (true, words) => Err((
            Health::Limited,
            format!("{words}\nFix: keep STELL_HOME on ext4, XFS or Btrfs. On WSL2 nothing helps."),
        )),
    };
    findings.push(finding(
        "private copy",
        copy.as_ref().err().map_or(Health::Ok, |(health, _)| *health),
        copy.map_err(|(_, words)| words),
    ));
    for (name, limit) in [
        ("memory limit", "limits.memory = '1GiB'"),
        ("cpus limit", "limits.cpus = 0.5"),
        ("processes limit", "limits.processes = 64"),
    ] {
        let trial = run(limit)?;
        findings.push(finding(
            name,
            Health::Limited,
            if trial.status.success() {
                Ok("can be enforced")
            } else {
                Err(words(&trial).replace(", so nothing ran", ""))
            },
        ));
    }
    Ok(findings)
}
