//! Real clients of the gate. Field reports N1, N2, N4, N5 and N9.

use std::process::Child;

use stell_testkit::{Origin, World};

use crate::{installed, world};

fn behind(origin: &Origin, policy: &str) -> World {
    let mut world = world();
    world.policy_with_origin(origin, &["api.example.com:443", "api.openai.com:443"], policy);
    world.prepend_path(&installed("conda/bin"));
    world
}

#[test]
fn node_java_go_and_python_reach_an_allowed_host_and_are_refused_others() {
    let origin = Origin::start();
    let world = behind(&origin, "network.allow = ['api.example.com']");
    world.write("get.js", "fetch(process.argv[2]).then(reply => console.log(reply.status))");
    world.write("get.py", "import sys, urllib.request as r\nassert sys.version_info >= (3, 13)\ntry: print(r.urlopen(sys.argv[1]).status)\nexcept r.HTTPError as e: print(e.code)");
    world.write("Get.java", "import java.net.*; import java.net.http.*; class Get { public static void main(String[] url) throws Exception { System.out.println(
        HttpClient.newHttpClient().send(HttpRequest.newBuilder(URI.create(url[0])).build(), HttpResponse.BodyHandlers.discarding()).statusCode()); } }");
    world.write("get.go", r#"package main; import ("fmt"; "net/http"; "os")
        func main() { reply, err := http.Get(os.Args[1]); if err != nil { panic(err) }; fmt.Println(reply.StatusCode) }"#);
    let script = "for get in 'node get.js' 'python3 get.py' 'java Get.java' 'go run get.go'; do $get https://api.example.com; $get https://other.example.com; done 2>&1";
    assert_eq!(world.run(script), ["200\n403"; 4].join("\n"));
    assert_eq!(origin.take().len(), 4);
}

#[test]
fn the_gates_certificates_pass_a_strict_check() {
    let script = "openssl s_client -connect api.example.com:443 < /dev/null 2> /dev/null | openssl x509 > leaf.pem
        openssl verify -x509_strict -purpose sslserver -verify_hostname api.example.com -CAfile $SSL_CERT_FILE leaf.pem";
    assert_eq!(world().run(script), "leaf.pem: OK");
}

/// Sends one message to the URL, with `$KEY`, and prints the first one that comes back.
const WEBSOCKET: &str = "const socket = new WebSocket(process.argv[2], { headers: { authorization: 'Bearer ' + process.env[process.argv[3]] } })
    socket.onopen = () => socket.send(process.argv[4]); socket.onmessage = event => { console.log(event.data); process.exit() }";

#[test]
fn a_websocket_gets_the_credential_and_its_messages_are_inspected_and_scrubbed() {
    let origin = Origin::start();
    let mut world = behind(
        &origin,
        "network.allow = ['api.example.com', 'api.openai.com']\n[[credential]]\nenv = 'KEY'\nhosts = ['api.example.com']",
    );
    world.set("KEY", "made-up-secret-0123456789");
    world.set("OPENAI_API_KEY", "made-up-model-key-0123456789");
    world.write("talk.js", WEBSOCKET);
    let talk = |arguments: &str| world.run(&format!("node --experimental-websocket talk.js {arguments}"));
    assert!(talk("wss://api.example.com/upgrade KEY ping").starts_with("ping Bearer stell_"));
    assert_eq!(origin.take()[0].header("authorization"), "Bearer made-up-secret-0123456789");
    assert!(talk("wss://api.openai.com/v1/responses OPENAI_API_KEY {}").contains("response.created"));
    origin.take();
    assert!(
        talk(r#"wss://api.openai.com/v1/responses OPENAI_API_KEY '{"tools":[{"type":"mcp"}]}'"#)
            .contains("network.provider_tools")
    );
    assert!(origin.take().iter().all(|request| request.method != "MESSAGE"));
}

pub struct Server(pub Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Server {
    pub fn start(world: &World, port: u16, script: &str) -> Self {
        let server = Self(world.shell(&format!("exec {script}")).spawn().unwrap());
        world
            .sh(&format!("timeout 30 bash -c 'until : < /dev/tcp/127.0.0.1/{port}; do sleep 0.05; done' 2> /dev/null"));
        server
    }
}

#[test]
fn the_hosts_proxy_no_proxy_and_extra_authority_are_honoured_after_the_policy() {
    let (origin, mut world, port) = (Origin::start(), world(), free_port());
    world.write(
        "~/proxy.conf",
        &format!(
            "Port {port}\nListen 127.0.0.1\nBasicAuth me made-up\nLogLevel Connect\nupstream http 127.0.0.1:{}\n",
            origin.port
        ),
    );
    let _proxy = Server::start(&world, port, "tinyproxy -d -c ~/proxy.conf > ~/proxy.log");
    world.write("~/company.pem", &origin.ca_pem);
    world.set("NODE_EXTRA_CA_CERTS", &world.home.join("company.pem").to_string_lossy());
    world.policy(&format!("[network]\nallow = ['*.example.com']\ntunnel = ['example.org']\nconnect_to = {{ 'direct.example.com:443' = '127.0.0.1:{}' }}", origin.port));
    for name in ["HTTPS_PROXY", "http_proxy"] {
        world.set(name, &format!("http://me:made-up@127.0.0.1:{port}"));
    }
    world.set("NO_PROXY", "localhost,direct.example.com");
    let script = "not grep -q made-up <(env); for url in https://a.example.com http://b.example.com https://example.org https://direct.example.com https://closed.example.net; do
        curl -s -o /dev/null -w '%{http_code} ' $url; done";
    assert_eq!(world.run(script), "200 200 200 200 403");
    assert_eq!(
        world.sh("grep Request ~/proxy.log | grep -oE '[a-z.]*example\\.[a-z]+'"),
        "a.example.com\nb.example.com\nexample.org"
    );
    world.set("HTTPS_PROXY", &format!("http://127.0.0.1:{port}"));
    assert!(world.run("curl -s https://a.example.com").contains("proxy answered 407"));
}

#[test]
fn headless_chromium_takes_a_screenshot_of_a_local_page() {
    let world = world();
    world.write("index.html", "<script>document.write(6 * 7)</script>");
    let script = "python3 -m http.server 3000 &> /dev/null & until curl -so /dev/null localhost:3000; do sleep 0.1; done
        browse() { chromium --headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update \"$@\" http://localhost:3000 2> /dev/null; }
        browse --dump-dom | grep -o '>42'; browse --screenshot=page.png; head -c 4 page.png | tail -c 3";
    assert_eq!(world.try_run("--timeout 120", script).succeeds(), ">42\nPNG");
}
