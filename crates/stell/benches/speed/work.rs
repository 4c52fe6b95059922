//! The same work inside a run and on the host. The toolchains are those that `.ci/outside` installs.

use std::path::PathBuf;

use stell_testkit::World;

use crate::{
    LARGE_PROJECT, STELL,
    compare::{Timed, medians, milliseconds, plain, print_row},
};

/// A chain of 12 crates of 300 functions.
const CRATES: &str = r#"
    printf '[workspace]\nresolver = "2"\nmembers = ["c*"]\n' > Cargo.toml
    for n in $(seq 12); do mkdir -p c$n/src
        printf '[package]\nname = "c%s"\nedition = "2021"\n[dependencies]\n' $n > c$n/Cargo.toml
        ((n == 1)) || echo "c$((n - 1)).path = '../c$((n - 1))'" >> c$n/Cargo.toml
        seq 300 | sed 's/.*/pub fn f&(text: \&str) -> Vec<String> { text.split("&").map(str::to_uppercase).collect() }/' > c$n/src/lib.rs
    done; echo 'fn main() { c12::f1(""); }' > c12/src/main.rs; cargo generate-lockfile -q"#;
/// 100 packages of 60 files, as local archives.
const PACKAGES: &str = r#"
    mkdir archives; echo '{}' > package.json
    for n in $(seq 100); do mkdir -p ~/$n/package/lib; echo "{\"name\": \"p$n\", \"version\": \"1.0.0\"}" > ~/$n/package/package.json
        head -c 135000 /dev/urandom | base64 | split -b 3100 - ~/$n/package/lib/; tar czf archives/$n.tgz -C ~/$n package
    done; printf 'offline=true\naudit=false\nupdate-notifier=false\n' > ~/.npmrc; npm install -s ./archives/*"#;
/// 1,000 tests in 100 modules; each writes a file.
const TESTS: &str = r#"
    for n in $(seq 100); do seq 10 | sed 's/.*/def test_&(tmp_path): assert (tmp_path \/ "f").write_text("&")/' > test_$n.py; done"#;

/// Inside, a first pass is not timed: the host has had its own.
fn inside_and_out(world: &World, what: &str, target: &str, runs: u32, timed: Timed) {
    let script = timed.script(1, runs);
    let times = medians(3, [&|| milliseconds(&world.run(&script)), &|| milliseconds(&world.sh(&script))]);
    print_row(what, times, "ms", "on the host", target);
}

pub fn all() {
    let programs =
        PathBuf::from(std::env::var_os("STELL_TEST_PROGRAMS").unwrap_or("/var/cache/stell-test-programs".into()));
    for (what, project, timed) in [
        ("cargo build, 12 crates", CRATES, Timed { command: "cargo build -q", before_each: "rm -rf target" }),
        ("npm ci, 6,000 files", PACKAGES, plain("npm ci -s")),
        ("pytest, 1,000 tests", TESTS, plain("pytest -q")),
    ] {
        let mut world = World::new(STELL);
        ["rust/bin", "conda/bin"].iter().for_each(|folder| world.prepend_path(&programs.join(folder)));
        world.sh(&format!("printf '%s\\n' target node_modules __pycache__ >> .gitignore; {project}; git add .; git commit -qm work; sync"));
        inside_and_out(&world, what, "1.1x", 3, timed);
    }
    let world = World::empty(STELL);
    world.sh(LARGE_PROJECT);
    inside_and_out(&world, "git status, 50,000 files", "1.4x", 10, plain("git status"));
    let first = plain("git status").script(0, 1);
    let times = medians(9, [&|| milliseconds(&world.run(&first)), &|| milliseconds(&world.sh(&first))]);
    print_row("the same, the first in a run", times, "ms", "on the host", "1.4x");
}
