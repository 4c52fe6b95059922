//! Opening hosts and ports while people work. Field reports N7, N8, N10 and N11.

use stell_testkit::Origin;

use crate::world;

const STATUS: &str = "status() { curl -s -o /dev/null -w '%{http_code} ' \"$@\" || true; }";

#[test]
fn a_grant_counts_at_once_for_a_live_run_and_for_its_scope_alone() {
    let (origin, mut world) = (Origin::start(), world());
    world.policy_with_origin(&origin, &["a.example.com:443", "b.example.com:8443", "c.example.com:443"], "");
    let all = format!(
        "{STATUS}; status https://a.example.com; status -d x https://a.example.com; status https://b.example.com:8443; status https://c.example.com"
    );
    let live = world.start("", &format!("test \"$({all})\" = '403 403 000 403 '"), &all);
    world.sh(&format!(
        "stell allow a.example.com --read; stell allow b.example.com:8443 --run {}; stell allow c.example.com --user",
        live.id
    ));
    let ran = live.finish().says(0, &["`stell allow a.example.com --read`", "rule network.allow"]);
    assert_eq!(ran.stdout, "200 403 200 200 ");
    assert_eq!(world.run(&all), "200 403 000 200");
    assert_eq!(world.sh(&format!("mkdir ../other; cd ../other; {STATUS}; stell run -- curl -s -o /dev/null -w %{{http_code}} https://a.example.com; stell allow --list")), "403c.example.com for all of your runs");

    let live = world.start("", "curl -sf https://c.example.com", &all);
    world.try_sh("stell allow c.example.com --remove").says(2, &["no grant"]);
    world.sh("stell allow c.example.com --user --remove; stell policy show | grep 'a.example.com.*stell allow'");
    assert_eq!(live.finish().succeeds(), "200 403 000 403");
}

#[test]
fn a_registrys_token_goes_with_reads_alone_however_the_file_is_saved() {
    let (origin, mut world) = (Origin::start(), world());
    world.policy_with_origin(&origin, &["r.example.com:443"], "[network]\nread = ['r.example.com']");
    let ask = r#"curl -sf -H "Authorization: Bearer $(grep -o 'stell_[a-z]*' ~/.npmrc)" https://r.example.com"#;
    let sent = || origin.take().pop().unwrap().header("authorization").to_owned();
    for line in
        ["\u{feff}//r.example.com/:_authToken='made-up-token'\r\n", "//r.example.com/:_auth = made-up-token ; work"]
    {
        world.write("~/.npmrc", line);
        world.run(ask);
        assert_eq!(sent(), "Bearer made-up-token");
    }
    let live = world.start("", "true", &format!("{ask} -X PUT"));
    world.sh("stell allow r.example.com");
    live.finish().succeeds();
    assert!(sent().starts_with("Bearer stell_"));
}

#[test]
fn learn_names_files_plainly_and_never_a_login() {
    let world = world();
    world.write("~/.claude/.credentials.json", "{}");
    world.write("~/notes", "");
    let ran = world.try_run("--learn", "cd src; not cat ../../notes; not cat ~/.claude/.credentials.json 2> /dev/null");
    assert!(ran.stderr.contains(r#"read = ["~/notes"]"#), "{}", ran.stderr);
}

#[test]
fn a_grant_cannot_open_what_the_policy_denies() {
    let world = world();
    world.sh("stell allow a.example.com");
    world.policy("network.deny = ['a.example.com']");
    world.try_sh("stell allow a.example.com --read").says(2, &["network.deny"]);
    assert_eq!(world.sh("stell allow --list --user"), "");
    assert!(world.run("curl -s https://a.example.com").contains("network.deny"));
}

#[test]
fn a_host_port_works_over_ipv4_and_ipv6_and_others_stay_closed() {
    let (open, closed, world) = (Origin::start(), Origin::start(), world());
    world.policy(&format!("network.host_ports = [{}]", open.port));
    let script = format!(
        "{STATUS}; for port in {} {}; do status http://127.0.0.1:$port; status http://[::1]:$port; done",
        open.port, closed.port
    );
    assert_eq!(world.run(&script), "200 200 000 000");
}

#[test]
fn two_runs_publish_the_same_port_at_addresses_of_their_own() {
    let world = world();
    let serve = |address: &str| {
        let server = format!(
            r#"perl -MIO::Socket::IP -e '$l = IO::Socket::IP->new(LocalHost => "{address}", LocalPort => 3000, Listen => 5) or die; fork and exit;
            while ($c = $l->accept) {{ while (<$c> =~ /\S/) {{}} print $c "HTTP/1.0 200 OK\r\n\r\n$ENV{{STELL_RUN}}"; close $c }}'"#
        );
        world.start("--publish 3000 2> >(tee -a ~/banners >&2)", &server, "true")
    };
    let runs = [serve("127.0.0.1"), serve("::1")];
    let urls =
        world.sh("until test $(grep -c 'is at' ~/banners) = 2; do sleep 0.05; done; grep -o 'http://.*' ~/banners");
    let urls: Vec<&str> = urls.lines().collect();
    assert!(urls[0].split(':').nth(1) != urls[1].split(':').nth(1) && !urls[0].contains("127.0.0.1"));
    for (run, url) in runs.into_iter().zip(urls) {
        assert_eq!(world.sh(&format!("curl -sS {url}")), run.id);
        run.finish().succeeds();
        world.try_sh(&format!("curl -s {url}")).says(7, &[]);
    }
}

#[test]
fn learn_prints_a_policy_under_which_the_command_works() {
    let (origin, mut world) = (Origin::start(), world());
    world.policy_with_origin(&origin, &["a.example.com:443", "b.example.com:443"], "");
    world.write("~/notes/file", "notes");
    world.write(".env", "KEY=1");
    let script = "failed=0; for step in 'curl -sf https://a.example.com' 'curl -sf https://b.example.com' 'curl -sf -d x https://b.example.com' \
        \"cat $HOME/notes/file\" 'cat .env'; do $step || failed=1; done; cat ~/missing || exit $failed";
    let learnt = world.try_run("--learn", script).says(1, &[]).stderr;
    let policy = learnt.split_once("secrets:\n").unwrap().1;
    assert_eq!(
        policy,
        "  [network]\n  allow = [\"b.example.com\"]\n  read = [\"a.example.com\"]\n  [files]\n  read = [\"~/notes/file\", \".env\"]\n"
    );
    world.write("~/learnt.toml", policy);
    world.try_run("--learn --policy ~/learnt.toml", script).says(0, &["no policy would have given it more"]);
}
