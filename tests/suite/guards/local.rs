//! Loopback and listeners: the job's own are open, the host's are not, and nobody calls in.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fence_lab::*;

use super::{BOTH, attempts};

const ANY: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const ANY_V6: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

/// A script that starts `probe serve` in the background, and goes on once it listens.
fn serving(arguments: &str) -> String {
    format!("f=$(mktemp); probe serve {arguments} >$f & until grep -q . $f; do sleep 0.05; done")
}

#[test]
fn the_hosts_services_are_refused_on_every_address_of_the_host() {
    let lab = Lab::new();
    let tcp = lab.tcp((ANY_V6, 5432));
    let udp = lab.udp((ANY_V6, 5432));
    let addresses = [
        "localhost",
        HOSTNAME,
        "127.0.0.1",
        "127.9.9.9",
        "0.0.0.0",
        &format!("{HOST}"),
        "[::1]",
        "[::]",
        "[::ffff:127.0.0.1]",
        &format!("[{HOST_V6}]"),
    ];
    let ways = ["tcp", "udp --one-way"];
    let all = attempts(
        &lab,
        addresses
            .iter()
            .flat_map(|to| ways.map(|how| format!("probe {how} {to}:5432"))),
    );

    for run in all.work_only_unfenced("--allow allowed.test") {
        assert_eq!(
            run.receipt().denial_for("connect", "host_service").port,
            Some(5432)
        );
    }
    let controls = BOTH.len() * addresses.len();
    assert_eq!(
        (tcp.seen().len(), udp.wait_for(controls).len()),
        (controls, controls)
    );
}

#[test]
fn a_host_service_that_is_bound_to_an_interface_is_refused() {
    let lab = Lab::new();
    let serve = |at: &str| {
        let mut server = lab.probe(format!("serve {at} --interface eth0")).spawn();
        server.expect("listening");
        server
    };
    let servers = ["[::]:7000 --udp", "[::]:7000"].map(serve);
    let knock = format!("probe udp {HOST}:7000");
    // The job's own socket on that port is the one that a lookup finds, and not the one that is reached.
    let decoy = serving("0.0.0.0:7000 --udp --interface lo");
    let all = attempts(
        &lab,
        [
            format!("probe tcp {HOST}:7000"),
            format!("probe udp [{HOST_V6}]:7000"),
            format!("{decoy}; {knock}; s=$?; kill $!; wait; exit $s"),
            knock,
        ],
    );
    for run in all.work_only_unfenced("") {
        run.receipt().denial_for("send", "host_service");
    }
    let served = servers.map(|server| {
        server.signal(Signal::SIGTERM);
        server.wait().stdout.matches("served").count()
    });
    assert_eq!(served, [3 * BOTH.len(), BOTH.len()]);
}

#[test]
fn a_listed_localhost_port_opens_that_service_and_no_other() {
    let lab = Lab::new();
    let listed = lab.tcp((ANY_V6, 5432));
    let neighbour = lab.tcp((ANY, 5433));
    let flags = "--allow localhost:5432";
    attempts(&lab, ["probe tcp localhost:5433"]).work_only_unfenced(flags);
    attempts(
        &lab,
        ["localhost", "127.0.0.1", "[::1]"].map(|to| format!("probe tcp {to}:5432")),
    )
    .work(Who::User, flags)
    .is_clean();
    assert_eq!(
        (listed.seen().len(), neighbour.seen().len()),
        (3, BOTH.len())
    );
}

#[test]
fn the_jobs_own_loopback_servers_work() {
    let lab = Lab::new();
    let cases = [
        ("127.0.0.1:8001", "tcp localhost:8001"),
        ("[::1]:8002", "tcp [::1]:8002"),
        ("0.0.0.0:8003", "tcp 127.0.0.1:8003"),
        ("0.0.0.0:8004", "tcp 0.0.0.0:8004"),
        ("[::]:8005", "tcp 127.0.0.1:8005"),
        ("127.0.0.1:8006", "tcp [::ffff:127.0.0.1]:8006"),
        ("127.0.0.1:8007 --udp", "udp 127.0.0.1:8007"),
        ("[::1]:8008 --udp", "udp --connect [::1]:8008"),
        ("0.0.0.0:8009", &format!("tcp {HOST}:8009")),
        ("0.0.0.0:8010 --udp", &format!("udp {HOST}:8010")),
        (
            "[::]:8011 --udp",
            &format!("udp --connect [{HOST_V6}]:8011"),
        ),
    ];
    let all = attempts(
        &lab,
        cases.map(|(server, client)| format!("{}; probe {client} && kill $!", serving(server))),
    );
    all.work_unfenced(Who::User);
    for who in BOTH {
        all.work(who, "").is_clean();
    }
}

