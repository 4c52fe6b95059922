//! Two measurements side by side.

use serde_json::Value;
use stell_testkit::{Live, World};

#[derive(Clone, Copy)]
pub struct Timed<'a> {
    pub command: &'a str,
    pub before_each: &'a str,
}

pub fn plain(command: &str) -> Timed<'_> {
    Timed { command, before_each: "" }
}

impl Timed<'_> {
    /// A script that prints what [`milliseconds`] reads.
    pub fn script(self, warmups: u32, runs: u32) -> String {
        let prepare = match self.before_each {
            "" => String::new(),
            script => format!("--prepare \"bash -c '{}'\"", script.replace('$', "\\$")),
        };
        format!(
            "hyperfine -N --warmup {warmups} --runs {runs} {prepare} --export-json ~/times.json '{}' > /dev/null; cat ~/times.json",
            self.command
        )
    }
}

pub fn milliseconds(report: &str) -> Vec<f64> {
    let report: Value = serde_json::from_str(report).unwrap();
    report["results"][0]["times"].as_array().unwrap().iter().map(|time| time.as_f64().unwrap() * 1000.0).collect()
}

/// The two sides take turns, so that a noisy spell hits both.
pub fn medians(rounds: u32, sides: [&dyn Fn() -> Vec<f64>; 2]) -> [f64; 2] {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        sides.iter().zip(&mut samples).for_each(|(side, samples)| samples.extend(side()));
    }
    samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    })
}

pub fn print_row(what: &str, [ours, theirs]: [f64; 2], unit: &str, peer: &str, target: &str) {
    println!("{what:44} {ours:9.2} {unit:5} {peer:17} {theirs:9.2} {unit:5} {:5.2}x (target {target})", ours / theirs);
}

/// Times two commands on the host.
pub fn compare(world: &World, what: &str, target: f64, (rounds, runs): (u32, u32), ours: Timed, peer: Timed) {
    let time = |timed: Timed| milliseconds(&world.sh(&timed.script(0, runs)));
    let name: Vec<&str> = peer.command.split(' ').take_while(|word| !word.starts_with('-')).collect();
    print_row(what, medians(rounds, [&|| time(ours), &|| time(peer)]), "ms", &name.join(" "), &format!("{target}x"));
}

/// Of stell's host process, in MiB.
pub fn peak_memory(live: &Live) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", live.pid())).unwrap();
    let kib: f64 = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap();
    kib / 1024.0
}
