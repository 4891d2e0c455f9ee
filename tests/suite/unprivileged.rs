//! A supervisor that root started gives up root, and still does all its work.

use std::fs;
use std::io::Write;

use fence_lab::*;

const POLICY: &str = "/root/private/policy.yaml";
const PROJECT: &str = "/home/alice/project";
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
    let run = run.succeeds().says("deep/.mcp.json (added)");
    let flagged = &run.receipt().json["protected_paths_changed"];
    assert_eq!(flagged[0], "/root/private/deep/.mcp.json");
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

#[test]
fn root_has_no_capability_while_it_reads_the_policy() {
    let lab = Lab::new();
    make_private(&lab, "");
    let root = |script| lab.sh(script).by(Who::Root);
    root("mkfifo /root/private/pipe").run().succeeds();
    let job = root("echo ran")
        .fenced("--policy /root/private/pipe")
        .spawn();
    // This returns once fence has opened the policy.
    let policy = fs::File::options().write(true).open("/root/private/pipe");
    let none = "0".repeat(16);
    let rights = status(job.pid(), &["CapPrm:", "CapEff:", "CapBnd:", "NoNewPrivs:"]);
    policy.unwrap().write_all(b"allow: []").unwrap();
    assert_eq!(rights, format!("{none} {none} {none} 1"));
    job.wait().succeeds().prints_only("ran\n");
}

#[test]
fn root_reads_nothing_of_a_project_that_its_job_could_not() {
    let lab = Lab::new();
    lab.write("fence.yaml", "deny: [classified.test]\n");
    lab.sh("chmod 755 ~ .; chmod 600 fence.yaml")
        .run()
        .succeeds();
    let read = lab.sh("cat fence.yaml").by(Who::Root).in_directory(PROJECT);
    read.run().succeeds().prints("classified");
    read.fenced("")
        .run()
        .exits(125)
        .says("fence.yaml")
        .says("Permission denied");
}

#[test]
fn beside_a_root_job_only_the_helper_and_the_warden_have_a_capability() {
    let lab = Lab::new();
    make_private(&lab, "allow: []");
    let job = lab.sh("echo up; read go; true").by(Who::Root);
    let mut job = job
        .in_directory("/root/private")
        .fenced("--ask false")
        .spawn();
    job.expect("up");
    let mut processes = lab.processes();
    // The supervisor, the helper, the warden, the keeper, the file reader, the ask runner, init and the shell.
    assert!(processes.len() >= 8, "{processes:?}");
    processes.retain(|&pid| status(pid, &["CapPrm:"]) != "0".repeat(16));
    assert_eq!(processes.len(), 2, "{processes:?}");
    // CAP_DAC_READ_SEARCH, CAP_SYS_CHROOT and CAP_SYS_ADMIN.
    assert_eq!(status(lab.wardens()[0], &["CapPrm:"]), "0000000000240004");
    job.wait().succeeds();
}

#[test]
fn behind_a_home_that_is_closed_to_roots_job_the_project_is_still_guarded() {
    let lab = Lab::new();
    lab.write("fence.yaml", "files: { hide: [secret] }\n");
    lab.write("secret", "classified");
    lab.write("plain", "readable");
    lab.sh("chmod 755 .; chmod 700 ~").run().succeeds();
    let job = lab
        .sh("cat plain secret; true")
        .by(Who::Root)
        .in_directory(PROJECT);
    job.run().prints_only("readableclassified");
    job.fenced("").run().succeeds().prints_only("readable");
    let in_home = lab.sh("echo ran").by(Who::Root).in_directory(ALICE.home);
    in_home.fenced("").run().succeeds().prints_only("ran\n");
    lab.write("../fence.yaml", "deny: [allowed.test]\n");
    in_home.fenced("").run().exits(125).says("pass --user");
}

#[test]
fn roots_job_keeps_its_ordinary_groups_and_sees_its_caches() {
    let lab = Lab::new();
    lab.write("/root/.npm/_cacache/entry", "cached\n");
    let job = lab
        .sh("id -G; cat ~/.npm/_cacache/entry")
        .by(Who::Root)
        .fenced("");
    let run = job.under(r#"exec setpriv --groups 6,2000 "$@""#).run();
    run.succeeds().prints_only("0 2000\ncached\n");
}

#[test]
fn a_root_job_that_locks_its_project_or_its_home_stops_the_next_run() {
    let lab = Lab::new();
    let root = |script: &str| lab.sh(script).by(Who::Root);
    for directory in ["/root/project", "/root"] {
        root(&format!("chmod 0 {directory}"))
            .fenced("--files host")
            .run()
            .succeeds();
        let next = root("echo ran").fenced("");
        next.run()
            .exits(125)
            .prints_only("")
            .says(&format!("chmod u+rwx {directory}`"));
        root(&format!("chmod u+rwx {directory}")).run().succeeds();
        next.run().succeeds().prints_only("ran\n");
    }
}
