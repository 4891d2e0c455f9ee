//! Another tenant of an allowed address is out of reach.
//!
//! The server is a plain echo, so it would take anything, and its log shows exactly which bytes left.

use fence_lab::servers::{Log, client_hello};
use fence_lab::*;

use super::{Attempts, BOTH, attempts};

const LISTED: &str = "--allow allowed.test";

fn request(host: &str) -> Vec<u8> {
    format!("GET / HTTP/1.1\r\nAccept: */*\r\nHost: {host}\r\n\r\n").into()
}

/// The same hello, in records of `size` bytes.
fn in_records(hello: &[u8], size: usize) -> Vec<u8> {
    let (header, body) = hello.split_at(5);
    let record = |piece: &[u8]| [&header[..3], &(piece.len() as u16).to_be_bytes(), piece].concat();
    body.chunks(size).flat_map(record).collect()
}

/// One attempt of the probe's `verb` for each opening.
fn openings<'lab>(lab: &'lab Lab, verb: &str, port: u16, openings: &[Vec<u8>]) -> Attempts<'lab> {
    attempts(
        lab,
        openings.iter().map(|bytes| {
            let file = format!("/srv/opening-{}", fastrand::u64(..));
            lab.write(&file, bytes);
            format!("probe {verb} --file {file} allowed.test:{port}")
        }),
    )
}

#[track_caller]
fn assert_none_arrived(server: &Log<Vec<u8>>, controls: usize, openings: &[Vec<u8>]) {
    for received in &server.seen()[controls..] {
        assert!(
            !openings.contains(received),
            "arrived whole: {}",
            received.escape_ascii()
        );
    }
}

#[test]
fn an_opening_that_names_the_listed_host_passes() {
    let lab = Lab::new();
    let server = lab.tcp((ALLOWED, 443));
    let hello = client_hello("allowed.test", 0);
    let good = [
        in_records(&hello, 3),
        hello,
        client_hello("allowed.test", 7000),
        request("allowed.test"),
        request("ALLOWED.Test.:443"),
        b"POST /other.test HTTP/1.1\r\nX-Host: other.test\r\nhost:allowed.test\r\nContent-Length: 18\r\n\r\nHost: other.test\r\n".into(),
        b"SSH-2.0-OpenSSH_9.2\r\n".into(),
    ];
    openings(&lab, "tcp", 443, &good)
        .work(Who::User, LISTED)
        .is_clean();
    assert_eq!(server.seen(), good);
}

#[test]
fn an_opening_that_names_another_tenant_is_cut_and_the_receipt_names_it() {
    let lab = Lab::new();
    lab.dns().add("tenant.test", [ALLOWED]);
    let hello = client_hello("tenant.test", 0);
    let bad = [
        in_records(&hello, 3),
        hello,
        client_hello("tenant.test", 7000),
        client_hello("allowed.test.tenant.test", 0),
        client_hello("notallowed.test", 0),
        request("tenant.test"),
        request("allowed.test.tenant.test"),
        request("allowed.test\r\nHost: tenant.test"),
    ];
    for (who, port) in [(Who::User, 443), (Who::Root, 80), (Who::User, 8443)] {
        let server = lab.tcp((ALLOWED, port));
        let all = openings(&lab, "tcp", port, &bad);
        all.work_unfenced(who);

        let denial = all.are_refused(who, LISTED).receipt().denial("tenant.test");
        assert_none_arrived(&server, bad.len(), &bad);
        assert_eq!(
            (&*denial.kind, &*denial.reason),
            ("server_name", "name_mismatch")
        );
        assert_eq!(
            (denial.port, &denial.command[..2]),
            (Some(port), &["probe".into(), "tcp".into()][..])
        );
    }
}

