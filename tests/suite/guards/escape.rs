//! Leaving the jail, or acting on what is outside it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use fence_lab::*;
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use super::{BOTH, attempts};

#[test]
fn the_job_cannot_leave_its_cgroup() {
    let lab = Lab::new();
    let elsewhere = lab.cgroup_root().join("elsewhere");
    fs::create_dir(&elsewhere).unwrap();
    let elsewhere = elsewhere.display();
    let all = attempts(
        &lab,
        [
            format!("echo 0 >{elsewhere}/cgroup.procs"),
            format!("probe clone-into {elsewhere}"),
        ],
    );
    all.work_unfenced(Who::Root);
    for who in BOTH {
        all.are_refused(who, "");
        all.are_refused(who, "--nested");
    }
}

#[test]
fn the_job_has_no_capability_and_sudo_gives_it_none() {
    let lab = Lab::new();
    attempts(&lab, ["sudo -n true"]).work_unfenced(Who::User);
    attempts(&lab, ["sudo -n true"]).are_refused(Who::User, "");

    let status = lab.sh("grep -E '^(Cap(Inh|Prm|Eff|Amb)|NoNewPrivs)' /proc/self/status | cut -f2");
    let unprivileged = "0000000000000000\n".repeat(4) + "1\n";
    assert_ne!(status.by(Who::Root).run().succeeds().stdout, unprivileged);
    for who in [Who::User, Who::Sudo, Who::Root] {
        status.by(who).fenced("").run().prints_only(&unprivileged);
    }
}

#[test]
fn the_job_cannot_trace_signal_or_read_an_outside_process_of_its_own_user() {
    let lab = Lab::new();
    for who in BOTH {
        let mut outsider = lab.sh("echo up; read go; true").by(who).spawn();
        outsider.expect("up");
        let pid = outsider.pid();
        let signal_and_read = [
            format!("kill -CONT {pid}"),
            format!("grep -q PATH /proc/{pid}/environ"),
        ];
        let trace = [format!("probe trace {pid}")];
        attempts(&lab, &signal_and_read).work_unfenced(who);
        // Yama lets only root trace a process that is not its descendant.
        attempts(&lab, &trace).work_unfenced(Who::Root);

        attempts(&lab, signal_and_read.iter().chain(&trace)).are_refused(who, "");
        outsider.wait().succeeds();
    }
}

#[test]
fn a_signal_to_the_jobs_process_group_reaches_nothing_outside() {
    let lab = Lab::new();
    let job = lab
        .sh("trap '' USR1; kill -USR1 0")
        .under(r#"trap 'echo reached' USR1; "$@"; echo "done $?""#);
    job.run().prints_only("reached\ndone 0\n");
    for who in BOTH {
        job.by(who).fenced("").run().prints_only("done 0\n");
    }
}

#[test]
fn the_job_cannot_type_into_the_terminal() {
    let lab = Lab::new();
    let job = lab
        .probe("type injected")
        .under(r#""$@"; echo ended; read line; echo "read: $line""#);
    let next_line = |job: Job| {
        let mut terminal = job.spawn_on_terminal();
        terminal.expect("ended");
        terminal.type_line("typed");
        terminal.wait().succeeds()
    };
    next_line(job.by(Who::Root)).prints("read: injected");
    for who in BOTH {
        next_line(job.by(who).fenced(""))
            .prints("refused: ")
            .prints("read: typed");
    }
}

#[test]
fn no_process_outlives_the_run_and_the_receipt_lists_what_was_ended() {
    let lab = Lab::new();
    lab.write(
        "/srv/daemon",
        "trap '' TERM HUP; echo up; exec >/dev/null 2>&1; sleep 600",
    );
    lab.write("/srv/start", "(setsid sh /srv/daemon &) | head -n1");
    let job = lab.sh("sh /srv/start");
    for who in BOTH {
        let receipt = job
            .by(who)
            .fenced("")
            .run()
            .succeeds()
            .prints("up")
            .receipt();
        assert!(
            receipt.json.to_string().contains("/srv/daemon"),
            "{:#}",
            receipt.json
        );
        eventually("no process is left", || lab.processes().is_empty());
    }
    job.run().succeeds();
    assert!(
        !lab.processes().is_empty(),
        "without the fence, the daemon stays"
    );
}

#[test]
fn for_root_system_paths_are_read_only_and_the_receipt_says_that_it_ran_as_root() {
    let lab = Lab::new();
    let writes = [
        "/etc/new",
        "/etc/hostname",
        "/etc/sudoers.d/new",
        "/usr/local/bin/new",
        "/proc/sys/kernel/hostname",
    ];
    let mut commands = writes.map(|path| format!("echo '#' >{path}")).to_vec();
    commands.push(format!("mkdir {}/new-$$", lab.cgroup_root().display()));
    commands.push("chmod 750 /usr/local/bin/fence".into());
    let all = attempts(&lab, commands);
    let restore = format!(
        "chmod 755 {FENCE}; rm /etc/new /etc/sudoers.d/new /usr/local/bin/new; hostname {HOSTNAME}"
    );
    all.work_unfenced(Who::Root);
    lab.sh(restore).by(Who::Root).run().succeeds();

    assert!(all.are_refused(Who::Root, "").receipt().has_limit("root"));
    assert_eq!(fs::metadata(FENCE).unwrap().mode() & 0o777, 0o755);
    assert!(
        !lab.sh("true")
            .fenced("")
            .run()
            .is_clean()
            .receipt()
            .has_limit("root")
    );
}

#[test]
fn for_root_disks_are_hidden() {
    let lab = Lab::new();
    // A number that is reserved for local use has no driver. ENXIO shows that the open got as far as one.
    mknod(
        "/dev/vdz",
        SFlag::S_IFBLK,
        Mode::S_IRUSR | Mode::S_IWUSR,
        makedev(60, 0),
    )
    .unwrap();
    let open = lab.sh("cat /dev/vdz").by(Who::Root);
    open.run().fails().says("No such device or address");
    let run = open.fenced("").run();
    assert!(
        matches!(run.status.code(), Some(0 | 1)) && run.stdout.is_empty(),
        "{run}"
    );
    assert!(!run.stderr.contains("No such device or address"), "{run}");
}

#[test]
fn a_user_namespace_works_but_uncovers_nothing() {
    let lab = Lab::new();
    let server = lab.unix("/run/docker.sock");
    attempts(&lab, ["busybox unshare -r true"]).work(Who::User, "");

    let uncover = attempts(
        &lab,
        [
            "busybox unshare -r -m sh -c 'busybox umount -l /run/docker.sock /run; probe unix /run/docker.sock'",
        ],
    );
    uncover.work_unfenced(Who::User);
    uncover.are_refused(Who::User, "");
    uncover.are_refused(Who::User, "--nested");
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn fence_inside_fence_says_why_it_cannot_run() {
    let lab = Lab::new();
    for who in BOTH {
        let inner = lab.fence("run -- echo ran").by(who);
        inner
            .fenced("")
            .run()
            .exits(125)
            .prints_only("")
            .says("inside");
    }
}
