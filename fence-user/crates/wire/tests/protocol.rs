//! The helper's protocol number changes whenever its messages or the layouts of its maps do.

use fence_common::table::LAYOUT;
use fence_wire::helper::PROTOCOL;

/// The fingerprint of protocol 1, 2 and so on. Add to the end, and change none that has been released.
const FINGERPRINTS: &[u64] = &[0xfbfa_310c_ff86_4471];

/// The files that define what the helper and the supervisor exchange.
const SOURCES: [&str; 13] = [
    include_str!("../src/overlay.rs"),
    include_str!("../src/warden.rs"),
    include_str!("../../sys/src/file_handle.rs"),
    include_str!("../src/helper.rs"),
    include_str!("../src/coverage.rs"),
    include_str!("../src/run_id.rs"),
    include_str!("../src/mount_plan.rs"),
    include_str!("../src/jail/build.rs"),
    include_str!("../../../../fence-common/src/address.rs"),
    include_str!("../../../../fence-common/src/coverage.rs"),
    include_str!("../../../../fence-common/src/event.rs"),
    include_str!("../../../../fence-common/src/lists.rs"),
    include_str!("../../../../fence-common/src/table.rs"),
];

/// Likewise for [`LAYOUT`], and the files that define what one attachment hands to the next.
const LAYOUT_FINGERPRINTS: &[u64] = &[0xd306_9217_9565_cf05];
const LAYOUT_SOURCES: [&str; 10] = [
    include_str!("../../../../fence-common/src/address.rs"),
    include_str!("../../../../fence-common/src/coverage.rs"),
    include_str!("../../../../fence-common/src/event.rs"),
    include_str!("../../../../fence-common/src/first_bytes/http/progress.rs"),
    include_str!("../../../../fence-common/src/first_bytes/http2/progress.rs"),
    include_str!("../../../../fence-common/src/first_bytes/reply.rs"),
    include_str!("../../../../fence-common/src/first_bytes/state.rs"),
    include_str!("../../../../fence-common/src/lists.rs"),
    include_str!("../../../../fence-common/src/socket.rs"),
    include_str!("../../../../fence-common/src/table.rs"),
];

#[test]
fn the_layouts_number_changes_with_the_maps_that_are_handed_over() {
    let fingerprint = fnv(&LAYOUT_SOURCES.map(definitions).concat());
    assert_eq!(
        (LAYOUT_FINGERPRINTS.len(), LAYOUT_FINGERPRINTS.last()),
        (LAYOUT as usize, Some(&fingerprint)),
        "a map has changed: raise LAYOUT, say so in the changelog, and add {fingerprint:#x} to LAYOUT_FINGERPRINTS"
    );
}

#[test]
fn the_protocols_number_changes_with_its_messages() {
    let fingerprint = fnv(&SOURCES.map(definitions).concat());
    assert_eq!(
        (FINGERPRINTS.len(), FINGERPRINTS.last()),
        (PROTOCOL as usize, Some(&fingerprint)),
        "a message or a map has changed: raise PROTOCOL, and add {fingerprint:#x} to FINGERPRINTS"
    );
}

#[test]
fn only_the_definitions_of_shared_types_count() {
    let source = "\
/// A message.
#[derive(Serialize)]
pub struct Message {
    /// A field.
    pub field: u32,
}

#[derive(Clone)]
struct Private(u8);

#[derive(Pod)]
pub struct Key(u64);
";
    assert_eq!(
        definitions(source),
        "pubstructMessage{pubfield:u32,}pubstructKey(u64);"
    );
    assert!(SOURCES.iter().all(|source| !definitions(source).is_empty()));
}

/// Each type that derives `Serialize` or `Pod`, without comments and white space.
fn definitions(source: &str) -> String {
    let mut found = String::new();
    let mut is_inside = false;
    for line in source.lines() {
        if line.starts_with("#[derive(") {
            is_inside = line.contains("Serialize") || line.contains("Pod");
        } else if is_inside && !line.trim_start().starts_with("//") {
            found.extend(line.split_whitespace());
            is_inside = line != "}" && !line.ends_with(';');
        }
    }
    found
}

/// FNV-1a. The standard library's hash may change from one Rust release to the next.
fn fnv(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}
