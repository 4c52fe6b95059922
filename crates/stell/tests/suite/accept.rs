//! Accept and undo beside the user's own work. Invariant 6; field report G6.

use crate::world;

#[test]
fn part_of_a_run_can_be_accepted_and_the_rest_stays_pending() {
    let world = world();
    world.run("echo x >> README; echo x >> src/main.c; mkdir new; echo a > new/a; echo b > new/b; rm -r src/deep");
    world.sh("cd src; stell accept --only main.c --only ../new/a");
    assert_eq!(
        (world.changes(), world.status()),
        ("modified README, added new/b, deleted src/deep/util.c".into(), "pending".into())
    );
    world.sh("stell accept --exclude README");
    assert_eq!(
        world.sh("git status --short -uall; ls src"),
        " D src/deep/util.c\n M src/main.c\n?? new/a\n?? new/b\nmain.c"
    );
    world.sh("stell undo; test -e new/a -a ! -e new/b; stell undo");
    assert_eq!(world.sh("git status --short"), "");
    world.try_sh("stell undo").says(2, &["no accept or reject"]);
}

#[test]
fn a_path_that_names_no_change_is_refused() {
    let world = world();
    world.run("echo x >> README");
    world.try_sh("stell accept --exclude REDME").says(2, &["no change at REDME"]);
    world.try_sh("stell accept --only /etc").says(2, &["outside the project"]);
    assert_eq!(
        world.sh("git status --short; stell accept --only ./README > /dev/null; git status --short"),
        " M README"
    );
}

#[test]
fn the_users_edits_are_merged_and_undo_keeps_later_ones() {
    let world = world();
    let live = world.start("", "sed -i '2s/$/ agent/' lines; chmod +x README", "true");
    world.sh("sed -i '5s/$/ during/' lines; echo user >> README");
    live.finish().succeeds();
    world.sh("stell accept; sed -i '8s/$/ later/' lines");
    assert_eq!(
        world.sh("grep ' ' lines; stat -c %a README; cat README"),
        "2 agent\n5 during\n8 later\n755\nreadme\nuser"
    );
    world.sh("stell undo");
    assert_eq!(world.sh("grep ' ' lines; stat -c %a README; cat README"), "5 during\n8 later\n644\nreadme\nuser");
}

