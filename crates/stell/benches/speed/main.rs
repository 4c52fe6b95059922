//! The real binary, timed beside its peers. `cargo bench -- start` runs only the groups so named.
#![expect(clippy::unwrap_used, reason = "a benchmark that fails should stop")]

mod commands;
mod compare;
mod gate;
mod work;

const STELL: &str = env!("CARGO_BIN_EXE_stell");

/// 50,000 files of 0.2 to 8 KB in 5,000 folders, packed as after a clone.
const LARGE_PROJECT: &str = r#"
    awk 'BEGIN { srand(1); for (d = 0; d < 5000; d++) {
        folder = sprintf("p%02d/m%02d/d%d", d / 250, d / 10 % 25, d % 10); system("mkdir -p " folder)
        for (f = 0; f < 10; f++) {
            file = folder "/f" f ".c"
            for (n = int(rand() ^ 3 * 200) + 5; n > 0; n--) printf "int value_%d = %d; /* a line of source */\n", n, rand() * 1e6 > file
            close(file) } } }'
    git init -q; git add .; git -c gc.auto=0 commit -qm first; git gc -q; sync; sleep 1; git status > /dev/null"#;

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, group) in
        [("start", commands::start as fn()), ("large", commands::large), ("gate", gate::all), ("work", work::all)]
    {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            group();
        }
    }
}
