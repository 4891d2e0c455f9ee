//! A job uses the programs and maps of an earlier one, and gets nothing else of it.

use std::fs;
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::Instant;

use fence_lab::*;
use fence_wire::helper::{KEPT_DIRECTORY, MAX_KEPT_SETS_PER_USER};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, kill_process, pidfd_getfd, pidfd_open};

const REPLACE_HELPER: &str = "cd /usr/local/bin; cp -p fence-helper new; mv new fence-helper";

fn sets() -> Vec<PathBuf> {
    let entries = fs::read_dir(KEPT_DIRECTORY).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
fn the_only_set() -> PathBuf {
    let [set] = sets().try_into().unwrap();
    set
}

fn is_in_use(set: &Path) -> bool {
    set.exists() && !set.join("witness").exists()
}

/// The kernel lets go of a job's cgroup a moment after the job has ended.
fn wait_until_free(set: &Path) {
    let link = fence_sys::bpf::open_persisted(&set.join("witness")).unwrap();
    let info = format!("/proc/self/fdinfo/{}", link.as_raw_fd());
    eventually("the set is free", || {
        fs::read_to_string(&info)
            .unwrap()
            .contains("cgroup_id:\t0\n")
    });
}

/// Copies of the descriptors of process `pid` whose link in `/proc` has `kind` in it.
fn descriptors(pid: u32, kind: &str) -> Vec<OwnedFd> {
    let process = pidfd_open(
        Pid::from_raw(pid.cast_signed()).unwrap(),
        PidfdFlags::empty(),
    )
    .unwrap();
    let copy = |entry: fs::DirEntry| {
        let number = entry.file_name().to_str()?.parse().ok()?;
        let is_wanted = fs::read_link(entry.path()).ok()?.to_str()?.contains(kind);
        is_wanted.then(|| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).unwrap())
    };
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    entries.filter_map(copy).collect()
}

/// A job that has started, and runs `script` when it is waited for.
fn paused(lab: &Lab, who: Who, flags: &str, script: &str) -> Running {
    let job = lab.sh(format!("echo up; read go; {script}"));
    let mut job = job.by(who).fenced(flags).spawn();
    job.expect("up");
    job
}

#[test]
fn the_next_job_gets_the_programs_but_no_rule_pin_count_or_event() {
    let lab = Lab::new();
    let servers = [ALLOWED, OTHER].map(|address| lab.tcp((address, 7000)));
    let first = format!(
        "probe tcp allowed.test:7000; probe tcp {OTHER}:7000; probe resolve first.test; true"
    );
    let flags = format!("--allow allowed.test --allow-address {OTHER}:7000");
    lab.sh(first).fenced(flags).run().succeeds();
    let set = the_only_set();
    wait_until_free(&set);

    let second = format!("probe tcp {ALLOWED}:7000; probe tcp {OTHER}:7000; true");
    let job = paused(&lab, Who::User, "", &second);
    assert!(is_in_use(&set));
    let run = job.wait().succeeds();
    let run = run.prints_only("up\nrefused: EPERM\nrefused: EPERM\n");
    assert_eq!(servers.map(|server| server.seen().len()), [1, 1]);
    let receipt = lab.read(run.receipt_path());
    assert_eq!(run.receipt().refusals(), 2);
    assert!(
        !receipt.contains("first.test") && !receipt.contains("allowed.test"),
        "{receipt}"
    );
    assert_eq!(
        run.receipt().denial(ALLOWED.to_string()).command[0],
        "probe"
    );
    assert_eq!(the_only_set(), set);
}

#[test]
fn a_socket_that_outlives_its_job_keeps_that_jobs_list() {
    let lab = Lab::new();
    let [first, second] = [ALLOWED, OTHER].map(|address| lab.udp_sink((address, 7000)));
    let job = lab.probe(format!("udp {ALLOWED}:7000 --wait 600"));
    let job = job
        .fenced(format!("--allow-address {ALLOWED}:7000/udp"))
        .spawn();
    first.wait_for(1);
    let sockets = lab
        .fenced_processes()
        .into_iter()
        .flat_map(|pid| descriptors(pid, "socket:"));
    let socket = sockets
        .map(UdpSocket::from)
        .find(|it| it.local_addr().is_ok())
        .unwrap();
    job.signal(Signal::SIGTERM);
    job.wait().dies_of(Signal::SIGTERM);
    let set = the_only_set();

    // Twice, since the first may come too soon to find any set free.
    for _ in 0..2 {
        let job = paused(
            &lab,
            Who::User,
            &format!("--allow-address {OTHER}:7000/udp"),
            "true",
        );
        assert!(!is_in_use(&set));
        socket.send_to(b"knock", (OTHER, 7000)).unwrap_err();
        socket.send_to(b"knock", (ALLOWED, 7000)).unwrap();
        assert_eq!(job.wait().succeeds().receipt().refusals(), 0);
    }
    first.wait_for(3);
    assert_eq!(second.seen().len(), 0);
    drop(socket);
    wait_until_free(&set);
}

#[test]
fn a_set_whose_map_was_kept_by_its_caller_is_not_used_again() {
    let lab = Lab::new();
    lab.sh("true").fenced("").run().succeeds();
    let set = the_only_set();
    wait_until_free(&set);

    let job = paused(&lab, Who::User, "", "true");
    assert!(is_in_use(&set));
    let _kept = descriptors(job.pid(), "bpf-map").pop().unwrap();
    job.wait().succeeds();
    assert_eq!(sets(), [] as [PathBuf; 0]);
}

