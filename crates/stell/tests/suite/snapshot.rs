//! The private copy: pinned, complete, and usable. Field report G3.

use std::os::unix::fs::{MetadataExt, chown};

use stell_testkit::World;

use crate::{STELL, world};

#[test]
fn the_project_is_at_its_own_path_with_its_times_and_a_clean_status() {
    let world = world();
    world.sh("touch -d 2001-02-03 README; git status > /dev/null");
    let script = "pwd; stat -c '%a %y' ../README .; git status --short; git log --format=%s";
    assert_eq!(world.sh(&format!("cd src; stell run -- bash -c \"{script}\"")), world.sh(&format!("cd src; {script}")));
}

#[test]
fn nothing_that_the_user_does_during_a_run_shows_inside() {
    let world = world();
    world.sh("git switch -qc other; echo other > README; git rm -q lines; git commit -qam other; git switch -q main");
    let look = "cat README lines src/main.c src/deep/util.c; ls; git log --all --format=%s; git branch; git status --short; git fsck";
    let before = world.sh(look);
    let live = world.start("", "true", look);
    world.sh("echo saved > draft; mv draft src/main.c; echo in place >> src/deep/util.c; echo new > new; git commit -qam host
        git switch -q other; git branch -qD main; git reflog expire --all --expire=now; git gc -q --prune=now");
    assert_eq!(live.finish().succeeds(), before);
}

#[test]
fn the_host_looks_the_same_before_during_and_after_a_kill() {
    let world = world();
    world.sh("mkdir build; echo out > build/out; echo new > untracked");
    let look = || world.sh("git status --ignored --short; ls -A . .git") + &world.fingerprint();
    let before = look();
    let live =
        world.start("", "echo x >> build/out; echo y > .hidden; git commit -qam x --allow-empty; rm -r src", "true");
    assert_eq!(look(), before);
    world.sh(&format!("kill -KILL {}", live.pid()));
    live.wait();
    assert_eq!(look(), before);
}

#[test]
fn each_run_sees_the_project_as_it_is_through_any_series_of_edits() {
    let world = world();
    let mut random = fastrand::Rng::with_seed(11);
    for round in 0..24 {
        let mut script = String::new();
        for _ in 0..3 {
            let [one, other] = [(); 2].map(|()| {
                random.choice(["a", "a/b", "a/b/c", "d", "src", "src/deep", "build", "build/x", "e.log"]).unwrap()
            });
            let steps = [
                format!("rm -rf {one}; mkdir -p $(dirname {one}); echo {round} > {one}"),
                format!("rm -rf {one}; mkdir -p {one}; echo {round} > {one}/f{round}"),
                format!("rm -rf {one}"),
                format!("mv {one} {other}"),
                format!("chmod {} {one}", random.choice(["700", "755"]).unwrap()),
                format!("rm -rf {one}; ln -s t{round} {one}"),
                format!("echo {round} >> README; git add -A; git commit -qm {round}"),
                format!("echo {one} >> .gitignore"),
                "git checkout -q HEAD .gitignore; git gc -q".to_owned(),
            ];
            script += &format!("( {} ) 2> /dev/null || true\n", random.choice(steps).unwrap());
        }
        world.sh(&script);
        assert_eq!(world.fingerprint_inside(""), world.fingerprint(), "round {round}: {script}");
    }
}

#[test]
fn an_unchanged_project_adds_no_layer_and_an_edit_adds_a_small_one() {
    let world = world();
    let files = || {
        world
            .sh("sleep 0.05; stell run -q -- true; find ~/.local/state/stell/snapshots -type f | wc -l")
            .parse::<usize>()
            .unwrap()
    };
    let first = files();
    assert_eq!(files(), first);
    world.sh("echo edit >> src/deep/util.c");
    assert_eq!(files(), first + 1);
}

#[test]
fn ignored_folders_are_linked_and_a_run_cannot_change_them_on_the_host() {
    let world = world();
    world.sh("mkdir build; echo warm > build/out; echo tracked > build/kept; git add -f build/kept");
    let live = world.start("", "echo more >> build/out", "cat build/out build/kept");
    assert_eq!(world.project.join("build/out").metadata().unwrap().nlink(), 2);
    world.sh("echo in place >> build/kept");
    assert_eq!(live.finish().succeeds(), "warm\nmore\ntracked");
    assert_eq!(world.sh("cat build/out"), "warm");
}

#[test]
fn secret_and_hidden_files_are_absent_and_never_show_as_deleted() {
    let world = world();
    world.sh("echo KEY=1 > .env; echo KEY= > .env.example; git add .env.example; git commit -qm example");
    world.policy("files.hide = ['src/deep/util.c']");
    assert_eq!(
        world.run("ls .env* src/deep; echo x >> README; git commit -qam edit; git show --stat --format= --name-only"),
        ".env.example\n\nsrc/deep:\nREADME"
    );
    assert_eq!(world.changes(), "modified README");
    world.sh("stell accept; test -e .env -a -e src/deep/util.c; git diff --exit-code HEAD");
    assert_eq!(world.try_run("--read .env", "cat .env").succeeds(), "KEY=1");
    world.run("test ! -e .env");
}

#[test]
fn folders_can_be_renamed() {
    let world = world();
    world.sh("mkdir -p build/a; echo out > build/a/out; chmod 555 build/a");
    let script =
        "git mv src lib; perl -e 'rename q(build), q(moved/) or die $!'; git status --short; stat -c %a moved/a; ls -A";
    assert_eq!(
        world.run(script),
        "R  src/deep/util.c -> lib/deep/util.c\nR  src/main.c -> lib/main.c\n?? moved/\n555\n.git\n.gitignore\nREADME\nlib\nlines\nmoved"
    );
}

#[test]
fn files_of_another_group_can_be_changed() {
    let world = world();
    world.sh("mkdir build; echo out > build/out");
    // Without root, a file can be given only to a group that the user is in.
    let groups = world.sh("id -G");
    let group = groups.split(' ').nth(1).map_or(4343, |group| group.parse().unwrap());
    let changed =
        ["README", "build/out", "build", "src"].map(|path| chown(world.project.join(path), None, Some(group)).is_ok());
    if changed.contains(&false) {
        eprintln!("this user has no second group, so the files keep their own");
    }
    world.run("echo x >> README; echo x >> build/out; touch src/new; mv src lib");
    assert_eq!(
        world.sh("stell accept --ignored > /dev/null; cat README build/out; ls lib"),
        "readme\nx\nout\nx\ndeep\nmain.c\nnew"
    );
}

#[test]
fn where_an_overlay_cannot_serve_a_real_copy_does_and_says_so() {
    let world = world();
    world.sh("mkdir build; echo out > build/out; cd; mkdir lower upper work state");
    let script = r#"unshare -Urm bash -euc '
        mount -t overlay -o lowerdir=$HOME/lower,upperdir=$HOME/upper,workdir=$HOME/work,userxattr none ~/state
        export STELL_HOME=~/state/stell
        stell run -- true; rm lines
        stell run -- sh -c "git mv src lib; echo x >> build/out; git commit -qm moved; echo y >> README; test ! -e lines"
        cat build/out; stell accept > /dev/null; git status --short; git log --format=%s; ls'"#;
    let ran = world.try_sh(script).says(0, &["real copy"]);
    assert_eq!(ran.stdout, "out\n M README\n D lines\nmoved\nfirst\nREADME\nbuild\nlib\n");
}

#[test]
fn snapshots_stay_on_the_projects_file_system() {
    let script = r#"mkdir ~/disk; unshare -Urm bash -euc '
        mount -t tmpfs none ~/disk; cp -a . ~/disk/project; cd ~/disk/project; mkdir build; echo out > build/out
        stell run -q -- sh -c "echo x >> README"; stell accept > /dev/null; stat -c %h build/out; git status --short --ignored; ls -A ..'"#;
    assert_eq!(world().sh(script), "2\n M README\n!! build/\n.stell-0\nproject");
}

#[test]
fn a_snapshot_that_a_power_cut_damaged_is_taken_anew() {
    let world = world();
    world.sh(r#"sleep 0.05; stell run -q -- true; cd ~/.local/state/stell/snapshots/*; : > */README
        boot=$(cat /proc/sys/kernel/random/boot_id); perl -pi -e "s/$boot/'x' x 36/e" manifest"#);
    assert_eq!(world.run("cat README"), "readme");
}

#[test]
fn a_project_without_git_or_with_an_odd_path_works() {
    let world = World::empty(STELL);
    let script = r#"folder=$'a b:c,d\n\xff'; mkdir "$folder"; cd "$folder"; echo one > file
        stell run -- sh -c 'echo two >> file'; stell accept > /dev/null; cat file; stell undo > /dev/null; cat file
        git init -q; stell run -- sh -c 'git add .; git commit -qm first'; stell accept > /dev/null; git log --format=%s; git status --short"#;
    assert_eq!(world.sh(script), "one\ntwo\none\nfirst");
}
