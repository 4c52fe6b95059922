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
        "#!/bin/sh\ncat .npmrc; echo https://me:secret@mirror.example:8443/npm/ http://localhost:4873",
    );
    world.write(".npmrc", "registry=https://planted.example");
    world.sh("chmod +x ~/bin/npm; for tool in pnpm yarn python3 uv cargo go mvn; do ln -s /bin/true ~/bin/$tool; done; ln -s /bin/true ~/bin/pip");
    world.set("PATH", &format!("{}/bin:{}/bin", world.home.display(), world.outside().display()));
    world.sh("stell init");
    let network = &world.json("policy show")["policy"]["network"];
    assert_eq!(
        (&network["read"], &network["host_ports"]),
        (&serde_json::json!(["mirror.example:8443"]), &serde_json::json!([4873]))
    );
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
    world.sh("mkdir ~/bin; ln -s /bin/sh ~/bin/claude; echo secret > ~/private");
    world.prepend_path(&world.home.join("bin"));
    world.sh("stell run -- claude -c 'cd ~/.claude; mkdir -p projects/p/memory agents; touch projects/p/a.jsonl projects/p/memory/m.md agents/a.md CLAUDE.md
        ln -s ~/private projects/p/b.jsonl; echo planted > settings.json'; stell accept");
    assert_eq!(world.sh("stell run -- claude -c 'cd ~/.claude; ! grep planted settings.json && find . ! -type d | sort'; test ! -e ~/.claude"), "./projects/p/a.jsonl\n./settings.json");
}
