//! The files that a run sees. It is an allow-list: what no step names does not exist.

mod caches;
mod filter;
mod grants;
mod root_only;
mod secrets;
mod settings;
mod system;
mod toolchains;

use std::{
    ffi::OsString,
    fs,
    path::{Component, Path, PathBuf},
};

pub use caches::WORK as LAYERS_WORK;
pub use filter::filtered;
pub use grants::visibility;
pub use secrets::{secret_of, with_clean_urls};
pub use settings::IN_HOME as SETTINGS_IN_HOME;
use stell_changes::{Project, Snapshot};
use stell_gate::TrustStore;
use stell_policy::Policy;
use stell_sandbox::{Mount, Step};
pub use system::base;

use crate::{Places, Result, access::Access, client::Client};

pub const CA_FILE: &str = "/run/stell/ca.pem";
const MOST_LINKS: usize = 40;

pub struct Inputs<'a> {
    pub places: &'a Places,
    pub project: &'a Project,
    pub policy: &'a Policy,
    /// Missing in a dry run.
    pub snapshot: Option<&'a Snapshot>,
    pub access: &'a Access,
    pub client: Option<&'a Client>,
    pub run_folder: &'a Path,
    pub program: &'a Path,
    pub trust: &'a TrustStore,
}

pub struct FileView {
    pub steps: Vec<Step>,
    pub variables: Vec<(&'static str, OsString)>,
    pub notes: Vec<String>,
}

struct Builder<'a> {
    places: &'a Places,
    project: &'a Project,
    access: &'a Access,
    run_folder: &'a Path,
    trust: &'a TrustStore,
    view: FileView,
}

pub fn build(inputs: Inputs) -> Result<FileView> {
    let Inputs { places, project, snapshot, access, run_folder, trust, .. } = inputs;
    let view =
        FileView { steps: Vec::new(), variables: vec![("HOME", places.home_inside().into())], notes: Vec::new() };
    let mut builder = Builder { places, project, access, run_folder, trust, view };
    builder.add(&project.root, Mount::Project);
    builder.add(places.home_inside(), Mount::Writable(run_folder.join("home")));
    builder.view.steps.extend(base(inputs.policy));
    builder.add_system(snapshot.is_some());
    builder.add_toolchains(inputs.program);
    builder.add_grants(inputs.policy)?;
    builder.add_settings(snapshot);
    builder.add_caches();
    inputs.client.inspect(|client| builder.add_client(client));
    for borrowed in snapshot.iter().flat_map(|snapshot| &snapshot.borrowed) {
        builder.show(borrowed.as_ref());
    }
    // These count only where they lie inside a folder of the host's, such as /opt.
    for private in [places.state.as_path()].into_iter().chain(snapshot.map(Snapshot::store)) {
        builder.add(private, Mount::Mask);
    }
    Ok(builder.finish())
}

impl Builder<'_> {
    fn add(&mut self, at: impl Into<PathBuf>, mount: Mount) {
        self.view.steps.push(Step { at: at.into(), mount });
    }

    /// Whether the host's `path` is already there inside.
    fn shows(&self, path: &Path) -> bool {
        enclosing(&self.view.steps, path).is_some_and(|step| step.mount == Mount::ReadOnly)
    }

    /// Adds a resolved path of the host's, unless it would show too much. Returns whether it is new.
    fn show(&mut self, path: &Path) -> bool {
        let is_new =
            !self.shows(path) && !path.starts_with(&self.project.root) && self.places.objection_to(path).is_none();
        if is_new {
            self.add(path, Mount::ReadOnly);
        }
        is_new
    }

    /// Resolves `path` and repeats inside each link on the way. Returns `None` if it does not exist, or if it leads
    /// through the project, where an agent may have chosen what comes next.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let (real, links) = self.trace(path)?;
        links.into_iter().for_each(|(at, target)| self.add(at, Mount::Link(target)));
        Some(real)
    }

    /// Like [`Self::follow`], for what enters under another name.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        self.trace(path).map(|(real, _)| real)
    }

    fn trace(&self, path: &Path) -> Option<(PathBuf, Vec<(PathBuf, PathBuf)>)> {
        let (mut real, mut rest, mut links) = (PathBuf::new(), path.to_owned(), Vec::new());
        while let Some(component) = rest.components().next() {
            let tail = rest.components().skip(1).collect();
            match component {
                Component::ParentDir => drop(real.pop()),
                other => real.push(other),
            }
            if real.starts_with(&self.project.root) || links.len() > MOST_LINKS {
                return None;
            }
            rest = match fs::read_link(&real) {
                Ok(target) => {
                    links.push((real.clone(), target.clone()));
                    real.pop();
                    target.join(tail)
                }
                Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => tail,
                Err(_) => return None,
            };
        }
        Some((real, links))
    }

    /// Sorts the steps, and drops those that another makes needless or impossible.
    fn finish(mut self) -> FileView {
        let mut all = std::mem::take(&mut self.view.steps);
        all.sort_by(|a, b| a.at.cmp(&b.at));
        all.dedup_by(|later, earlier| {
            later.at == earlier.at && !(earlier.mount == Mount::ReadOnly && later.mount == Mount::Mask)
        });
        for step in all {
            let around = enclosing(&self.view.steps, &step.at).map(|around| &around.mount);
            let is_kept = match (around, &step.mount) {
                (Some(Mount::Project), _) => false,
                (_, Mount::Mask | Mount::Cover(_)) => matches!(around, Some(Mount::ReadOnly | Mount::Layered { .. })),
                (
                    Some(Mount::ReadOnly | Mount::Link(_)),
                    Mount::ReadOnly | Mount::Link(_) | Mount::File(_) | Mount::Layered { .. },
                ) => false,
                (Some(Mount::Layered { .. }), Mount::Link(_)) => false,
                _ => true,
            };
            // Masking a folder would cut off a HOME or project inside it, which replace the host's anyway.
            let cuts_off = step.mount == Mount::Mask
                && [&self.project.root, &self.places.home].iter().any(|own| own.starts_with(&step.at));
            if is_kept && !cuts_off {
                self.view.steps.push(step);
            }
        }
        self.view
    }
}

/// The innermost step at or above `path`.
fn enclosing<'a>(steps: &'a [Step], path: &Path) -> Option<&'a Step> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let encloses = |step: &&Step| {
        bytes.strip_prefix(step.at.as_os_str().as_encoded_bytes()).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    };
    steps.iter().filter(encloses).max_by_key(|step| step.at.as_os_str().len())
}
