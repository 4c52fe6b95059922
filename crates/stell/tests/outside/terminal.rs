//! A run on a real terminal, driven through tmux. Field report T1.

use std::{thread::sleep, time::Duration};

use stell_testkit::World;

pub struct Terminal(pub World);

impl Terminal {
    pub fn open(mut world: World) -> Self {
        world.set("TMUX_TMPDIR", &world.home.clone().to_string_lossy());
        world.set("SHELL", "/bin/bash");
        world.sh("tmux new-session -d -x 100 -y 40 'PS1=\"host> \" bash --norc' > /dev/null 2>&1");
        let terminal = Self(world);
        terminal.wait_for("host>");
        terminal
    }

    pub fn press(&self, keys: &str) {
        self.0.sh(&format!("tmux send-keys {keys}"));
    }

    pub fn enter(&self, line: &str) {
        assert!(
            self.0
                .shell("tmux send-keys -l \"$LINE\"; tmux send-keys Enter")
                .env("LINE", line)
                .status()
                .unwrap()
                .success()
        );
    }

    /// Does `nudge` every two seconds until `text` is on the screen.
    #[track_caller]
    fn nudge_until(&self, text: &str, nudge: impl Fn()) -> String {
        let mut screen = String::new();
        for round in 0..1200 {
            screen = self.0.sh("tmux capture-pane -pJ");
            if screen.contains(text) {
                return screen;
            }
            if round % 40 == 0 {
                nudge();
            }
            sleep(Duration::from_millis(50));
        }
        panic!("no {text:?} on:\n{screen}");
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.nudge_until(text, || ())
    }

    /// A full-screen program drops keys that come while it starts, and takes a quick Enter for part of a paste.
    #[track_caller]
    pub fn press_until(&self, keys: &str, text: &str) {
        self.nudge_until(text, || keys.split(' ').for_each(|key| self.press(key)));
    }

    #[track_caller]
    pub fn type_until_shown(&self, text: &str) {
        self.nudge_until(text, || self.press(&format!("-l {text}")));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.0.try_sh("tmux kill-server");
    }
}

fn terminal() -> Terminal {
    Terminal::open(crate::world())
}

#[test]
fn a_run_cannot_type_into_the_users_terminal() {
    let terminal = terminal();
    terminal.0.write(
        "type.py",
        "import fcntl, termios\nfor byte in b'touch typed\\n':\n    fcntl.ioctl(0, termios.TIOCSTI, bytes([byte]))",
    );
    terminal.enter("stell run -- python3 type.py; echo status $?");
    terminal.wait_for("status 1");
    terminal.enter(r"stell run -- sh -c 'stty raw -echo; printf \\033[6n; sleep 0.3'; echo end$?");
    terminal.wait_for("end0");
    terminal.enter("echo clean$?");
    assert!(!terminal.wait_for("clean0").contains("not found"));
    terminal.0.sh("test ! -e typed");
}

#[test]
fn size_resize_and_control_keys_work_as_in_a_bare_run() {
    let terminal = terminal();
    terminal.0.write("app", "trap 'echo resized $(stty size)' WINCH; trap 'echo continued' CONT; trap 'exit 9' INT; stty size; while :; do sleep 0.05; done");
    terminal.enter("stell run -- bash app");
    terminal.wait_for("40 100");
    terminal.0.sh("tmux resize-window -x 90 -y 30");
    terminal.wait_for("resized 30 90");
    terminal.press("C-z");
    terminal.wait_for("Stopped");
    terminal.enter("fg; echo status $?");
    terminal.wait_for("continued");
    terminal.press("C-c");
    terminal.wait_for("status 9");
}

#[test]
fn input_and_ctrl_c_work_with_the_output_piped() {
    let terminal = terminal();
    terminal.enter("stell run -q -- sh -c 'echo ready$?; read word; echo got $word; sleep 1000' | cat");
    terminal.wait_for("ready0");
    terminal.enter("this");
    terminal.wait_for("got this");
    terminal.press("C-c");
    terminal.enter("stell runs");
    terminal.wait_for("exit 130");
}

#[test]
fn a_hang_up_ends_the_run_and_keeps_its_changes() {
    let terminal = terminal();
    terminal.enter("stell run -- sh -c 'echo x >> README; echo ready$?; sleep 1000'");
    terminal.wait_for("ready0");
    terminal.0.sh("id=$(stell runs | cut -d' ' -f1); tmux kill-server; timeout 60 stell log --follow $id");
    assert_eq!((terminal.0.status(), terminal.0.changes()), ("pending".into(), "modified README".into()));
}

#[test]
fn a_slow_first_snapshot_shows_a_bar() {
    let terminal = terminal();
    terminal.enter("strace -f -o /dev/null -e inject=utimensat:delay_exit=50ms stell run -- true");
    terminal.wait_for("first snapshot");
    assert!(!terminal.wait_for("exited with 0").contains("first snapshot"));
}

#[test]
fn control_keys_reach_the_script_that_started_the_run() {
    let terminal = terminal();
    terminal.0.write("loop", "for n in 1 2; do stell run -q -- sh -c \"echo round$n; exec sleep 1000\"; done");
    terminal.enter("bash loop");
    terminal.wait_for("round1");
    terminal.press("C-z");
    terminal.wait_for("Stopped");
    terminal.enter("fg");
    terminal.0.sh("until stty -a -F $(tmux display -p '#{pane_tty}') | grep -q -- -isig; do sleep 0.05; done");
    terminal.press("C-c");
    terminal.0.sh("until stell runs | grep -q 130; do sleep 0.05; done; sleep 0.2");
    terminal.enter("echo prompt$((1 + 1))");
    assert!(!terminal.wait_for("prompt2").contains("round2"));
}
