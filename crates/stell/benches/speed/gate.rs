//! The same client through the gate and straight to the origin, which is nginx but for the event stream.

use std::net::TcpListener;

use stell_testkit::{Origin, World};

use crate::{
    STELL,
    compare::{medians, peak_memory, print_row},
};

const NGINX: &str = r#"cd; mkdir www; head -c 768 /dev/urandom | base64 > www/small; head -c 30000 /dev/urandom | base64 > www/medium
    head -c 256M /dev/urandom > www/bulk
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out nginx.pem -subj /CN=origin 2> /dev/null \
        -addext subjectAltName=DNS:bound.example.com,DNS:tunnel.example.com,DNS:localhost -addext basicConstraints=CA:FALSE
    cat nginx.pem >> origin-ca.pem
    echo "user $(id -un); pid nginx.pid; events {} http { access_log off; keepalive_requests 1000000; client_body_temp_path t;
        proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t; ssl_protocols TLSv1.3;
        server { listen 127.0.0.1:$PORT ssl; ssl_certificate nginx.pem; ssl_certificate_key key.pem; root www; } }" > nginx.conf
    nginx -p ~ -c nginx.conf -e nginx.log > /dev/null 2>&1"#;
/// It too decrypts, replaces the credential, logs and encrypts again. wrk takes no proxy, so it is a reverse one.
const SQUID: &str = r#"cd; printf '%s\n' "https_port 127.0.0.1:$SQUID_PORT accel tls-cert=$HOME/nginx.pem tls-key=$HOME/key.pem" \
        "cache_peer 127.0.0.1 parent $PORT 0 no-query no-digest originserver tls tls-cafile=$HOME/nginx.pem ssldomain=localhost" \
        'request_header_access Authorization deny all' "request_header_replace Authorization Bearer $KEY" \
        'http_access allow all' 'never_direct allow all' 'cache deny all' 'pinger_enable off' 'shutdown_lifetime 0 seconds' \
        "access_log stdio:$HOME/squid.log" 'cache_log /dev/null' "pid_filename $HOME/squid.pid" > squid.conf
    squid -n bench$SQUID_PORT -f ~/squid.conf > /dev/null 2>&1
    curl -sf --retry 20 --retry-delay 1 --retry-all-errors -o /dev/null https://localhost:$SQUID_PORT/small"#;
const WRK: &str = r#"wrk -t 1 -d 2 -H "Authorization: Bearer $KEY""#;
const CURL: &str = r#"curl -sSf --http1.1 -H "Authorization: Bearer $KEY""#;

struct Bench {
    world: World,
    nginx_port: u16,
    squid_port: Option<u16>,
}

fn numbers(text: String) -> Vec<f64> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Bench {
    /// `script` prints samples, one on each line, of requests to `$URL`.
    fn measure(&self, rounds: u32, (host, direct_port): (&str, u16), script: &str) -> [f64; 2] {
        let inside = || numbers(self.world.run(&format!("URL=https://{host}.example.com; {script}")));
        medians(rounds, [&inside, &|| self.on_host(direct_port, script)])
    }

    fn on_host(&self, port: u16, script: &str) -> Vec<f64> {
        numbers(self.world.sh(&format!("URL=https://localhost:{port}; {script}")))
    }

    fn row_of_squid(&self, unit: &str, script: &str) {
        let Some(port) = self.squid_port else {
            return println!("  squid: not measured; it needs squid-openssl and an ordinary user");
        };
        let figures = medians(3, [&|| self.on_host(port, script), &|| self.on_host(self.nginx_port, script)]);
        print_row("  squid", figures, unit, "direct", "none");
    }

    fn row(&self, what: &str, unit: &str, target: &str, host: &str, script: &str) {
        print_row(what, self.measure(5, (host, self.nginx_port), script), unit, "direct", target);
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.world.try_sh("kill $(cat ~/*.pid)");
    }
}

pub fn all() {
    let (mut world, origin) = (World::new(STELL), Origin::start());
    let nginx_port = free_port();
    world.set("KEY", "made-up-key-0123456789abcdef");
    world.policy_with_origin(
        &origin,
        &["events.example.com:443"],
        "[[credential]]\nenv = 'KEY'\nhosts = ['bound.example.com', 'events.example.com']
        [network]\nallow = ['bound.example.com', 'events.example.com']\ntunnel = ['tunnel.example.com']",
    );
    world.sh(&format!(r#"printf "'%s.example.com:443' = '127.0.0.1:{nginx_port}'\n" bound tunnel >> ~/.config/stell/policy.toml; PORT={nginx_port}; {NGINX}"#));
    let squid_port = (!world.is_root() && world.try_sh("squid -v").stdout.contains("openssl")).then(free_port);
    let bench = Bench { world, nginx_port, squid_port };
    if let Some(port) = squid_port {
        bench.world.sh(&format!("PORT={nginx_port} SQUID_PORT={port}; {SQUID}"));
    }

    for connections in [1, 16] {
        let rate = format!(
            "{WRK} -c {connections} $URL/small | awk '/Non-2xx|errors/ {{ exit 1 }} /Requests.sec/ {{ print $2 }}'"
        );
        bench.row(&format!("1 KB requests, {connections} at a time"), "/s", "0.4x or more", "bound", &rate);
        bench.row_of_squid("/s", &rate);
    }
    let bulk = format!(
        "{CURL} -w '%{{stderr}}%{{speed_download}}\\n' $URL/bulk?[1-4] 2>&1 > /dev/null | awk '{{ print $1 / 1e6 }}'"
    );
    bench.row("bulk, decrypted and scrubbed", "MB/s", "0.45x or more", "bound", &bulk);
    bench.row_of_squid("MB/s", &bulk);
    bench.row("bulk, tunnel", "MB/s", "0.7x or more", "tunnel", &bulk);
    // A stall adds 40 ms, to the first reply on a connection or to one of several TLS records.
    let slowest = format!("for _ in $(seq 20); do {CURL} -w '%{{stderr}}%{{time_total}} %{{time_appconnect}}\\n' $URL/medium?[1-10] 2>&1 > /dev/null
        done | awk '{{ print ($1 - $2) * 1000 }}' | sort -n | tail -1");
    bench.row("slowest of 200 replies of 40 KB", "ms", "no stall", "bound", &slowest);

    let delays = format!(
        r#"{CURL} -N $URL/ticks | perl -MTime::HiRes=time -ne 'printf "%f\n", (time - $1) * 1000 if /data: (\S+)/'"#
    );
    let delays = bench.measure(3, ("events", origin.port), &delays);
    print_row("delay of a streamed event", delays, "ms", "direct", "0.2 ms added");

    for (what, script) in [
        ("host process after 1 KB", format!("{CURL} https://bound.example.com/small > /dev/null")),
        ("the same, after 10 GiB", format!("{CURL} 'https://bound.example.com/bulk?[1-40]' > /dev/null")),
        (
            "the same, with a stalled reader",
            format!("{CURL} https://bound.example.com/bulk | {{ sleep 5; cat > /dev/null; }}"),
        ),
    ] {
        let live = bench.world.start("", &script, "true");
        println!("{what:44} {:9.2} MiB (target flat)", peak_memory(&live));
        live.finish().succeeds();
    }
}
