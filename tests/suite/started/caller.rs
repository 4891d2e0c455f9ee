//! A command of `fence exec` gets from its caller what one of `fence run` would.

use std::net::TcpStream;

use fence_lab::*;
use nix::sys::signal::killpg;
use nix::unistd::Pid;

use super::{commands, fenced_with, receipt_of};

#[test]
fn the_command_has_its_callers_directory_environment_umask_limits_and_files() {
    let lab = Lab::new();
    lab.write("sub/input", "from five\n");
    let show = lab.sh(
        "id; pwd; umask; ulimit -Sn; nice; nproc; env | sort; cat <&5; grep Sig[BI] /proc/self/status",
    );
    let show = show.env("LATER", "a\nb").under(
        r#"cd sub; umask 037; ulimit -Sn 321; trap '' USR1; nice -n 3 taskset 1 "$@" 5<input"#,
    );
    for (starter, caller) in [
        (Who::User, Who::User),
        (Who::Sudo, Who::User),
        (Who::User, Who::Sudo),
    ] {
        let start = lab
            .fence("start")
            .by(starter)
            .env("EARLIER", "1")
            .run()
            .succeeds();
        let entered = show
            .entering(start.stdout.trim())
            .by(caller)
            .run()
            .succeeds();
        match caller {
            // sudo itself closes descriptor 5.
            Who::Sudo => {
                assert!(entered.stdout.starts_with("uid=") && entered.stdout.contains("(alice)"))
            }
            _ => assert_eq!(entered.stdout, show.run().succeeds().stdout),
        }
    }
}

#[test]
fn hidden_variables_and_keys_stay_outside_whichever_command_has_them() {
    let lab = Lab::new();
    // A route needs root certificates, which the lab has once it has a TLS server.
    lab.certificate_file("allowed.test");
    let key = "sk-ant-made-up-0123456789";
    let start = lab.fence("start --name keys --hide-env AWS_* --secret ANTHROPIC_API_KEY");
    start.env("ANTHROPIC_API_KEY", key).run().succeeds();

    let env = lab
        .command(["sh", "-c", "env; echo $0", key])
        .entering("keys");
    let env = env
        .env("AWS_SECRET", "late")
        .env("COPY", key)
        .env("ANTHROPIC_API_KEY", "sk-ant-rotated-0123456789");
    let run = env
        .run()
        .succeeds()
        .prints("ANTHROPIC_BASE_URL=http://127.0.0.1:");
    for secret in [key, "rotated", "AWS_SECRET"] {
        assert!(!run.stdout.contains(secret), "{run}");
    }
    assert!(!receipt_of(&lab, "keys").json.to_string().contains(key));
}

#[test]
fn streams_and_the_exit_status_are_the_commands() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    lab.write("plain", "");
    let filter = lab.sh("tr a-z A-Z; echo err >&2; exit 7").entering(&id);
    let run = filter
        .under(r#"echo quiet | "$@""#)
        .run()
        .exits(7)
        .prints_only("QUIET\n");
    assert_eq!(run.stderr, "err\n");
    lab.sh("kill -USR2 $$")
        .entering(&id)
        .run()
        .dies_of(Signal::SIGUSR2);
    lab.command(["no-such"])
        .entering(&id)
        .run()
        .exits(127)
        .says("no-such: command not found");
    lab.command(["./plain"]).entering(&id).run().exits(126);
    assert_eq!(
        commands(&receipt_of(&lab, &id)),
        [
            ("sh", Some(7)),
            ("sh", Some(140)),
            ("no-such", Some(127)),
            ("./plain", Some(126))
        ]
    );
}

#[test]
fn a_hidden_directory_is_refused_by_name() {
    let lab = Lab::new();
    lab.write("private/inner/file", "");
    let id = lab.start_fence(Who::User, "--hide private");
    let list = lab
        .command(["ls"])
        .entering(&id)
        .in_directory(ALICE.project().join("private/inner"));
    list.run().exits(125).says("private/inner in the jail");
    lab.command(["true"]).entering(&id).run().succeeds();
}

#[test]
fn sockets_and_directories_are_kept_from_the_command() {
    let lab = Lab::new();
    let _server = lab.tcp((OTHER, 7));
    let id = lab.start_fence(Who::User, "");
    let cat = lab
        .command(["cat"])
        .entering(&id)
        .stdin(TcpStream::connect((OTHER, 7)).unwrap());
    cat.run()
        .exits(125)
        .says("standard input is a network socket");
    let list = lab.sh("ls /proc/self/fd/7/").under(r#""$@" 7</"#);
    list.run().succeeds();
    list.entering(&id)
        .run()
        .fails()
        .says("descriptor 7 is an open directory");
}

#[test]
fn a_signal_reaches_the_command_alone_or_its_group_as_it_was_sent() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    lab.write(
        "child",
        "trap 'echo child got it' USR1; echo up; while :; do sleep 0.05; done 2>/dev/null\n",
    );
    let parent = lab.sh("trap 'echo parent got it' USR1; trap 'kill $!; exit 3' TERM; sh child & while :; do wait; done");
    for job in [parent.clone(), parent.entering(&id)] {
        let mut run = job.spawn();
        run.expect("up");
        run.signal(Signal::SIGUSR1);
        run.expect("parent got it");
        killpg(Pid::from_raw(run.pid().cast_signed()), Signal::SIGUSR1).unwrap();
        run.expect("child got it");
        run.signal(Signal::SIGTERM);
        let run = run.wait().exits(3);
        let counts = ["parent got it", "child got it"].map(|line| run.stdout.matches(line).count());
        assert_eq!(counts, [2, 1], "{run}");
    }
}

