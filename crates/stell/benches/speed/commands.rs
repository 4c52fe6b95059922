//! stell's own verbs.

use stell_testkit::World;

use crate::{
    LARGE_PROJECT, STELL,
    compare::{Timed, compare, peak_memory, plain},
};

const BUBBLEWRAP: &str = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp /bin/true";
const GIT_STATUS: &str = "git status";
const EMPTY_RUN: &str = "stell run -- /bin/true";

const TEN_EDITS: &str = "for file in p0?/m03/d4/f5.c; do echo edit >> $file; done";

pub fn start() {
    let world = World::new(STELL);
    world.sh(&format!("sleep 0.1; {EMPTY_RUN}"));
    if world.try_sh("command -v bwrap").status == 0 {
        compare(&world, "empty run, small project", 1.5, (10, 40), plain(EMPTY_RUN), plain(BUBBLEWRAP));
    } else {
        println!("empty run, small project: not measured, because bubblewrap is missing");
    }
    let live = world.start("", "curl -s https://closed.example", "true");
    let peak = peak_memory(&live);
    live.finish().succeeds();
    println!("{:44} {peak:8.1} MiB (target 15 MiB)", "host process at its peak, after a request");
}

pub fn large() {
    let world = World::empty(STELL);
    world.sh(LARGE_PROJECT);
    let first_run = Timed { command: EMPTY_RUN, before_each: "stell gc --all; sync" };
    let worktree = Timed {
        command: "git worktree add -q --detach ../other",
        before_each: "rm -rf ../other; git worktree prune; sync",
    };
    compare(&world, "first run, 50,000 files", 1.0, (5, 1), first_run, worktree);
    world.sh(&format!("rm -rf ../other; git worktree prune; {EMPTY_RUN}; sync"));
    compare(&world, "empty run, 50,000 files", 1.0, (5, 6), plain(EMPTY_RUN), plain(GIT_STATUS));
    let after_edit = Timed { command: EMPTY_RUN, before_each: "echo x >> p10/m00/d0/f0.c; git status; sleep 0.05" };
    compare(&world, "the same, after an edit on the host", 1.0, (5, 4), after_edit, plain(GIT_STATUS));

    for (what, script) in [
        ("10 changed files", format!("{TEN_EDITS}; git status")),
        ("the same, committed", format!("{TEN_EDITS}; git commit -qm edits p0?")),
    ] {
        world.run(&script);
        compare(&world, &format!("diff, {what}"), 1.0, (5, 4), plain("stell diff"), plain(GIT_STATUS));
        world.sh("stell accept");
        let accept = Timed { command: "stell accept", before_each: "stell undo" };
        compare(&world, &format!("accept, {what}"), 1.0, (5, 4), accept, plain(GIT_STATUS));
        world.sh("stell undo; stell reject; git status");
    }
}
