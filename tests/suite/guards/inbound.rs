//! Callers from the network: on a `listen` port, and on a socket that was passed in.

use fence_lab::*;

use super::BOTH;

fn call(lab: &Lab, how: &str, port: u16) -> Output {
    lab.probe(format!("{how} {HOST}:{port}"))
        .on_far_side()
        .run()
}

#[test]
fn a_listen_port_takes_callers_and_no_other_port_or_protocol_does() {
    let lab = Lab::new();
    let servers = [
        "[::]:8080",
        "[::]:8081",
        "[::]:5353 --udp",
        "[::]:8080 --udp",
    ];
    let script = servers.map(|at| format!("probe serve {at} & ")).concat() + "read end";
    for who in BOTH {
        let mut job = lab
            .sh(&script)
            .by(who)
            .fenced("--listen 8080 --listen 5353/udp")
            .spawn();
        for _ in &servers {
            job.expect("listening");
        }
        for (how, port) in [("tcp", 8080), ("udp", 5353)] {
            call(&lab, how, port).prints_only("knock\n");
            let over_ipv6 = lab.probe(format!("{how} [{HOST_V6}]:{port}"));
            over_ipv6.on_far_side().run().prints_only("knock\n");
        }
        call(&lab, "tcp --wait 1", 8081).fails();
        call(&lab, "udp --wait 1", 8080).fails();
        let receipt = job.wait().receipt();
        assert!(receipt.limit("listen").contains("8080, 5353/udp"));
        assert_eq!(receipt.denial_for("inbound", "inbound").port, Some(8081));
    }
}

#[test]
fn a_caller_does_not_become_a_host_that_the_job_may_reach() {
    let lab = Lab::new();
    // The far side calls from the address that it is then sought at.
    let servers = (lab.tcp((GATEWAY, 7000)), lab.udp((GATEWAY, 7000)));
    let script = format!(
        "probe serve 0.0.0.0:8080 & probe serve 0.0.0.0:8080 --udp & read go
         probe tcp {GATEWAY}:7000; probe udp {GATEWAY}:7000"
    );
    let mut job = lab.sh(script).fenced("--listen 8080,8080/udp").spawn();
    for _ in 0..2 {
        job.expect("listening");
    }
    for how in ["tcp", "udp"] {
        call(&lab, how, 8080).prints_only("knock\n");
    }
    let run = job.wait();
    assert_eq!(run.stdout.matches("refused: EPERM").count(), 2, "{run}");
    assert_eq!((servers.0.seen().len(), servers.1.seen().len()), (0, 0));
}

#[test]
fn only_root_itself_grants_a_listen_port_below_1024() {
    let lab = Lab::new();
    let serve = |port: u16| lab.probe(format!("serve 0.0.0.0:{port}")).in_directory("/");
    let mut job = serve(80)
        .by(Who::Root)
        .fenced("--user bob --listen 80")
        .spawn();
    job.expect("listening");
    call(&lab, "tcp", 80).prints_only("knock\n");

    for (who, flags) in [
        (Who::Root, "--user bob --listen 80"),
        (Who::User, "--listen 81"),
        (Who::Sudo, "--listen 81"),
    ] {
        serve(81)
            .by(who)
            .fenced(flags)
            .run()
            .prints("refused: EACCES");
    }
}

/// Starts `job` as socket activation does, on its first caller, whom it must answer.
fn activate(lab: &Lab, job: &Job, how: &str) -> Running {
    let flag = if how == "udp" { "--udp" } else { "" };
    let mut job = job
        .under(format!(r#"exec probe activate {HOST}:8080 {flag} -- "$@""#))
        .spawn();
    job.expect("bound\n");
    call(lab, &format!("{how} --wait 120"), 8080).prints_only("knock\n");
    job
}

#[test]
fn a_passed_socket_answers_its_callers_and_reaches_nothing_else() {
    let lab = Lab::new();
    // The unfenced job has a server of its own, since its last ACK can come long after it has exited.
    let [unfenced, job] = [spare(40), OTHER].map(|address| {
        lab.tcp((address, 7000));
        lab.udp((address, 7000));
        lab.probe(format!("passed {address}:7000"))
    });
    for (how, outside, inside) in [
        (
            "tcp",
            // The newest kernels let no listener connect.
            "accepted: got out\n",
            "accepted: PermissionDenied\n",
        ),
        (
            "udp",
            "send: got out\nconnect: got out\n",
            "send: PermissionDenied\nconnect: PermissionDenied\n",
        ),
    ] {
        activate(&lab, &unfenced, how).wait().prints(outside);
        let wire = lab.wire();
        for who in BOTH {
            let run = activate(&lab, &job.by(who).fenced(""), how)
                .wait()
                .prints(inside);
            let receipt = run.receipt();
            assert!(
                receipt
                    .limit("passed_sockets")
                    .contains(&format!("{HOST}:8080/{how}"))
            );
            assert_eq!(receipt.denial(OTHER).reason, "passed_socket");
        }
        assert_eq!(wire.take_count(OTHER), 0);
    }
}
