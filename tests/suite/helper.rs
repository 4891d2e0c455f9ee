//! The set-user-ID helper, whose caller controls all that a process inherits.

use std::fs;
use std::os::unix::fs::MetadataExt;

use fence_lab::*;

const HELPER: &str = "/usr/local/bin/fence-helper";

/// Stands in for a supervisor. `assign` sends a task with some sockets, and prints how the helper ended.
const CLIENT: &str = r#"
import json, socket, struct, subprocess
options = dict(audit=False, verbose=False, filter_unix_sockets=False, pins=1)
def receive(channel):
    length, descriptors, _, _ = socket.recv_fds(channel, 4, 8)
    return json.loads(channel.recv(struct.unpack("I", length)[0])), descriptors
def connect(environment):
    global helper, ending
    server = socket.socket(socket.AF_UNIX); server.bind("\0fence/helper/test"); server.listen()
    subprocess.run(["/usr/local/bin/fence-helper"], input=b"fence/helper/test\n", env=environment)
    helper = server.accept()[0]
    hello, descriptors = receive(helper)
    ending = socket.socket(fileno=descriptors[hello["ending"]])
def assign(task, count):
    task, pairs = json.dumps(task).encode(), [socket.socketpair() for _ in range(count)]
    socket.send_fds(helper, [struct.pack("I", len(task)) + task], [far.fileno() for _, far in pairs])
    print(receive(ending)[0])
"#;

fn lab() -> Lab {
    let lab = Lab::new();
    lab.install_set_user_id_helper();
    lab
}

fn find_helper(lab: &Lab) -> u32 {
    let is_helper =
        |pid: &u32| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe == *HELPER);
    lab.processes().into_iter().find(is_helper).unwrap()
}

#[test]
fn a_member_of_its_group_needs_no_sudo_and_is_fenced_as_themselves() {
    let lab = lab();
    lab.tcp((ALLOWED, 7000));
    let other = lab.tcp((OTHER, 7000));
    let job = lab.sh(format!(
        "id -un; probe tcp allowed.test:7000; probe tcp {OTHER}:7000; true"
    ));
    let run = job.by(Who::NoSudo).fenced("--allow allowed.test").run();
    let run = run.succeeds().prints_only("bob\nknock\nrefused: EPERM\n");
    assert_eq!((run.receipt().refusals(), other.seen().len()), (1, 0));
}

#[test]
fn others_go_through_sudo_or_are_told_of_the_group() {
    let lab = lab();
    lab.sh("id -un")
        .fenced("")
        .run()
        .is_clean()
        .prints_only("alice\n");
    lab.sh(format!("chgrp 0 {HELPER}; chmod 4750 {HELPER}"))
        .by(Who::Root)
        .run()
        .succeeds();
    let job = lab.sh("echo ran").by(Who::NoSudo).fenced("");
    job.run()
        .exits(125)
        .prints_only("")
        .says("usermod -aG fence bob");
}

