//! The first-bytes parser against what real clients sent to `fuzz/make_seeds.py`.

use std::fs;
use std::path::Path;

use fence_common::address::{Address, TCP, Target};
use fence_common::first_bytes::{self, Step};

const CLIENTS: [&str; 5] = ["curl", "git", "java", "node", "python"];

#[track_caller]
fn expect(capture: &str, times_named: usize) {
    let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds/first_bytes");
    let stream = fs::read(seeds.join(capture)).unwrap();
    let target = Target::new(Address::v4(1), 443, TCP);
    for chunk in 1..=stream.len() {
        let mut names = Vec::new();
        let step = first_bytes::read(&target, &stream, chunk, |name| {
            names.push(String::from_utf8_lossy(name).into_owned());
        });
        let case = format!("{capture} in chunks of {chunk}");
        assert_eq!(names, vec!["seed.example.com"; times_named], "{case}");
        assert_eq!(step, Step::More, "{case}");
    }
}

#[test]
fn every_hello_gives_its_name_and_leaves_room_for_a_second() {
    let openssl = ["openssl", "openssl-1.2", "openssl-split"];
    for client in CLIENTS.iter().chain(&openssl) {
        expect(&format!("{client}.tls"), 1);
    }
}

#[test]
fn every_request_gives_its_host_without_the_port() {
    for client in CLIENTS {
        expect(&format!("{client}.http"), 1);
    }
}

#[test]
fn every_cleartext_http2_request_gives_its_authority() {
    for client in ["curl", "node"] {
        expect(&format!("{client}.http2"), 1);
    }
}

#[test]
fn a_request_for_a_proxy_gives_its_target_and_its_host() {
    expect("curl-proxy.http", 2);
}
