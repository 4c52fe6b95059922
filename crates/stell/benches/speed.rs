//! Whole commands, timed by hyperfine beside their peers. `cargo bench -- start` runs only the groups so named.
#![expect(clippy::unwrap_used, reason = "a benchmark that fails should stop")]

use serde_json::Value;
use stell_testkit::World;

const STELL: &str = env!("CARGO_BIN_EXE_stell");
const BUBBLEWRAP: &str = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp /bin/true";
const GIT_STATUS: &str = "git status";
const EMPTY_RUN: &str = "stell run -- /bin/true";

/// 50,000 files of 0.2 to 8 KB in 5,000 folders, packed as after a clone.
const LARGE_PROJECT: &str = r#"
    awk 'BEGIN { srand(1); for (d = 0; d < 5000; d++) {
        folder = sprintf("p%02d/m%02d/d%d", d / 250, d / 10 % 25, d % 10); system("mkdir -p " folder)
        for (f = 0; f < 10; f++) {
            file = folder "/f" f ".c"
            for (n = int(rand() ^ 3 * 200) + 5; n > 0; n--) printf "int value_%d = %d; /* a line of source */\n", n, rand() * 1e6 > file
            close(file) } } }'
    git init -q; git add .; git -c gc.auto=0 commit -qm first; git gc -q; sync; sleep 1; git status > /dev/null"#;
const TEN_EDITS: &str = "for file in p0?/m03/d4/f5.c; do echo edit >> $file; done";

struct Timed<'a> {
    command: &'a str,
    before_each: &'a str,
}

fn plain(command: &str) -> Timed<'_> {
    Timed { command, before_each: "" }
}

/// Takes turns, so that a noisy spell hits both, and prints the medians.
fn compare(world: &World, what: &str, target: f64, (rounds, runs): (u32, u32), ours: Timed, peer: Timed) {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (Timed { command, before_each }, samples) in [&ours, &peer].into_iter().zip(&mut samples) {
            let prepare = if before_each.is_empty() {
                String::new()
            } else {
                format!("--prepare \"bash -c '{}'\"", before_each.replace('$', "\\$"))
            };
            let report = world.sh(&format!("hyperfine -N --runs {runs} {prepare} --export-json ~/times.json '{command}' > /dev/null; cat ~/times.json"));
            let report: Value = serde_json::from_str(&report).unwrap();
            samples.extend(report["results"][0]["times"].as_array().unwrap().iter().filter_map(Value::as_f64));
        }
    }
    let [ours, theirs] = samples.map(|mut times: Vec<f64>| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2] * 1000.0
    });
    let peer: Vec<&str> = peer.command.split(' ').take_while(|word| !word.starts_with('-')).collect();
    println!(
        "{what:44} {ours:8.1} ms   {:17} {theirs:8.1} ms   {:5.2}x (target {target}x)",
        peer.join(" "),
        ours / theirs
    );
}

fn start() {
    let world = World::new(STELL);
    world.sh(&format!("sleep 0.1; {EMPTY_RUN}"));
    if world.try_sh("command -v bwrap").status == 0 {
        compare(&world, "empty run, small project", 1.5, (10, 40), plain(EMPTY_RUN), plain(BUBBLEWRAP));
    } else {
        println!("empty run, small project: not measured, because bubblewrap is missing");
    }
    let live = world.start("", "curl -s https://closed.example", "true");
    let status = std::fs::read_to_string(format!("/proc/{}/status", live.pid())).unwrap();
    let peak: f64 =
        status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap();
    live.finish().succeeds();
    println!("{:44} {:8.1} MiB (target 15 MiB)", "host process at its peak, after a request", peak / 1024.0);
}

fn large() {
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

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, group) in [("start", start as fn()), ("large", large)] {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            group();
        }
    }
}
