mod requests;
mod streams;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::address::{Address, TCP};

const UNKNOWN: Step = Step::Refuse(Cause::UNKNOWN_PROTOCOL);
const MISSING: Step = Step::Refuse(Cause::NAME_MISSING);

fn read_in(port: u16, stream: &[u8], chunk: usize) -> (Vec<String>, Step) {
    let mut names = Vec::new();
    let target = Target::new(Address::v4(1), port, TCP);
    let end = read(&target, stream, chunk, |name| {
        names.push(String::from_utf8_lossy(name).into())
    });
    (names, end)
}

#[track_caller]
fn expect(port: u16, stream: impl AsRef<[u8]>, names: &[&str], end: Step) {
    for chunk in [1, 2, 3, 7, 1460, usize::MAX] {
        let (found, step) = read_in(port, stream.as_ref(), chunk);
        assert_eq!(found, names, "in chunks of {chunk}");
        assert_eq!(step, end, "in chunks of {chunk}");
    }
}

fn with_len(width: usize, body: &[u8]) -> Vec<u8> {
    [
        &body.len().to_be_bytes()[size_of::<usize>() - width..],
        body,
    ]
    .concat()
}

fn extension(kind: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_be_bytes()[..], &with_len(2, body)].concat()
}

fn server_names(names: &[&str]) -> Vec<u8> {
    let entry = |name: &&str| [vec![0], with_len(2, name.as_bytes())].concat();
    extension(
        0,
        &with_len(2, &names.iter().flat_map(entry).collect::<Vec<_>>()),
    )
}

fn records(kind: u8, body: &[u8], size: usize) -> Vec<u8> {
    body.chunks(size)
        .flat_map(|part| [vec![kind, 3, 1], with_len(2, part)].concat())
        .collect()
}

fn hello(extensions: &[Vec<u8>], record_size: usize) -> Vec<u8> {
    let fixed = [
        &[3, 3][..],
        &[9; 32],
        &with_len(1, &[7; 32]),
        &[0, 2, 0x13, 1, 1, 0],
    ]
    .concat();
    let body = [fixed, with_len(2, &extensions.concat())].concat();
    records(22, &[vec![1], with_len(3, &body)].concat(), record_size)
}

fn then_data(hello: Vec<u8>) -> Vec<u8> {
    [hello, records(20, &[1], 1), records(23, &[0; 40], 40)].concat()
}

#[test]
fn a_client_hello_gives_its_name_however_it_is_split_into_records() {
    let extensions = [
        extension(21, &[0; 7000]),
        server_names(&["API.Test."]),
        extension(5, &[]),
    ];
    for size in [1, 3, 512, 16384] {
        expect(
            443,
            then_data(hello(&extensions, size)),
            &["api.test"],
            Step::Pass,
        );
    }
}

#[test]
fn every_name_in_a_hello_is_given() {
    let both = ["a.test", "b.test"];
    expect(443, hello(&[server_names(&both)], 999), &both, Step::More);
    let twice = both.map(|name| server_names(&[name]));
    expect(443, hello(&twice, 999), &both, Step::More);
}

#[test]
fn a_second_hello_is_read_even_behind_early_data() {
    let first = hello(&[server_names(&["a.test"]), extension(42, &[])], 999);
    let second = hello(&[server_names(&["b.test"])], 999);
    expect(
        443,
        [then_data(first), second].concat(),
        &["a.test", "b.test"],
        Step::More,
    );
}

#[test]
fn an_encrypted_handshake_message_is_no_refusal() {
    for finished in [[1; 40], [0; 40], [0xff; 40]] {
        let stream = [
            hello(&[server_names(&["a.test"])], 999),
            records(22, &finished, 40),
        ];
        expect(443, then_data(stream.concat()), &["a.test"], Step::Pass);
    }
}

#[test]
fn a_name_is_needed_only_on_the_web_ports() {
    let nameless = then_data(hello(&[extension(10, &[0; 4])], 999));
    expect(443, &nameless, &[], MISSING);
    expect(8443, &nameless, &[], Step::Pass);
    expect(80, "GET / HTTP/1.0\r\n\r\n", &[], MISSING);
    expect(8080, "GET / HTTP/1.0\r\n\r\n", &[], Step::More);
}

#[test]
fn an_alert_does_not_hide_the_hello_behind_it() {
    let stream = [
        records(21, &[1, 90], 2),
        hello(&[server_names(&["b.test"])], 999),
    ]
    .concat();
    expect(8443, stream, &["b.test"], Step::More);
}

#[test]
fn a_nul_does_not_shorten_a_name() {
    expect(
        443,
        hello(&[server_names(&["a.test\0"])], 999),
        &["a.test?"],
        Step::More,
    );
}

#[test]
fn host_loses_its_port_case_and_final_dot() {
    let request = "\r\nget  /a%20b\thttp/1.1\nHostile: x\nhOsT:\t A.Test.:8080 \r\n\r\n";
    expect(8080, request, &["a.test"], Step::More);
}