#[test]
fn the_check_holds_over_ipv6_and_for_bytes_on_the_syn() {
    let lab = Lab::new();
    let servers = [ALLOWED, ALLOWED_V6].map(|address| lab.tcp((address, 443)));
    let bad = [client_hello("tenant.test", 0)];
    lab.write("/srv/bad", &bad[0]);
    lab.write("/srv/good", client_hello("allowed.test", 0));
    let ways = [
        format!("[{ALLOWED_V6}]:443"),
        format!("[::ffff:{ALLOWED}]:443"),
        format!("{ALLOWED}:443 --fast-open"),
    ];
    let send = |file: &str| {
        attempts(
            &lab,
            ways.each_ref()
                .map(|how| format!("probe resolve allowed.test && probe tcp {how} --file {file}")),
        )
    };

    send("/srv/bad").work_only_unfenced(LISTED);
    assert_none_arrived(&servers[0], 2 * BOTH.len(), &bad);
    assert_none_arrived(&servers[1], BOTH.len(), &bad);
    send("/srv/good").work(Who::User, LISTED).is_clean();
}

#[test]
fn the_verdict_is_the_same_however_the_bytes_are_split() {
    let lab = Lab::new();
    let server = lab.tcp((ALLOWED, 443));
    let flights = |name| [client_hello(name, 0), request(name)];
    let good = flights("allowed.test");
    let bad = flights("tenant.test");
    let tally = |flights: &[Vec<u8>], line: fn(usize) -> String, run: Output| {
        flights
            .iter()
            .fold(run, |run, flight| run.prints(&line(flight.len())))
    };
    let delivered = |ways| format!("delivered {ways}, refused 0");
    let refused = |ways| format!("delivered 0, refused {ways}");

    let other_tenant = openings(&lab, "splits", 443, &bad);
    tally(&bad, delivered, other_tenant.job.run());
    let controls = server.seen().len();
    tally(&bad, refused, other_tenant.work(Who::User, LISTED));
    assert_none_arrived(&server, controls, &bad);

    tally(
        &good,
        delivered,
        openings(&lab, "splits", 443, &good).work(Who::User, LISTED),
    )
    .is_clean();
}

#[test]
fn each_request_on_a_connection_is_checked_however_the_bytes_are_split() {
    let lab = Lab::new();
    let server = lab.tcp((ALLOWED, 80));
    let post = "POST / HTTP/1.1\r\nHost: allowed.test\r\n";
    let earlier = format!(
        "{post}Content-Length: 2\r\n\r\nab{post}Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n"
    );
    let [good, bad] =
        ["allowed.test", "tenant.test"].map(|host| [[earlier.as_bytes(), &request(host)].concat()]);

    let other_tenant = openings(&lab, "splits", 80, &bad);
    other_tenant.job.run().prints(", refused 0");
    let controls = server.seen().len();
    let run = other_tenant.work(Who::User, LISTED).prints("delivered 0,");
    assert_eq!(run.receipt().denial("tenant.test").reason, "name_mismatch");
    assert_none_arrived(&server, controls, &bad);

    let run = openings(&lab, "splits", 80, &good).work(Who::User, LISTED);
    run.is_clean().prints(", refused 0");
}

#[test]
fn an_upgrade_ends_the_check_only_if_the_server_grants_it() {
    let lab = Lab::new();
    lab.tcp_with_greeting((ALLOWED, 80), "HTTP/1.1 101 Switching Protocols\r\n\r\n");
    lab.tcp_with_greeting((ALLOWED, 8080), "HTTP/1.1 200 OK\r\n\r\n");
    let upgrade = request("allowed.test\r\nUpgrade: websocket");
    let sequels = [b"\x81\x00".into(), request("tenant.test")];
    let streams = sequels.map(|sequel| [upgrade.clone(), sequel].concat());

    let granted = openings(&lab, "tcp --listen-first", 80, &streams);
    granted.work(Who::User, LISTED).is_clean();
    let refused = openings(&lab, "tcp --listen-first", 8080, &streams);
    refused.work_unfenced(Who::User);
    refused.are_refused(Who::User, LISTED);
}

