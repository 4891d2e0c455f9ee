//! With no terminal, a fenced command starts, talks and ends as it would unfenced.

use std::fs;

use fence_lab::*;

const EVERY_WAY_IN: [Who; 3] = [Who::User, Who::Sudo, Who::Root];

#[test]
fn the_command_keeps_its_user_groups_directory_umask_and_limits() {
    let lab = Lab::new();
    let job = lab
        .sh("id; pwd; umask; ulimit -n; hostname")
        .under(r#"umask 027; ulimit -Sn 777; exec "$@""#);
    for who in [Who::User, Who::Root] {
        job.by(who)
            .fenced("")
            .run()
            .is_clean()
            .prints_only(&job.by(who).run().succeeds().stdout);
    }
    let identity = lab.sh("id; pwd");
    identity
        .by(Who::Sudo)
        .fenced("")
        .run()
        .is_clean()
        .prints_only(&identity.run().prints("staff").stdout);
}

#[test]
fn the_command_keeps_its_environment_and_gets_nothing_of_sudos() {
    let lab = Lab::new();
    let job = lab
        .command(["env", "-0"])
        .env("PATH", "/home/alice/bin:/usr/bin")
        .env("LD_LIBRARY_PATH", "/home/alice/lib")
        .env("ODD", "two\nlines = \"é\"")
        .env("EMPTY", "");
    let variables = |job: Job| {
        let run = job.run().succeeds();
        let mut all: Vec<_> = run.stdout.split('\0').map(str::to_owned).collect();
        all.retain(|variable| !variable.starts_with("FENCE_"));
        all.sort();
        all
    };
    assert_eq!(variables(job.fenced("")), variables(job));
}

#[test]
fn the_command_is_found_on_the_users_path_and_gets_its_arguments_untouched() {
    let lab = Lab::new();
    lab.write("/home/alice/bin/mine", "#!/bin/sh\nprintf '[%s]' \"$@\"\n");
    lab.sh("chmod +x ~/bin/mine").run().succeeds();
    let job = lab
        .command(["mine", "", "two words", "--allow", "--", "$HOME", "*"])
        .env("PATH", "/home/alice/bin:/usr/bin");
    job.fenced("")
        .run()
        .is_clean()
        .prints_only("[][two words][--allow][--][$HOME][*]");
}

#[test]
fn signal_masks_and_open_descriptors_are_the_callers() {
    let lab = Lab::new();
    for job in [
        lab.command(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]),
        lab.command(["ls", "/proc/self/fd"]),
    ] {
        for outer in [r#"exec "$@""#, r#"trap '' HUP PIPE; exec "$@" 8</dev/null"#] {
            let job = job.under(outer);
            job.fenced("")
                .run()
                .succeeds()
                .prints_only(&job.run().stdout);
        }
    }
}

