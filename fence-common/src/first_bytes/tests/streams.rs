//! HTTP/2 streams after the first.

use super::*;

/// `:authority: a.test`, which goes into the dynamic table.
const FIRST: &[u8] = b"\x41\x06a.test";
/// `x: y`, likewise.
const OTHER_ENTRY: &[u8] = b"\x40\x01x\x01y";

fn headers(stream: u8, block: &[u8]) -> Vec<u8> {
    let mut frame = frame(1, 4, block);
    frame[8] = stream;
    frame
}

#[test]
fn a_later_host_is_found_however_its_field_is_named() {
    let many_entries = OTHER_ENTRY.repeat(300);
    for name in [
        b"\x01".to_vec(),
        b"\x66".to_vec(),
        b"\x00\x0a:authority".to_vec(),
        b"\x00\x04host".to_vec(),
        b"\x7e".to_vec(),
        [OTHER_ENTRY, b"\x7f\x00"].concat(),
        // Entry 362, of which nothing is remembered.
        [&many_entries, &b"\x7f\xab\x02"[..]].concat(),
    ] {
        let second = headers(3, &[&name, &b"\x06b.test"[..]].concat());
        let stream = http2(&[headers(1, FIRST), frame(0, 0, &[1; 300_000]), second]);
        expect(80, stream, &["a.test", "b.test"], Step::More);
    }
}

#[test]
fn a_repeated_authority_other_entries_and_trailers_pass() {
    let frames = [
        headers(1, &[FIRST, OTHER_ENTRY].concat()),
        headers(3, b"\xbf\x7e\x06b.test"),
        headers(1, OTHER_ENTRY),
    ];
    expect(80, http2(&frames), &["a.test"], Step::More);
}

#[test]
fn a_later_stream_with_no_host_or_with_half_a_field_is_refused() {
    let first = headers(1, &[FIRST, OTHER_ENTRY].concat());
    for (block, end) in [(&b"\xbe"[..], MISSING), (b"\xbf\x41\x06b.t", UNKNOWN)] {
        let stream = http2(&[first.clone(), headers(3, block)]);
        expect(80, stream, &["a.test"], end);
    }
}

#[test]
fn the_streams_after_an_upgrade_are_checked() {
    let upgrade = b"GET / HTTP/1.1\r\nHost: c.test\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n\r\n";
    let stream = [upgrade.to_vec(), http2(&[headers(3, FIRST)])].concat();
    expect(80, stream, &["c.test", "a.test"], Step::More);
}
