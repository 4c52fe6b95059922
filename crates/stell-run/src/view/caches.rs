//! Package caches and other folders that a run may write as if they were its own, with the host's underneath.

use std::path::{Path, PathBuf};

use stell_sandbox::Mount;

use super::Builder;
use crate::kept::Kept;

/// The overlays' scratch folders, in a run's folder.
pub const WORK: &str = "layers";

impl Builder<'_> {
    pub(super) fn add_caches(&mut self) {
        for (path, kept, on_host) in Kept::of(self.places, &self.project.root).caches(self.places) {
            if path == ".npm" {
                self.hide_npms_records(&on_host);
            }
            match (on_host.exists().then(|| self.resolve(&on_host)).flatten(), kept) {
                (Some(real), kept) => self.add_layered(path, kept, &real),
                (None, Some(kept)) => self.add_lowers(path, vec![kept]),
                (None, None) => {}
            }
        }
    }

    /// Beside its cache, npm keeps the command lines of the user's other work.
    fn hide_npms_records(&mut self, on_host: &Path) {
        for name in ["_logs", "_npx"].into_iter().filter(|name| on_host.join(name).exists()) {
            self.add(self.places.home_inside().join(".npm").join(name), Mount::Scratch(None));
        }
    }

    /// `path` is below HOME, and `on_host` is resolved.
    pub(super) fn add_layered(&mut self, path: &str, kept: Option<PathBuf>, on_host: &Path) {
        let is_fit =
            on_host.is_dir() && self.places.objection_to(on_host).is_none() && !self.project.root.starts_with(on_host);
        self.add_lowers(path, kept.into_iter().chain(is_fit.then(|| on_host.to_owned())).collect());
    }

    fn add_lowers(&mut self, path: &str, lowers: Vec<PathBuf>) {
        if !lowers.is_empty() {
            let (upper, work) =
                (self.run_folder.join("home").join(path), self.run_folder.join(WORK).join(path.replace('/', "-")));
            let lowers = lowers.into_iter().map(Into::into).collect();
            self.add(
                self.places.home_inside().join(path),
                Mount::Layered { lowers, upper: upper.into(), work: work.into() },
            );
        }
    }
}
