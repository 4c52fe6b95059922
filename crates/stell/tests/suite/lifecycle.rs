//! Starting, ending and naming runs, the ledger, and clean-up. Field report G7.

use crate::world;

#[test]
fn status_and_streams_pass_through_and_stell_speaks_on_standard_error() {
    let world = world();
    let ran = world.try_sh("echo in | stell run -- sh -c 'cat; echo err >&2; echo x >> README; exit 7'");
    let ran = ran.says(7, &["private copy", "network: none", "cap", "1 file changed", "stell diff", "stell accept"]);
    assert_eq!((ran.stdout.as_str(), ran.stderr.lines().nth(1)), ("in\n", Some("err")));
    assert_eq!(world.json("runs")["runs"][0]["exit_code"], 7);
    assert_eq!(world.try_run("--quiet", "kill -SEGV $$").says(139, &[]).stderr, "");
    assert_eq!(world.sh("stell run -q -- sh -c 'yes | head -1' 2>&1"), "y");
}

#[test]
fn a_command_that_cannot_start_gives_125_and_does_not_become_the_latest_run() {
    let world = world();
    world.run("echo x >> README");
    world.try_sh("stell run -- no-such-program").says(125, &["no-such-program", "No such file"]);
    assert_eq!(world.changes(), "modified README");
}

#[test]
fn the_end_of_the_command_ends_what_it_left_behind() {
    assert_eq!(world().run("setsid sleep 1000 & echo done"), "done");
}

#[test]
fn a_timeout_gives_124_and_keeps_the_changes() {
    let world = world();
    world.try_run("--timeout 1", "trap '' TERM; echo x >> README; sleep 1000").says(124, &["timeout"]);
    assert_eq!(world.changes(), "modified README");
}

#[test]
fn killing_stell_ends_everything_and_keeps_the_changes() {
    let world = world();
    let live = world.start("", "echo x >> README; git commit -qam agent; setsid sleep 1000 &", "true");
    world.sh(&format!("kill -KILL {}", live.pid()));
    live.wait().says(137, &[]);
    let run = &world.json("runs")["runs"][0];
    assert_eq!((&run["status"], &run["ending"]), (&"pending".into(), &"killed".into()));
    assert_eq!(world.sh("stell run -q --continue -- true; stell accept > /dev/null; git log -1 --format=%s"), "agent");
}

#[test]
fn a_run_that_a_reboot_cut_short_is_flagged() {
    let world = world();
    world.run("echo x >> README");
    ledger(&world).execute_batch("UPDATE runs SET status = 'running', boot = 'an earlier one'").unwrap();
    world.try_sh("stell diff").says(0, &["cut short by a reboot", "+x"]);
}

#[test]
fn stop_ends_a_run_which_cannot_be_accepted_before() {
    let world = world();
    let live = world.start("", "echo x >> README", "true");
    world.try_sh("stell accept").says(2, &["still running"]);
    world.try_run("--continue", "true").says(125, &["still running"]);
    world.sh("stell stop; stell accept; grep -q x README");
    live.wait().says(143, &["was stopped"]);
    world.try_sh("stell stop").says(2, &["nothing is running"]);
}