#[test]
fn a_conflict_changes_nothing() {
    let cases = [
        ("sed -i 2s/$/a/ lines", "sed -i 2s/$/u/ lines", "lines: you have changed the same lines"),
        ("rm lines", "echo u >> lines", "lines: it is to be deleted"),
        ("echo a >> lines", "rm lines", "lines: you have deleted it"),
        ("echo a > new", "echo u > new", "new: you have a different one"),
        ("printf '\\0a' >> lines", "sed -i 1d lines", "binary"),
        ("rm -r src; echo a > src", "touch src/mine", "src: it is to become a file"),
    ];
    for (agent, user, message) in cases {
        let world = world();
        world.run(&format!("echo x >> README; {agent}; git commit -qam agent"));
        world.sh(user);
        let before = world.fingerprint();
        world.try_sh("stell accept").says(1, &[message]);
        world.try_sh("stell accept --json").says(1, &[r#""ok":false"#, r#""kind":"conflict""#]);
        assert_eq!(world.fingerprint(), before);
        world.sh("stell accept --only README; grep -q x README");
    }
}

#[test]
fn undo_refuses_rather_than_destroy_a_later_edit() {
    let world = world();
    world.run("echo agent > new; echo x >> README");
    world.sh("stell accept; echo user >> new");
    let before = world.fingerprint();
    world.try_sh("stell undo").says(1, &["new"]);
    assert_eq!(world.fingerprint(), before);
    assert_eq!(world.sh("echo agent > new; stell undo > /dev/null; git status --short"), "");
}

#[test]
fn a_file_that_the_run_never_saw_is_never_deleted() {
    let world = world();
    world.sh("echo KEY=1 > src/.env");
    world.run("rm -r src");
    world.sh("echo mine > src/deep/mine; stell accept --ignored");
    assert_eq!(world.sh("find src -type f | sort"), "src/.env\nsrc/deep/mine");
}

#[test]
fn a_folder_that_the_user_removed_comes_back_for_a_new_file() {
    let world = world();
    world.run("echo new > src/deep/new");
    assert_eq!(
        world.sh("rm -r src; stell accept > /dev/null; find src -type f; stell undo > /dev/null; test ! -e src"),
        "src/deep/new"
    );
}

#[test]
fn accept_never_follows_a_link_out_of_the_project() {
    let world = world();
    world.sh("mkdir ~/outside; echo util > ~/outside/util.c; ln -s ~/outside door");
    let outside = || world.sh("cd ~/outside; grep -r .");
    world.run("echo x >> src/deep/util.c; echo x > src/deep/new; rm door; mkdir door; echo x > door/util.c");
    world.sh("mv src/deep ~/deep; ln -s ~/outside src/deep");
    world.try_sh("stell accept").says(1, &["src/deep/new: a folder above it"]);
    world.sh("stell accept --only door/util.c; test ! -L door -a -f door/util.c");
    assert_eq!(outside(), "util.c:util");
}

#[test]
fn a_link_to_a_host_file_comes_over_as_a_link_and_shows_none_of_it() {
    let world = world();
    world.write("~/private/key", "secret");
    world.run("ln -s ~/private/key key; rm -r src; ln -s ~/private src");
    assert!(!world.sh("stell diff").contains("secret"));
    world.sh("stell accept --sensitive .; test -L key -a -L src; stell undo; test -f src/main.c; test \"$(ls ~/private)\" = key");
}

#[test]
fn an_ignored_file_that_both_changed_is_a_conflict() {
    let world = world();
    world.sh("mkdir build; echo base > build/data");
    world.run("echo agent >> build/data");
    world.sh("sleep 0.02; echo user >> build/data");
    world.try_sh("stell accept --ignored").says(1, &["build/data"]);
    assert_eq!(world.sh("cat build/data"), "base\nuser");
}

#[test]
fn a_failure_half_way_is_rolled_back() {
    let world = world();
    world.run("echo x >> README; echo x >> src/main.c; git commit -qam agent");
    let before = world.fingerprint();
    let locked = "unshare -Urm bash -c 'mount --bind -o ro src src; stell accept'";
    world.try_sh(locked).says(3, &["src/main.c", "Read-only"]);
    assert_eq!((world.fingerprint(), world.status()), (before, "pending".into()));
    world.sh("stell accept; grep -q x src/main.c");
}

#[test]
fn a_wiped_copy_leaves_the_host_whole_and_one_undo_restores_it() {
    let world = world();
    world.sh("echo precious > untracked; mkdir build; echo out > build/out");
    let before = world.fingerprint();
    world.run("find . -mindepth 1 -delete");
    assert_eq!(world.fingerprint(), before);
    assert_eq!(world.sh("stell accept > /dev/null; ls -A; git log --format=%s"), ".git\nbuild\nfirst");
    world.sh("stell undo; git fsck");
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn a_reject_changes_nothing_and_can_be_undone() {
    let world = world();
    world.run("echo x >> README");
    world.sh("stell reject; git diff --exit-code");
    assert_eq!(world.status(), "rejected");
    world.try_sh("stell accept").says(2, &["was rejected", "stell undo"]);
    world.sh("stell undo; stell accept; grep -q x README");
    world.try_sh("stell reject").says(2, &["has been accepted"]);
}

#[test]
fn a_continued_run_keeps_its_copy_and_home_and_offers_only_what_is_new() {
    let world = world();
    world.run("echo one >> README; echo a > a; echo kept > ~/note");
    world.sh("stell accept; echo host > lines");
    assert_eq!(
        world.try_run("--continue", "cat ~/note; head -1 lines; echo two >> README; rm a").succeeds(),
        "kept\n1"
    );
    assert_eq!(world.changes(), "modified README, deleted a");
    assert_eq!(
        world.sh("stell accept > /dev/null; cat README lines; test ! -e a; stell runs | wc -l"),
        "readme\none\ntwo\nhost\n1"
    );
}
