//! How far the parser has come in an HTTP/2 frame, and in its compressed headers.

use bytemuck::{Pod, Zeroable};

/// Twice as many entries as fit in a table of the usual size.
pub const REMEMBERED: u32 = 256;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Http2State {
    pub hpack: HpackState,
    pub frame_left: u32,
    pub stream: u32,
    /// The highest id so far. Headers on a stream up to this one are trailers, and name no host.
    pub last_stream: u32,
    pub preface_read: u8,
    pub header_read: u8,
    pub frame_type: u8,
    pub flags: u8,
    pub padding: u8,
    pub priority_left: u8,
    /// Non-zero from a `HEADERS` frame to the end of its header block.
    pub in_block: u8,
    pub zero: [u8; 5],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct HpackState {
    /// A ring with a bit for each of the latest entries of the dynamic table: set for a host field.
    pub host_entries: [u8; REMEMBERED as usize / 8],
    /// The index or length that is being read, and then what is left of the string.
    pub number: u32,
    /// Huffman-coded bits that are not yet a symbol, from the top down, and how many.
    pub bits: u16,
    pub bit_count: u8,
    /// The place of the latest entry in `host_entries`.
    pub latest: u8,
    pub at: u8,
    pub representation: u8,
    pub string: u8,
    pub huffman: u8,
    pub shift: u8,
    /// How far the field's name has matched in `HOST_FIELDS`. After a mismatch it is `u8::MAX`, which
    /// wraps to the last NUL.
    pub matched: u8,
    pub zero: [u8; 2],
}
