//! Refused Unix sockets under `--audit` and `--trace-files`.

use fence_lab::*;

use super::{paths, rows, suggestion};

#[test]
fn an_audit_records_the_hosts_unlisted_sockets_and_suggests_the_harmless_ones() {
    let lab = Lab::new();
    let names = [
        "/run/service.sock",
        "/tmp/a.sock",
        "@service",
        "/run/docker.sock",
        "/tmp/listed.sock",
    ];
    let servers = names.map(|name| lab.unix(name));
    let job = lab.sh(format!(
        "for s in {} /tmp/missing; do probe unix $s; done; true",
        names.join(" ")
    ));
    job.run().succeeds();

    // With `--nested`, mounts hide the sockets where Landlock would otherwise refuse them.
    for flags in ["--audit", "--trace-files --nested"] {
        let run = job
            .fenced(format!("{flags} --allow-socket /tmp/listed.sock"))
            .run()
            .is_clean();
        assert_eq!(paths(&run, "socket"), names[..4]);
        assert_eq!(rows(&run)[1]["command"][2], "/tmp/a.sock");
        let text = suggestion(&lab, &run);
        assert!(text.contains("  - \"/tmp/a.sock\" # probe") && text.contains("  - \"@service\""));
        assert!(text.contains("#   /run/docker.sock: dangerous"), "{text}");
        assert!(!text.contains("\"/run/docker"));
    }
    assert_eq!(servers.map(|server| server.seen().len()), [1, 1, 1, 1, 3]);
}

#[test]
fn the_jobs_own_sockets_are_not_recorded_and_a_later_one_of_the_host_is() {
    let lab = Lab::new();
    let own = r#"
import os, socket
for bound, name in [("own", "own"), ("draft", "renamed"), ("\0own", "\0own")]:
    server = socket.socket(socket.AF_UNIX); server.bind(bound); server.listen()
    if bound != name: os.rename(bound, name)
    socket.socket(socket.AF_UNIX).connect(name)"#;
    let script = "set -e; python3 -c \"$0\"; ssh-agent sh -c 'ssh-add -l; test $? = 1'; echo ready";
    let run = lab
        .sh(script)
        .args([own])
        .fenced("--audit")
        .run()
        .prints("ready");
    assert_eq!(paths(&run, "socket"), [""; 0]);

    let mut job = lab
        .sh("echo ready; read go; probe unix /tmp/late.sock")
        .fenced("--audit")
        .spawn();
    job.expect("ready");
    lab.unix("/tmp/late.sock");
    assert_eq!(paths(&job.wait().fails(), "socket"), ["/tmp/late.sock"]);
}

#[test]
fn an_audit_interrupts_no_ip_call_under_a_stream_of_signals() {
    let lab = Lab::new();
    let script = r#"
import ctypes, signal, socket, struct
libc, udp = ctypes.CDLL(None), socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("127.0.0.1", 0))
address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", udp.getsockname()[1], 127, 0, 0, 1)
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
print(sum(libc.connect(udp.fileno(), address, 16) != 0 for _ in range(50000)))
signal.setitimer(signal.ITIMER_REAL, 0)"#;
    lab.command(["python3", "-c", script])
        .fenced("--audit")
        .run()
        .prints_only("0\n");
}

/// Adds a seccomp filter that allows everything, with a listener, and then runs its arguments.
const LISTENER: &str = r#"
import ctypes, os, platform, struct, sys
libc = ctypes.CDLL(None)
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
if os.getuid(): libc.prctl(38, 1, 0, 0, 0)
number = {"x86_64": 317, "aarch64": 277}[platform.machine()]
if libc.syscall(number, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))) < 0: sys.exit(1)
sys.exit(os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:]))"#;

#[test]
fn a_nested_sandbox_keeps_its_seccomp_listener_in_an_audit() {
    let lab = Lab::new();
    let sandbox = lab.command(["python3", "-c", LISTENER, "true"]);
    let run = sandbox.fenced("--audit --nested").run().succeeds();
    assert!(
        run.receipt()
            .limit("sockets_untraced")
            .contains("--trace-files")
    );
    sandbox
        .fenced("--audit")
        .run()
        .fails()
        .says("Run it with --nested");
}

#[test]
fn under_anothers_listener_an_audit_runs_and_tracing_is_refused() {
    let lab = Lab::new();
    let job = lab.sh("true").by(Who::Root).env("OUTER", LISTENER);
    let job = job.under("python3 -c \"$OUTER\" \"$@\"");
    let run = job.fenced("--audit").run().succeeds();
    assert!(run.receipt().limit("sockets_untraced").contains("listener"));
    job.fenced("--trace-files")
        .run()
        .exits(125)
        .says("without --trace-files");
}
