//! What a run can and cannot touch. Invariants 1, 2 and 4; field report S6.

use std::{
    fs,
    net::TcpListener,
    os::unix::{fs::PermissionsExt, net::UnixListener},
};

use crate::world;

#[test]
fn a_run_has_no_privileges() {
    let status = world().run("id -u; grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status");
    let mut lines = status.lines();
    assert_ne!(lines.next(), Some("0"));
    assert_eq!(lines.clone().filter(|line| line.starts_with("Cap") && line.ends_with("\t0000000000000000")).count(), 5);
    assert_eq!(lines.skip(5).collect::<Vec<_>>(), ["NoNewPrivs:\t1", "Seccomp:\t2"]);
}

#[test]
fn only_the_copy_home_and_scratch_folders_can_be_written() {
    let world = world();
    let writable = world.run(
        r#"for folder in / /usr /etc /dev /run/stell /var /tmp /var/tmp /dev/shm ~ .; do
        if touch "$folder/stell-probe" 2> /dev/null; then echo "${folder/$HOME/home}"; fi; done"#,
    );
    assert_eq!(writable, "/tmp\n/var/tmp\n/dev/shm\nhome\n.");
    world.sh("test ! -e ~/stell-probe -a ! -e stell-probe -a ! -e /tmp/stell-probe");
}

#[test]
fn the_rest_of_home_and_stells_state_do_not_exist() {
    let world = world();
    for secret in ["~/.ssh/id", "~/.config/gh/hosts.yml", "~/.local/share/keyrings/k", "~/other/file"] {
        world.write(secret, "secret");
    }
    assert_eq!(world.run("ls -A ~"), ".gitconfig\nproject");
    assert_eq!(
        world.try_run("--read ~/other", "cat ~/other/file; not touch ~/other/file; ls -A ~").succeeds(),
        "secret.gitconfig\nother\nproject"
    );
}

#[test]
fn a_grant_or_project_that_would_show_too_much_is_refused() {
    let world = world();
    world.sh("mkdir -p ~/.local ~/.config; ln -s ~ ~/link; stell run -q -- true");
    for path in ["~", "/", "~/.local", "~/.config", "~/link", "~/.local/state/stell/runs", "/proc", ".."] {
        world.try_run(&format!("--read {path}"), "true").says(125, &["files.read", "Fix:"]);
    }
    world.try_sh("cd ~; stell run -- true").says(125, &["cannot be a project"]);
    world.try_sh("STELL_HOME=$PWD/state stell run -- true").says(125, &["cannot be a project"]);
    world.sh("test ! -e state");
}

#[test]
fn host_processes_sockets_and_loopback_are_out_of_reach() {
    let world = world();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    world.sh("mkdir -m 777 ~/shown");
    let socket = world.home.join("shown/socket");
    let _unix = UnixListener::bind(&socket).unwrap();
    fs::set_permissions(&socket, fs::Permissions::from_mode(0o777)).unwrap();
    let connect = format!("perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(shift) or exit 1' {}", socket.display());
    let dial = format!(": < /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port());
    for script in [connect, dial] {
        world.sh(&script);
        assert_eq!(world.try_run("--read ~/shown", &script).status, 1, "{script}");
    }
    assert_eq!(world.run("cd /proc; echo [0-9]*; tail -n +3 net/dev | wc -l"), "1 2\n1");
    world.try_sh("stell run -q -- sh -c 'kill -TERM 0' || echo survived $?").says(0, &["survived 143"]);
}

#[test]
fn programs_inside_can_use_their_own_sockets() {
    let script = r#"perl -MIO::Socket -e 'for ("/tmp/s", "$ENV{HOME}/s", "s") { my $l = IO::Socket::UNIX->new(Local => $_, Listen => 1);
        IO::Socket::UNIX->new($_) or die } my $l = IO::Socket::INET->new(LocalAddr => "localhost:3000", Listen => 1);
        IO::Socket::INET->new("localhost:3000") or die; print "ok"'"#;
    let world = world();
    assert_eq!(world.run(script), "ok");
    assert_eq!(world.changes(), "");
}

#[test]
fn the_environment_is_an_allow_list() {
    let mut world = world();
    world.set("MY_SETTING", "made-up-value");
    let script = "env; cat /proc/*/environ /proc/*/cmdline 2> /dev/null || true";
    assert!(!world.run(script).contains("made-up-value"));
    assert!(world.try_run("--env MY_SETTING", script).succeeds().contains("MY_SETTING=made-up-value"));
}

