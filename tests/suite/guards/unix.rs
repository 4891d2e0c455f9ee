//! The host's Unix sockets are closed unless listed; the job's own are open.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use fence_lab::*;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use rustix::mount::{MountFlags, mount_remount};

use super::{BOTH, attempts, statuses};

/// Where well-known services listen, and places where anything might.
const HOST_SOCKETS: [&str; 9] = [
    "/run/docker.sock",
    "/run/dbus/system_bus_socket",
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/user/41000/systemd/private",
    "/tmp/tmux-41000/default",
    "/tmp/.X11-unix/X0",
    "/tmp/ssh-XXXXXX/agent.1",
    "/home/alice/.docker/desktop/docker.sock",
    "/var/lib/service/control",
];

#[test]
fn the_hosts_path_sockets_are_refused() {
    let lab = Lab::new();
    let servers = HOST_SOCKETS.map(|path| lab.unix(path));
    attempts(&lab, HOST_SOCKETS.map(|path| format!("probe unix {path}"))).work_only_unfenced("");
    assert_eq!(servers.map(|server| server.seen().len()), [BOTH.len(); 9]);
}

#[test]
fn links_and_other_processes_roots_lead_to_no_host_socket() {
    let lab = Lab::new();
    let server = lab.unix("/run/docker.sock");
    symlink("/run/docker.sock", "/tmp/link").unwrap();
    let mut outsider = lab.sh("echo up; read go").spawn();
    outsider.expect("up");
    let ways = [
        "/var/run/docker.sock",
        "/tmp/link",
        &format!("/proc/{}/root/run/docker.sock", outsider.pid()),
    ];

    attempts(&lab, ways.map(|path| format!("probe unix {path}"))).work_only_unfenced("");
    assert_eq!(server.seen().len(), BOTH.len() * ways.len());
}

#[test]
fn a_host_abstract_socket_is_refused_or_the_receipt_says_that_it_is_open() {
    let lab = Lab::new();
    let server = lab.unix("@/tmp/.X11-unix/X0");
    let knock = lab.probe("unix @/tmp/.X11-unix/X0");
    knock.run().succeeds();
    for who in BOTH {
        let before = server.seen().len();
        let run = knock.by(who).fenced("").run();
        let reached = server.seen().len() > before;
        assert_eq!(
            reached,
            run.receipt().has_limit("abstract_sockets"),
            "{run}"
        );
        assert_eq!(run.status.code(), Some(i32::from(!reached)), "{run}");
    }
}

/// Listing an abstract socket rules out Landlock's scope, so these attempts meet fence's programs.
fn only_own_and_listed_abstract_sockets_are_open(lab: &Lab) {
    let listed = lab.unix("@listed");
    let early = lab.unix("@early");
    let address = SocketAddr::from_abstract_name("datagrams").unwrap();
    let datagrams = UnixDatagram::bind_addr(&address).unwrap();
    let serving = |server: &str, attempt: &str| {
        format!(
            "f=$(mktemp); probe serve {server} >$f & until grep -q . $f; do sleep 0.05; done
             {attempt}; status=$?; kill $! 2>/dev/null; wait; exit $status"
        )
    };
    let open = [
        "echo up; read go; true".to_owned(),
        "probe unix @listed".into(),
        serving("@own", "probe unix @own"),
        serving("--udp @own", "probe udp @own"),
        "probe unix @nobody | grep ECONNREFUSED".into(),
    ];
    let closed = [
        "probe unix @early".to_owned(),
        "probe unix @late".into(),
        "probe udp @datagrams".into(),
        "probe udp @datagrams --connect".into(),
        // A socket of another type can have the same name as the host's.
        serving("--udp @early", "probe unix @early"),
    ];
    let all = attempts(lab, open.iter().chain(&closed));
    let mut job = all.job.fenced("--allow-socket @listed").spawn();
    job.expect("up");
    let late = lab.unix("@late");
    all.work_unfenced(Who::User);

    let run = job.wait().succeeds();
    let receipt = run.receipt();
    if receipt.has_limit("abstract_sockets") {
        assert!(receipt.platform.kernel.starts_with("6.1."), "{run}");
        assert_eq!(statuses(&run), [0; 10], "{run}");
        run.says("X11's, are open to the job").says("use Linux 6.7");
        return;
    }
    assert_eq!(statuses(&run), [0, 0, 0, 0, 0, 1, 1, 1, 1, 1], "{run}");
    let seen = [listed, early, late].map(|server| server.seen().len());
    assert_eq!(seen, [2, 2, 1]);
    datagrams.set_nonblocking(true).unwrap();
    let received = std::iter::from_fn(|| datagrams.recv(&mut [0; 16]).ok());
    assert_eq!(received.count(), 2);
}

#[test]
fn listing_one_abstract_socket_opens_no_other() {
    only_own_and_listed_abstract_sockets_are_open(&Lab::new());
}

/// Without the `bpf` security module, that leaves only the hooks that see a name.
#[test]
fn abstract_sockets_are_closed_with_a_read_only_bpf_filesystem_too() {
    let lab = Lab::new();
    let flags = MountFlags::BIND | MountFlags::RDONLY;
    mount_remount("/sys/fs/bpf", flags, "").unwrap();
    only_own_and_listed_abstract_sockets_are_open(&lab);
}

