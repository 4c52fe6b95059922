//! `init`, `doctor` and completions, and what a project keeps between runs.

use crate::world;

#[test]
fn doctor_tries_each_layer_and_gives_the_fix_for_a_failure() {
    let world = world();
    let report = world.json("doctor");
    for layer in [
        "user namespaces",
        "privileges",
        "file view",
        "Landlock",
        "seccomp",
        "renames",
        "gate",
        "private copy",
        "processes limit",
    ] {
        assert!(
            report["checks"].as_array().unwrap().iter().any(|check| check["name"] == layer && check["health"] == "ok"),
            "{layer}: {report}"
        );
    }
    world
        .try_sh("unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; stell doctor'")
        .says(1, &["FAILED", "apparmor_parser"]);
    world.policy("[netwrok]");
    world.try_sh("stell doctor").says(1, &["did you mean `network`"]);
    assert_eq!(world.sh("stell runs; ls ~/.local/state/stell | grep -c doctor || true"), "0");
}

#[test]
fn init_writes_a_policy_once_and_ignores_the_projects_settings() {
    let mut world = world();
    world.write(
        "~/bin/npm",
        "#!/bin/sh\ncat .npmrc; echo https://me:secret=@mirror.example:8443/npm/ http://localhost:4873",
    );
    world.write(".npmrc", "registry=https://planted.example");
    world.sh("chmod +x ~/bin/npm; for tool in pnpm yarn python3 uv cargo go mvn; do ln -s /bin/true ~/bin/$tool; done; ln -s /bin/true ~/bin/pip");
    world.set("PATH", &format!("{}/bin:{}/bin", world.home.display(), world.outside().display()));
    world.sh("stell init");
    let network = &world.json("policy show")["policy"]["network"];
    assert_eq!(
        (&network["read"], &network["host_ports"]),
        (&serde_json::json!(["mirror.example:8443"]), &serde_json::json!([]))
    );
    world.sh("[[ $(< ~/.config/stell/policy.toml) = *'#   4873, # npm'* ]]");
    world
        .try_sh("echo '# mine' > ~/.config/stell/policy.toml; stell init")
        .says(0, &["stays as it is", "mirror.example"]);
    assert_eq!(world.sh("echo \"$(< ~/.config/stell/policy.toml)\""), "# mine");
}

#[test]
fn bash_completes_verbs_and_options() {
    let script = "source <(stell completions bash); set +u; COMP_WORDS=(stell accept --sen); COMP_CWORD=2; _stell stell --sen accept; echo $COMPREPLY";
    assert_eq!(world().sh(script), "--sensitive");
}

#[test]
fn a_cache_is_warm_from_the_host_and_keeps_additions_for_one_project_until_undone() {
    let world = world();
    world.write("~/.cache/pip/old/host", "host");
    world.run("cd ~/.cache/pip; echo run >> old/host; mv old moved; mkdir -p ~/go/pkg; echo new > ~/go/pkg/new; ln -s ~/.ssh ~/.cache/uv; echo x >> $OLDPWD/README");
    let look = "cd; find .cache go -type f,l 2> /dev/null | sort || true";
    assert_eq!(world.run(look), ".cache/pip/old/host");
    world.sh("mkdir ~/.ssh; touch ~/.ssh/key; stell accept $(stell runs | grep pending | cut -d' ' -f1)");
    assert_eq!(world.run(look), ".cache/pip/moved/host\n.cache/pip/old/host\ngo/pkg/new");
    assert_eq!(
        world.sh(&format!(
            "{look}; cat .cache/pip/old/host; mkdir other; cd other; stell run -- sh -c 'test ! -e ~/go'"
        )),
        ".cache/pip/old/host\nhost"
    );
    world.sh("stell undo");
    assert_eq!(world.run(look), ".cache/pip/old/host");
}

#[test]
fn only_a_clients_history_outlives_a_run() {
    let mut world = world();
    world.stand_in_for("claude");
    world.sh("echo secret > ~/private");
    world.sh("stell run -- claude -c 'cd ~/.claude; mkdir -p projects/p/memory agents; touch projects/p/a.jsonl projects/p/memory/m.md agents/a.md CLAUDE.md
        ln -s ~/private projects/p/b.jsonl; echo planted > settings.json'; stell accept");
    assert_eq!(world.sh("stell run -- claude -c 'cd ~/.claude; ! grep planted settings.json && find . ! -type d | sort'; test ! -e ~/.claude"), "./projects/p/a.jsonl\n./settings.json");
}

#[test]
fn a_cache_is_kept_only_once_the_whole_run_is_accepted() {
    let world = world();
    let (add, is_cold) = ("mkdir -p ~/.cache/pip; touch ~/.cache/pip/new", "test ! -e ~/.cache/pip/new");
    world.try_run("--name part", &format!("{add} a CLAUDE.md")).succeeds();
    world.sh("stell accept; stell reject");
    world.run(is_cold);
    world.try_run("--name only", add).succeeds();
    world.try_sh("stell accept only").says(0, &["caches are kept"]);
    world.run(&format!("not {is_cold}"));
    world.sh("stell reject only");
    world.run(is_cold);
}

#[test]
fn a_databases_log_never_meets_another_database() {
    let mut world = world();
    world.stand_in_for("opencode");
    let run = |script: &str| {
        world.sh(&format!(
            "stell run -- opencode -c 'mkdir -p ~/.local/share/opencode; cd ~/.local/share/opencode; {script}'"
        ))
    };
    run("echo one > opencode.db; echo log > opencode.db-wal");
    assert_eq!(run("cat *; rm *-wal; echo two > opencode.db"), "one\nlog");
    assert_eq!(run("cat *"), "two");
}

#[test]
fn secrets_beside_a_clients_instructions_and_a_toolchain_stay_outside() {
    let mut world = world();
    world.stand_in_for("claude");
    world.set("NVM_DIR", &world.home.join(".nvm").to_string_lossy());
    world.set("PIP_INDEX_URL", "https://r.example/MADEUP0123456789/simple");
    for (path, content) in [
        ("~/.claude/skills/a/SKILL.md", "visible"),
        ("~/.claude/skills/a/.env", "KEY=MADEUP"),
        ("~/dotfiles/b/.env", "KEY=MADEUP"),
        ("~/.claude/plugins/a/.git/config", "url = https://me:MADEUP@visible.example"),
        (
            "~/.claude/settings.json",
            r#"{"env": {"ANTHROPIC_BASE_URL": "https://visible.example", "ANTHROPIC_AUTH_TOKEN": "MADEUP-token", "DSN": "MADEUP"}}"#,
        ),
        ("~/.nvm/nvm.sh", ""),
        ("~/.nvm/versions/node/v1/etc/npmrc", "_authToken=MADEUP\ntag=visible"),
    ] {
        world.write(path, content);
    }
    let ran = world.try_sh("ln -s ~/dotfiles/b ~/.claude/skills/b; stell run -- claude -c 'env; find ~/.claude ~/.nvm ~/dotfiles -type f -exec cat {} +'");
    let ran = ran.says(
        0,
        &[
            "network: visible.example (inference)",
            "ANTHROPIC_AUTH_TOKEN=stell_",
            "stays outside: env.DSN\n",
            "removed-by-stell",
        ],
    );
    assert!(!ran.stdout.contains("MADEUP") && ran.stdout.matches("visible").count() == 4, "{}", ran.stdout);
}