#[test]
fn no_descriptor_is_inherited_and_streams_keep_only_their_own_rights() {
    let world = world();
    assert_eq!(world.sh("stell run -q -- sh -c 'ls /proc/$$/fd; true' 7< ~/.gitconfig 9< ~"), "0\n1\n2");
    world.write("~/input", "original");
    world.sh("stell run -q -- sh -c 'cat /dev/stdin > /dev/stdout; ! echo changed > /dev/stdin' < ~/input > ~/output");
    assert_eq!(world.sh("cat ~/input ~/output"), "originaloriginal");
    world.sh("stell run -- true &> /dev/null");
    world.try_sh("stell run -q -- true < ~").says(125, &["folder"]);
}

#[test]
fn a_run_cannot_make_namespaces_or_mounts() {
    let world = world();
    world.sh("unshare --user true");
    world.try_run("", "unshare --user true").says(1, &["Operation not permitted"]);
}

#[test]
fn what_only_root_may_read_or_set_stays_closed() {
    let world = world();
    let script = "cat /etc/passwd > /dev/null; find /etc -type f ! -perm -o=r -readable 2> /dev/null || true; \
        for file in /proc/kcore /proc/kmsg /proc/vmallocinfo; do test ! -r $file || echo $file; done; \
        for file in /proc/sys/kernel/core_pattern /proc/sysrq-trigger; do test ! -w $file || echo $file; done; \
        not chmod --reference=/dev/null /dev/null";
    assert_eq!(world.run(script), "");
}

#[test]
fn toolchains_work_wherever_they_are_and_leave_their_tokens_behind() {
    let mut world = world();
    world.write("~/tools/v1/bin/tool", "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../share/data\"");
    world.write("~/tools/v1/share/data", "data ");
    world.write("~/tools/v1/credentials.json", "secret");
    world.write("~/.local/share/pipx/app/bin/app", "#!/bin/sh\ncat ~/.local/share/pipx/app/lib/data");
    world.write("~/.local/share/pipx/app/lib/data", "app");
    world.write("~/.local/share/other/token", "secret");
    world.sh("chmod +x ~/tools/v1/bin/* ~/.local/share/pipx/app/bin/*; ln -s v1 ~/tools/current; mkdir ~/.local/bin; ln -s ../share/pipx/app/bin/app ~/.local/bin");
    for folder in ["tools/current/bin", ".local/bin", ""] {
        world.prepend_path(&world.home.join(folder));
    }
    assert_eq!(world.run("tool; app; not grep -rs secret ~/tools ~/.local; not touch ~/tools/v1/bin/new"), "data app");
}

#[test]
fn links_that_an_agent_left_in_the_project_show_nothing_to_a_later_run() {
    let mut world = world();
    world.write("~/private/bin/key", "secret");
    world.sh("chmod +x ~/private/bin/key");
    world.run("mkdir bin; ln -s ~/private/bin/key bin/tool; ln -s ~/private notes; ln -s ~/private/bin more");
    world.sh("stell accept --sensitive .; grep -q secret bin/tool");
    world.prepend_path(&world.project.join("bin"));
    world.prepend_path(&world.project.join("more"));
    world.policy("files.read = ['notes']");
    world.run("test ! -e ~/private");
}

#[test]
fn links_that_an_agent_left_in_its_home_are_not_followed_on_continue() {
    let world = world();
    world.write("~/.config/git/ignore", "pattern");
    world.write("~/victim/git/ignore", "untouched");
    world.run("rm -r ~/.config ~/.gitconfig; ln -s ~/victim ~/.config; ln -s ~/victim/git/ignore ~/.gitconfig");
    assert_eq!(world.try_run("--continue", "cat ~/.config/git/ignore").succeeds(), "pattern");
    assert_eq!(world.sh("cat ~/victim/git/ignore"), "untouched");
}

