//! A long-lived job: its signals, its policy and its events file. `tests/system` has it under systemd.

use std::fs;

use fence_lab::*;

const EVENTS: &str = "/home/alice/log/events.jsonl";

#[test]
fn only_a_policy_that_a_checkout_could_have_brought_draws_the_warning_about_trust() {
    let lab = Lab::new();
    for (file, who, is_suspect) in [
        ("/etc/app/fence.yaml", Who::User, false),
        ("/etc/app/fence.yaml", Who::Root, false),
        ("/opt/app/fence.yaml", Who::User, false),
        ("/root/checkout/fence.yaml", Who::Root, true),
        ("/home/alice/checkout/fence.yaml", Who::User, true),
    ] {
        lab.write(file, "allow: [allowed.test]\n");
        let run = lab
            .sh("true")
            .by(who)
            .fenced(format!("--policy {file}"))
            .run()
            .succeeds();
        assert_eq!(run.stderr.contains("not trusted"), is_suspect, "{run}");
    }
}

#[test]
fn listen_is_only_proposed_by_an_untrusted_project_and_refused_under_a_lock() {
    let lab = Lab::new();
    lab.write("fence.yaml", "listen: [8080]\n");
    let receipt = lab
        .sh("true")
        .fenced("")
        .run()
        .says("only proposed")
        .receipt();
    assert_eq!(receipt.policy.proposed, ["listen 8080"]);
    assert!(!receipt.has_limit("listen"));

    lab.write(
        "/etc/fence/policy.yaml",
        "locked: true\nlisten: [8000-8010]\n",
    );
    lab.sh("true").fenced("--listen 8005").run().succeeds();
    lab.sh("true")
        .fenced("--listen 8080")
        .run()
        .exits(125)
        .says("is locked");
    let passing = |port| format!(r#"exec probe activate --at-once {HOST}:{port} -- "$@""#);
    lab.sh("true")
        .fenced("")
        .under(passing(8005))
        .run()
        .succeeds();
    lab.sh("true")
        .fenced("")
        .under(passing(8080))
        .run()
        .exits(125)
        .says("is locked");
}

/// A job that looks up each name sent to it.
fn start(lab: &Lab, flags: &str) -> Running {
    lab.sh("mkdir -p ~/log").run().succeeds();
    let job = lab.sh("echo up; while read name; do probe resolve $name; done; true");
    let mut job = job.fenced(format!("--events {EVENTS} {flags}")).spawn();
    job.expect("up");
    job
}

fn deny(lab: &Lab, job: &mut Running, name: &str) {
    job.send(&format!("{name}\n"));
    eventually("the denial is in the events file", || {
        fs::exists(EVENTS).unwrap() && lab.read(EVENTS).contains(name)
    });
}

#[test]
fn append_keeps_earlier_runs_and_report_keeps_them_apart() {
    let lab = Lab::new();
    let mut first = start(&lab, "--append");
    let mut second = start(&lab, "--append");
    deny(&lab, &mut first, "one.test");
    deny(&lab, &mut second, "two.test");
    deny(&lab, &mut first, "three.test");
    let receipts = [first, second].map(|job| job.wait().receipt());

    let report = |flags: &str| {
        lab.fence(format!("report {EVENTS} {flags}"))
            .run()
            .succeeds()
    };
    let alone =
        |receipt: &receipt::Receipt| lab.fence(format!("report {}", receipt.run.id)).run().stdout;
    report("").prints_only(&receipts.each_ref().map(alone).join("\n"));
    let last = report("--format json").says("the last of 2 runs");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&last.stdout).unwrap(),
        receipts[1].json
    );

    start(&lab, "").wait();
    assert!(!lab.read(EVENTS).contains("one.test"));
}

#[test]
fn rotation_loses_no_later_event_and_leaves_no_hole() {
    let lab = Lab::new();
    for flags in ["", "--append"] {
        lab.sh("rm -rf ~/log").run().succeeds();
        let mut job = start(&lab, flags);
        let rotations = ["mv $f $f.3", "mv $f $f.2; : >$f", "cp $f $f.1; : >$f"];
        for (number, rotation) in rotations.iter().enumerate() {
            deny(&lab, &mut job, &format!("before-{number}.test"));
            // copytruncate itself loses what is written between its two steps.
            job.signal(Signal::SIGSTOP);
            lab.sh(format!("f={EVENTS}; {rotation}")).run().succeeds();
            job.signal(Signal::SIGCONT);
        }
        deny(&lab, &mut job, "last.test");
        let receipt = job.wait().receipt();
        assert!(receipt.has_limit("record_rotated") && !lab.read(EVENTS).contains('\0'));

        lab.fence(format!("report {EVENTS}"))
            .run()
            .succeeds()
            .prints("last.test")
            .prints("zcat");
        let joined = lab
            .sh(format!("zcat -f {EVENTS}* | fence report - --format json"))
            .run();
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&joined.stdout).unwrap(),
            receipt.json
        );
    }
}

#[test]
fn a_home_that_root_has_closed_holds_no_policy_but_one_that_the_user_has_closed_is_an_error() {
    let lab = Lab::new();
    let close = |directory: &str| {
        let chmod = lab.sh(format!("chmod 0 {directory}"));
        chmod.by(Who::Root).run().succeeds();
    };
    let job = lab.sh("echo ran").fenced("").in_directory("/");
    close("/home/alice");
    job.run().exits(125).says("cannot read the user policy");
    close("/home");
    job.run().succeeds().prints_only("ran\n");
}

/// This waits out a real timer.
mod timers {
    use super::*;

    #[test]
    fn without_a_terminal_sighup_reaches_the_command_and_starts_no_countdown() {
        let lab = Lab::new();
        let job = lab.command([
            "bash",
            "-c",
            "trap 'echo reloaded' HUP; echo up; until read -t 0.1 line; do :; done; echo $line",
        ]);
        let mut service = job.fenced("").spawn();
        let mut session = job.fenced("").spawn_on_terminal();
        service.expect("up");
        session.expect("up");
        service.signal(Signal::SIGHUP);
        service.expect("reloaded");
        // The job on a terminal is the clock: its countdown starts later than the service's would have.
        session.signal(Signal::SIGHUP);
        session.wait().dies_of(Signal::SIGKILL);
        // The supervisor relays signals in the loop that would act on a countdown that is over.
        for _ in 0..2 {
            service.signal(Signal::SIGHUP);
            service.expect("reloaded");
        }
        service.send("alive\n");
        service.wait().succeeds().prints("alive");
    }
}
