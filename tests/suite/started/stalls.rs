//! No client can hold up a started fence.

use std::fs;

use fence_lab::*;

use super::{commands, receipt_of};

/// Written as JSON, this is more than a socket's buffer holds.
const VARIABLE_BYTES: usize = 100_000;

/// Sends half of a message's length to a socket of the run, and the rest when it has read a line.
/// Then it prints whether the run answered.
const HALF_A_MESSAGE: &str = r#"
import socket, struct, sys
body = sys.argv[2].encode()
message = struct.pack("=I", len(body)) + body
run = socket.socket(socket.AF_UNIX)
run.connect("\0" + sys.argv[1])
run.sendall(message[:2])
print("half sent", flush=True)
input()
run.sendall(message[2:])
print("answered" if run.recv(4) else "dropped")
"#;

fn assert_works(lab: &Lab, id: &str) {
    lab.probe("resolve allowed.test")
        .entering(id)
        .run()
        .succeeds();
    lab.fence("ps").run().prints("fence start");
}

#[test]
fn an_exec_that_is_suspended_in_its_handshake_holds_up_nothing_and_goes_on_when_resumed() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "--allow allowed.test");
    let signal_jail = |signal: &str| {
        for pid in lab.fenced_processes() {
            lab.sh(format!("kill -{signal} {pid}"))
                .by(Who::Root)
                .run()
                .succeeds();
        }
    };
    // While init is stopped, the run has no answer to send.
    signal_jail("STOP");
    let job = lab
        .sh("echo ${#BIG}")
        .env("BIG", "x".repeat(VARIABLE_BYTES));
    let suspended = job.entering(&id).spawn();
    let children = format!("/proc/{0}/task/{0}/children", suspended.pid());
    eventually("it has sent its command, after which it forks", || {
        !fs::read_to_string(&children).unwrap().is_empty()
    });
    suspended.signal(Signal::SIGSTOP);
    signal_jail("CONT");
    eventually("the run has begun to answer", || {
        commands(&receipt_of(&lab, &id)).len() == 1
    });

    assert_works(&lab, &id);
    suspended.signal(Signal::SIGCONT);
    suspended
        .wait()
        .succeeds()
        .prints_only(&format!("{VARIABLE_BYTES}\n"));
}

#[test]
fn a_client_that_stops_in_the_middle_of_a_message_holds_up_nothing() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "--allow allowed.test");
    for (socket, request) in [
        (format!("fence/run/{id}"), r#""Describe""#),
        (format!("fence/start/{}/{id}", ALICE.uid), r#""Identify""#),
    ] {
        let mut client = lab
            .command(["python3", "-c", HALF_A_MESSAGE, &socket, request])
            .spawn();
        client.expect("half sent");
        assert_works(&lab, &id);
        client.send("\n");
        client.wait().succeeds().prints("answered");
    }
}

#[test]
fn a_stopped_keeper_does_not_hold_up_stop() {
    let lab = Lab::new();
    let id = lab.start_fence(Who::User, "");
    let is_keeper = |pid: &u32| lab.read(format!("/proc/{pid}/comm")) == "file-keeper\n";
    let keeper = lab.processes().into_iter().find(is_keeper).unwrap();
    lab.sh(format!("kill -STOP {keeper}")).run().succeeds();
    lab.fence(format!("stop {id}")).run().succeeds();
}

/// This waits out a real timer.
mod timers {
    use super::*;

    #[test]
    fn a_stopped_init_does_not_hold_up_stop() {
        let lab = Lab::new();
        let id = lab.start_fence(Who::User, "");
        for pid in lab.fenced_processes() {
            lab.sh(format!("kill -STOP {pid}"))
                .by(Who::Root)
                .run()
                .succeeds();
        }
        lab.fence(format!("stop {id}")).run().succeeds();
        assert!(lab.fenced_processes().is_empty());
    }
}
