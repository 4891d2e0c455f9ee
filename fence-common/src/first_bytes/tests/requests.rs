//! HTTP/1 requests after the first.

use super::*;

const POST: &str = "POST / HTTP/1.1\r\nHost: a.test\r\n";
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n\r\n";
const UPGRADE: &str = "GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n";
const CONNECT: &str = "CONNECT a.test:22 HTTP/1.1\r\nHost: a.test:22\r\n\r\n";
const OTHER: &str = "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n";
const SWITCHED: &str = "HTTP/1.1 101 Switching Protocols\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\n\r\n";
const FORBIDDEN: &str = "HTTP/1.1 403 Forbidden\r\n\r\n";
const BINARY: &str = "\x01\x02";

/// Sends each request and takes its reply a byte at a time. Returns what `sequel` then gives.
fn after(turns: &[(&str, &str)], sequel: &str) -> (Vec<String>, Step) {
    let mut parser = FirstBytes::zeroed();
    parser.begin(&Target::new(Address::v4(1), 8080, TCP));
    for (request, reply) in turns {
        assert_eq!(parser.read_packet(request.as_bytes(), |_| {}), Step::More);
        for byte in reply.bytes() {
            parser.reply.read(parser.reply.received, 1, |_| byte);
            parser.reply.received += 1;
        }
    }
    let mut names = Vec::new();
    let step = parser.read_packet(sequel.as_bytes(), |name| {
        names.push(String::from_utf8_lossy(name).into())
    });
    (names, step)
}

#[test]
fn the_next_request_is_found_behind_every_kind_of_body() {
    let decoy = "GET / HTTP/1.1\r\nHost: c.test\r\n\r\n";
    let length = decoy.len();
    for rest in [
        "\r\n".to_owned(),
        "Content-Length: 0\r\n\r\n\r\n".to_owned(),
        "Content-Length: 1\r\n\r\nx".to_owned(),
        format!("content-length:\t0{length} \r\nContent-Length: {length}\r\n\r\n{decoy}"),
        format!("Content-Length: 300000\r\n\r\n{}", "x".repeat(300_000)),
        format!("{CHUNKED}{length:X} ;a=\"b;\"\r\n{decoy}\r\n1\r\nx\r\n00\r\nSum: 1\r\n\r\n"),
        format!("{CHUNKED}{}0\r\n\r\n", "1\r\nx\r\n".repeat(60_000)),
        "Content-Lengths: 5\r\nX-Content-Length: 5\r\nTransfer-Encodings: chunked\r\n\r\n".into(),
    ] {
        let stream = format!("{POST}{rest}{OTHER}");
        expect(80, stream, &["a.test", "b.test"], Step::More);
    }
}

#[test]
fn a_body_is_skipped_and_not_read_even_beyond_4_gib() {
    let mut parser = FirstBytes::zeroed();
    parser.begin(&Target::new(Address::v4(1), 80, TCP));
    let head = format!("{POST}Content-Length: {}\r\n\r\n", 2 * u64::from(u32::MAX));
    parser.read_packet(head.as_bytes(), |_| {});
    assert_eq!(parser.skip(u32::MAX), u32::MAX);
    assert_eq!(parser.skip(u32::MAX), u32::MAX - 1);
}

#[test]
fn a_later_request_is_held_to_the_same_rules_as_the_first() {
    let later = |request: &str| format!("{POST}\r\n{request}");
    let absolute = later("GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n");
    expect(80, absolute, &["a.test", "b.test", "a.test"], Step::More);
    expect(80, later("GET / HTTP/1.0\r\n\r\n"), &["a.test"], MISSING);
    expect(80, later("SSH-2.0-OpenSSH\r\n"), &["a.test"], UNKNOWN);
    expect(80, later(BINARY), &["a.test"], UNKNOWN);
    expect(8080, later(BINARY), &["a.test"], Step::Pass);
    let many = OTHER.repeat(10_000);
    expect(80, many, &["b.test"; 10_000], Step::More);
}

#[test]
fn framing_that_servers_read_differently_is_refused() {
    for rest in [
        "Content-Length: 1\r\nContent-Length: 2\r\n".to_owned(),
        "Content-Length: 1, 1\r\n".to_owned(),
        "Content-Length: 1 1\r\n".to_owned(),
        "Content-Length: +1\r\n".to_owned(),
        "Content-Length:\r\n".to_owned(),
        "Content-Length: 18446744073709551617\r\n".to_owned(),
        format!("Content-Length: 1\r\n{CHUNKED}"),
        "Transfer-Encoding: chunked\r\nContent-Length: 0\r\n".to_owned(),
        format!("Transfer-Encoding: chunked\r\n{CHUNKED}"),
        "Transfer-Encoding: gzip, chunked\r\n".to_owned(),
        "Transfer-Encoding: xchunked\r\n".to_owned(),
        format!("{CHUNKED}\r\n"),
        format!("{CHUNKED}0x1\r\n"),
        format!("{CHUNKED}1\nx"),
        format!("{CHUNKED}1;a\nx"),
        format!("{CHUNKED}1;a=\"\r\nx"),
        format!("{CHUNKED}1\r\nxy\r\n"),
        format!("{CHUNKED}1\r\nx\n"),
        format!("{CHUNKED}10000000000000001\r\n"),
        format!("{CHUNKED}0\r\nContent-Length: 5\r\n"),
        format!("{CHUNKED}0\r\n{OTHER}"),
    ] {
        expect(8080, format!("{POST}{rest}"), &["a.test"], UNKNOWN);
    }
    expect(8080, format!("POST / HTTP/1.0\r\n{CHUNKED}"), &[], UNKNOWN);
}

#[test]
fn another_protocol_follows_only_a_grant_of_what_was_asked() {
    for earlier in [&[][..], &[(OTHER, OK)]] {
        for (request, reply, end) in [
            (UPGRADE, SWITCHED, Step::Pass),
            (UPGRADE, OK, UNKNOWN),
            (UPGRADE, "", UNKNOWN),
            (CONNECT, OK, Step::Pass),
            (CONNECT, FORBIDDEN, UNKNOWN),
            (CONNECT, "", UNKNOWN),
        ] {
            let turns = [earlier, &[(request, reply)]].concat();
            assert_eq!(after(&turns, BINARY).1, end, "{turns:?}");
        }
    }
}

#[test]
fn a_request_goes_unchecked_only_after_an_upgrade_that_cannot_be_forged() {
    assert_eq!(after(&[(UPGRADE, SWITCHED)], OTHER), (vec![], Step::Pass));
    let to_http2 = format!("{POST}Upgrade: h2c\r\nHTTP2-Settings: AA\r\n\r\n");
    let with_forgery = format!("{OK}{SWITCHED}");
    for turns in [
        &[(UPGRADE, OK)][..],
        &[(UPGRADE, &with_forgery)],
        &[(OTHER, SWITCHED)],
        &[(OTHER, OK), (UPGRADE, SWITCHED)],
        &[(CONNECT, OK)],
        &[(&to_http2, SWITCHED)],
    ] {
        let checked = (vec!["b.test".to_owned()], Step::More);
        assert_eq!(after(turns, OTHER), checked, "{turns:?}");
    }
}

#[test]
fn a_preface_with_a_body_hides_no_request_behind_it() {
    let stream = format!("PRI * HTTP/2.0\r\nContent-Length: 6\r\n\r\nSM\r\n\r\n{OTHER}");
    expect(8080, stream, &["b.test"], Step::More);
}
