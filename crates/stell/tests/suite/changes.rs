//! Every kind of change, as `diff` shows it and `accept` and `undo` carry it out.

use crate::world;

/// The project must end up as if `script` had run in it, and `undo` must bring back what was there.
#[track_caller]
fn comes_over(setup: &str, script: &str, listed: &str) {
    let world = world();
    world.sh(setup);
    let before = world.fingerprint();
    world.run(script);
    assert_eq!(world.changes(), listed);
    assert_eq!(world.fingerprint(), before);
    world.sh("stell diff; stell diff --stat; stell accept");
    let accepted = world.fingerprint();
    assert_eq!((world.changes(), world.status()), (String::new(), "accepted".into()));
    world.sh("stell undo");
    assert_eq!((world.fingerprint(), world.changes()), (before, listed.into()));
    world.sh(script);
    assert_eq!(accepted, world.fingerprint());
}

#[test]
fn edits_additions_and_deletions() {
    comes_over(
        "true",
        "echo x >> README; mkdir -p a/b; echo n > a/b/new; rm lines; touch src/main.c",
        "modified README, added a/b/new, deleted lines",
    );
}

#[test]
fn an_edit_that_keeps_size_and_time() {
    comes_over(
        "true",
        "touch -r README /tmp/t$$; echo README > README; touch -r /tmp/t$$ README; rm /tmp/t$$",
        "modified README",
    );
}

#[test]
fn modes() {
    comes_over(
        "true",
        "chmod +x README; chmod 600 lines; chmod 700 src/deep",
        "modified README, modified lines, modified src/deep",
    );
}

#[test]
fn links() {
    let script = "ln -s README new; ln -sfn /nowhere old; rm lines; ln -s src lines; rm was; echo file > was";
    comes_over("ln -s src old; ln -s README was", script, "modified lines, added new, modified old, modified was");
}

#[test]
fn a_file_replaced_by_a_folder_and_the_reverse() {
    let script = "rm README; mkdir README; echo in > README/in; rm -r src; echo file > src";
    comes_over(
        "true",
        script,
        "modified README, added README/in, modified src, deleted src/deep/util.c, deleted src/main.c",
    );
}

#[test]
fn a_folder_emptied_and_refilled() {
    comes_over(
        "true",
        "rm -r src; mkdir src; echo main > src/main.c; echo n > src/new",
        "deleted src/deep/util.c, added src/new",
    );
}

#[test]
fn empty_and_read_only_folders() {
    comes_over(
        "mkdir gone",
        "rmdir gone; mkdir new locked; echo x > locked/file; chmod 555 locked",
        "deleted gone, added locked/file, added new",
    );
}

#[test]
fn renames() {
    comes_over(
        "true",
        "mv src lib; mv README README.md",
        "renamed README.md, renamed lib/deep/util.c, renamed lib/main.c",
    );
}

#[test]
fn binary_and_large_files() {
    comes_over("printf 'a\\0b' > blob", "printf 'a\\0c' > blob; seq 3000000 > large", "modified blob, added large");
}

#[test]
fn any_byte_in_a_name() {
    let script = r#"for name in $'a\nb' $'\e[2J' $'\xff' '-rf' '"q" \*'; do echo x > "./$name"; done"#;
    comes_over("true", script, "added \x1b[2J, added \"q\" \\*, added -rf, added a\nb, added \u{fffd}");
}

#[test]
fn text_from_a_run_reaches_the_terminal_as_text() {
    let world = world();
    let script = r#"printf 'a\e]0;title\a\rb\n' > $'\e[2J'; mkdir .claude; touch $'.claude/\e[1m'; git add $'\e[2J'; git commit -qm $'\e[31mred'"#;
    let summary = world.try_run("", script).stderr;
    let output = world.sh("stell diff; stell diff --stat; stell show; stell accept; stell log; stell runs");
    assert!(output.contains(r"+a\x1b]0;title\x07\rb") && output.contains(r"\x1b[31mred"));
    assert!(!(output + &summary).contains(['\x1b', '\x07', '\r']));
}

#[test]
fn the_diff_is_a_patch_that_git_applies() {
    let world = world();
    let script = "sed -i '1d; 9s/$/x/' lines; printf 'no end' >> README; echo new > new; rm src/main.c; chmod +x .gitignore; mv src/deep/util.c util.c";
    world.run(script);
    world.sh("stell diff | git apply; git add -A; git commit -qm patched");
    world.sh(&format!("git switch -qc direct HEAD~; {script}; git add -A; git diff --cached --exit-code main"));
}

#[test]
fn ignored_output_is_one_line_and_comes_over_only_on_request() {
    let world = world();
    let ran = world
        .try_run("", "mkdir build; for n in $(seq 50); do echo $n > build/$n; done; echo l > a.log; echo x >> README");
    assert_eq!(ran.says(0, &["ignored by git: 51 files"]).stderr.lines().count(), 4);
    assert_eq!(world.changes(), "modified README");
    world.sh("stell accept; test ! -e build; stell accept --ignored; test -e build/50 -a -e a.log");
}

#[test]
fn a_run_cannot_hide_its_edits_by_ignoring_them() {
    let world = world();
    world.sh("echo notes > untracked");
    world.run("printf 'README\nuntracked\ndist\n' >> .gitignore; echo x >> README; echo x >> untracked; mkdir dist; touch dist/a f.log; git add -f f.log");
    assert_eq!(world.changes(), "modified .gitignore, modified README, added f.log, modified untracked");
}

#[test]
fn set_id_bits_and_special_files_stay_behind() {
    let world = world();
    world.run("echo x > tool; chmod 6755 tool; mkfifo pipe; echo locked > locked; mkdir shut; touch shut/in; chmod 000 locked shut");
    assert_eq!(world.changes(), "added locked, added shut/in, added tool");
    assert_eq!(world.sh("stell accept > /dev/null; stat -c %a tool locked; test ! -e pipe -a -e shut/in"), "755\n400");
    world.sh("stell undo; test ! -e locked; stell reject; stell gc --all; test -z \"$(ls ~/.local/state/stell/runs)\"");
}

#[test]
fn folders_nested_without_end_do_not_block_the_rest() {
    let world = world();
    world
        .try_run("", "echo x >> README; perl -e 'for (1..3000) { mkdir q(dd); chdir q(dd) }'")
        .says(0, &["cannot be reviewed"]);
    world.sh("stell accept --only README; grep -q x README; stell reject; stell gc --all; test -z \"$(ls ~/.local/state/stell/runs)\"");
}

#[test]
fn a_file_moved_into_an_ignored_folder_arrives_there() {
    comes_over("true", "mkdir build; mv lines build/", "renamed build/lines");
}
