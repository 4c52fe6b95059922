use serde_json::json;
use stell_policy::{HostRule, Target};
use stell_run::{Grant, Places, PolicySources, Scope, Wanted};

use crate::{
    failure::{Failure, Outcome},
    output::Output,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// As in example.com, *.example.com or example.com:5432
    #[arg(value_name = "HOST[:PORT]", required_unless_present = "list")]
    host: Option<HostRule>,
    /// Open it to GET and HEAD only
    #[arg(long)]
    read: bool,
    /// For this run alone
    #[arg(long, group = "scope")]
    run: Option<String>,
    /// For this project's runs (the default)
    #[arg(long, group = "scope")]
    project: bool,
    /// For all of your runs
    #[arg(long, group = "scope")]
    user: bool,
    /// List the grants that count here
    #[arg(long, conflicts_with_all = ["host", "remove"])]
    list: bool,
    /// Take the grant away
    #[arg(long)]
    remove: bool,
}

fn describe(grant: &Grant) -> String {
    let scope = match &grant.scope {
        Scope::User => "all of your runs",
        Scope::Project(_) => "this project",
        Scope::Run(id) => id,
    };
    format!("{}{} for {scope}", grant.host, if grant.read_only { " (read)" } else { "" })
}

fn refuse_if_denied(places: &Places, wanted: &HostRule) -> Result<(), Failure> {
    // A wildcard may still open other hosts.
    let Some(Ok(host)) = wanted.to_string().split(':').next().map(str::parse) else { return Ok(()) };
    let target = Target { host, port: wanted.port().unwrap_or(443) };
    let policy = places.policy(&places.project(), &PolicySources::default())?;
    match policy.values.network.deny.iter().find(|rule| rule.applies_to(&target)) {
        Some(rule) => {
            Err(Failure::Usage(format!("\"{rule}\" in the policy's network.deny wins over any grant; remove it there")))
        }
        None => Ok(()),
    }
}

pub fn execute(arguments: Arguments, output: &mut Output) -> Outcome {
    let mut runs = super::open_runs()?;
    let this_project = Scope::Project(runs.places.project().key());
    let scope = match &arguments.run {
        Some(name) => Scope::Run(runs.find(Some(name), Wanted::Latest)?.id),
        None if arguments.user => Scope::User,
        None => this_project.clone(),
    };
    let Some(host) = arguments.host else {
        let mut grants = runs.places.grants()?;
        let here: Vec<Scope> =
            runs.list(false)?.into_iter().map(|run| Scope::Run(run.id)).chain([Scope::User, this_project]).collect();
        let is_asked =
            |grant: &Grant| grant.scope == scope || !(arguments.user || arguments.project || arguments.run.is_some());
        grants.retain(|grant| here.contains(&grant.scope) && is_asked(grant));
        return output.answer(json!({ "grants": grants }), grants.iter().map(describe));
    };
    if !arguments.remove && !arguments.user {
        refuse_if_denied(&runs.places, &host)?;
    }
    let grant = Grant { host, read_only: arguments.read, scope };
    match (arguments.remove, runs.change_grant(&grant, arguments.remove)?) {
        (true, false) => {
            Err(Failure::Usage(format!("there is no grant of {}; `stell allow --list` shows them", describe(&grant))))
        }
        (true, true) => output.answer(json!({ "removed": grant }), [format!("removed {}", describe(&grant))]),
        (false, _) => {
            output.answer(json!({ "granted": grant }), [format!("allowed {}, from now on", describe(&grant))])
        }
    }
}
