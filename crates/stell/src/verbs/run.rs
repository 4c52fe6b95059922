use std::{ffi::OsString, process::ExitCode};

use serde_json::{Value, json};
use stell_policy::Period;
use stell_run::{Boundary, Ended, Launch, Places, Request, RunName};
use stell_sandbox::{Plan, Sandbox};

use super::policy::Flags;
use crate::{
    failure::{Failure, Outcome},
    output::{Output, Style, say},
    progress::SnapshotBar,
    summary,
    text::{self, visible},
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
    /// Give the run a name to call it by
    #[arg(long)]
    name: Option<RunName>,
    /// Go on in an earlier run's copy and HOME; the latest run's if none is named
    #[arg(long = "continue", value_name = "RUN", num_args = 0..=1, require_equals = true)]
    continues: Option<Option<String>>,
    /// End the run after this long, as in 90, 15m or 8h; the status is then 124
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,
    /// Make a server in the run reachable from this machine, at an address of the run's own
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1024..))]
    publish: Vec<u16>,
    /// Afterwards, print the policy that would allow what the command was refused
    #[arg(long)]
    learn: bool,
    /// Print the plan and the boundary, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Leave out the banner and the summary
    #[arg(long, short)]
    quiet: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn execute(arguments: Arguments, output: &mut Output) -> Outcome {
    let sandbox = Sandbox::spawn();
    let Arguments { flags, name, continues, timeout, publish, learn, dry_run, quiet, command } = arguments;
    let request = Request {
        command,
        sources: flags.into_sources()?,
        name,
        continues,
        timeout: timeout.map(|period| period.0),
        publish,
        learn,
    };
    if dry_run {
        let (boundary, plan) = stell_run::dry_run(&Places::find()?, request)?;
        return report_plan(&boundary, &plan, sandbox, output);
    }
    let launch = Launch::prepare(sandbox?, Places::find()?, request, &SnapshotBar::default())?;
    if !quiet {
        say(format!("{}: {}", launch.id, banner(&launch.boundary)));
    }
    launch.published.iter().for_each(|(port, address)| say(format!("port {port} is at http://{address}")));
    launch.boundary.notes.iter().map(visible).for_each(say);
    let ended = launch.run()?;
    ended.troubles.iter().for_each(|trouble| say(visible(trouble.to_string())));
    // The command's own streams are the output, and its status the answer.
    match summarise(&ended, quiet && !learn)
        .and_then(|lines| Ok([lines, if learn { lessons(&ended)? } else { Vec::new() }].concat()))
    {
        Ok(lines) if lines.is_empty() => {}
        Ok(lines) => say(lines.join("\n  ")),
        Err(error) => say(visible(error.to_string())),
    }
    ended.interrupt.inspect(|interrupt| interrupt.pass_on());
    Ok(ExitCode::from(ended.exit_code as u8))
}

fn banner(boundary: &Boundary) -> String {
    let open = boundary.network();
    let network = if open.is_empty() { "none".into() } else { text::some_of(open, 4) };
    format!(
        "private copy of {}; network: {network}; token cap: none",
        visible(boundary.project.root.as_os_str().as_encoded_bytes())
    )
}

fn summarise(ended: &Ended, quiet: bool) -> stell_run::Result<Vec<String>> {
    use stell_ledger::Ending::{OverDisk, OverMemory};
    let mut lines = vec![format!("{} {}", ended.id, summary::ending(ended.ending, Some(ended.exit_code)))];
    if quiet {
        // A limit is a refusal, and its status alone would not explain it.
        return Ok(if matches!(ended.ending, OverDisk | OverMemory) { lines } else { Vec::new() });
    }
    lines[0] += &format!("; {}", ended.changes.as_ref().map_or("no files changed".into(), summary::totals));
    lines.extend(ended.changes.iter().flat_map(summary::remarks));
    if let Some(since) = ended.used_gate_since {
        lines.extend(summary::refusal_lines(&ended.runs.refusals(&ended.id, since)?));
    }
    if ended.changes.as_ref().is_some_and(|changes| changes.needs_review()) {
        lines.push(format!("next: stell diff {0}, then stell accept {0} or stell reject {0}", ended.id));
    }
    Ok(lines)
}

fn lessons(ended: &Ended) -> stell_run::Result<Vec<String>> {
    let refusals =
        ended.used_gate_since.map(|since| ended.runs.refusals(&ended.id, since)).transpose()?.unwrap_or_default();
    let policy = stell_run::learn::policy_lines(&refusals, &ended.missed);
    let heading = match policy.is_empty() {
        true => "no policy would have given it more",
        false => "this policy would allow what it was refused; keep only what it needs, since a file may hold secrets:",
    };
    Ok([heading.to_owned()].into_iter().chain(policy.iter().map(visible)).collect())
}

/// The plan is printed even where the run could not start, and the reason follows it.
fn report_plan(
    boundary: &Boundary,
    plan: &Plan,
    sandbox: Result<Sandbox, stell_sandbox::Failure>,
    output: &mut Output,
) -> Outcome {
    let layers = sandbox.and_then(|sandbox| sandbox.probe());
    let variables: Vec<String> = plan.environment.iter().map(|(name, _)| name.to_string_lossy().into_owned()).collect();
    let mut report = boundary.to_json();
    if output.is_json {
        let mounts =
            plan.steps.iter().map(|step| json!({ "path": step.at.to_string_lossy(), "kind": step.mount.to_string() }));
        let plan = json!({ "command": boundary.command(), "mounts": mounts.collect::<Value>(), "environment": variables, "ports": plan.ports });
        report["layers"] = json!(layers?);
        return output.json(json!({ "plan": plan, "boundary": report, "notes": boundary.notes }));
    }
    output.styled(Style::Bold, "Plan")?;
    output.line(format!("  {:14} {}", "command", text::command_line(&boundary.command())))?;
    for step in &plan.steps {
        output.line(format!("  {:14} {}", step.mount.to_string(), visible(step.at.as_os_str().as_encoded_bytes())))?;
    }
    output.line(format!("  {:14} {}", "environment", variables.join(" ")))?;
    output.styled(Style::Bold, "Boundary")?;
    output.line("  files          changes stay in the private copy until you accept them; what is not listed above does not exist")?;
    for topic in ["network", "credentials", "limits"] {
        let items: Vec<String> = match &report[topic] {
            Value::Array(items) => items.iter().map(describe_grant).collect(),
            other => {
                other.as_object().into_iter().flatten().map(|(name, amount)| format!("{name} = {amount}")).collect()
            }
        };
        output.line(format!("  {topic:14} {}", if items.is_empty() { "none".into() } else { items.join(", ") }))?;
    }
    boundary.notes.iter().try_for_each(|note| output.line(format!("  {:14} {}", "note", visible(note))))?;
    layers.map_err(Failure::from)?.iter().try_for_each(|layer| output.line(format!("  {:14} {layer}", "layer")))?;
    Ok(ExitCode::SUCCESS)
}

fn describe_grant(grant: &Value) -> String {
    match (grant.as_str(), grant["env"].as_str()) {
        (Some(host), _) => host.to_owned(),
        (_, variable) => format!("{} (placeholder; swapped for {})", variable.unwrap_or_default(), grant["hosts"]),
    }
}