#[test]
fn what_the_caller_sets_reaches_the_job_and_not_roots_files() {
    let lab = lab();
    let job = lab.sh("umask; ulimit -n; ulimit -f; grep SigIgn /proc/self/status; echo $SUDO_UID");
    let job = job
        .by(Who::NoSudo)
        .env("SUDO_UID", 0)
        .env("RUST_BACKTRACE", "full");
    let job =
        job.under(r#"umask 0; ulimit -n 900; ulimit -f 4096; trap '' HUP TERM; exec "$@" <&-"#);
    let unfenced = job.run().succeeds();
    job.fenced("--quiet")
        .run()
        .succeeds()
        .prints_only(&unfenced.stdout);
    let loose = lab
        .sh("find /run/fence -perm /022 -o ! -user root")
        .by(Who::Root);
    loose.run().succeeds().prints_only("");
    assert_eq!(
        fs::metadata("/run/fence/helper/runs").unwrap().mode() & 0o777,
        0o700
    );
}

#[test]
fn its_caller_can_neither_signal_it_nor_find_its_own_descriptors_or_variables_in_it() {
    let lab = lab();
    let job = lab
        .sh("echo up; read go; true")
        .by(Who::NoSudo)
        .env("LD_LIBRARY_PATH", "/tmp");
    let mut job = job.fenced("").under(r#"exec "$@" 9>/tmp/planted"#).spawn();
    job.expect("up");
    let helper = find_helper(&lab);
    lab.sh(format!("kill -STOP {helper}"))
        .by(Who::NoSudo)
        .run()
        .fails();
    let mut descriptors = fs::read_dir(format!("/proc/{helper}/fd"))
        .unwrap()
        .flatten();
    assert!(descriptors.all(|fd| fs::read_link(fd.path()).unwrap_or_default() != *"/tmp/planted"));
    assert_eq!(lab.read(format!("/proc/{helper}/environ")), "");
    job.wait().is_clean();
}

#[test]
fn while_it_is_stopped_the_job_is_fenced_as_before() {
    let lab = lab();
    lab.tcp((ALLOWED, 7000));
    let other = lab.tcp((OTHER, 7000));
    let script =
        format!("echo up; read go; probe tcp allowed.test:7000; probe tcp {OTHER}:7000; true");
    let job = lab.sh(script).by(Who::NoSudo);
    let mut job = job.fenced("--allow allowed.test").spawn();
    job.expect("up");
    let signal_helper = |signal: &str| {
        let kill = format!("kill -{signal} {}", find_helper(&lab));
        lab.sh(kill).by(Who::Root).run().succeeds();
    };

    signal_helper("STOP");
    lab.fence("ps").by(Who::NoSudo).run().prints("echo up");
    job.send("\n");
    job.expect("knock");
    job.expect("refused: EPERM");
    assert_eq!(other.seen().len(), 0);

    signal_helper("CONT");
    job.wait().succeeds();
}

#[test]
fn run_by_hand_it_gives_nothing() {
    let lab = lab();
    for script in [
        "$h </dev/null",
        "$h <&- >&-",
        "echo id | $h -c id",
        "head -c 1000000 /dev/zero | $h",
        "ulimit -n 5; echo fence/helper/x | $h",
    ] {
        let job = lab.sh(format!("h={HELPER}; {script}")).by(Who::NoSudo);
        job.run().exits(125).prints_only("");
    }
    assert_eq!(lab.job_cgroups().len(), 0);
}

#[test]
fn a_user_cannot_ask_it_to_attach_whatever_the_environment_says() {
    let lab = lab();
    let script = format!(
        r#"{CLIENT}
connect({{"SUDO_UID": "0"}})
coverage = dict(cgroup="{0}", targets=["{0}"], is_host=False, **{{"except": []}})
attachment = dict(id="a", options=options, coverage=coverage, hierarchy="/", particulars=dict(events_files=[]), spared=[], lookup_sockets=[], wake_at_exec=False, filter_packet_sockets=False)
assign(dict(Attachment=dict(attachment=attachment, answer=0)), 1)"#,
        lab.cgroup_root().display()
    );
    let run = lab
        .command(["python3", "-c", &script])
        .by(Who::NoSudo)
        .run();
    run.succeeds().prints("Err").prints("root");
}

#[test]
fn a_caller_cannot_have_it_kill_a_cgroup_that_it_did_not_make() {
    let lab = lab();
    let cgroup = lab.cgroup_root().join("fence-taken");
    fs::create_dir(&cgroup).unwrap();
    let script = format!(
        "echo 0 >{}/cgroup.procs; echo up; read go; echo alive",
        cgroup.display()
    );
    let mut bystander = lab.sh(script).by(Who::Root).spawn();
    bystander.expect("up");
    let script = format!(
        r#"{CLIENT}
connect(None)
job = dict(id="taken", options=options, jail_socket=1, warden=2, passed_sockets=[], resolver_sockets=[])
assign(dict(Job=dict(job=job, answer=0)), 3)"#
    );
    let request = lab.command(["python3", "-c", &script]).by(Who::NoSudo);
    request.run().succeeds().prints("Err").prints("exists");
    lab.sh("true").fenced("").run().succeeds();
    bystander.wait().succeeds().prints("alive");
}

#[test]
fn state_that_it_cannot_parse_is_kept_and_reported() {
    let lab = lab();
    let run = lab.sh("true").fenced("");
    run.run().succeeds();
    let unknown = "/run/fence/helper/runs/unknown";
    let empty = "/run/fence/helper/runs/empty";
    lab.write(unknown, r#"{"from": "a later release"}"#);
    lab.write(empty, "");
    run.run().succeeds();
    assert!(fs::exists(unknown).unwrap() && !fs::exists(empty).unwrap());
    let ps = lab.fence("ps").by(Who::Root).run();
    ps.succeeds().says(unknown).says("may still be attached");
}