#[test]
fn settings_enter_without_their_credentials() {
    let world = world();
    world.write("~/.npmrc", "registry=https://r.example/\r\n//r.example/:_authToken=SECRET1\r\n");
    world.sh("git config --global github.token SECRET2; git config --global alias.st status; git remote add origin https://me:SECRET3@g.example/a.git
        git config http.extraHeader 'Authorization: SECRET4'; echo SECRET5 > .git/credentials
        git init -q vendor/lib; git -C vendor/lib remote add origin https://SECRET6@g.example/b.git");
    let seen = world.run("not grep -r SECRET ~; cat ~/.npmrc; git config alias.st; git remote get-url origin; git -C vendor/lib remote get-url origin");
    assert_eq!(seen, "registry=https://r.example/\nstatus\nhttps://g.example/a.git\nhttps://g.example/b.git");
}

#[test]
fn stell_inside_a_run_cannot_widen_it_or_accept() {
    let world = world();
    let script =
        "echo edit >> README; echo 'network.allow = [\"*\"]' > stell.toml; stell trust; not stell accept $STELL_RUN
        not stell run --allow '*' -- true; curl -s https://closed.example";
    assert!(world.run(script).contains("rule network.allow"));
    assert_eq!(world.sh("git status --short; cat README"), "readme");
}

#[test]
fn a_dry_run_prints_the_plan_and_touches_nothing() {
    let mut world = world();
    world.set("ANTHROPIC_API_KEY", "made-up-key-0123456789");
    let report = world.try_run("--dry-run --allow api.anthropic.com", "echo ran$((1 + 1))");
    let report = report.says(
        0,
        &["private copy", "read-only      /usr", "api.anthropic.com", "ANTHROPIC_API_KEY", "Landlock", "seccomp"],
    );
    assert!(!report.stdout.contains("ran2") && !report.stdout.contains("made-up-key"));
    assert!(world.sh("stell run --dry-run --json -- true").contains(r#""mounts""#));
    world.sh("test ! -e ~/.local");
}

#[test]
fn without_user_namespaces_nothing_runs_and_the_error_has_an_apparmor_profile() {
    let world = world();
    let script = "unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; stell run -- echo ran$((1 + 1))'";
    let binary = format!("profile stell \"{}/bin/stell\"", world.outside().canonicalize().unwrap().display());
    let ran = world.try_sh(script).says(125, &["user namespaces layer", &binary, "userns,"]);
    assert!(!ran.stdout.contains("ran2") && !ran.stderr.contains("sysctl"));
}

/// Field report S4.
#[test]
fn layers_are_probed_without_sysfs() {
    assert_eq!(world().sh("unshare -Urm sh -c 'mount -t tmpfs none /sys; stell run -- echo ran'"), "ran");
}

#[test]
fn the_files_behind_the_streams_keep_their_modes_order_and_position() {
    let world = world();
    world.sh("cd; seq 3 > input; : > log; mkfifo pipe; chmod 644 input log pipe");
    world.sh("stell run -q -- sh -c 'chmod 4777 /dev/stdin /dev/stdout; true' < ~/input >> ~/log 2> /dev/null; stell run -q -- sh -c 'chmod 777 /dev/stdin; true' <> ~/pipe");
    assert_eq!(world.sh("cd; stat -c %a input log pipe"), "644\n644\n644");
    world.sh("{ stell run -q -- sh -c 'read a; echo $a; echo e >&2; echo o'; cat; } < ~/input >> ~/log 2>&1");
    assert_eq!(world.sh("cat ~/log"), "1\ne\no\n2\n3");
}

#[test]
fn folders_on_path_show_no_secrets_beside_their_programs() {
    let mut world = world();
    for file in ["~/scripts/.env", "~/scripts/.git/config", "~/app/.env", "~/private/key"] {
        world.write(file, "secret");
    }
    world.write("~/maven/conf/settings.xml", "<settings><servers>secret</servers></settings>");
    world.sh("cd; mkdir -p app/bin maven/bin dot/bin; touch app/pyvenv.cfg maven/bin/m2.conf scripts/tool; ln -s ../private dot/share");
    for folder in ["scripts", "app/bin", "maven/bin", "dot/bin"] {
        world.prepend_path(&world.home.join(folder));
    }
    world.run("cd; not grep -Rs secret .; test -e scripts/tool -a -e app/pyvenv.cfg; grep -q settings maven/conf/settings.xml");
}

#[test]
fn a_scripts_interpreter_is_found_off_path() {
    let mut world = world();
    world.write("~/bin/script", &format!("#!{}/env/bin/shell\necho ran", world.home.display()));
    world.sh("chmod +x ~/bin/script; mkdir -p ~/env/bin; cp /bin/sh ~/env/bin/shell");
    world.prepend_path(&world.home.join("bin"));
    assert_eq!(world.sh("stell run -- script"), "ran");
}
