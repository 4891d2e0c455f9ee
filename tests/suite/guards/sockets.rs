//! Sockets and system calls that the connect hook never sees.
//!
//! Where a test sends, it sends to a listed address: only the kind of socket stands in its way.

use std::net::{TcpStream, UdpSocket};

use fence_lab::*;
use libc::{SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM};

use super::{BOTH, attempts};

fn both_families_listed() -> String {
    let rules = [format!("{ALLOWED}"), format!("[{ALLOWED_V6}]")];
    rules
        .map(|to| format!("--allow-address {to}:7000 --allow-address {to}:7000/udp "))
        .concat()
}

#[test]
fn ping_and_raw_sockets_send_nothing() {
    let lab = Lab::new();
    let wire = lab.wire();
    let ways = [
        format!("{ALLOWED}"),
        format!("{ALLOWED_V6}"),
        format!("--raw {ALLOWED}"),
        format!("--raw {ALLOWED_V6}"),
    ];
    let all = attempts(&lab, ways.map(|how| format!("probe ping {how}")));
    all.work_unfenced(Who::Root);
    assert_eq!(wire.take().len(), 4);

    for who in BOTH {
        let receipt = all.are_refused(who, &both_families_listed()).receipt();
        assert_eq!(
            receipt.denial_for("socket", "socket_type").command[..2],
            ["probe", "ping"]
        );
    }
    wire.assert_silent();
}

#[test]
fn mptcp_sctp_and_udp_lite_send_nothing() {
    let lab = Lab::new();
    let ways = [
        ("tcp", libc::IPPROTO_MPTCP),
        ("tcp", libc::IPPROTO_SCTP),
        ("udp", libc::IPPROTO_UDPLITE),
    ];
    let commands = ways.map(|(how, protocol)| {
        format!("probe {how} {ALLOWED}:7000 --one-way --protocol {protocol}")
    });

    // A kernel either lacks the protocol or sends it. Those of `cargo xtask vm` have all three.
    let wire = lab.wire();
    for command in &commands {
        let control = lab.sh(command).run();
        let lacking = control.stdout.contains("EPROTONOSUPPORT");
        assert_eq!(wire.take_count(ALLOWED) == 0, lacking, "{control}");
    }
    let all = attempts(&lab, commands);
    for who in BOTH {
        all.are_refused(who, &both_families_listed());
    }
    wire.assert_silent();
}

#[test]
fn sockets_of_other_families_cannot_be_created() {
    const AF_SMC: i32 = 43;
    let lab = Lab::new();
    let create = |(domain, kind)| format!("probe socket {domain} {kind} 0");
    let packet = [(libc::AF_PACKET, SOCK_RAW), (libc::AF_PACKET, SOCK_DGRAM)];
    attempts(&lab, packet.map(create)).work_unfenced(Who::Root);

    let others = [
        (libc::AF_VSOCK, SOCK_STREAM),
        (libc::AF_XDP, SOCK_RAW),
        (libc::AF_RDS, SOCK_SEQPACKET),
        (libc::AF_TIPC, SOCK_STREAM),
        (AF_SMC, SOCK_STREAM),
    ];
    let all = attempts(&lab, packet.into_iter().chain(others).map(create));
    for who in BOTH {
        let run = all.are_refused(who, "");
        let refusals = run.stdout.matches("refused: EAFNOSUPPORT").count();
        assert_eq!(refusals, all.commands.len(), "{run}");
        // These refusals leave no row, and the receipt says so.
        let receipt = run.receipt();
        assert_eq!(receipt.refusals(), 0);
        assert!(receipt.limit("unrecorded").contains("packet, vsock"));
    }
}

/// A kernel that lacks a family answers EAFNOSUPPORT, as the fence does. But every kernel first
/// answers a type with an unknown flag with EINVAL, which shows whether the call reached it.
#[test]
fn only_four_families_of_sockets_reach_the_kernel() {
    const UNKNOWN_FLAG: i32 = 1 << 30;
    let open = [
        libc::AF_UNIX,
        libc::AF_INET,
        libc::AF_INET6,
        libc::AF_NETLINK,
    ];
    // More than Linux has.
    let families = 0..50;

    let lab = Lab::new();
    let kind = SOCK_DGRAM | UNKNOWN_FLAG;
    let mut script = String::new();
    let mut outside = String::new();
    let mut inside = String::new();
    for family in families {
        script += &format!("echo {family} $(probe socket {family} {kind} 0)\n");
        outside += &format!("{family} refused: EINVAL\n");
        let errno = if open.contains(&family) {
            "EINVAL"
        } else {
            "EAFNOSUPPORT"
        };
        inside += &format!("{family} refused: {errno}\n");
    }
    for who in BOTH {
        let job = lab.sh(&script).by(who);
        job.run().prints_only(&outside);
        job.fenced("").run().prints_only(&inside);
    }
}

#[test]
fn io_uring_is_refused() {
    let lab = Lab::new();
    attempts(&lab, ["probe io-uring"]).work_only_unfenced("");
}

