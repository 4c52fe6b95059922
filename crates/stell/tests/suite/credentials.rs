//! Secrets stay on the host. Invariant 2.

use stell_testkit::{Origin, World};

use crate::{gate::outcomes, world};

const SECRET: &str = "made-up-secret/0123456789+abcdef";
const BEARER: &str = "-H \"Authorization: Bearer $KEY\"";

fn with_credential(origin: &Origin, secret: &str) -> World {
    let mut world = world();
    let policy = "network.allow = ['*.example.com']\nenv.pass = ['KEY', 'COPY']\n[[credential]]\nenv = 'KEY'\nhosts = ['api.example.com']";
    world.policy_with_origin(origin, &["api.example.com:443", "api.example.com:80", "other.example.com:443"], policy);
    world.set("KEY", secret);
    world.set("COPY", &format!("user:{secret}"));
    world
}

#[test]
fn the_secret_goes_only_into_its_header_for_its_host() {
    let origin = Origin::start();
    let world = with_credential(&origin, &format!("{SECRET}\r\n"));
    let placeholder = world.run(&format!(
        r#"echo $KEY; exec > /dev/null
        curl -sSf {BEARER} -H "X-Other: $KEY" -H "X-Api-Key: $KEY" -d $KEY "https://api.example.com/$KEY?key=$KEY"
        curl -sSf -H "Authorization: token $KEY" https://api.example.com
        curl -sSf -u "me:$KEY" https://api.example.com
        curl -sSf {BEARER} https://other.example.com"#
    ));
    let mut seen = origin.take();
    let sent: Vec<&str> = seen.iter().map(|request| request.header("authorization")).collect();
    let basic = format!("Basic {}", world.sh(&format!("printf me:{SECRET} | base64")));
    assert_eq!(sent, [format!("Bearer {SECRET}"), format!("token {SECRET}"), basic, format!("Bearer {placeholder}")]);
    seen[0].headers.remove("authorization");
    assert!(!format!("{:?}", seen[0]).contains("made-up"));
}

#[test]
fn the_secret_is_never_sent_without_tls() {
    let origin = Origin::start();
    let requests = [
        &format!("{BEARER} http://api.example.com"),
        &format!("{BEARER} http://api.example.com:443"),
        "http://api.example.com",
    ];
    assert_eq!(
        outcomes(&with_credential(&origin, SECRET), "", &requests),
        ["403 credential.tls", "403 credential.tls", "200"]
    );
    assert_eq!(origin.take().len(), 1);
}

#[test]
fn another_credential_is_refused_on_a_bound_host() {
    let origin = Origin::start();
    let world = with_credential(&origin, SECRET);
    let foreign = [
        "-H 'Authorization: Bearer theirs'",
        "-H 'X-Api-Key: theirs'",
        "-H 'Private-Token: theirs'",
        "-b session=theirs",
        "-u me:theirs",
        "-u theirs-0123456789-0123456789:$KEY",
        "-G -d key=theirs",
        "-G -d a=1 -d Access%5FToken=theirs",
        "-H \"Authorization: Bearer $KEY\" -H 'Authorization: Bearer theirs'",
    ];
    let on = |host: &str| foreign.map(|options| format!("{options} https://{host}"));
    assert_eq!(
        outcomes(&world, "", &on("api.example.com").each_ref().map(String::as_str)),
        ["403 credential.foreign"; 9]
    );
    assert!(origin.take().is_empty());
    assert_eq!(outcomes(&world, "", &on("other.example.com").each_ref().map(String::as_str)), ["200"; 9]);
    assert_eq!(
        outcomes(&world, "", &["-H 'Idempotency-Key: 1' 'https://api.example.com?page_token=2&sort_key=a'"]),
        ["200"]
    );
}

