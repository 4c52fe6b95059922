//! Everything that a run is allowed, worked out from the policy before anything starts.

use std::{ffi::OsString, path::PathBuf};

use serde_json::{Value, json};
use stell_changes::{Project, Snapshot};
use stell_gate::Authority;
use stell_policy::{Mode, Policy, Size};
use stell_sandbox::{Limits, Plan, PrivateCopy};

use crate::{
    Error, Places, Result,
    access::Access,
    client, environment,
    error::Doing,
    grants::Scope,
    view::{self, Inputs},
};

pub struct Boundary {
    pub project: Project,
    pub policy: Policy,
    /// What the user should know before the run starts.
    pub notes: Vec<String>,
    pub(crate) access: Access,
    pub(crate) authority: Authority,
    command: Vec<OsString>,
}

impl Boundary {
    pub(crate) fn new(places: &Places, project: Project, policy: Policy, command: Vec<OsString>) -> Result<Self> {
        places.admit(&project)?;
        let values = &policy.values;
        if values.budget.tokens.is_some() {
            return Err(Error::Refused("this version of stell cannot enforce [budget], so nothing ran. Fix: take budget.tokens out of the policy".into()));
        }
        let mut notes = Vec::new();
        if !policy.set_aside.is_empty() {
            let mut keys: Vec<&str> = policy.set_aside.iter().map(|setting| setting.key.as_str()).collect();
            keys.dedup();
            notes.push(format!(
                "stell.toml is not trusted, so it cannot widen {}; read it, then run `stell trust`",
                keys.join(", ")
            ));
        }
        let from_user = |table: &str| {
            policy.settings.iter().any(|setting| setting.key.starts_with(table) && setting.layer.name() != "default")
        };
        if values.mode > Some(Mode::Advisory) || from_user("github.") {
            notes.push("this version of stell gives a run no GitHub access, whatever the mode".into());
        }
        if from_user("guard.") {
            notes.push("this version of stell has no command guard, so [guard] has no effect".into());
        }
        let access = Access::new(places, &project, &policy, client::recognise(&command), &mut notes)?;
        let (typed, command) = (&command, command.iter().map(|word| access.conceal_word(word)).collect::<Vec<_>>());
        notes.extend((*typed != command).then(|| "the command held a secret, and has its placeholder instead".into()));
        Ok(Self {
            project,
            policy,
            notes,
            access,
            authority: Authority::new().doing("make the run's certificate authority")?,
            command,
        })
    }

    pub(crate) fn plan(
        &mut self,
        places: &Places,
        id: &str,
        snapshot: Option<&Snapshot>,
        copy: PrivateCopy,
    ) -> Result<Plan> {
        self.access.network.scopes.push(Scope::Run(id.to_owned()));
        self.access.network.forget();
        let (Self { project, policy, command, access, .. }, network) = (&*self, self.access.network.now());
        let (trust, client) = (self.authority.trust_store(network.has_undecrypted_hosts()), client::recognise(command));
        let mut started = command.clone();
        if let Some(client) = client {
            started.splice(1..1, client.options.iter().map(Into::into));
        }
        let program = PathBuf::from(command.first().cloned().unwrap_or_default());
        let inputs = Inputs {
            places,
            project,
            policy,
            snapshot,
            access,
            client,
            run_folder: &places.run(id),
            program: &program,
            trust: &trust,
        };
        let mut view = view::build(inputs)?;
        let working_folder = if places.current.starts_with(&project.root) { &places.current } else { &project.root };
        view.variables.extend([("STELL_RUN", id.into()), ("PWD", working_folder.into())]);

        let (limits, bytes) = (&policy.values.limits, |size: Option<Size>| size.map(|size| size.0));
        let plan = Plan {
            steps: view.steps,
            copy,
            ports: network.ports().into_iter().collect(),
            limits: Limits {
                memory: bytes(limits.memory),
                cpus: limits.cpus,
                processes: limits.processes.map(Into::into),
                file_size: bytes(limits.file_size.into_iter().chain(limits.disk).min()),
                open_files: limits.open_files.map(Into::into),
            },
            hostname: "stell".into(),
            interactive: stell_sandbox::is_interactive(),
            notes_missing_paths: false,
            working_folder: working_folder.clone(),
            environment: environment::build(policy, client, access, view.variables),
            command: started,
        };
        self.notes.extend(view.notes);
        Ok(plan)
    }

    pub(crate) fn client(&self) -> Option<&'static client::Client> {
        client::recognise(&self.command)
    }

    /// What is open, in the words of the policy.
    pub fn network(&self) -> Vec<String> {
        self.access.network.now().describe()
    }

    /// The command as it may be recorded.
    pub fn command(&self) -> Vec<String> {
        self.command.iter().map(|word| word.to_string_lossy().into_owned()).collect()
    }

    /// For the ledger and for `--dry-run`. It names credentials and holds none.
    pub fn to_json(&self) -> Value {
        let credential = |binding: &stell_gate::Binding| json!({ "env": binding.variable, "header": binding.header(), "hosts": binding.hosts() });
        let limits = self
            .policy
            .settings
            .iter()
            .filter_map(|setting| Some((setting.key.strip_prefix("limits.")?.to_owned(), setting.value.clone())));
        json!({
            "network": self.network(),
            "credentials": self.access.bindings.iter().map(credential).collect::<Vec<_>>(),
            "read": self.policy.values.files.read,
            "limits": Value::Object(limits.collect()),
        })
    }
}
