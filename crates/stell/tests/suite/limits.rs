//! The `[limits]` table. Each limit lets a modest command through and stops a greedy one, or the run does not start.

use stell_testkit::World;

use crate::world;

fn limited(limit: &str) -> World {
    let world = world();
    world.policy(&format!("limits.{limit}"));
    world
}

#[test]
fn file_size() {
    let world = limited("file_size = '1MiB'");
    world.run("head -c 1M /dev/zero > small");
    assert_eq!(world.run("not head -c 2M /dev/zero > large; stat -c %s large"), "1048576");
}

#[test]
fn open_files() {
    assert_eq!(limited("open_files = 64").run("ulimit -n; not ulimit -n 65"), "64");
}

#[test]
fn processes() {
    let script = "exec perl -e '$n = 1; while ($n < 50 && defined($pid = fork)) { $pid or sleep 100; $n++ } print $n'";
    assert_eq!(limited("processes = 10").run(script), "10");
}

#[test]
fn disk() {
    let world = limited("disk = '20MiB'");
    world.run(
        "head -c 5M /dev/zero > small; sleep 0.1; not tee /tmp/1 /tmp/2 /tmp/3 < <(head -c 9M /dev/zero) > /dev/null",
    );
    world
        .try_run("", "for n in 1 2 3; do head -c 4M /dev/zero | tee f$n > ~/f$n; done; sleep 1000")
        .says(137, &["limits.disk"]);
    assert!(world.changes().contains("added f1"));
}

#[test]
fn memory() {
    let world = limited("memory = '64MiB'");
    let take = |mebibytes: u32| {
        world.try_run("", &format!("exec perl -e '$x .= q(x) x 1048576 for 1..{mebibytes}; print q(done)'"))
    };
    match take(8) {
        // An ordinary user has no cgroup unless systemd hands one down.
        refused if refused.status == 125 && !world.is_root() => {
            assert_eq!(refused.says(125, &["limits layer", "memory", "systemd-run"]).stdout, "")
        }
        modest => {
            assert_eq!(modest.succeeds(), "done");
            take(256).says(137, &["limits.memory"]);
        }
    }
}

#[test]
fn cpus() {
    let world = limited("cpus = 1");
    let live = world.start("", "true", "taskset -c 0-1023 nproc || nproc");
    let groups = world.sh(&format!(
        "find /sys/fs/cgroup -name stell-$(tr -d ' ' < /proc/{0}/task/{0}/children) 2> /dev/null || true",
        live.pid()
    ));
    let quota = (!groups.is_empty())
        .then(|| world.sh(&format!("cat {groups}/cpu.max 2> /dev/null || cat {groups}/cpu.cfs_quota_us")));
    let processors = live.finish().succeeds();
    match quota {
        Some(quota) => assert!(quota.starts_with("100000") && !std::path::Path::new(&groups).exists()),
        None => assert_eq!(processors, "1"),
    }
}

#[test]
fn a_budget_that_cannot_be_enforced_stops_the_run() {
    let world = world();
    world.policy("budget.tokens = '5M'");
    assert_eq!(world.try_run("", "echo ran").says(125, &["cannot enforce [budget]"]).stdout, "");
}