#[test]
fn an_echoed_secret_is_scrubbed_however_it_is_encoded() {
    for (secret, protocol) in [(SECRET, "h2"), ("made-up-1", "http/1.1")] {
        let origin = Origin::with(&[protocol], &[]);
        let world = with_credential(&origin, secret);
        let script = format!(
            r#"for coding in plain bytewise gzip deflate br zstd; do
            curl -sSi --compressed {BEARER} https://api.example.com/echo/$coding > reply; cat reply >&2; grep -c "=Bearer $KEY" reply; done
            curl -sSi -u "me:$KEY" https://api.example.com/echo/plain >&2; curl -s -o /dev/null -w %{{http_code}} {BEARER} https://api.example.com/echo/novel"#
        );
        let ran = world.try_run("", &script).says(0, &[]);
        assert_eq!(ran.stdout, "2\n2\n2\n2\n2\n2\n502");
        let basic = world.sh(&format!("printf me:{secret} | base64 | cut -c 1-12"));
        assert!(
            !ran.stderr.contains("made-up") && !ran.stderr.contains(&basic) && !ran.stderr.contains("session=1"),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn scrubbed_replies_still_stream() {
    let origin = Origin::start();
    assert_eq!(
        with_credential(&origin, SECRET).run(crate::gate::STREAM),
        "data: first data: second\ndata: first data: second"
    );
}

#[test]
fn no_secret_or_private_key_is_inside_the_run_or_in_stells_state() {
    let origin = Origin::start();
    let mut world = with_credential(&origin, SECRET);
    world.set("GH_TOKEN", "made-up-github-token");
    let script = format!(
        "curl -sSf {BEARER} https://api.example.com/echo/plain | tee reply; env; cat /proc/*/environ /proc/*/cmdline /run/stell/*.pem 2> /dev/null || true"
    );
    let ran =
        world.try_run("--env GH_TOKEN", &script).says(0, &["COPY=user:stell_", "GH_TOKEN=stell_", "BEGIN CERTIFICATE"]);
    assert!(!(ran.stdout + &ran.stderr).contains("made-up"));
    world.sh("stell run -- true $KEY; not grep -rsaq -e made-up -e 'PRIVATE KEY' ~/.local/state/stell");
    assert_eq!(origin.take()[0].header("authorization"), format!("Bearer {SECRET}"));
}

#[test]
fn each_run_has_its_own_authority() {
    let world = world();
    assert_ne!(world.run("cat $SSL_CERT_FILE"), world.run("cat $SSL_CERT_FILE"));
}

#[test]
fn a_secret_in_the_command_becomes_its_placeholder() {
    let origin = Origin::start();
    let world = with_credential(&origin, SECRET);
    let inside = world.sh(r#"stell run -- sh -c 'echo "$0"; cat /proc/1/cmdline; curl -sS -H "$0" https://api.example.com' "Authorization: Bearer $KEY""#);
    assert!(inside.ends_with("hello") && !inside.contains("made-up"));
    assert_eq!(origin.take()[0].header("authorization"), format!("Bearer {SECRET}"));
}

#[test]
fn one_secret_can_be_bound_twice() {
    let origin = Origin::start();
    let world = with_credential(&origin, SECRET);
    world.write("~/more.toml", "[[credential]]\nenv = 'KEY'\nhosts = ['other.example.com']\nheader = 'X-Key'");
    world.try_run("--policy ~/more.toml", &format!("curl -sSf -r 0-9 {BEARER} https://api.example.com; curl -sSf -H \"X-Key: $KEY\" https://other.example.com")).succeeds();
    let seen = origin.take();
    assert_eq!(
        (seen[0].header("authorization"), seen[0].header("range"), seen[1].header("x-key")),
        (&*format!("Bearer {SECRET}"), "", SECRET)
    );
}

#[test]
fn a_proxy_that_quotes_the_request_does_not_give_its_password_away() {
    let (proxy, mut world) = (Origin::start(), world());
    world.set("http_proxy", &format!("http://me:made-up-password@127.0.0.1:{}", proxy.port));
    let page = world.try_run("--allow a.invalid", "curl -sf http://a.invalid/echo/plain").succeeds();
    let sent = proxy.take()[0].header("proxy-authorization").to_owned();
    assert!(
        sent.starts_with("Basic ") && page.contains("proxy-authorization=Basic ") && !page.contains(&sent),
        "{page}"
    );
}
