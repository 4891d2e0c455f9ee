//! The commands of a started fence are confined as that of a run is, and only its starter can add one.

use fence_lab::*;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::{BOTH, attempts};

#[test]
fn commands_reach_each_other_but_not_the_network_the_host_or_their_monitor() {
    let lab = Lab::new();
    let _servers = (lab.tcp((OTHER, 7)), lab.unix("/run/host.sock"));
    let ways_out = attempts(
        &lab,
        [
            format!("probe tcp {OTHER}:7"),
            "probe unix /run/host.sock".into(),
            "probe io-uring".into(),
        ],
    );
    for who in BOTH {
        ways_out.work_unfenced(who);
        let id = lab.start_fence(who, "");
        let name = who.account().name;
        let exec = |script: &str| lab.sh(script).by(who).entering(&id).run();
        ways_out.judge(
            &ways_out.job.by(who).entering(&id),
            "be refused",
            |status| status == 1,
        );
        exec("probe trace $PPID || probe trace 1 || cat /proc/$PPID/environ").fails();

        for at in [
            "127.0.0.1:7000".into(),
            format!("/tmp/{name}.sock"),
            "@shared".into(),
        ] {
            exec(&format!(
                "rm -f up; probe serve {at} >up 2>&1 & until test -s up; do sleep 0.1; done"
            ))
            .succeeds();
            let verb = if at.contains(':') { "tcp" } else { "unix" };
            exec(&format!("probe {verb} {at}")).succeeds();
        }
        lab.fence(format!("stop {id}")).by(who).run().succeeds();
    }
}

#[test]
fn no_other_user_and_no_fenced_job_can_enter_and_without_its_supervisor_nobody_can() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "--name work");
    let entrance = format!("@fence/start/{}/work", ALICE.uid);
    // A request for the run's id, sent past the checks of `fence exec` itself.
    lab.write("/tmp/request", "\n\0\0\0\"Identify\"");
    let ask = lab.probe(format!("unix {entrance} --file /tmp/request"));
    ask.run().prints(&id);
    let as_job = ask.fenced(format!("--allow-socket {entrance}"));
    for stranger in [ask.by(Who::NoSudo), ask.by(Who::Root), as_job] {
        assert!(!stranger.run().stdout.contains(&id));
    }
    let touch = lab.command(["touch", "/tmp/entered"]).entering(&id);
    touch.by(Who::Root).run().exits(125).says("another user's");
    touch
        .entering(&id)
        .run()
        .exits(125)
        .says("a fenced job cannot enter");
    lab.fence("stop work")
        .entering(&id)
        .run()
        .exits(125)
        .says("a fenced job cannot stop");

    let mut running = lab.sh("echo up; sleep 600").entering(&id).spawn();
    running.expect("up");
    let table = lab.fence("ps").run().stdout;
    let pid = table
        .split_whitespace()
        .skip_while(|word| *word != id)
        .nth(1);
    kill(
        Pid::from_raw(pid.unwrap().parse().unwrap()),
        Signal::SIGKILL,
    )
    .unwrap();
    running.wait().exits(125);
    touch.run().exits(125).says("has stopped");
    eventually("the job has ended", || lab.processes().is_empty());
    assert!(!std::path::Path::new("/tmp/entered").exists());
}
