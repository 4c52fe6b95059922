//! Policy files, their layers and trust. Invariant 4.

use serde_json::json;

use crate::world;

#[test]
fn show_gives_each_value_with_the_layer_that_set_it() {
    let world = world();
    world.policy("limits.memory = '4GiB'\nnetwork.allow = ['user.example']");
    world.write("stell.toml", "\u{feff}[limits]\r\n\r\nmemory = \"1GiB\"\r\n");
    world.write("~/extra.toml", "mode = 'issues'");
    let settings = &world.json("policy show --policy ~/extra.toml --allow Flag.example")["settings"];
    let expected = [
        ("guard.profile", "standard", "default"),
        ("limits.memory", "1GiB", "project"),
        ("mode", "issues", "--policy"),
        ("network.allow", "user.example", "user"),
        ("network.allow", "flag.example", "flags"),
    ];
    assert_eq!(
        *settings,
        json!(expected.map(|(key, value, layer)| json!({ "key": key, "value": value, "layer": layer })))
    );
    world.try_sh("stell policy show").says(0, &["limits.memory = \"1GiB\"", "# project"]);
}

#[test]
fn a_project_widens_only_while_its_content_is_trusted() {
    let world = world();
    world.write("~/notes/file", "notes");
    world.write("stell.toml", "files = { read = ['~/notes'], hide = ['lines'] }");
    let look = "test ! -e lines; cat ~/notes/file";
    world.try_run("", look).says(1, &["not trusted", "files.read", "stell trust"]);
    world.try_sh("stell trust").says(0, &["files.read"]);
    assert_eq!(world.run(look), "notes");

    world.run("echo >> stell.toml");
    world.sh("stell accept --sensitive stell.toml");
    world.try_run("", look).says(1, &["not trusted"]);
    world.sh("stell trust; cp -r . ../elsewhere");
    world.try_sh("cd ../elsewhere; stell run -- cat ~/notes/file").says(1, &["not trusted"]);
    world.try_sh("stell trust --revoke; stell run -- cat ~/notes/file").says(1, &["not trusted"]);
}

#[test]
fn a_project_cannot_unhide_what_the_user_hides() {
    let world = world();
    world.policy("files.hide = ['lines']");
    world.write("stell.toml", "files.hide = ['!lines']");
    assert_eq!(world.try_run("", "cat lines").says(125, &["files.hide"]).stdout, "");
}

#[test]
fn a_bad_file_is_named_with_its_cause_and_nothing_runs() {
    let world = world();
    let cases = [
        ("printf '[network]\\nalow = []' > stell.toml", "stell.toml:2:1: unknown key `alow`; did you mean `allow`?"),
        ("printf '\\xff\\xfem\\0' > stell.toml", "not UTF-8"),
        ("truncate -s 9M stell.toml", "larger than 8 MiB"),
        ("rm stell.toml; mkfifo stell.toml", "regular file"),
    ];
    for (setup, message) in cases {
        world.sh(setup);
        world.try_sh("stell policy show").says(2, &[message]);
        assert_eq!(world.try_run("", "echo ran").says(125, &[message]).stdout, "");
    }
    world.try_sh("rm stell.toml; stell policy show --policy missing.toml").says(2, &["missing.toml", "no such file"]);
}

#[test]
fn the_schema_describes_every_table() {
    let schema = world().json("policy schema");
    let tables: Vec<&String> = schema["properties"].as_object().unwrap().keys().collect();
    assert_eq!(tables, ["budget", "credential", "env", "files", "github", "guard", "limits", "mode", "network"]);
    assert_eq!(schema["additionalProperties"], false);
}

#[test]
fn every_policy_in_the_docs_is_accepted() {
    let world = world();
    let pages = [
        include_str!("../../../../README.md"),
        include_str!("../../../../docs/policy.md"),
        include_str!("../../../../docs/network.md"),
    ];
    let examples: Vec<&str> = pages
        .iter()
        .flat_map(|page| page.split("```toml\n").skip(1))
        .filter_map(|rest| rest.split("```").next())
        .collect();
    assert!(examples.len() >= 3);
    for example in examples {
        world.policy(example);
        world.sh("stell policy show");
    }
}

#[test]
fn hide_reaches_into_a_grant_but_not_into_the_system() {
    let world = world();
    world.write("~/notes/private", "secret");
    world.write("stell.toml", "files.hide = ['~/notes/private', '/etc/os-release', '/etc/profile']");
    world.try_run("--read ~/notes", "cat /etc/profile > /dev/null; not cat ~/notes/private").succeeds();
}
