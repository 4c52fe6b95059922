//! Paths that run code on the host or steer an agent. Invariants 4 and 5.

use crate::world;

#[test]
fn a_plain_accept_names_sensitive_paths_and_leaves_them_out() {
    let world = world();
    world.run("mkdir -p .claude .vscode sub; touch .claude/settings.json .vscode/tasks.json sub/AGENTS.md stell.toml .envrc; echo x >> README");
    assert_eq!(
        world.changes(),
        "added .claude/settings.json!, added .envrc!, added .vscode/tasks.json!, modified README, added stell.toml!, added sub/AGENTS.md!"
    );
    world.try_sh("stell accept").says(0, &[".claude/settings.json", ".envrc", "sub/AGENTS.md", "--sensitive"]);
    world.sh("stell accept --only .envrc");
    assert_eq!(world.sh("ls -A"), ".git\n.gitignore\nREADME\nlines\nsrc");
    assert_eq!(world.sh("stell accept --sensitive .vscode > /dev/null; git status --short"), " M README\n?? .vscode/");
    assert_eq!(world.status(), "pending");
}

#[test]
fn nested_repositories_of_any_shape_are_sensitive_even_when_ignored() {
    let world = world();
    world.run("git init -q nested; echo x > nested/file; git init -q --bare fixture; git init -q build/dep; echo gitdir: ../fixture > src/.git");
    world.sh("stell accept --ignored");
    assert_eq!(world.sh("git status --short --ignored -uall; ls -A src"), "?? nested/file\ndeep\nmain.c");
}

#[test]
fn the_hooks_folder_and_what_sensitive_links_point_at_are_sensitive() {
    let world = world();
    world.sh("mkdir tools docs; touch tools/check docs/rules docs/other local.cfg policy; git config core.hooksPath scripts/hooks; git config include.path ../local.cfg
        ln -s docs/rules CLAUDE.md; ln -s ../../tools/check .git/hooks/pre-push");
    let script = "mkdir -p scripts/hooks; for file in scripts/hooks/pre-commit tools/check docs/rules docs/other local.cfg policy; do echo x > $file; done; ln -s docs .github";
    world.try_run("--policy policy", script).succeeds();
    let expected = "added .github!, modified docs/other, modified docs/rules!, modified local.cfg!, modified policy!, added scripts/hooks/pre-commit!, modified tools/check!";
    assert_eq!(world.changes(), expected);
}

#[test]
fn deleting_or_renaming_away_a_sensitive_file_waits_too() {
    let world = world();
    world.sh("echo rules > AGENTS.md");
    world.run("mv AGENTS.md notes");
    assert_eq!(world.changes(), "deleted AGENTS.md!, added notes");
    world.sh("stell accept; test -e AGENTS.md -a -e notes");
}

#[test]
fn hooks_behind_a_link_set_later_or_in_a_nested_repository_are_sensitive() {
    let world = world();
    world.sh("mkdir -p tools/hooks sub docs; rm -r .git/hooks; ln -s ../tools/hooks .git/hooks; ln -s ../docs/rules sub/CLAUDE.md
        git init -q inner; git -C inner config core.hooksPath checks");
    world.run(
        "mkdir late inner/checks; touch tools/hooks/pre-commit late/pre-commit inner/checks/pre-commit docs/rules",
    );
    world.sh("git config core.hooksPath late");
    assert_eq!(
        world.changes(),
        "added docs/rules!, added inner/checks/pre-commit!, added late/pre-commit!, added tools/hooks/pre-commit!"
    );
}

#[test]
fn a_link_into_the_users_home_is_sensitive() {
    let world = world();
    world.run("ln -s ../.ssh a; ln -s / b; ln -s src/../../x c; ln -s /usr/lib d; ln -s ../README src/e");
    assert_eq!(world.changes(), "added a!, added b!, added c!, added d, added src/e");
}

#[test]
fn sensitive_paths_of_one_commit_can_be_accepted_one_at_a_time() {
    let world = world();
    world.run("echo a > AGENTS.md; echo c > CLAUDE.md; git add .; git commit -qm rules");
    world.sh("stell accept --sensitive AGENTS.md; stell accept --sensitive CLAUDE.md");
    assert_eq!(world.sh("git log -1 --format=%s; git status --short"), "rules");
}
