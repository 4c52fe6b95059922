//! Limits on the run as a whole, through cgroups v1 or v2.
//!
//! Under v1 the run's group is a child of stell's own. Under v2 a group with processes cannot hand controllers down, so
//! it is a child of the nearest ancestor that does and that the user may write, such as systemd's `app.slice`.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::{Pid, test_kill_process};

use crate::{Failure, Identity, Layer, Limits, failure::During};

const CPU_PERIOD: u64 = 100_000;

#[derive(Default)]
pub(crate) struct Cgroups {
    folders: Vec<PathBuf>,
}

/// This process's groups, and where their hierarchies are mounted.
struct Hierarchies {
    memberships: String,
    mounts: String,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Version {
    One,
    Two,
}

impl Hierarchies {
    /// The folders below which a group with `controller` might be made, best first.
    fn parents(&self, controller: &str) -> Option<(Version, Vec<PathBuf>)> {
        let has_controller = |list: &str, separator: char| list.trim().split(separator).any(|name| name == controller);
        let memberships = || self.memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (version, own) = match memberships().find(|(controllers, _)| has_controller(controllers, ',')) {
            Some((_, own)) => (Version::One, own),
            None => (Version::Two, memberships().find(|(controllers, _)| controllers.is_empty())?.1),
        };
        let (top, own) = self.mounts.lines().find_map(|line| {
            let (place, kind) = line.split_once(" - ")?;
            let fits = match (version, &kind.split(' ').collect::<Vec<_>>()[..]) {
                (Version::One, ["cgroup", _, options]) => has_controller(options, ','),
                (Version::Two, ["cgroup2", ..]) => true,
                _ => false,
            };
            let mut fields = place.split(' ').skip(3);
            let (root, top) = (fields.next()?, Path::new(fields.next()?));
            fits.then_some((top, top.join(Path::new(own).strip_prefix(root).ok()?)))
        })?;
        let hands_down = |folder: &&Path| {
            fs::read_to_string(folder.join("cgroup.subtree_control")).is_ok_and(|list| has_controller(&list, ' '))
        };
        let parents = match version {
            Version::One => vec![own],
            Version::Two => own
                .ancestors()
                .take_while(|folder| folder.starts_with(top))
                .filter(hands_down)
                .map(Into::into)
                .collect(),
        };
        Some((version, parents))
    }
}

/// The files to write for each controller. Those marked `false` do not exist where swap is not accounted.
fn settings(controller: &str, version: Version, amount: u64) -> Vec<(&'static str, String, bool)> {
    let number = amount.to_string();
    match (controller, version) {
        ("memory", Version::One) => vec![
            ("memory.limit_in_bytes", number.clone(), true),
            ("memory.memsw.limit_in_bytes", number, false),
            ("memory.swappiness", "0".into(), false),
        ],
        ("memory", Version::Two) => vec![("memory.max", number, true), ("memory.swap.max", "0".into(), false)],
        ("cpu", Version::One) => {
            vec![("cpu.cfs_period_us", CPU_PERIOD.to_string(), true), ("cpu.cfs_quota_us", number, true)]
        }
        ("cpu", Version::Two) => vec![("cpu.max", format!("{number} {CPU_PERIOD}"), true)],
        _ => vec![("pids.max", number, true)],
    }
}

impl Cgroups {
    /// Takes from `limits` what cgroups now enforce, and leaves what the command can enforce on itself.
    pub fn enforce(init: Pid, limits: &mut Limits) -> Result<Self, Failure> {
        let mut cgroups = Self::default();
        // The kernel exempts root from RLIMIT_NPROC.
        let processes = limits.processes.take_if(|_| Identity::current().started_by_root);
        if limits.memory.is_none() && limits.cpus.is_none() && processes.is_none() {
            return Ok(cgroups);
        }
        let read = |path| fs::read_to_string(path).during(Layer::Limits, "find the cgroups");
        let hierarchies =
            Hierarchies { memberships: read("/proc/self/cgroup")?, mounts: read("/proc/self/mountinfo")? };
        let mut wanted = Vec::new();
        wanted.extend(limits.memory.take().map(|bytes| ("memory", bytes)));
        wanted.extend(processes.map(|count| ("pids", count + 1)));
        wanted.extend(limits.cpus.map(|cpus| ("cpu", (cpus * CPU_PERIOD as f64) as u64)));
        for (controller, amount) in wanted {
            let outcome = cgroups.limit(&hierarchies, init, controller, amount);
            if controller == "cpu" && outcome.is_ok() {
                limits.cpus = None;
            } else if controller != "cpu" || limits.cpus.is_some_and(|cpus| cpus.fract() != 0.0) {
                outcome.during(Layer::Limits, format_args!("make a {controller} cgroup"))?;
            }
        }
        Ok(cgroups)
    }

