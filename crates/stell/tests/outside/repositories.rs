//! Git against a real server, and real signatures. Field reports G1 and G5.

use crate::{
    network::{Server, free_port},
    world,
};

#[test]
fn add_commit_fetch_and_rebase_work_in_every_layout() {
    let layouts = [
        "git clone -q $URL ../copy",
        "git clone -q $URL ../main; git -C ../main worktree add -q ../sibling; git -C ../main worktree add -q ../copy",
        "git clone -q --bare $URL ../bare; cd ../bare; git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'; git worktree add -q ../sibling; git worktree add -q ../copy",
        "git init -q ../outer; cd ../outer; git submodule -q add $URL inner; ln -s outer/inner ../copy",
    ];
    for layout in layouts {
        let (mut world, port) = (world(), free_port());
        let _server = Server::start(
            &world,
            port,
            &format!(
                "$(git --exec-path)/git-daemon --listen=127.0.0.1 --port={port} --export-all --base-path=$HOME 2> /dev/null"
            ),
        );
        world.policy(&format!("network.host_ports = [{port}]"));
        world.set("URL", &format!("git://localhost:{port}/project"));
        world.set("WORK", "test ! -e ~/sibling; echo x > new; git add new; git commit -qm agent; git fetch -q origin; git rebase -q origin/main");
        let script = format!(
            "({layout}); git commit -q --allow-empty -m upstream; cd ../copy/src; stell run -- sh -ec \"$WORK\"; stell accept > /dev/null; git status --short; git log --format=%s"
        );
        assert_eq!(world.sh(&script), "agent\nupstream\nfirst", "{layout}");
    }
}

#[test]
fn accept_signs_the_runs_own_commits_on_the_host() {
    let world = world();
    world.sh("gpg -q --batch --passphrase '' --quick-generate-key 'Tester <tester@example.com>' ed25519; git config --global commit.gpgsign true");
    let pushed = world.run("git commit -q --allow-empty -m pushed; git rev-parse HEAD; git update-ref refs/remotes/origin/main HEAD
        echo x >> README; git commit -qam one --author 'Other <other@example.com>' --date '2001-02-03 04:05 +0600'; git commit -q --allow-empty -m two; git tag -a v1 -m v1");
    world.try_sh("stell accept").says(0, &["2 signed"]);
    assert_eq!(world.sh("git describe"), "v1");
    world.try_run("--continue", "git commit -q --allow-empty -m three").succeeds();
    assert_eq!(
        world.sh("stell accept > /dev/null; git log --format='%G? %s'; git status --short"),
        "G three\nG two\nG one\nN pushed\nN first"
    );
    assert_eq!(
        world.sh("git log -1 --format='%an %ai %P' HEAD~2"),
        format!("Other 2001-02-03 04:05:00 +0600 {pushed}")
    );
    assert_eq!(world.sh("stell undo > /dev/null; stell undo > /dev/null; git log --format=%s"), "first");
    world.try_sh("gpgconf --kill all; git config gpg.program false; stell accept").says(3, &["commit-tree"]);
    assert_eq!(world.sh("git status --short; git log --format=%s"), "first");
}
