//! The gate, with real curl and no proxy variable. Invariants 3 and 10.

use stell_testkit::{Origin, World};

use crate::world;

const TARGETS: [&str; 7] = [
    "api.example.com:443",
    "api.example.com:80",
    "api.example.com:8443",
    "docs.example.com:443",
    "a.example.org:443",
    "example.org:443",
    "wrong.example.net:443",
];

fn behind(origin: &Origin, network: &str) -> World {
    let mut world = world();
    world.policy_with_origin(origin, &TARGETS, &format!("[network]\n{network}"));
    world
}

/// Each request's status, and the rule if it was refused.
pub fn outcomes(world: &World, options: &str, requests: &[&str]) -> Vec<String> {
    let script: String = requests.iter().map(|request| format!("curl -s -o /dev/null -D - {request} | tr -d '\\r' | \
        awk '/^HTTP/ {{ status = $2 }} tolower($1) == \"x-stell-blocked:\" {{ rule = \" \" $2 }} END {{ print status rule }}' || true\n")).collect();
    world.try_run(options, &script).succeeds().lines().map(Into::into).collect()
}

#[test]
fn by_default_nothing_is_open_and_a_refusal_explains_itself() {
    let origin = Origin::start();
    let world = behind(&origin, "");
    let words = ["refused api.example.com", "rule network.allow", "--allow api.example.com"];
    let ran = world.try_run("", "not grep -i proxy <(env); curl -s https://api.example.com; curl -s -o /dev/null http://api.example.com; not bash -c ': < /dev/tcp/db.example.com/5432'");
    for output in [&ran.stdout, &ran.stderr, &world.sh("stell show")] {
        assert!(words.iter().all(|word| output.contains(word)), "{output}");
    }
    ran.says(0, &["(2 times)", "--allow db.example.com:PORT"]);
    assert!(origin.take().is_empty());
    assert_eq!(world.try_run("--allow api.example.com", "curl -sS https://api.example.com").succeeds(), "hello");
}

#[test]
fn allow_read_and_wildcards_open_what_they_say() {
    let origin = Origin::start();
    let world = behind(&origin, "allow = ['api.example.com', '*.example.org']\nread = ['docs.example.com']");
    let cases = [
        ("-d x https://api.example.com", "200"),
        ("http://API.example.com./", "200"),
        ("https://a.example.org", "200"),
        ("https://example.org", "403 network.allow"),
        ("https://docs.example.com", "200"),
        ("-I https://docs.example.com", "200"),
        ("-I https://example.org", "403 network.allow"),
        ("-d x https://docs.example.com", "403 network.read"),
        ("-X GET -d x https://docs.example.com", "403 network.read"),
        ("-H 'X-HTTP-Method-Override: PUT' https://docs.example.com", "403 network.read"),
        ("--http1.1 -H 'Connection: upgrade' -H 'Upgrade: echo' https://docs.example.com/upgrade", "403 network.read"),
        ("https://api.example.com:8443", ""),
        ("http://localhost", "403 network.host_ports"),
    ];
    assert_eq!(outcomes(&world, "", &cases.map(|(request, _)| request)), cases.map(|(_, outcome)| outcome));
    assert_eq!(origin.take().len(), 5);
}

#[test]
fn the_name_resolved_the_server_name_and_the_host_header_must_agree() {
    let origin = Origin::start();
    let world = behind(&origin, "allow = ['api.example.com', 'docs.example.com', 'api.example.com:8443']");
    let requests = [
        "-H 'Host: docs.example.com' https://api.example.com",
        "--http1.1 -H 'Host: docs.example.com' https://api.example.com",
        "-H 'Host: docs.example.com' https://api.example.com:8443",
        "-H 'Host: api.example.com:444' http://api.example.com",
        "--request-target http://docs.example.com/ http://api.example.com",
        "--connect-to docs.example.com:443:api.example.com:443 https://docs.example.com",
        "--connect-to docs.example.com:443:api.example.com:443 -H 'Host: api.example.com' https://docs.example.com",
        "--resolve api.example.com:443:127.0.0.1 https://api.example.com",
    ];
    assert_eq!(outcomes(&world, "", &requests), ["403 gate.name"; 8]);
    assert_eq!(outcomes(&world, "", &["-p -x http://api.example.com:80 https://docs.example.com"]), ["403 gate.proxy"]);
    assert!(origin.take().is_empty());
    assert_eq!(outcomes(&world, "", &["https://api.example.com:8443"]), ["200"]);
}

#[test]
fn a_tunnel_is_not_decrypted_but_its_server_name_is_checked() {
    let origin = Origin::start();
    let world = behind(&origin, "tunnel = ['api.example.com']\nallow = ['docs.example.com']");
    let issuer = |host: &str| format!("curl -sSv https://{host} 2>&1 | grep -o 'issuer: CN=.*'");
    assert_eq!(
        world.run(&format!("{}; {}", issuer("api.example.com"), issuer("docs.example.com"))),
        "issuer: CN=test origin\nissuer: CN=stell gate, for one run"
    );
    origin.take();
    assert_eq!(
        outcomes(&world, "", &["--connect-to a.example.org:443:api.example.com:443 https://a.example.org"]),
        ["403 gate.name"]
    );
    assert!(origin.take().is_empty());
}