#[test]
fn verbs_that_decide_never_guess_between_runs_that_overlapped() {
    let world = world();
    let (first, second) = (world.start("--name one", "echo 1 > one", "true"), world.start("", "echo 2 > two", "true"));
    let prefix = second.id[..second.id.len() - 1].to_owned();
    world.try_sh("stell stop").says(2, &[&first.id, &second.id]);
    for live in [first, second] {
        live.finish().succeeds();
    }
    for verb in ["accept", "reject"] {
        world.try_sh(&format!("stell {verb}")).says(2, &["overlapped"]);
    }
    assert_eq!(world.changes(), "added two");
    world.sh(&format!(
        "stell accept one; stell accept {prefix}; test -e one -a -e two; stell undo; test -e one -a ! -e two"
    ));
    world.try_sh("stell show nothing --json").says(2, &[r#""ok":false"#, r#""kind":"not-found""#]);
    world.try_sh("stell show --json --bogus").says(2, &[r#""kind":"usage""#]);
}

#[test]
fn runs_that_start_together_share_one_ledger_and_snapshot() {
    let world = world();
    world.sh("sleep 0.05; for n in $(seq 12); do stell run -q -- sh -c \"echo $n > f$n\" & pids+=($!); done; for pid in ${pids[@]}; do wait $pid; done");
    assert_eq!(world.sh("ls -d ~/.local/state/stell/snapshots/*/*/ | wc -l"), "1");
    world.sh("for id in $(stell runs | cut -d' ' -f1); do stell accept $id & pids+=($!); done; for pid in ${pids[@]}; do wait $pid; done; stell log --verify");
    assert_eq!(world.sh("ls f* | wc -l"), "12");
}

#[test]
fn gc_leaves_live_and_unreviewed_runs() {
    let world = world();
    for (name, script) in
        [("pending", "echo p > p"), ("accepted", "echo a > a"), ("rejected", "echo r > r"), ("clean", "true")]
    {
        world.sh(&format!("echo {name} >> lines; stell run --name {name} -- sh -c '{script}'"));
    }
    world.sh("stell accept accepted; stell reject rejected");
    let live = world.start("", "true", "cat README; tail -1 lines");
    assert_eq!(world.json("gc")["removed"].as_array().unwrap().len(), 1);
    world.sh("stell undo accepted; stell accept accepted");
    assert_eq!(world.json("gc --all")["removed"].as_array().unwrap().len(), 2);
    assert_eq!(live.finish().succeeds(), "readme\nclean");
    world.sh("stell accept pending; test -e p; stell show rejected; stell gc --all; stell log --verify");
    assert_eq!(world.sh("find ~/.local/state/stell/{runs,snapshots} -type f"), "");
    assert_eq!(world.run("cat p"), "p");
}

fn ledger(world: &stell_testkit::World) -> rusqlite::Connection {
    rusqlite::Connection::open(world.home.join(".local/state/stell/ledger.db")).unwrap()
}

#[test]
fn the_log_records_a_runs_life_and_shows_tampering() {
    let world = world();
    let id = world.run("echo x >> README; curl -s -o /dev/null http://closed.example; echo $STELL_RUN");
    world.sh("stell accept; stell undo; stell reject");
    let events = world.json(&format!("log {id}"));
    let kinds: Vec<&str> =
        events["events"].as_array().unwrap().iter().map(|event| event["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["start", "refused", "end", "accept", "undo", "reject"]);
    assert_eq!(world.sh(&format!("stell log --follow {id} | wc -l")), "6");
    world.try_sh("stell log --verify").says(0, &["intact"]);
    ledger(&world)
        .execute_batch("UPDATE events SET data = replace(data, 'closed', 'other') WHERE kind = 'refused'")
        .unwrap();
    world.try_sh("stell log --verify").says(1, &["event 2"]);
}

#[test]
fn state_is_private() {
    let world = world();
    world.sh("umask 0; touch stell.toml; stell trust; stell run -- sh -c 'echo x >> README; git commit -qam x'; stell accept");
    let open =
        world.sh("cd ~/.local/state/stell; find . -maxdepth 3 ! -name upper ! -path './snapshots/*/*' -perm /077");
    assert_eq!(open, "");
}

#[test]
fn gc_keeps_a_run_that_wrote_only_ignored_files() {
    let world = world();
    world.run("echo report > out.log");
    world.sh("sleep 0.01; stell gc --older-than 1ms; stell accept --only out.log; test -e out.log");
}

#[test]
fn a_timeout_holds_while_stell_is_stopped() {
    let world = world();
    let live = world.start("--timeout 1", "sleep 1000 &", "true");
    let init = format!("/proc/$(tr -d ' ' < /proc/{0}/task/{0}/children)", live.pid());
    world.sh(&format!("kill -STOP {0}; init={init}; timeout 60 sh -c \"until grep -q zombie $init/status; do sleep 0.1; done\"; kill -CONT {0}", live.pid()));
    live.wait().says(124, &[]);
}
