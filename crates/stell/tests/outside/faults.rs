//! Kills and failing system calls, injected by strace. Invariants 1 and 6; field reports S3 and S5.

use stell_testkit::World;

use crate::world;

#[test]
fn a_layer_that_fails_or_only_pretends_stops_the_run_and_is_named() {
    let world = world();
    let cases = [
        ("unshare:error=EPERM", "user namespaces layer"),
        ("fsopen:error=EPERM", "user namespaces layer"),
        ("pivot_root:error=EINVAL", "mounts layer"),
        ("mount_setattr:error=ENOSYS", "mounts layer"),
        ("listen:error=EADDRINUSE", "network namespace layer"),
        ("capset:error=EPERM", "privileges layer"),
        ("capset:retval=0", "privileges layer"),
        ("landlock_create_ruleset:error=ENOSYS", "Landlock layer"),
        ("landlock_create_ruleset:error=EOPNOTSUPP", "Landlock layer"),
        ("landlock_restrict_self:error=EPERM", "Landlock layer"),
        ("landlock_restrict_self:retval=0", "Landlock layer"),
        ("seccomp:error=EINVAL", "seccomp layer"),
    ];
    let traced = |options: &str| world.try_sh(&format!("strace -f -o /dev/null {options} stell run -- echo ran"));
    assert_eq!(traced("").succeeds(), "ran");
    for (fault, layer) in cases {
        assert_eq!(
            traced(&format!("-e inject={fault}")).says(125, &[layer, "nothing ran", "Fix:"]).stdout,
            "",
            "{fault}"
        );
    }
}

/// Installs a filter that allows everything and has a listener, as WSL2 does, and runs the rest of its arguments.
const WITH_LISTENER: &str = "import ctypes, os, platform, struct, sys
libc = ctypes.CDLL(None)
allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
listener = libc.syscall(317 if platform.machine() == 'x86_64' else 277, 1, 8, struct.pack('HP', 1, ctypes.addressof(allow)))
assert listener > 0
sys.exit(os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:]))";

#[test]
fn with_the_seccomp_listener_taken_folders_can_still_be_renamed() {
    let world = world();
    world.write("~/listener.py", WITH_LISTENER);
    world.try_sh("python3 ~/listener.py stell run -- git mv src lib").says(0, &["real copy", "seccomp listener"]);
    assert_eq!(world.changes(), "renamed lib/deep/util.c, renamed lib/main.c");
}

const CALLS_THAT_CHANGE: [&str; 15] = [
    "rename",
    "renameat",
    "unlink",
    "unlinkat",
    "rmdir",
    "mkdir",
    "mkdirat",
    "symlinkat",
    "fchmod",
    "write",
    "copy_file_range",
    "fdatasync",
    "fsync",
    "pwrite64",
    "wait4",
];

/// Kills `verb` before each of its calls of each kind in turn. `reset` leads from the new state back to the old.
fn kill_at_each_step(world: &World, verb: &str, reset: &str) {
    let state = || (world.status(), world.fingerprint());
    let old = state();
    world.sh(&format!("stell {verb}"));
    let new = state();
    let (mut stayed, mut finished) = (0, 0);
    world.sh(&format!("stell {reset}"));
    for call in CALLS_THAT_CHANGE {
        for number in 1.. {
            let status = world
                .try_sh(&format!("strace -o /dev/null -e inject=?{call}:signal=KILL:when={number} stell {verb}"))
                .status;
            let now = state();
            assert!(now == old || now == new, "after a kill at {call} {number}: {now:#?}");
            if now == new {
                world.sh(&format!("stell {reset}"));
            }
            if status == 0 {
                break;
            }
            assert_eq!(status, 137);
            *if now == old { &mut stayed } else { &mut finished } += 1;
        }
    }
    assert!(stayed > 10 && finished > 10, "{stayed} {finished}");
    world.sh("stell log --verify; git fsck");
}

fn with_every_kind_of_change() -> World {
    let world = world();
    world.run("git switch -qc agent; sed -i 2d lines; git commit -qam agent; rm README; mkdir README; echo in > README/in; rm -r src; echo f > src; ln -s lines link");
    world.sh("sed -i 8d lines");
    world
}

#[test]
fn an_accept_killed_at_any_step_leaves_the_tree_wholly_old_or_wholly_new() {
    kill_at_each_step(&with_every_kind_of_change(), "accept", "undo");
}

#[test]
fn so_does_an_undo() {
    let world = with_every_kind_of_change();
    world.sh("stell accept");
    kill_at_each_step(&world, "undo", "accept");
}

#[test]
fn an_edit_made_between_the_kill_and_the_next_command_is_kept() {
    let world = world();
    world.run("echo agent >> README; echo agent >> lines");
    world.try_sh("strace -o /dev/null -e inject=renameat:signal=KILL:when=2 stell accept").says(137, &[]);
    world.sh("grep -q agent README; echo user > lines");
    world.try_sh("stell runs").says(0, &["could not be finished", "pending"]);
    assert_eq!(world.sh("git status --short; cat lines"), " M lines\nuser");
}

#[test]
fn a_full_disk_changes_nothing() {
    let world = world();
    world.run("echo agent >> README; echo agent >> lines");
    let before = world.fingerprint();
    for number in 1..=8 {
        world
            .try_sh(&format!("strace -o /dev/null -e inject=copy_file_range:error=ENOSPC:when={number} stell accept"))
            .says(3, &["No space left"]);
        assert_eq!(world.fingerprint(), before);
    }
    world.sh("stell accept; grep -q agent lines");
}

#[test]
fn a_snapshot_killed_half_way_does_not_spoil_the_next() {
    let world = world();
    for number in [3, 20, 1] {
        world.sh(&format!("echo {number} >> README; strace -f -o /dev/null -e inject=utimensat:signal=KILL:when={number} stell run -- true || true"));
        assert_eq!(world.fingerprint_inside(""), world.fingerprint());
    }
}
