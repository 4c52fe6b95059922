use serde_json::{Value, json};
use stell_run::Places;

use crate::{failure::Outcome, output::Output, text::visible};

pub fn execute(output: &mut Output) -> Outcome {
    let places = Places::find()?;
    let (done, file) = (places.init()?, places.user_policy.to_string_lossy());
    let mut lines = Vec::new();
    if done.was_written {
        lines.push(format!("wrote {}; runs can now fetch from:", visible(&*file)));
        lines.extend(
            done.registries.iter().map(|(target, tools)| format!("  {} ({})", target.as_rule(), tools.join(", "))),
        );
        lines.extend(done.registries.is_empty().then(|| "  nowhere, since no package manager answered".into()));
    } else {
        lines.extend([
            format!("# {} is there already, and stays as it is. A new one would be:\n", visible(&*file)),
            done.text,
        ]);
    }
    let registries = done.registries.iter().map(|(target, tools)| json!({ "host": target.as_rule(), "tools": tools }));
    output.answer(
        json!({ "file": file, "written": done.was_written, "registries": registries.collect::<Value>() }),
        lines,
    )
}