#[test]
fn another_user_gets_another_set_and_no_job_can_touch_any() {
    let lab = Lab::new();
    lab.install_set_user_id_helper();
    lab.sh("true").fenced("").run().succeeds();
    let alices = the_only_set();
    wait_until_free(&alices);

    for who in [Who::NoSudo, Who::Root] {
        let script = format!("! rm {}/witness && ! probe bpf", alices.display());
        let job = paused(&lab, who, "--files host", &script);
        assert!(!is_in_use(&alices));
        job.wait().succeeds();
    }
    assert_eq!(sets().len(), 3);
}

#[test]
fn a_directory_that_a_user_has_planted_is_not_used() {
    let lab = Lab::new();
    fs::create_dir(KEPT_DIRECTORY).unwrap();
    fs::set_permissions(KEPT_DIRECTORY, fs::Permissions::from_mode(0o700)).unwrap();
    chown(KEPT_DIRECTORY, Some(ALICE.uid), None).unwrap();
    lab.sh("true").fenced("").run().succeeds();
    assert_eq!(sets(), [] as [PathBuf; 0]);
    lab.fence("doctor").run().prints("is not root's alone");
}

#[test]
fn a_kill_while_the_maps_are_being_emptied_leaves_no_rule_to_the_next_job() {
    let lab = Lab::new();
    let server = lab.tcp((OTHER, 7000));
    // Enough rules to make the emptying last.
    let many = (0..5000).map(|number| format!("  - 10.{}.{}.1:1\n", number / 250, number % 250));
    lab.write(
        "/tmp/many.yaml",
        format!(
            "allow_addresses:\n  - {OTHER}:7000\n{}",
            String::from_iter(many)
        ),
    );
    let knock = lab.probe(format!("tcp {OTHER}:7000"));
    knock.fenced("--policy /tmp/many.yaml").run().succeeds();
    let set = the_only_set();
    wait_until_free(&set);

    let job = lab.sh("read go").fenced("").spawn();
    // With no pause between two looks, which would miss the moment.
    let since = Instant::now();
    while !is_in_use(&set) {
        assert!(since.elapsed().as_secs() < 120, "the set was not taken");
    }
    eventually("all of the run has been killed", || {
        let processes = lab.processes();
        for pid in processes
            .iter()
            .filter_map(|pid| Pid::from_raw(pid.cast_signed()))
        {
            // One may have gone with its parent.
            let _ = kill_process(pid, rustix::process::Signal::KILL);
        }
        processes.is_empty()
    });
    job.wait().dies_of(Signal::SIGKILL);

    knock.fenced("").run().fails().prints("refused: EPERM");
    assert_eq!(server.seen().len(), 1);
    assert_ne!(the_only_set(), set);
}

#[test]
fn a_changed_binary_takes_no_set_of_the_old_one_and_removes_them() {
    let lab = Lab::new();
    lab.install_set_user_id_helper();
    let job = lab.sh("true").by(Who::NoSudo).fenced("");
    job.run().succeeds();
    let old = the_only_set();
    wait_until_free(&old);
    lab.fence("doctor")
        .by(Who::NoSudo)
        .run()
        .prints("kept programs: 1 of at most 8");

    lab.sh(REPLACE_HELPER).by(Who::Root).run().succeeds();
    job.run().succeeds();
    assert_ne!(the_only_set(), old);
}

#[test]
fn a_set_that_was_in_use_while_its_binary_was_replaced_is_not_kept() {
    let lab = Lab::new();
    lab.install_set_user_id_helper();
    let job = lab.sh("true").by(Who::NoSudo).fenced("");
    job.run().succeeds();
    let old = the_only_set();
    wait_until_free(&old);
    let long_job = paused(&lab, Who::NoSudo, "", "true");
    assert!(is_in_use(&old));

    lab.sh(REPLACE_HELPER).by(Who::Root).run().succeeds();
    job.run().succeeds();
    long_job.wait().succeeds();
    assert_ne!(the_only_set(), old);
}

/// Each job may reach only its own port, and tries the next job's too.
pub fn start_together(lab: &Lab, jobs: u16) {
    let ports = 7000..7000 + jobs;
    let servers = Vec::from_iter(ports.clone().map(|port| lab.tcp((OTHER, port))));
    // The second round finds the first one's sets.
    for round in 1..=2 {
        let start = |port: u16| {
            let next = 7000 + (port + 1 - 7000) % jobs;
            let script = format!("probe tcp {OTHER}:{port} && ! probe tcp {OTHER}:{next}");
            lab.sh(script)
                .fenced(format!("--allow-address {OTHER}:{port}"))
                .spawn()
        };
        for job in Vec::from_iter(ports.clone().map(start)) {
            assert_eq!(job.wait().succeeds().receipt().refusals(), 1);
        }
        assert!(servers.iter().all(|server| server.seen().len() == round));
        assert!((1..=MAX_KEPT_SETS_PER_USER).contains(&sets().len()));
    }
}

#[test]
fn jobs_that_start_together_each_have_their_own_list() {
    start_together(&Lab::new(), 3);
}
