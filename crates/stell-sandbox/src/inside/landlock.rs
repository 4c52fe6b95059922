//! The second fence around files: even a mount that was left writable by mistake cannot be written, and a standard
//! stream cannot be reopened with more rights than it came with.

use std::{os::fd::BorrowedFd, path::Path};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
    Scope,
};
use rustix::{
    fs::{FileType, OFlags, fcntl_getfl, fstat},
    stdio,
};

use crate::{Failure, Layer, Mount, Plan, failure::During, sys};

const NEWEST: ABI = ABI::V9;
/// Under version 1 no file can be renamed into another folder.
const OLDEST_VERSION: u32 = 2;

/// A FIFO that only Landlock keeps the run from writing, so that the command can tell that Landlock is in force.
pub const CANARY: &str = "/run/stell/canary";

pub fn landlock_version() -> Result<u32, Failure> {
    match sys::landlock_version().during(Layer::Landlock, "ask the kernel for Landlock")? {
        version @ OLDEST_VERSION.. => Ok(version),
        version => Err(Failure::new(Layer::Landlock, "use the kernel's Landlock", format!("it is version {version}"))),
    }
}

pub fn restrict(plan: &Plan) -> Result<(), Failure> {
    landlock_version()?;
    match apply(plan) {
        Ok(RulesetStatus::NotEnforced) => {
            Err(Failure::new(Layer::Landlock, "restrict the run", "the kernel enforces no rule"))
        }
        Ok(_) => Ok(()),
        Err(error) => Err(Failure::new(Layer::Landlock, "restrict the run", error)),
    }
}

fn apply(plan: &Plan) -> Result<RulesetStatus, Box<dyn std::error::Error>> {
    let everything = AccessFs::from_all(NEWEST);
    let beneath = |path: &Path, access| PathFd::new(path).map(|folder| PathBeneath::new(folder, access));
    let mut rules = Ruleset::default().handle_access(everything)?.scope(Scope::from_all(NEWEST))?.create()?;
    rules = rules.add_rule(beneath("/".as_ref(), AccessFs::from_read(ABI::V1))?)?;
    for step in &plan.steps {
        if matches!(
            step.mount,
            Mount::Writable(_) | Mount::Scratch(_) | Mount::Project | Mount::Devices | Mount::Processes
        ) {
            rules = rules.add_rule(beneath(&step.at, everything)?)?;
        }
    }
    for stream in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
        if let Some(access) = rights_of(stream)? {
            // Memory files have no path to govern, and the kernel refuses a rule for them.
            let _ = (&mut rules).add_rule(PathBeneath::new(stream, access));
        }
    }
    Ok(rules.restrict_self()?.ruleset)
}

/// What reopening a stream through /dev/stdout and the like needs, if it is a file of the host's.
fn rights_of(stream: BorrowedFd) -> std::io::Result<Option<BitFlags<AccessFs>>> {
    match FileType::from_raw_mode(fstat(stream)?.st_mode) {
        FileType::Directory => return Err(std::io::Error::other("a standard stream is a folder of the host's")),
        FileType::Socket => return Ok(None),
        _ => {}
    }
    let (reading, writing) = (AccessFs::ReadFile.into(), AccessFs::WriteFile | AccessFs::Truncate);
    Ok(Some(match fcntl_getfl(stream)? & OFlags::ACCMODE {
        OFlags::RDONLY => reading,
        OFlags::WRONLY => writing,
        _ => reading | writing,
    }))
}