#[test]
fn killing_exec_ends_all_that_its_command_started_and_nothing_else() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    lab.sh("sleep 601 >/dev/null 2>&1 &")
        .entering(&id)
        .run()
        .succeeds();
    let mut run = lab
        .sh("(setsid sleep 602 &); kill -STOP $PPID; echo up; sleep 602; true")
        .entering(&id)
        .spawn();
    run.expect("up");
    run.signal(Signal::SIGKILL);
    run.wait().dies_of(Signal::SIGKILL);
    eventually("the command has ended", || fenced_with(&lab, "602") == 0);
    assert_eq!(fenced_with(&lab, "601"), 1);
    assert_eq!(
        commands(&receipt_of(&lab, &id)),
        [("sh", Some(0)), ("sh", Some(137))]
    );
}

#[test]
fn a_signal_that_ends_the_command_ends_what_it_started() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    for (trap, signal) in [
        ("-", Signal::SIGTERM),
        ("exit", Signal::SIGTERM),
        ("-", Signal::SIGUSR1),
    ] {
        let script = format!("trap {trap} TERM; sleep 602 & echo up; wait");
        let mut run = lab.sh(script).entering(&id).spawn();
        run.expect("up");
        run.signal(signal);
        run.wait();
        assert_eq!(fenced_with(&lab, "602"), 0);
    }
}

#[test]
fn the_terminal_is_as_it_was_after_a_killed_exec_and_after_two_that_overlap() {
    let lab = Lab::new();
    lab.start_fence(Who::User, "--name work");
    let script = "import os, subprocess, termios, time
def wait_for(condition):
    while not condition():
        time.sleep(0.01)
def start(name):
    wait = f'touch {name}; while test -e {name}; do sleep 0.05; done'
    child = subprocess.Popen(['fence', 'exec', 'work', '--', 'sh', '-c', wait])
    wait_for(lambda: os.path.exists(name))
    return child
before = termios.tcgetattr(0)
children = {name: start(name) for name in ['first', 'second']}
for name, child in children.items():
    os.remove(name)
    child.wait()
assert termios.tcgetattr(0) == before
killed = start('killed')
assert termios.tcgetattr(0) != before
killed.kill()
wait_for(lambda: termios.tcgetattr(0) == before)";
    let harness = lab.command(["python3", "-c", script]);
    harness.spawn_on_terminal().wait().succeeds();
}

#[test]
fn exec_stops_with_its_command_and_goes_on_when_another_continues_that() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    let run = lab
        .sh("echo $$ >pid; kill -STOP $$; echo resumed")
        .entering(&id)
        .spawn();
    let state = || {
        procfs::process::Process::new(run.pid().cast_signed())
            .unwrap()
            .stat()
            .unwrap()
            .state
    };
    eventually("fence exec has stopped", || state() == 'T');
    lab.sh("kill -CONT $(cat pid)")
        .entering(&id)
        .run()
        .succeeds();
    run.wait().succeeds().prints_only("resumed\n");
}

#[test]
fn on_a_terminal_a_background_job_outlives_its_command_and_can_still_print() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    let script = r#"test "$GPG_TTY" = $(tty) && echo named; (until test -e go; do sleep 0.05; done; echo late) &"#;
    let job = lab
        .sh(script)
        .entering(&id)
        .under(r#"GPG_TTY=$(tty) "$@"; touch go; read line"#);
    let mut terminal = job.spawn_on_terminal();
    terminal.expect("named");
    terminal.expect("late");
    assert!(!terminal.is_raw());
    terminal.type_line("");
    terminal.wait().succeeds();
    lab.fence(format!("stop {id}")).run().succeeds();
    eventually("nothing is left", || lab.processes().is_empty());
}

/// This waits out a real timer.
mod timers {
    use super::*;

    #[test]
    fn a_command_that_ignores_sigterm_is_ended_alone_after_the_grace_period() {
        let lab = Lab::new();
        let id = lab.start_fence(Who::User, "");
        lab.sh("sleep 601 >/dev/null 2>&1 &")
            .entering(&id)
            .run()
            .succeeds();
        let mut run = lab
            .sh("trap '' TERM; echo up; sleep 602; true")
            .entering(&id)
            .spawn();
        run.expect("up");
        run.signal(Signal::SIGTERM);
        run.wait().dies_of(Signal::SIGKILL);
        assert_eq!([fenced_with(&lab, "601"), fenced_with(&lab, "602")], [1, 0]);
    }
}