#[test]
fn every_host_that_a_request_names_is_given() {
    let both = ["b.test", "a.test"];
    expect(
        80,
        "GET http://b.test:80/x HTTP/1.1\r\nHost: a.test\r\n\r\n",
        &both,
        Step::More,
    );
    expect(
        80,
        "GET / HTTP/1.1\r\nHost: b.test\r\nHost: a.test\r\n\r\n",
        &both,
        Step::More,
    );
    expect(
        80,
        "GET /?u=http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        &["a.test"],
        Step::More,
    );
}

#[test]
fn credentials_make_the_host_invalid() {
    expect(
        80,
        "GET http://a.test:1@b/ HTTP/1.1\r\n",
        &["a.test??"],
        Step::More,
    );
    expect(
        80,
        "GET / HTTP/1.1\r\nHost: a.test:1@b\r\n",
        &["a.test??"],
        Step::More,
    );
}

#[test]
fn headers_that_servers_read_differently_are_refused() {
    for header in [" b.test\r\n", "Host : b.test\r\n", "X: y\rHost: b.test\r\n"] {
        expect(
            8080,
            format!("GET / HTTP/1.1\r\nHost: a.test\r\n{header}"),
            &["a.test"],
            UNKNOWN,
        );
    }
    expect(
        8080,
        format!("GET /{} HTTP/1.1\r\n", "a".repeat(300_000)),
        &[],
        UNKNOWN,
    );
}

#[test]
fn ssh_passes_but_a_request_disguised_as_ssh_is_parsed() {
    expect(443, "SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n", &[], Step::Pass);
    expect(
        80,
        "SSH-2.0 / HTTP/1.1\r\nHost: b.test\r\n",
        &["b.test"],
        Step::More,
    );
}

#[test]
fn other_protocols_pass_except_on_the_web_ports() {
    let log_line = "192.0.2.1 - \"GET / HTTP/1.1\" 200\n";
    for stream in [
        "\0\0\0\x08",
        "EHLO a.test\r\n",
        "GET http://key\r\n",
        "*1\r\n",
        log_line,
        "<13>web: GET / HTTP/1.1\nnext line\n",
        "{\"url\": \"http://a.test/",
        "[ \"http://a.test/",
    ] {
        expect(6379, stream, &[], Step::Pass);
        expect(443, stream, &[], UNKNOWN);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn splitting_damaged_first_bytes_never_changes_the_outcome(
        tls: bool,
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
        chunk in 1..40_usize,
    ) {
        let mut stream = if tls { then_data(hello(&[extension(9, &[1; 9]), server_names(&["a.test"])], 50)) } else { b"GET http://a.test/ HTTP/1.1\r\nHost: a.test:80\r\nA: b\r\n\r\n".to_vec() };
        for (at, byte) in damage {
            *at.get_mut(&mut stream) = byte;
        }
        prop_assert_eq!(read_in(443, &stream, chunk), read_in(443, &stream, usize::MAX));
    }
}

fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
    let framed = with_len(3, payload);
    [&framed[..3], &[kind, flags, 0, 0, 0, 1], payload].concat()
}

/// The preface, a SETTINGS frame, `frames`, and a DATA frame.
fn http2(frames: &[Vec<u8>]) -> Vec<u8> {
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    [
        preface,
        frame(4, 0, &[0, 3, 0, 0, 0, 100]),
        frames.concat(),
        frame(0, 1, b"x"),
    ]
    .concat()
}

#[test]
fn the_authority_of_http2_is_found_however_it_is_coded_and_framed() {
    // The Huffman code of RFC 7541, C.4.1, and a port.
    let huffman = b"\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
    let long_path = [&[0x04, 0x7f, 73][..], &[b'/'; 200]].concat();
    let blocks = [
        [&b"\x82\x86\x84\x41"[..], huffman].concat(),
        [
            &b"\x3f\xe1\x1f"[..],
            &long_path,
            b"\x11\x13WWW.example.com.:80",
        ]
        .concat(),
        b"\x40\x0b:authorityx\x00\x0f\x2f\x01x\x00\x0a:authority\x0fwww.example.com".to_vec(),
    ];
    for block in &blocks {
        let padded = [&[2][..], &[0x41; 5], block, &[0x41; 2]].concat();
        let mut framings = vec![vec![frame(1, 4, block)], vec![frame(1, 0x2c, &padded)]];
        for (head, tail) in (0..block.len()).map(|cut| block.split_at(cut)) {
            framings.push(vec![
                frame(1, 8, &[&[1], head, &[0x41]].concat()),
                frame(9, 0x2c, tail),
            ]);
        }
        for frames in framings {
            expect(50051, http2(&frames), &["www.example.com"], Step::More);
        }
    }
}

#[test]
fn http2_with_no_authority_or_out_of_order_is_refused_on_every_port() {
    expect(50051, http2(&[frame(1, 4, b"\x82\x86\x84")]), &[], MISSING);
    let authority = b"\x41\x06a.test";
    expect(50051, http2(&[frame(9, 4, authority)]), &[], UNKNOWN);
    expect(
        50051,
        http2(&[frame(1, 0, b""), frame(1, 4, authority)]),
        &[],
        UNKNOWN,
    );
    expect(
        50051,
        "PRI * HTTP/2.0\r\n\r\nGET / HTTP/1.1\r\n",
        &[],
        UNKNOWN,
    );
}