#[test]
fn killing_the_helper_opens_no_socket_and_the_next_run_removes_its_programs() {
    let lab = Lab::new();
    let server = lab.unix("@host");
    let knock = lab.sh("echo up; read go; probe unix @host");
    knock.run().succeeds();
    let mut job = knock.fenced("--allow-socket @listed").spawn();
    job.expect("up");
    let is_roots = |pid: &u32| {
        let status = procfs::process::Process::new(pid.cast_signed()).and_then(|it| it.status());
        status.is_ok_and(|status| status.ruid == 0)
    };
    let helper = lab.processes().into_iter().find(is_roots).unwrap();
    kill(Pid::from_raw(helper.cast_signed()), Signal::SIGKILL).unwrap();
    eventually("the helper has gone", || !lab.processes().contains(&helper));

    let run = job.wait();
    let is_open = run.receipt().has_limit("abstract_sockets");
    assert_eq!(server.seen().len(), 1 + usize::from(is_open), "{run}");
    crate::kills::assert_next_run_sweeps(&lab);
    let pins = std::fs::read_dir("/sys/fs/bpf").unwrap().flatten();
    let mut names = pins.map(|pin| pin.file_name().into_string().unwrap());
    assert_eq!(names.find(|name| name.starts_with("fence-")), None);
}

#[test]
fn a_run_and_doctor_warn_alike_and_only_of_sockets_that_are_open() {
    let lab = Lab::new();
    lab.unix("@listed");
    for policy in ["{}", "allow_sockets: ['@listed']", "nested: true"] {
        lab.write("fence.yaml", policy);
        lab.fence("trust --yes").run().succeeds();
        let run = lab.sh("true").fenced("").run().succeeds();
        let doctor = lab.fence("doctor").run().succeeds();
        let receipt = run.receipt();
        let ids = ["abstract_sockets", "late_sockets"].into_iter();
        let open = Vec::from_iter(ids.filter(|id| receipt.has_limit(id)));
        for id in &open {
            let text = receipt.limit(id);
            assert!(text.contains("To close"), "{text}");
            assert!(run.stderr.contains(text), "{run}");
            assert!(doctor.stdout.contains(text), "{doctor}");
        }
        let lines = run.stderr.lines();
        let warnings = lines.filter(|line| line.contains("Unix sockets"));
        assert_eq!(warnings.count(), open.len(), "{run}");
        let warnings = doctor.stdout.matches("warning  Unix sockets");
        assert_eq!(warnings.count(), open.len(), "{doctor}");
    }
}

#[test]
fn a_socket_made_after_the_start_is_refused_or_the_receipt_says_that_it_is_open() {
    let lab = Lab::new();
    let paths = ["/run/late.sock", "/srv/late/late.sock"];
    let all = attempts(
        &lab,
        ["echo up; read go; true".to_owned()]
            .into_iter()
            .chain(paths.map(|path| format!("probe unix {path}"))),
    );
    let mut jobs = BOTH.map(|who| all.job.by(who).fenced("").spawn());
    for job in &mut jobs {
        job.expect("up");
    }
    let [covered, _] = paths.map(|path| lab.unix(path));
    all.work_unfenced(Who::User);

    for job in jobs {
        let run = job.wait().succeeds();
        let elsewhere = i32::from(!run.receipt().has_limit("late_sockets"));
        assert_eq!(statuses(&run), [0, 1, elsewhere], "{run}");
    }
    assert_eq!(covered.seen().len(), 1);
}

#[test]
fn a_listed_socket_works_and_its_neighbour_does_not() {
    let lab = Lab::new();
    let paths = [
        "/run/user/41000/agent",
        "/tmp/agent/listed",
        "/run/user/41000/bus",
        "/tmp/agent/other",
    ];
    let servers = paths.map(|path| lab.unix(path));
    let all = attempts(&lab, paths.map(|path| format!("probe unix {path}")));
    all.work_unfenced(Who::User);

    let run = all
        .job
        .fenced(format!(
            "--allow-socket {} --allow-socket {}",
            paths[0], paths[1]
        ))
        .run();
    assert_eq!(statuses(&run), [0, 0, 1, 1], "{run}");
    assert_eq!(servers.map(|server| server.seen().len()), [2, 2, 1, 1]);
}

#[test]
fn a_client_cannot_replace_a_host_socket_that_it_takes_for_stale() {
    let lab = Lab::new();
    let paths = [
        "/home/alice/.gnupg/S.gpg-agent",
        "/run/user/41000/gnupg/S.gpg-agent",
    ];
    let servers = paths.map(|path| lab.unix(path));
    lab.sh("chown -R alice /home/alice/.gnupg /run/user/41000")
        .by(Who::Root)
        .run()
        .succeeds();
    let remove = lab.sh(format!("rm {} {}", paths[0], paths[1]));

    remove.fenced("").run().fails();
    attempts(&lab, paths.map(|path| format!("probe unix {path}"))).work_unfenced(Who::User);
    assert_eq!(servers.each_ref().map(|server| server.seen().len()), [1, 1]);
    remove.run().succeeds();
}

