//! `fence allow`.

use std::os::unix::fs::MetadataExt;

use fence_lab::*;

use crate::control_request::control_request;

use super::grants;

const POLICY: &str = "/home/alice/policy.yaml";
const USER_POLICY: &str = "/home/alice/.config/fence/policy.yaml";

/// A job that runs each line that it is sent.
fn start(lab: &Lab, who: Who, flags: &str) -> (Running, String) {
    let script = "echo ready; while read line; do eval \"$line\" >/dev/null; echo $?; done";
    let mut job = lab.sh(script).by(who).fenced(flags).spawn();
    job.expect("ready\n");
    let id = job.receipt().run.id;
    (job, id)
}

fn works(job: &mut Running, line: &str) -> bool {
    job.send(&format!("{line}\n"));
    job.read_line() == "0"
}

#[test]
fn a_rule_works_at_once_when_confirmed_and_is_in_the_receipt() {
    let lab = Lab::new();
    let server = lab.http((OTHER, 80));
    lab.tcp((spare(20), 7000));
    for who in [Who::User, Who::Root] {
        let (mut job, id) = start(&lab, who, "");
        let allow = lab
            .fence(format!("allow {id} other.test:80 {}", spare(20)))
            .by(who);
        allow.run().exits(125).says("--yes");
        allow
            .args(["--yes", "*.com"])
            .run()
            .exits(125)
            .says("public suffix");
        allow.args(["--yes"]).by(Who::NoSudo).run().exits(125);
        assert!(!works(&mut job, "curl -4 other.test"));

        let mut terminal = allow.spawn_on_terminal();
        terminal.expect("[y/N]");
        terminal.type_line("y");
        terminal.wait().succeeds();
        assert!(works(&mut job, "curl -4 other.test"));
        assert!(works(&mut job, &format!("probe tcp {}:7000", spare(20))));
        let run = job.wait();
        assert_eq!(
            grants(&run),
            ["allow other.test:80".into(), format!("allow {}", spare(20))]
        );
        assert_eq!(run.receipt().policy.allow.len(), 2);
        let report = lab.fence("report").by(who).run();
        report.prints(&format!(
            "fence allow (by uid {}) widened the policy",
            who.account().uid
        ));
    }
    assert_eq!(server.seen().len(), 2);
}

#[test]
fn a_grant_takes_no_pending_edit_survives_a_reload_and_never_beats_a_deny_rule() {
    let lab = Lab::new();
    for server in [(ALLOWED, 7000), (OTHER, 7000), (OTHER, 7001)] {
        lab.tcp(server);
    }
    lab.write(POLICY, "deny: [other.test:7001, never.test]");
    let (mut job, id) = start(&lab, Who::User, &format!("--policy {POLICY}"));
    let allow = lab.fence(format!("allow -y {id}"));
    let reload = lab.fence(format!("reload -y {id}"));
    let mut reached = || {
        ["allowed.test:7000", "other.test:7000", "other.test:7001"]
            .map(|target| works(&mut job, &format!("probe tcp {target}")))
    };
    allow
        .args(["allowed.test", "never.test"])
        .run()
        .exits(125)
        .says("deny rule");

    lab.write(POLICY, "allow: [allowed.test]");
    allow.args(["other.test"]).run().succeeds();
    assert_eq!(reached(), [false, true, false]);
    assert!(!reload.run().succeeds().stdout.contains("Narrows"));
    assert_eq!(reached(), [true, true, true]);
    lab.write(POLICY, "deny: [other.test]");
    reload.run().succeeds();
    assert_eq!(reached(), [false; 3]);
}

#[test]
fn a_lock_refuses_grants_and_ends_earlier_ones() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let (mut job, id) = start(&lab, Who::User, "");
    let allow = lab.fence(format!("allow --yes {id} other.test"));
    allow.run().succeeds();
    lab.write("/etc/fence/policy.yaml", "locked: true");
    lab.fence(format!("reload {id}")).run().succeeds();
    allow.args(["--save"]).run().exits(125).says("locked");
    assert!(!works(&mut job, "probe tcp other.test:7000"));
    assert!(!std::fs::exists(USER_POLICY).unwrap());
    lab.sh("true")
        .fenced("--ask true")
        .run()
        .exits(125)
        .says("locked");
}

#[test]
fn no_job_can_grant() {
    let lab = Lab::new();
    let (mut job, id) = start(&lab, Who::User, "");
    assert!(!works(
        &mut job,
        &format!("fence allow --yes {id} other.test")
    ));
    // With the socket listed, only the supervisor's own check is left.
    let python = control_request(&lab, &id, "Grant");
    python.args(["allowed.test"]).run().succeeds();
    let listed = format!("--allow-socket @fence/run/{id}");
    python.args(["other.test"]).fenced(listed).run().succeeds();
    assert_eq!(
        grants(&job.wait().says("cannot allow itself")),
        ["allow allowed.test"]
    );
}

#[test]
fn save_makes_or_extends_the_users_policy_for_the_next_run() {
    let lab = Lab::new();
    lab.tcp((OTHER, 7000));
    let (job, id) = start(&lab, Who::User, "");
    let save = lab.fence(format!("allow --yes --save {id}"));
    save.args(["allowed.test"]).by(Who::Sudo).run().succeeds();
    assert_eq!(lab.read(USER_POLICY), "allow:\n  - allowed.test\n");
    assert_eq!(std::fs::metadata(USER_POLICY).unwrap().uid(), ALICE.uid);

    lab.write(USER_POLICY, "allow: [broken");
    save.args(["never.test"]).run().exits(125).says(USER_POLICY);
    assert_eq!(lab.read(USER_POLICY), "allow: [broken");

    lab.write(USER_POLICY, "# Mine\r\nallow:\r\n- a.test # why\r\n");
    save.args(["other.test"]).run().succeeds();
    assert_eq!(
        lab.read(USER_POLICY),
        "# Mine\r\nallow:\r\n- a.test # why\r\n- other.test\r\n"
    );
    assert_eq!(
        grants(&job.wait()),
        ["allow allowed.test", "allow other.test"]
    );
    lab.probe("tcp other.test:7000").fenced("").run().is_clean();
}

#[test]
fn a_linked_policy_stays_a_link_and_stays_closed_to_the_job() {
    let lab = Lab::new();
    lab.write(POLICY, "allow: []");
    lab.sh(format!(
        "mkdir -p ~/.config/fence; ln -s {POLICY} {USER_POLICY}"
    ))
    .run()
    .succeeds();
    let (mut job, id) = start(&lab, Who::User, "");
    lab.fence(format!("allow --yes --save {id} other.test"))
        .run()
        .succeeds();
    assert!(!works(&mut job, &format!("echo >>{POLICY}")));
    assert_eq!(lab.read(POLICY), "allow: [other.test]");
}