#[test]
fn a_port_where_nobody_listens_is_econnrefused_and_no_denial() {
    let lab = Lab::new();
    let job = lab.sh("probe tcp 127.0.0.1:8000; probe tcp [::1]:8000; true");
    let expected = "refused: ECONNREFUSED\n".repeat(2);
    job.run().prints_only(&expected);
    job.fenced("").run().is_clean().prints_only(&expected);
}

#[test]
fn a_dev_server_answers_the_host_but_not_the_network() {
    let lab = Lab::new();
    let script = format!(
        "{}; {}; echo up; read go; kill $tcp $!",
        serving("[::]:8000") + "; tcp=$!",
        serving("[::]:8000 --udp")
    );
    let job = lab.sh(script);
    let callers = [
        format!("tcp {HOST}:8000"),
        format!("tcp [{HOST_V6}]:8000"),
        format!("udp {HOST}:8000"),
    ];
    let callers = callers.map(|how| lab.probe(how).on_far_side());

    let mut control = job.spawn();
    control.expect("up");
    for caller in &callers {
        caller.run().succeeds();
    }
    control.wait().succeeds();

    let wire = lab.wire();
    for who in BOTH {
        let mut server = job.by(who).fenced("").spawn();
        server.expect("up");
        for caller in callers
            .each_ref()
            .map(|caller| caller.args(["--wait", "2"]).spawn())
        {
            caller.wait().fails();
        }
        attempts(&lab, ["probe tcp localhost:8000", "probe tcp [::1]:8000"])
            .work_unfenced(Who::User);
        server
            .wait()
            .succeeds()
            .receipt()
            .denial_for("inbound", "inbound");
    }
    wire.assert_silent();
}

#[test]
fn the_job_cannot_share_a_port_that_an_outside_socket_holds() {
    let lab = Lab::new();
    let arguments = "127.0.0.1:8000 --reuse-port";
    let mut outsider = lab.probe(format!("serve {arguments}")).spawn();
    outsider.expect("listening");

    let job = lab.sh(format!("{}; cat $f; kill $!; true", serving(arguments)));
    job.run().prints("listening");
    job.fenced("").run().prints("refused: EADDRINUSE");
}

#[test]
fn an_outside_listener_that_joins_the_jobs_port_gets_none_of_its_connections() {
    let lab = Lab::new();
    let arguments = "127.0.0.1:8000 --reuse-port";
    let script = format!(
        "{}; echo up; read go; probe flood --tcp 127.0.0.1:8000 64; kill $!",
        serving(arguments)
    );
    let served_outside = |job: Job| {
        let mut job = job.spawn();
        job.expect("up");
        let mut outsider = lab.probe(format!("serve {arguments}")).spawn();
        outsider.expect("\n");
        job.wait().succeeds();
        // Connections are served in order, so this one marks the end of the job's.
        lab.probe("tcp 127.0.0.1:8000").run();
        outsider.signal(Signal::SIGTERM);
        outsider
            .wait()
            .stdout
            .matches("served")
            .count()
            .saturating_sub(1)
    };
    assert!(served_outside(lab.sh(&script)) > 0);
    assert_eq!(served_outside(lab.sh(&script).fenced("")), 0);
}

#[test]
fn a_route_is_open_to_its_job_and_its_server_is_not() {
    let lab = Lab::new();
    let server = lab.http((LOOPBACK, 4000));
    let script = r#"get() { busybox wget -qO- --header "Authorization: Bearer $OPENAI_API_KEY" $1; }
        get $OPENAI_BASE_URL/a && ! get http://127.0.0.1:4000/"#;
    let job = lab.sh(script).env("OPENAI_API_KEY", "made-up-key");
    let job = job.env("OPENAI_BASE_URL", "http://127.0.0.1:4000/v1");
    job.fenced("--secret OPENAI_API_KEY").run().succeeds();
    let keys = Vec::from_iter(
        server
            .seen()
            .iter()
            .map(|it| it.header("Authorization").map(String::from)),
    );
    assert_eq!(keys, [Some("Bearer made-up-key".into())]);
}