#[test]
fn standard_streams_carry_every_byte_and_standard_output_is_the_commands_alone() {
    let lab = Lab::new();
    let mut random = fastrand::Rng::with_seed(7);
    let bytes: Vec<u8> = (0..3_000_000).map(|_| random.u8(..)).collect();
    lab.write("/tmp/input", &bytes);
    let job = lab
        .sh("probe resolve other.test >&2; cat")
        .under(r#"cat /tmp/input | "$@" | cmp - /tmp/input"#);
    for who in EVERY_WAY_IN {
        job.by(who)
            .fenced("--verbose")
            .run()
            .succeeds()
            .says("refused: ");
    }
}

#[test]
fn input_that_the_command_does_not_read_is_left_for_the_next() {
    let lab = Lab::new();
    let job = lab
        .sh("read line; echo first $line")
        .under(r#"printf 'a\nb\n' | { "$@"; read line; echo second $line; }"#);
    job.fenced("").run().prints_only("first a\nsecond b\n");
}

#[test]
fn the_exit_status_is_the_commands() {
    let lab = Lab::new();
    for (who, code) in [
        (Who::User, 0),
        (Who::User, 1),
        (Who::Sudo, 42),
        (Who::Root, 255),
    ] {
        let run = lab
            .sh(format!("exit {code}"))
            .by(who)
            .fenced("")
            .run()
            .exits(code);
        assert_eq!(run.receipt().run.exit_code, Some(code));
    }
}

#[test]
fn death_by_a_signal_is_death_by_the_same_signal() {
    let lab = Lab::new();
    for signal in [
        Signal::SIGTERM,
        Signal::SIGKILL,
        Signal::SIGINT,
        Signal::SIGSEGV,
        Signal::SIGPIPE,
    ] {
        let job = lab.sh(format!("ulimit -c 0; kill -{} $$", signal as i32));
        job.run().dies_of(signal);
        assert!(
            job.fenced("")
                .run()
                .dies_of(signal)
                .receipt()
                .run
                .ended
                .is_some()
        );
    }
}

#[test]
fn a_command_that_cannot_start_exits_as_in_a_shell() {
    let lab = Lab::new();
    lab.write("plain-file", "");
    lab.command(["no-such-program"])
        .fenced("")
        .run()
        .exits(127)
        .says("no-such-program");
    lab.command(["./plain-file"])
        .fenced("")
        .run()
        .exits(126)
        .says("plain-file");
}

#[test]
fn fail_on_deny_turns_only_a_success_with_denials_into_123() {
    let lab = Lab::new();
    for (script, code) in [
        ("true", 0),
        ("probe resolve other.test; true", 123),
        ("probe resolve other.test; exit 7", 7),
    ] {
        lab.sh(script).fenced("--fail-on-deny").run().exits(code);
    }
}

#[test]
fn sigterm_and_sighup_reach_the_command_and_the_receipt_is_finished() {
    let lab = Lab::new();
    let job = lab
        .sh("trap 'sleep 1; echo tidied; exit 3' TERM HUP; echo up; while :; do sleep 0.1; done");
    for (who, signal) in [
        (Who::User, Signal::SIGTERM),
        (Who::User, Signal::SIGHUP),
        (Who::Sudo, Signal::SIGTERM),
        (Who::Root, Signal::SIGHUP),
    ] {
        let mut run = job.by(who).fenced("").spawn();
        run.expect("up");
        run.signal(signal);
        let receipt = run.wait().exits(3).prints("tidied").receipt();
        assert_eq!(
            (receipt.run.exit_code, receipt.run.ended.is_some()),
            (Some(3), true)
        );
    }
}

#[test]
fn with_no_terminal_fence_never_waits_for_a_password() {
    let lab = Lab::new();
    lab.write("/etc/sudoers.d/bob", "bob ALL=(ALL:ALL) ALL\n");
    let bob = lab.sh("echo ran").by(Who::NoSudo);
    // Standard input stays open and empty, so a prompt would wait for good.
    let (never_written, _keep_open) = std::io::pipe().unwrap();
    bob.stdin(never_written)
        .fenced("")
        .run()
        .exits(125)
        .prints_only("")
        .says("sudo");
}

#[test]
fn a_run_leaves_no_file_in_the_project_and_no_process_cgroup_or_mount() {
    let lab = Lab::new();
    let mounts = || lab.read("/proc/thread-self/mountinfo");
    let before = mounts();
    for who in EVERY_WAY_IN {
        let mut job = lab
            .sh("probe resolve other.test; sleep 600 & echo up; read go; true")
            .by(who)
            .fenced("")
            .spawn();
        job.expect("up");
        let cgroups = lab.job_cgroups();
        let expected = format!("fence-{}", job.receipt().run.id);
        assert!(
            cgroups.len() == 1 && cgroups[0].ends_with(expected),
            "{cgroups:?}"
        );

        job.wait().succeeds();
        assert_eq!((lab.job_cgroups(), lab.processes()), (vec![], vec![]));
        assert_eq!(fs::read_dir(who.account().project()).unwrap().count(), 0);
        assert_eq!(mounts(), before);
    }
}

#[test]
fn the_supervisor_runs_as_the_user_even_under_sudo() {
    let lab = Lab::new();
    let all_ids = format!("Uid:{}\n", format!("\t{}", ALICE.uid).repeat(4));
    for who in [Who::User, Who::Sudo] {
        let mut job = lab.sh("echo up; read go; true").by(who).fenced("").spawn();
        job.expect("up");
        // sudo stays, as the supervisor's parent.
        let field = if who == Who::Sudo { "PPid" } else { "Pid" };
        let status = lab
            .processes()
            .iter()
            .filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/status")).ok())
            .find(|status| status.contains(&format!("\n{field}:\t{}\n", job.pid())))
            .unwrap();
        assert!(status.contains(&all_ids), "{status}");
        job.wait().succeeds();
    }
}

#[test]
fn only_real_root_may_choose_the_user() {
    let lab = Lab::new();
    let whoami = lab.sh("id -un").in_directory("/tmp");
    whoami
        .by(Who::Root)
        .fenced("--user bob")
        .run()
        .is_clean()
        .prints_only("bob\n");
    for who in [Who::User, Who::Sudo] {
        whoami
            .by(who)
            .fenced("--user root")
            .run()
            .exits(125)
            .prints_only("");
    }
}

#[test]
fn jobs_do_not_all_get_the_same_pid() {
    let lab = Lab::new();
    let job = lab.sh("echo $$").fenced("");
    let pids = [(); 4].map(|()| job.run().succeeds().stdout);
    assert!(pids.iter().any(|pid| *pid != pids[0]), "{pids:?}");
}

/// This waits out a real timer.
mod timers {
    use super::*;

    #[test]
    fn a_command_that_ignores_sigterm_is_ended_after_the_grace_period() {
        let lab = Lab::new();
        let mut run = lab
            .sh("trap '' TERM; echo up; sleep 600")
            .fenced("")
            .spawn();
        run.expect("up");
        run.signal(Signal::SIGTERM);
        let run = run.wait();
        assert!(
            !run.status.success() && run.receipt().run.ended.is_some(),
            "{run}"
        );
        eventually("no process is left", || lab.processes().is_empty());
    }
}