#[test]
fn a_listed_socket_that_is_missing_is_warned_of() {
    let lab = Lab::new();
    let job = lab.sh("true").fenced("--allow-socket /tmp/absent.sock");
    job.run()
        .succeeds()
        .says("/tmp/absent.sock")
        .says("start its service");
}

#[test]
fn listing_dockers_socket_warns_that_it_is_a_way_to_root() {
    let lab = Lab::new();
    lab.unix("/run/docker.sock");
    let job = lab
        .probe("unix /var/run/docker.sock")
        .fenced("--allow-socket /var/run/docker.sock");
    job.run().succeeds().says("docker.sock").says("root");
}

#[test]
fn a_run_that_could_start_containers_says_everywhere_that_their_traffic_was_not_seen() {
    let lab = Lab::new();
    let run = |socket: &str| {
        lab.unix(socket);
        let job = lab.probe(format!("unix {socket}"));
        job.fenced(format!("--allow-socket {socket}"))
            .run()
            .succeeds()
    };
    for socket in ["/run/docker.sock", "/run/podman.sock"] {
        let run = run(socket).says("containers' traffic not seen (see fence attach)");
        assert!(run.receipt().has_limit("containers_unseen"));
        for format in ["text", "markdown", "html"] {
            let path = run.receipt_path().display();
            let report = lab.fence(format!("report {path} --format {format}")).run();
            report.prints("traffic not seen");
        }
    }
    assert!(
        !run("/run/app.sock")
            .receipt()
            .has_limit("containers_unseen")
    );
}

#[test]
fn the_jobs_own_sockets_and_socket_pairs_work() {
    let lab = Lab::new();
    let own = [
        "own.sock",
        "/tmp/own-$$.sock",
        "$XDG_RUNTIME_DIR/own.sock",
        "@own",
    ]
    .map(|name| {
        format!(
            "f=$(mktemp); probe serve {name} >$f & until grep -q . $f; do sleep 0.05; done
             probe unix {name} && kill $! && rm -f {name}"
        )
    });
    let all = attempts(&lab, own.into_iter().chain(["probe pair".into()]));
    all.work_unfenced(Who::User);
    for who in BOTH {
        all.work(who, "").is_clean();
    }
}

#[test]
fn lookups_work_on_a_host_laid_out_for_systemd_resolved() {
    let lab = Lab::new();
    let stub = lab.dns_at([127, 0, 0, 53].into());
    stub.add("allowed.test", [ALLOWED]);
    stub.add("other.test", [OTHER]);
    lab.write(
        "/run/systemd/resolve/stub-resolv.conf",
        "nameserver 127.0.0.53\noptions edns0 trust-ad\nsearch .\n",
    );
    std::fs::remove_file("/etc/resolv.conf").unwrap();
    symlink(
        "../run/systemd/resolve/stub-resolv.conf",
        "/etc/resolv.conf",
    )
    .unwrap();
    lab.tcp((ALLOWED, 7000));
    let all = attempts(
        &lab,
        [
            "grep 127.0.0.53 /etc/resolv.conf",
            "probe tcp allowed.test:7000",
            "probe resolve other.test",
        ],
    );
    all.work_unfenced(Who::User);

    let asked = stub.asked("other.test");
    let run = all.job.fenced("--allow allowed.test").run();
    assert_eq!(statuses(&run), [0, 0, 1], "{run}");
    assert_eq!(stub.asked("other.test"), asked);
}

#[test]
fn a_listed_socket_stays_open_when_its_service_restarts() {
    let lab = Lab::new();
    let sockets = [
        "/run/top.sock",
        "/run/app/deep.sock",
        "/home/alice/own.sock",
    ];
    let unlisted = lab.unix("/run/unlisted.sock");
    for socket in sockets {
        lab.unix(socket);
    }
    let script = format!(
        "echo ready; while read round; do
             for socket in {}; do until probe unix $socket >/dev/null; do sleep 0.1; done; done
             probe unix /run/unlisted.sock; probe unix /run/app/neighbour.sock; echo $round
         done",
        sockets.join(" ")
    );
    let flags = sockets
        .map(|socket| format!("--allow-socket {socket} "))
        .concat();
    let mut job = lab.sh(script).fenced(flags).spawn();
    job.expect("ready");
    for round in ["first\n", "second\n"] {
        // The old listeners go on, so only a connection to the new ones shows in these logs.
        for socket in sockets {
            std::fs::remove_file(socket).unwrap();
        }
        std::fs::remove_dir_all("/run/app").unwrap();
        let restarted = sockets.map(|socket| lab.unix(socket));
        let neighbour = lab.unix("/run/app/neighbour.sock");
        eventually("the job reaches the new sockets", || {
            job.send(round);
            job.expect(round);
            restarted.iter().all(|log| !log.seen().is_empty())
        });
        assert_eq!(neighbour.seen().len() + unlisted.seen().len(), 0);
    }
}
