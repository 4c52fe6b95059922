//! Commits, branches and staged state. Invariant 5.

use crate::world;

const COMMIT: &str = "echo x >> README; git commit -qam agent";

#[test]
fn commits_staged_and_unstaged_work_come_over_as_they_were_left() {
    let world = world();
    let before = world.fingerprint();
    let inside = world.run(&format!("{COMMIT}; git tag v1; git rm -q lines; echo s > staged; git add staged; echo u >> staged; git status --short; git rev-parse HEAD"));
    let diff = world.json("diff");
    assert_eq!((&diff["commits"][0]["subject"], &diff["commits"][0]["paths"][0]), (&"agent".into(), &"README".into()));
    assert_eq!(world.sh("stell accept > /dev/null; git fsck; git status --short; git rev-parse v1"), inside);
    assert_eq!(world.status(), "accepted");
    world.sh("stell undo");
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn a_new_branch_comes_over_checked_out() {
    let world = world();
    world.run(&format!("git switch -qc fix/it; {COMMIT}; git branch -qD main; git gc -q"));
    world.try_sh("stell accept").says(0, &["1 commit on fix/it", "now on branch fix/it"]);
    assert_eq!(world.sh("git branch; git status --short"), "* fix/it\n  main");
    assert_eq!(world.sh("stell undo > /dev/null; git branch; git status --short"), "* main");
}

#[test]
fn commits_are_parked_when_the_users_branch_has_moved() {
    let world = world();
    let id = world.run(&format!("{COMMIT}; git branch side; echo $STELL_RUN"));
    world.sh("echo user >> lines; git commit -qam user");
    world.try_sh("stell accept").says(0, &["parked", &format!("refs/stell/{id}/main"), "has moved"]);
    assert_eq!(
        world.sh(&format!(
            "git log -1 --format=%s; git log -1 --format=%s stell/{id}/main; git branch; git status --short"
        )),
        "user\nagent\n* main\n M README"
    );
    assert_eq!(world.status(), "accepted");
}

#[test]
fn commits_wait_while_a_path_that_they_touch_is_left_out() {
    let world = world();
    world.run(&format!("mkdir .claude; echo x > .claude/settings.json; git add .; {COMMIT}"));
    world.try_sh("stell accept").says(0, &["parked", "a commit touches .claude/settings.json"]);
    assert_eq!(world.sh("git log --format=%s; git status --short"), "first\n M README");
    world.sh("stell accept --sensitive .claude");
    assert_eq!(world.sh("git log --format=%s; git status --short; git for-each-ref refs/stell"), "agent\nfirst");
}

#[test]
fn a_sensitive_file_cannot_ride_in_history_or_the_index_alone() {
    let planted = "echo x > .envrc; git add .envrc";
    let scripts = [
        format!("{planted}; git commit -qm in; git rm -q .envrc; git commit -qm out"),
        format!("git switch -qc side; {planted}; git commit -qm in; git switch -q main"),
        format!(
            "git switch -qc side; {planted}; git commit -qm in; git switch -q main; git merge -q --no-ff side -m merge; rm .envrc"
        ),
        format!("{planted}; rm .envrc"),
    ];
    for script in scripts {
        let world = world();
        world.run(&script);
        world.try_sh("stell accept").says(0, &["--sensitive .envrc"]);
        assert_eq!(world.sh("git log --branches --format=%s; git ls-files .envrc"), "first", "{script}");
        world.sh("stell accept --sensitive .envrc");
        assert_eq!(world.status(), "accepted");
    }
}

#[test]
fn nothing_planted_in_the_runs_repository_runs_or_comes_over() {
    let mut world = world();
    world.prepend_path(&world.project.join("bin"));
    world.run(&format!(r#"mkdir bin; printf '#!/bin/sh\ntouch ~/ran\n' > bin/git; chmod +x bin/git; PATH=/usr/bin:/bin; git add bin; {COMMIT}
        for hook in reference-transaction post-index-change pre-commit; do cp bin/git .git/hooks/$hook; done
        for key in core.fsmonitor core.pager diff.external uploadpack.packObjectsHook; do git config $key "$PWD/bin/git"; done
        echo /etc > .git/objects/info/alternates; git update-ref refs/remotes/origin/main HEAD; git replace HEAD~ HEAD"#));
    let settings = "cat .git/config; ls .git/hooks .git/objects/info";
    let before = world.sh(settings);
    world.sh(
        "stell diff; stell accept; stell undo; stell accept; echo >> ~/.gitconfig; stell run -- true; test ! -e ~/ran",
    );
    assert_eq!(world.sh(settings), before);
    assert_eq!(world.sh("/usr/bin/git for-each-ref --format='%(refname) %(subject)'"), "refs/heads/main agent");
}

#[test]
fn the_users_own_hooks_do_not_run_on_accept() {
    let world = world();
    world.run(COMMIT);
    world.sh(r"printf '#!/bin/sh\ntouch ~/ran\n' > .git/hooks/reference-transaction; chmod +x .git/hooks/*; stell accept; test ! -e ~/ran; git branch b; test -e ~/ran");
}

#[test]
fn forged_or_malformed_objects_do_not_come_over() {
    let object = |id: &str| format!(".git/objects/$(git rev-parse {id} | sed 's|..|&/|')");
    let forged = format!("{COMMIT}; cp -f {} {}", object("HEAD:lines"), object("HEAD:README"));
    let malformed = r#"echo x >> README; tree=$(printf '100644 blob %s\t.git\n' $(git rev-parse HEAD:lines) | git mktree); git update-ref HEAD $(git commit-tree $tree -p HEAD -m bad)"#;
    for script in
        [&forged, malformed, "echo x >> README; id=$(git rev-parse HEAD:lines); echo $id > .git/refs/heads/main"]
    {
        let world = world();
        world.try_run("", script).says(0, &["failed git's checks"]);
        assert_eq!(
            world.sh("stell accept > /dev/null; git fsck --strict; git log --all --format=%s; git status --short"),
            "first\n M README"
        );
    }
}

#[test]
fn a_damaged_index_costs_only_what_was_staged() {
    let world = world();
    world
        .try_run("", "echo x >> README; head -c 90 .git/index > cut; mv cut .git/index")
        .says(0, &["index is split or damaged"]);
    assert_eq!(world.sh("stell accept > /dev/null; git status --short"), " M README");
}

#[test]
fn an_amended_commit_is_announced_and_unrelated_history_is_parked() {
    let world = world();
    world.sh("git commit -q --allow-empty -m second");
    world.try_run("", "git commit -q --amend --allow-empty -m amended").says(0, &["main loses 1 earlier commit"]);
    assert_eq!(world.sh("stell accept > /dev/null; git log --format=%s"), "amended\nfirst");
    world.run("rm -rf .git; git init -q; git add .; git commit -qm fresh");
    world.try_sh("stell accept").says(0, &["parked", "unrelated"]);
    assert_eq!(world.sh("git log --format=%s"), "amended\nfirst");
}

#[test]
fn a_stash_a_detached_head_and_a_confusing_tag_are_parked() {
    for (script, name) in [
        ("echo x >> README; git stash -q", "stash"),
        (&format!("git switch -qd; {COMMIT}"), "HEAD"),
        ("git tag main", "tags/main"),
    ] {
        let world = world();
        let id = world.run(&format!("{script}; echo $STELL_RUN"));
        world.try_sh("stell accept").says(0, &["parked"]);
        assert_eq!(
            world.sh("git for-each-ref --format='%(refname)'; git symbolic-ref HEAD"),
            format!("refs/heads/main\nrefs/stell/{id}/{name}\nrefs/heads/main")
        );
    }
}

#[test]
fn what_the_user_staged_meanwhile_stays_staged() {
    let world = world();
    world.run(COMMIT);
    assert_eq!(world.sh("echo u >> lines; git add lines; stell accept > /dev/null; git status --short"), "M  lines");
}

#[test]
fn undo_refuses_once_the_user_has_committed_on_top() {
    let world = world();
    world.run(COMMIT);
    world.sh("stell accept; git commit -q --allow-empty -m later");
    let before = world.fingerprint();
    world.try_sh("stell undo").says(1, &["refs/heads/main"]);
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn commits_come_over_in_every_layout_of_repository() {
    let layouts = [
        "git worktree add -q ../copy",
        "git clone -q --bare . ../bare; git -C ../bare worktree add -q ../copy",
        "git commit -q --allow-empty -m second; git clone -q --depth 1 file://$PWD ../copy",
        "git clone -q --shared . ../copy",
        "git clone -q --separate-git-dir ../elsewhere . ../copy",
        "git clone -q . ../copy; git -C ../copy update-index --split-index",
        "git clone -q . ../copy; git -C ../copy sparse-checkout set --sparse-index src/deep",
        "git clone -q . ../copy; git -C ../copy switch -qd",
        "git init -q --object-format=sha256 ../copy; cp README ../copy; cd ../copy; git add .; git commit -qm first",
    ];
    for layout in layouts {
        let script = format!(
            "({layout}); cd ../copy; stell run -- sh -ec '{COMMIT}'; stell accept > /dev/null; git status --short; git fsck --no-dangling; git log -1 --format=%s"
        );
        assert_eq!(world().sh(&script), "agent", "{layout}");
    }
}

#[test]
fn the_diff_shows_what_only_a_branch_or_the_index_holds() {
    let world = world();
    world.run("git switch -qc side; echo on-side >> README; git commit -qam side; git switch -q main; echo staged > lines; git add lines; echo plain > lines");
    world
        .try_sh("stell diff")
        .says(0, &["# side holds another version", "+on-side", "# the index holds", "+staged", "+plain"]);
    world.sh("stell reject");
    world.run(COMMIT);
    assert_eq!(world.sh("stell diff | grep -c '^diff'"), "1");
}

#[test]
fn commits_are_parked_where_moving_the_branch_would_mislead_git() {
    let conflict = "git switch -qc other; echo o > README; git commit -qam o; git switch -q main; echo m > README; git commit -qam m";
    let cases = [
        (
            "true",
            "sed -i 9d lines; git commit -qam agent",
            "sed -i 1d lines; git add lines",
            "you have staged another version of lines",
        ),
        (
            &format!("{conflict}; not git merge other"),
            "echo both > README; git commit -qam merged",
            "true",
            "you are in the middle of a merge",
        ),
        (conflict, "not git merge other; echo both > README; git add README", "true", "the run stopped in the middle"),
        ("true", COMMIT, "git switch -qc mine", "began on main, and you have moved to mine"),
    ];
    for (before, agent, user, reason) in cases {
        let world = world();
        world.sh(before);
        world.run(agent);
        let repository = || world.sh("git rev-parse HEAD; git ls-files --stage");
        world.sh(user);
        let before = repository();
        world.try_sh("stell accept").says(0, &[reason]);
        assert_eq!(repository(), before);
    }
}

#[test]
fn undo_refuses_on_another_branch() {
    let world = world();
    world.run(&format!("git switch -qc side; {COMMIT}; git switch -q main"));
    world.try_sh("stell accept; git switch -q side; stell undo").says(1, &["switch back"]);
    world.try_sh("git switch -q main; git worktree add -q ../other side; stell undo").says(1, &["another worktree"]);
    assert_eq!(world.sh("git worktree remove ../other; stell undo > /dev/null; git branch"), "* main");
}

#[test]
fn every_new_stash_is_parked_and_none_of_the_users() {
    let world = world();
    world.sh("echo old >> README; git stash -q; echo user >> README");
    world.run("git stash -q; echo agent >> README; git stash -q");
    let stashes = world.sh("stell accept > /dev/null; for ref in $(git for-each-ref --format='%(refname)' refs/stell); do git show $ref:README | tail -1; done");
    assert_eq!(stashes, "agent\nuser");
}

#[test]
fn a_submodule_has_its_own_ignore_rules_and_its_commits_hold_back_the_pointer() {
    let world = world();
    world.sh("git init -q ../lib; cd ../lib; mkdir build; echo rules > build/rules; echo a=b > .npmrc; git add .; git commit -qm lib
        cd ../project; git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib");
    assert_eq!(
        world.run(
            "git status --short; echo x >> lib/build/rules; git -C lib commit -qam inner; git commit -qam pointer"
        ),
        ""
    );
    assert_eq!(world.changes(), "modified lib/build/rules");
    world.try_sh("stell accept").says(0, &["inside a submodule"]);
    assert_eq!(world.sh("git log -1 --format=%s; tail -1 lib/build/rules"), "lib\nx");
}

#[test]
fn a_continued_run_may_tag_amend_and_branch_after_an_accept() {
    let world = world();
    world.run("touch a; git add a; git commit -qm one; git tag -a v1 -m v1");
    for (script, log) in [
        (
            "git commit -q --amend -m amended; git tag -d v1; git reflog expire --expire=now --all; git gc -q --prune=now",
            "amended\nfirst",
        ),
        ("git switch -qc other HEAD~; git commit -q --allow-empty -m other", "other\nfirst"),
    ] {
        world.sh("stell accept");
        world.try_run("--continue", script).succeeds();
        assert_eq!(world.sh("stell accept > /dev/null; git status --short; git log --format=%s"), log);
    }
}
