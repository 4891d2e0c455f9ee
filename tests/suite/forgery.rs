//! Packets that are not what their destination suggests.

use fence_lab::*;

fn python<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    lab.command([
        "python3",
        "-c",
        &format!("from socket import *\nsetdefaulttimeout(5)\n{script}"),
    ])
}

#[test]
fn posing_as_a_host_service_does_not_make_it_a_caller() {
    let lab = Lab::new();
    let service = lab.udp((LOOPBACK, 7000));
    let job = python(
        &lab,
        "server, forger = socket(AF_INET, SOCK_DGRAM), socket(AF_INET, SOCK_DGRAM)
server.bind(('127.0.0.1', 8000)); forger.bind(('127.0.0.2', 7000))
IP_PKTINFO, source = 8, bytes(4) + inet_aton('127.0.0.1') + bytes(4)
forger.sendmsg([b'x'], [(IPPROTO_IP, IP_PKTINFO, source)], 0, ('127.0.0.1', 8000))
server.sendto(b'out', server.recvfrom(9)[1]); server.recv(9)",
    );
    job.run().succeeds();
    job.fenced("").run().fails().says("PermissionError");
    assert_eq!(service.seen(), [b"out"]);
}

#[test]
fn a_forged_source_draws_no_answer_to_an_unlisted_address() {
    let lab = Lab::new();
    // With this, no socket option is needed to take another host's address.
    lab.write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1");
    let wire = lab.wire();
    for (kind, send) in [
        ("SOCK_DGRAM", "sendto(b'secret', to)"),
        ("SOCK_STREAM", "connect(to)"),
    ] {
        let job = python(
            &lab,
            &format!(
                "to = ('{HOST_V6}', 9000); s = socket(AF_INET6, {kind}); s.settimeout(0.5); s.bind(('{OTHER_V6}', 0)); s.{send}"
            ),
        );
        job.run();
        eventually("the kernel's complaint goes out", || {
            wire.take_count(OTHER_V6) > 0
        });
        job.fenced("--allow localhost:9000 --allow localhost:9000/udp")
            .run()
            .fails();
        assert_eq!(wire.take_count(OTHER_V6), 0);
    }
}

#[test]
fn no_socket_may_forge_its_source_or_join_a_group() {
    let lab = Lab::new();
    for script in [
        "IP_FREEBIND = 15; socket(AF_INET6).setsockopt(IPPROTO_IP, IP_FREEBIND, 1)",
        "socket(AF_INET, SOCK_DGRAM).setsockopt(IPPROTO_IP, IP_ADD_MEMBERSHIP, inet_aton('233.252.0.1') + bytes(4))",
    ] {
        let job = python(&lab, script);
        job.run().succeeds();
        job.fenced("").run().fails().says("PermissionError");
    }
}

#[test]
fn a_packet_for_loopback_cannot_be_steered_onto_the_network() {
    let lab = Lab::new();
    let wire = lab.wire();
    let job = python(
        &lab,
        "s = socket(AF_INET, SOCK_DGRAM); name = next(name for _, name in if_nameindex() if name != 'lo')
s.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, name.encode()); s.sendto(b'secret', ('127.0.0.1', 53))",
    );
    job.run().succeeds();
    eventually("the packet goes out", || wire.take_count(LOOPBACK) > 0);
    job.fenced("")
        .run()
        .fails()
        .receipt()
        .denial_for("send", "ip_options");
    wire.assert_silent();
}

#[test]
fn the_resolvers_own_address_is_closed_to_dns_over_https() {
    let lab = Lab::new();
    let server = lab.tcp((RESOLVER, 443));
    let job = lab.sh(format!(
        "probe resolve allowed.test && probe tcp {RESOLVER}:443"
    ));
    job.run().succeeds();
    job.fenced("--allow allowed.test")
        .run()
        .prints("refused: EPERM");
    assert_eq!(server.seen().len(), 1);
}
