//! A set-up step that failed, in a form that travels from the sandbox to the host and names its fix.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layer {
    Namespaces,
    Mounts,
    Network,
    Privileges,
    Landlock,
    Seccomp,
    Limits,
    Terminal,
    Command,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub struct Failure {
    pub layer: Layer,
    step: String,
    cause: String,
}

impl Failure {
    pub(crate) fn new(layer: Layer, step: impl ToString, cause: impl ToString) -> Self {
        Self { layer, step: step.to_string(), cause: cause.to_string() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { layer, step, cause } = self;
        let (name, fix) = match layer {
            Layer::Command => return write!(formatter, "cannot {step}: {cause}"),
            Layer::Namespaces => ("user namespaces", namespaces_fix()),
            Layer::Mounts => ("mounts", MOUNTS_FIX.into()),
            Layer::Network => ("network namespace", "Grant fewer ports, or raise the limit on open files.".into()),
            Layer::Privileges => ("no privileges", "Start stell outside the sandbox that it is in now.".into()),
            Layer::Landlock => ("Landlock", LANDLOCK_FIX.into()),
            Layer::Seccomp => ("seccomp", "Use a kernel built with CONFIG_SECCOMP_FILTER.".into()),
            Layer::Limits => ("limits", LIMITS_FIX.into()),
            Layer::Terminal => ("terminal", "Redirect the run's input and output, so that it needs none.".into()),
        };
        write!(formatter, "the {name} layer cannot be enforced, so nothing ran: cannot {step}: {cause}\nFix: {fix}")
    }
}

const MOUNTS_FIX: &str = "Use Linux 5.19 or later, and check the path above. In a container, /proc must not be masked \
    (Docker: --security-opt systempaths=unconfined).";
const LANDLOCK_FIX: &str = "Use Linux 5.19 or later with `landlock` in the kernel's lsm= list.";
const LIMITS_FIX: &str = "Start stell in a cgroup that is yours, with `systemd-run --user --scope stell run ...` \
    (cgroup v1 needs root), or take that limit out of [limits].";

fn namespaces_fix() -> String {
    let binary = std::env::current_exe().unwrap_or_else(|_| "/usr/local/bin/stell".into());
    format!(
        "Where AppArmor restricts user namespaces (Ubuntu 24.04 and later), allow them for this one binary. Save this \
         as /etc/apparmor.d/stell:\n\n    abi <abi/4.0>,\n    include <tunables/global>\n    profile stell \"{}\" \
         flags=(unconfined) {{\n      userns,\n    }}\n\nand load it with `sudo apparmor_parser -r \
         /etc/apparmor.d/stell`. In a container, its seccomp profile must allow user namespaces.",
        binary.display()
    )
}

pub(crate) trait During<T> {
    fn during(self, layer: Layer, step: impl fmt::Display) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, layer: Layer, step: impl fmt::Display) -> Result<T, Failure> {
        self.map_err(|error| Failure::new(layer, step, error.into()))
    }
}