#[test]
fn other_ports_and_host_ports_carry_any_protocol() {
    use std::io::{Read, Write};
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let mut word = [0; 5];
            client
                .write_all(b"greeting ")
                .and_then(|()| client.read_exact(&mut word))
                .and_then(|()| client.write_all(&word))
                .unwrap();
        }
    });
    let world = world();
    world.policy(&format!("[network]\nallow = ['db.example.com:5432']\nhost_ports = [{port}]\nconnect_to = {{ 'db.example.com:5432' = '127.0.0.1:{port}' }}"));
    let talk = |address: &str| format!("exec 3<> /dev/tcp/{address}; head -c 9 <&3; echo ping >&3; cat <&3\n");
    let ran = world.try_run(
        "",
        &[
            talk("db.example.com/5432"),
            talk(&format!("127.0.0.1/{port}")),
            "cat < /dev/tcp/other.example.com/5432".into(),
        ]
        .concat(),
    );
    assert_eq!(ran.says(0, &["--allow other.example.com:5432"]).stdout, "greeting ping\ngreeting ping\n");
}

#[test]
fn a_listed_name_that_resolves_to_loopback_is_refused_unless_the_policy_says_so() {
    let (origin, world) = (Origin::start(), world());
    world.write("~/hosts", "127.0.0.1 nas.example.com\n");
    let target = format!("nas.example.com:{}", origin.port);
    let script = format!(
        "unshare -Urm sh -c 'mount --bind ~/hosts /etc/hosts; stell run -q --allow {target} -- curl -s http://{target}'"
    );
    assert!(world.sh(&script).contains("rule network.private") && origin.take().is_empty());
    world.policy("network.private = ['nas.example.com']");
    assert_eq!(world.sh(&script), "hello");
}

#[test]
fn an_upstream_certificate_must_be_trusted_and_for_the_right_name() {
    let origin = Origin::start();
    let mut world = behind(&origin, "allow = ['api.example.com', 'wrong.example.net']");
    assert_eq!(outcomes(&world, "", &["https://api.example.com", "https://wrong.example.net"]), ["200", "502"]);
    world.write("~/another.pem", &Origin::start().ca_pem);
    world.set("SSL_CERT_FILE", &world.home.join("another.pem").to_string_lossy());
    world
        .try_run("", "curl -s https://api.example.com")
        .says(0, &["could not reach api.example.com:443", "certificate"]);
    assert_eq!(origin.take().len(), 1);
}

#[test]
fn both_http_versions_work_on_both_sides_and_connections_are_kept() {
    for (offered, is_http2) in [("h2", true), ("http/1.1", false)] {
        let origin = Origin::with(&[offered], &[]);
        let world = behind(&origin, "allow = ['api.example.com']");
        let twice = |version: &str| {
            format!(
                "curl -sS {version} -w '%{{http_version}} %{{num_connects}} ' -o /dev/null -o /dev/null 'https://api.example.com/a%2Fb/{{1,2}}?q=%20'\n"
            )
        };
        assert_eq!(world.run(&(twice("--http1.1") + &twice("--http2"))), "1.1 1 1.1 0 2 1 2 0");
        let seen = origin.take();
        assert_eq!((seen.len(), seen[0].path.as_str()), (4, "/a%2Fb/1?q=%20"));
        assert!(
            seen.iter().all(|request| (request.connection, request.is_http2, request.host.as_str())
                == (1, is_http2, "api.example.com"))
        );
        assert!(world.sh("stell log").contains("GET api.example.com:443/a%2Fb/2 200"));
    }
}

#[test]
fn large_bodies_pass_whole() {
    let origin = Origin::start();
    let world = behind(&origin, "allow = ['api.example.com']");
    world.run("for version in --http1.1 --http2; do head -c 20M /dev/zero | curl -sSf $version -T - https://api.example.com; done");
    assert_eq!(origin.take().iter().map(|request| request.body.len()).collect::<Vec<_>>(), [20 << 20; 2]);
}

/// The origin sends its second event only after the client has acted on the first.
pub const STREAM: &str = "for version in --http1.1 --http2; do curl -sSN -m 20 $version https://api.example.com/events | \
    { read first; curl -sS https://api.example.com/release; echo $first $(cat); }; done";

#[test]
fn replies_stream_unbuffered() {
    let origin = Origin::start();
    assert_eq!(
        behind(&origin, "allow = ['api.example.com']").run(STREAM),
        "data: first data: second\ndata: first data: second"
    );
}

#[test]
fn an_upgraded_connection_carries_bytes_both_ways() {
    let origin = Origin::start();
    let script = r"exec 3<> /dev/tcp/api.example.com/80; printf 'GET /upgrade HTTP/1.1\r\nHost: api.example.com\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n' >&3
        while read line <&3 && [ ${#line} -gt 1 ]; do :; done; echo ping >&3; head -1 <&3";
    assert_eq!(behind(&origin, "allow = ['api.example.com']").run(script), "ping");
}

#[test]
fn what_is_not_http_does_not_pass_a_web_port() {
    let origin = Origin::start();
    let script = r#"for text in 'SSH-2.0-x\r\n' 'GET / HTTP/1.1\r\nbad header\r\n\r\n'; do exec 3<> /dev/tcp/api.example.com/443; env printf "$text" >&3; cat <&3 || true; done"#;
    behind(&origin, "allow = ['api.example.com']")
        .try_run("", script)
        .says(0, &["HTTP and HTTPS only", "not valid HTTP"]);
    assert!(origin.take().is_empty());
}

#[test]
fn a_client_that_waits_before_it_speaks_is_checked_all_the_same() {
    let origin = Origin::start();
    let script = r"exec 3<> /dev/tcp/api.example.com/8443; sleep 0.3; env printf 'GET / HTTP/1.0\r\nHost: other.example.com\r\n\r\n' >&3; cat <&3";
    assert!(
        behind(&origin, "allow = ['api.example.com:8443']").run(script).contains("gate.name")
            && origin.take().is_empty()
    );
}