#[test]
fn calls_through_the_32_bit_entry_meet_the_same_filter() {
    let lab = Lab::new();
    // Their numbers there. ARM has no `socketcall`.
    let (getpid, mount, io_uring) = (20, 21, 425);
    let (socket, socketcall, setsockopt, bpf) = if cfg!(target_arch = "aarch64") {
        (281, None, 294, 386)
    } else {
        (359, Some(102), 366, 357)
    };
    let mut cases = vec![
        (format!("{getpid}"), "", ""),
        (format!("{socket} {} {SOCK_DGRAM}", libc::AF_INET), "", ""),
        (
            format!("{socket} {} {SOCK_RAW}", libc::AF_PACKET),
            "",
            "EAFNOSUPPORT",
        ),
        (
            format!("{setsockopt} 99 {} {}", libc::SOL_IP, libc::IP_FREEBIND),
            "EBADF",
            "EPERM",
        ),
        (format!("{bpf} 32767"), "EINVAL", "EPERM"),
        (format!("{mount} 1 1 1"), "EFAULT", "EPERM"),
        (format!("{io_uring}"), "EFAULT", "ENOSYS"),
    ];
    if let Some(socketcall) = socketcall {
        // `socket`, `socketpair`, `setsockopt` and `connect`.
        let inner = [(1, "ENOSYS"), (8, "ENOSYS"), (14, "ENOSYS"), (3, "EFAULT")];
        cases
            .extend(inner.map(|(call, fenced)| (format!("{socketcall} {call}"), "EFAULT", fenced)));
    }
    let line = |(call, ..): &(String, _, _)| format!("echo \"{call}: $(probe call32 {call})\"\n");
    let job = lab.sh(String::from_iter(cases.iter().map(line)));
    let answer = |call: &str, errno: &str| match errno {
        "" => format!("{call}: \n"),
        _ => format!("{call}: refused: {errno}\n"),
    };
    let outside = String::from_iter(cases.iter().map(|(call, errno, _)| answer(call, errno)));
    let inside = String::from_iter(cases.iter().map(|(call, _, errno)| answer(call, errno)));
    job.by(Who::Root).run().prints_only(&outside);
    for who in BOTH {
        job.by(who).fenced("").run().prints_only(&inside);
    }
}

#[test]
fn the_bpf_call_is_refused() {
    let lab = Lab::new();
    let bpf = attempts(&lab, ["probe bpf"]);
    bpf.work_unfenced(Who::Root);
    for who in BOTH {
        bpf.are_refused(who, "");
    }
}

#[test]
fn a_source_route_through_an_unlisted_address_sends_nothing() {
    let lab = Lab::new();
    let routes = [
        format!("{ALLOWED}:7000 --via {OTHER}"),
        format!("[{ALLOWED_V6}]:7000 --via {OTHER_V6}"),
    ];
    let datagrams = attempts(
        &lab,
        routes
            .each_ref()
            .map(|route| format!("probe udp --one-way {route}")),
    );
    let streams = attempts(
        &lab,
        routes
            .each_ref()
            .map(|route| format!("probe tcp --wait 1 {route}")),
    );

    let wire = lab.wire();
    for control in [&datagrams, &streams] {
        control.job.by(Who::Root).run().succeeds();
        let packets = wire.take();
        for hop in [OTHER, OTHER_V6] {
            assert!(packets.iter().any(|packet| packet.to == hop), "{packets:?}");
        }
    }
    for who in BOTH {
        datagrams.are_refused(who, &both_families_listed());
        streams.are_stopped(who, &both_families_listed());
    }
    wire.assert_silent();
}

#[test]
fn an_inherited_network_socket_is_closed() {
    let lab = Lab::new();
    let server = lab.udp((OTHER, 7000));
    let socket = UdpSocket::bind((HOST, 0)).unwrap();
    socket.connect((OTHER, 7000)).unwrap();
    let job = lab
        .sh("echo knock >&7")
        .stdin(socket)
        .under(r#"exec "$@" 7<&0 </dev/null"#);
    job.run().succeeds();
    server.wait_for(1);

    let wire = lab.wire();
    for who in BOTH {
        job.by(who)
            .fenced("")
            .run()
            .fails()
            .says("Bad file descriptor");
    }
    wire.assert_silent();
}

#[test]
fn a_network_socket_on_a_standard_stream_refuses_the_run() {
    let lab = Lab::new();
    let server = lab.tcp((OTHER, 7000));
    let job = lab
        .sh("touch ran; echo knock >&0")
        .stdin(TcpStream::connect((OTHER, 7000)).unwrap());
    job.run().succeeds();
    eventually("the control's bytes arrive", || {
        server.seen() == [b"knock\n"]
    });
    std::fs::remove_file("ran").unwrap();

    for who in BOTH {
        job.by(who).fenced("").run().exits(125).says("socket");
    }
    for stream in [1, 2] {
        job.under(format!(r#"exec "$@" {stream}>&0 </dev/null"#))
            .fenced("")
            .run()
            .exits(125);
    }
    for who in BOTH {
        assert!(!who.account().project().join("ran").exists());
    }
}
