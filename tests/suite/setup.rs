//! `doctor`, `--preflight-only` and `demo`, and set-up steps that fail.

use fence_lab::*;

/// Unmounts cgroup2 for the job alone, and then starts it as root.
fn without_cgroup2<'lab>(lab: &Lab, job: &Job<'lab>) -> Job<'lab> {
    let root = lab.cgroup_root().display();
    job.by(Who::Root).under(format!(
        r#"exec unshare -m sh -c 'umount {root} && exec "$@"' sh "$@""#
    ))
}

fn text(run: &Output) -> String {
    format!("{}{}", run.stdout, run.stderr)
}

#[test]
fn doctor_passes_on_a_fit_host_and_names_the_limits() {
    let lab = Lab::new();
    let limits = lab.sh("true").fenced("").run().receipt().limits;
    let unrecorded = limits
        .iter()
        .find(|limit| limit.id == "unrecorded")
        .unwrap();
    let opening: Vec<_> = unrecorded.text.split(' ').take(3).collect();
    for who in [Who::User, Who::Root] {
        lab.fence("doctor")
            .by(who)
            .run()
            .succeeds()
            .prints(&opening.join(" "));
    }
    assert_eq!(lab.job_cgroups().len(), 0);
}

#[test]
fn doctor_names_what_is_missing_and_the_fix() {
    let lab = Lab::new();
    let doctor = lab.fence("doctor");
    for (job, missing) in [
        (doctor.by(Who::NoSudo), "NOPASSWD"),
        (without_cgroup2(&lab, &doctor), "cgroup"),
    ] {
        let run = job.run();
        assert!(
            !run.status.success() && text(&run).contains(missing),
            "{run}"
        );
    }
}

#[test]
fn preflight_runs_nothing_and_leaves_nothing() {
    let lab = Lab::new();
    lab.sh("touch ran")
        .fenced("--preflight-only --allow allowed.test")
        .run()
        .succeeds();
    assert!(!std::path::Path::new("ran").exists());
    assert_eq!((lab.job_cgroups(), lab.processes()), (vec![], vec![]));
}

#[test]
fn when_a_set_up_step_fails_the_command_does_not_run() {
    let lab = Lab::new();
    let job = lab.sh("echo ran");
    let no_capability = |name| {
        job.by(Who::Root)
            .under(format!(r#"exec setpriv --bounding-set {name} "$@""#))
    };
    let cases = [
        (job.by(Who::NoSudo), "cannot get root through sudo"),
        (
            without_cgroup2(&lab, &job),
            "no cgroup2 filesystem is mounted",
        ),
        (
            no_capability("-sys_admin,-bpf"),
            "root lacks CAP_SYS_ADMIN: start the container with --privileged",
        ),
        (
            no_capability("-sys_admin"),
            "root lacks CAP_SYS_ADMIN: start the container with --privileged",
        ),
        (
            job.by(Who::Root).under(format!(
                r#"exec unshare -m sh -c 'mount -o remount,bind,ro {} && exec "$@"' sh "$@""#,
                lab.cgroup_root().display()
            )),
            "the cgroup filesystem is mounted read-only: start the container with --privileged",
        ),
        (
            job.by(Who::Root)
                .under(r#"exec setarch --uname-2.6 setpriv --bounding-set -sys_admin "$@""#),
            // An old kernel does not take the blame for it.
            "root lacks CAP_SYS_ADMIN",
        ),
        (
            job.by(Who::Root).under(r#"exec unshare -r "$@""#),
            "root of a user namespace",
        ),
    ];
    for (job, cause) in cases {
        job.run().succeeds().prints_only("ran\n");
        for flags in ["", "--preflight-only"] {
            job.fenced(flags)
                .run()
                .exits(125)
                .prints_only("")
                .says(cause);
        }
    }
    job.fenced("--policy /srv/absent.yaml")
        .run()
        .exits(125)
        .prints_only("")
        .says("/srv/absent.yaml");
    lab.fence("run --receipt /etc/receipt.json -- echo ran")
        .run()
        .exits(125)
        .prints_only("")
        .says("/etc/receipt.json");
    lab.fence("run --no-such-flag -- echo ran")
        .run()
        .exits(125)
        .prints_only("");
    eventually("nothing is left", || {
        lab.job_cgroups().is_empty() && lab.processes().is_empty()
    });
}

#[test]
fn a_sudo_rule_for_the_helper_alone_is_enough() {
    let lab = Lab::new();
    lab.write(
        "/etc/sudoers.d/fence",
        format!("bob ALL=(root) NOPASSWD: {FENCE} helper\n"),
    );
    lab.sh("id -un")
        .by(Who::NoSudo)
        .fenced("")
        .run()
        .is_clean()
        .prints_only("bob\n");
}

#[test]
fn the_demo_fences_a_command_in_a_network_of_its_own() {
    let lab = Lab::new();
    let wire = lab.wire();
    let resolver = lab.read("/etc/resolv.conf");
    for who in [Who::User, Who::Root] {
        let run = lab.fence("demo").by(who).run().succeeds();
        assert!(
            text(&run).contains("--allow") && text(&run).contains("receipt"),
            "{run}"
        );
    }
    wire.assert_silent();
    assert_eq!(lab.read("/etc/resolv.conf"), resolver);
    assert_eq!((lab.job_cgroups(), lab.processes()), (vec![], vec![]));
}

#[test]
fn the_demo_fails_on_a_host_that_cannot_fence() {
    let lab = Lab::new();
    without_cgroup2(&lab, &lab.fence("demo"))
        .run()
        .exits(125)
        .says("cgroup");
}