    fn limit(&mut self, hierarchies: &Hierarchies, init: Pid, controller: &str, amount: u64) -> io::Result<()> {
        let unavailable = || io::Error::other("no cgroup that you may write offers this controller");
        let (version, parents) = hierarchies.parents(controller).ok_or_else(unavailable)?;
        // A process is in only one v2 group, so that one must carry every controller.
        let unified =
            self.folders.iter().find(|folder| version == Version::Two && folder.join("cgroup.controllers").exists());
        let folder = match unified {
            Some(folder) => folder.clone(),
            None => parents.iter().find_map(|parent| self.join_new_group(parent, init).ok()).ok_or_else(unavailable)?,
        };
        for (file, value, required) in settings(controller, version, amount) {
            fs::write(folder.join(file), value).or_else(|error| if required { Err(error) } else { Ok(()) })?;
        }
        Ok(())
    }

    fn join_new_group(&mut self, parent: &Path, init: Pid) -> io::Result<PathBuf> {
        remove_abandoned(parent);
        let folder = parent.join(format!("stell-{}", init.as_raw_pid()));
        fs::create_dir_all(&folder)?;
        if let Err(error) = fs::write(folder.join("cgroup.procs"), init.as_raw_pid().to_string()) {
            let _ = fs::remove_dir(&folder);
            return Err(error);
        }
        self.folders.push(folder.clone());
        Ok(folder)
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let files = self
            .folders
            .iter()
            .flat_map(|folder| ["memory.events", "memory.oom_control"].map(|file| folder.join(file)));
        let has_kill =
            |text: String| text.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"));
        files.filter_map(|file| fs::read_to_string(file).ok()).any(has_kill)
    }
}

/// Removes the groups of runs whose stell was killed. The kernel refuses to remove one that is in use.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let init =
            entry.file_name().to_str().and_then(|name| Pid::from_raw(name.strip_prefix("stell-")?.parse().ok()?));
        if init.is_some_and(|init| test_kill_process(init).is_err()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for folder in &self.folders {
            // Init reports the end of the run just before it exits.
            for _ in 0..100 {
                match fs::remove_dir(folder) {
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                        std::thread::sleep(Duration::from_millis(1))
                    }
                    _ => break,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_v2_the_parents_are_the_ancestors_that_hand_the_controller_down() {
        let top = tempfile::tempdir().unwrap();
        let (service, slice) = (top.path().join("user.service"), top.path().join("user.service/app.slice"));
        fs::create_dir_all(slice.join("shell.scope")).unwrap();
        fs::write(service.join("cgroup.subtree_control"), "cpu memory pids\n").unwrap();
        fs::write(slice.join("cgroup.subtree_control"), "memory pids\n").unwrap();
        let hierarchies = Hierarchies {
            memberships: "0::/user.service/app.slice/shell.scope\n".into(),
            mounts: format!("30 20 0:26 / {} rw shared:9 - cgroup2 cgroup2 rw\n", top.path().display()),
        };
        assert_eq!(hierarchies.parents("memory"), Some((Version::Two, vec![slice, service.clone()])));
        assert_eq!(hierarchies.parents("cpu"), Some((Version::Two, vec![service])));
    }

    #[test]
    fn under_v1_the_parent_is_the_own_group_as_mounted() {
        let hierarchies = Hierarchies {
            memberships: "4:cpuset:/\n3:cpu,cpuacct:/box/inner\n0::/\n".into(),
            mounts: "1 1 0:1 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n1 1 0:2 /box /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct".into(),
        };
        assert_eq!(hierarchies.parents("cpu"), Some((Version::One, vec!["/cg/cpu/inner".into()])));
    }
}