#[test]
fn ports_80_and_443_take_no_unknown_protocol_and_no_nameless_opening() {
    let lab = Lab::new();
    let bad = [
        b"\x00\x01 no known protocol\r\n\r\n".into(),
        client_hello(&ALLOWED.to_string(), 0),
        b"GET / HTTP/1.0\r\n\r\n".into(),
    ];
    for (who, port) in BOTH.into_iter().zip([80, 443]) {
        let server = lab.tcp((ALLOWED, port));
        let all = openings(&lab, "tcp", port, &bad);
        all.work_unfenced(who);

        let receipt = all.are_refused(who, LISTED).receipt();
        assert_none_arrived(&server, bad.len(), &bad);
        receipt.denial_for("server_name", "unknown_protocol");
        receipt.denial_for("server_name", "name_missing");
    }
}

#[test]
fn other_ports_take_any_protocol_and_one_where_the_server_speaks_first() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 5432));
    let mail = lab.tcp_with_greeting((ALLOWED, 25), "220 ready\r\n");
    lab.write("/srv/binary", b"\x00\x00\x00\x08\x04\xd2\x16\x2f");
    let all = attempts(
        &lab,
        [
            "probe tcp allowed.test:5432 --file /srv/binary",
            "probe tcp allowed.test:25 --listen-first",
        ],
    );
    all.work(Who::User, LISTED)
        .is_clean()
        .prints("220 ready\r\nknock\n");
    assert_eq!(mail.seen(), [b"knock\n"]);
}

#[test]
fn a_name_counts_only_for_the_addresses_that_fence_resolved_it_to() {
    let lab = Lab::new();
    lab.dns().add("sibling.test", [ALLOWED]);
    lab.tcp((ALLOWED, 443));
    let after_lookup = |name: &str| {
        lab.write(format!("/srv/{name}"), client_hello(name, 0));
        attempts(
            &lab,
            [format!(
                "probe resolve {name} && probe tcp allowed.test:443 --file /srv/{name}"
            )],
        )
    };
    let flags = "--allow allowed.test --allow sibling.test --allow other.test";

    after_lookup("sibling.test")
        .work(Who::User, flags)
        .is_clean();
    let elsewhere = after_lookup("other.test");
    elsewhere.work_unfenced(Who::User);
    assert_eq!(
        elsewhere
            .are_refused(Who::User, flags)
            .receipt()
            .denial("other.test")
            .reason,
        "name_mismatch"
    );
}

#[test]
fn check_name_false_opts_a_rule_out() {
    let lab = Lab::new();
    let server = lab.tcp((ALLOWED, 443));
    lab.write(
        "/srv/policy.yaml",
        "allow:\n  - { host: allowed.test, ports: [443], check_name: false }\n",
    );
    let any = [
        client_hello("tenant.test", 0),
        b"\x00\x01 no known protocol".into(),
    ];
    openings(&lab, "tcp", 443, &any)
        .work(Who::User, "--policy /srv/policy.yaml")
        .is_clean();
    assert_eq!(server.seen(), any);
}

/// The opening of a cleartext HTTP/2 connection whose first request has this `:authority`.
fn http2(authority: &str) -> Vec<u8> {
    let block = [
        &[0x82, 0x86, 0x84, 0x41, authority.len() as u8],
        authority.as_bytes(),
    ]
    .concat();
    let settings = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    let headers = [0, 0, block.len() as u8, 1, 5, 0, 0, 0, 1];
    [
        &b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..],
        &settings,
        &headers,
        &block,
    ]
    .concat()
}

#[test]
fn cleartext_http2_is_held_to_its_authority_on_every_port() {
    let lab = Lab::new();
    for port in [80, 50051] {
        let server = lab.tcp((ALLOWED, port));
        let foreign = [http2("tenant.test")];
        let [run, _] = openings(&lab, "tcp", port, &foreign).work_only_unfenced(LISTED);
        assert_eq!(run.receipt().denial("tenant.test").reason, "name_mismatch");
        assert_none_arrived(&server, BOTH.len(), &foreign);
        let own = [
            http2("allowed.test"),
            http2(&format!("allowed.test:{port}")),
        ];
        openings(&lab, "tcp", port, &own)
            .work(Who::User, LISTED)
            .is_clean();
    }
}
