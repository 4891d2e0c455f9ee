//! What the commands of one started fence have in common.

use fence_lab::*;

use super::{commands, receipt_of};

#[test]
fn a_later_command_uses_the_servers_files_and_pins_of_an_earlier_one() {
    let lab = Lab::new();
    let server = lab.http((ALLOWED, 80));
    let id = lab.start_fence(Who::User, "--files workspace --allow allowed.test");
    let exec = |script: &str| lab.sh(script).entering(&id).run();
    exec("python3 -m http.server --bind 127.0.0.1 8000 >/tmp/log 2>&1 & echo $! >/dev/shm/pid; echo served >page").succeeds();
    exec("until curl -fs localhost:8000/page; do sleep 0.05; done").prints_only("served\n");
    exec("kill $(cat /dev/shm/pid) && grep -c page /tmp/log").prints_only("1\n");

    let by_address = format!("curl -fsS --resolve allowed.test:80:{ALLOWED} http://allowed.test/");
    exec(&by_address).fails();
    exec("getent ahostsv4 allowed.test").succeeds();
    exec(&by_address).succeeds();
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn many_commands_run_at_once_and_each_gets_its_own_output_status_and_denials() {
    const MANY: usize = 40;
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    let spawn = |n| {
        let script =
            format!("echo up; read go; probe resolve host{n}.test >/dev/null; echo {n}; exit {n}");
        lab.sh(script).entering(&id).spawn()
    };
    let mut runs = Vec::from_iter((0..MANY).map(spawn));
    for run in &mut runs {
        run.expect("up");
    }
    assert_eq!(commands(&receipt_of(&lab, &id)), [("sh", None); MANY]);
    for run in &mut runs {
        run.send("\n");
    }
    for (n, run) in runs.into_iter().enumerate() {
        let run = run
            .wait()
            .exits(n as i32)
            .prints_only(&format!("up\n{n}\n"));
        assert_eq!(
            run.says(&format!("denied host{n}.test"))
                .stderr
                .lines()
                .count(),
            1
        );
    }
}

#[test]
fn a_command_that_kills_all_it_can_leaves_the_fence_usable() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    lab.sh("kill -KILL -1")
        .entering(&id)
        .run()
        .exits(125)
        .says("parent");
    lab.sh("echo alive")
        .entering(&id)
        .run()
        .succeeds()
        .prints_only("alive\n");
}

#[test]
fn a_proxy_nested_sandboxes_and_git_work_in_a_started_fence() {
    let lab = Lab::new();
    let server = lab.http((ALLOWED, 80));
    lab.sh("git init -q; git config user.name a; git config user.email a@example.com")
        .run()
        .succeeds();
    let id = lab.start_fence(
        Who::User,
        "--files workspace --nested --proxy --allow allowed.test",
    );
    for script in [
        "curl -fsS http://allowed.test/",
        "unshare -Urm mount -t tmpfs none /tmp",
        "git commit -q --allow-empty -m one && touch .git/hooks/pre-commit",
        "echo ls >.envrc",
    ] {
        lab.sh(script).entering(&id).run().succeeds();
    }
    assert_eq!(server.seen().len(), 1);
    lab.fence(format!("stop {id}"))
        .run()
        .succeeds()
        .says(".envrc (added)");
    lab.sh("test ! -e .envrc && test ! -e .git/hooks/pre-commit && test ! -L .git/config")
        .run()
        .succeeds();
}
