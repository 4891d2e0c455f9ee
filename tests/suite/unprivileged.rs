//! A supervisor that root started gives up root, and still does all its work.

use std::fs;

use fence_lab::*;

const POLICY: &str = "/root/private/policy.yaml";
const EVENTS: &str = "/root/private/events.jsonl";

/// The values of these fields of a process's status, with single spaces.
fn status(pid: u32, fields: &[&str]) -> String {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let value = |field| {
        text.lines()
            .find_map(|line| line.strip_prefix(field))
            .unwrap()
    };
    Vec::from_iter(
        fields
            .iter()
            .copied()
            .flat_map(|field| value(field).split_whitespace()),
    )
    .join(" ")
}

#[track_caller]
fn assert_unprivileged(pid: u32) {
    let ids = status(pid, &["Uid:", "Gid:", "Groups:"]);
    assert_eq!(ids, ["65520"; 8].join(" "));
    let none = "0".repeat(16);
    let rights = status(pid, &["CapPrm:", "CapEff:", "CapBnd:", "NoNewPrivs:"]);
    assert_eq!(rights, format!("{none} {none} {none} 1"));
}

fn make_private(lab: &Lab, policy: &str) {
    lab.write(POLICY, policy);
    lab.sh("chmod -R go= /root/private")
        .by(Who::Root)
        .run()
        .succeeds();
}

#[test]
fn under_run_the_job_is_root_and_the_supervisor_is_not() {
    let lab = Lab::new();
    let mut job = lab
        .sh("id -u; read go; true")
        .by(Who::Root)
        .fenced("")
        .spawn();
    job.expect("0");
    assert_unprivileged(job.pid());
    lab.fence("ps")
        .by(Who::Root)
        .run()
        .prints(" root ")
        .prints("read go");
    job.wait().is_clean();
    assert_eq!(lab.processes().len(), 0);
}

#[test]
fn under_attach_the_supervisor_is_not_root_and_reloads_a_file_that_only_root_can_read() {
    let lab = Lab::new();
    make_private(&lab, "allow: []");
    fs::create_dir(lab.cgroup_root().join("app.service")).unwrap();
    let attach = lab.fence(format!(
        "attach --unit app --policy {POLICY} --receipt /root/private/r.json"
    ));
    let mut fence = attach.by(Who::Root).spawn();
    fence.expect_on_stderr("attached to");
    assert_unprivileged(fence.pid());

    make_private(&lab, "allow: [allowed.test]");
    let id = receipt::Receipt::read("/root/private/r.json").run.id;
    lab.fence(format!("reload --yes {id}"))
        .by(Who::Root)
        .run()
        .succeeds()
        .prints("allow allowed.test");
    fence.signal(Signal::SIGTERM);
    fence.wait().succeeds();
    assert!(
        lab.read("/root/private/r.json")
            .contains("allow allowed.test")
    );
}

#[test]
fn a_log_and_a_job_summary_in_roots_own_directory_are_still_written() {
    let lab = Lab::new();
    make_private(&lab, "allow: []");
    let job = lab
        .sh("echo up; read go; probe resolve late.test; true")
        .by(Who::Root);
    let job = job.env("GITHUB_STEP_SUMMARY", "/root/private/summary.md");
    let mut job = job.fenced(format!("--events {EVENTS}")).spawn();
    job.expect("up");
    fs::rename(EVENTS, format!("{EVENTS}.1")).unwrap();
    assert!(job.wait().succeeds().receipt().has_limit("record_rotated"));
    for file in [EVENTS, "/root/private/summary.md"] {
        assert!(lab.read(file).contains("late.test"), "{file}");
    }
}

#[test]
fn a_protected_path_that_appears_in_roots_own_directory_is_still_flagged() {
    let lab = Lab::new();
    make_private(&lab, "allow: []");
    let job = lab
        .sh("umask 077; mkdir deep; echo x >deep/.mcp.json")
        .by(Who::Root);
    let run = job
        .in_directory("/root/private")
        .fenced("--files workspace")
        .run();
    run.succeeds().says("/root/private/deep/.mcp.json");
}

#[test]
fn where_proc_hides_other_users_root_can_still_reload() {
    let lab = Lab::new();
    lab.sh("mount -o remount,hidepid=invisible /proc")
        .by(Who::Root)
        .run()
        .succeeds();
    make_private(&lab, "allow: []");
    let job = lab.sh("echo up; read go; true").by(Who::Root);
    let mut job = job.fenced(format!("--policy {POLICY}")).spawn();
    job.expect("up");
    make_private(&lab, "allow: [allowed.test]");
    let reload = lab.fence(format!("reload --yes {}", job.receipt().run.id));
    reload.by(Who::Root).run().succeeds().prints("Reloaded");
    job.wait().succeeds();
}
