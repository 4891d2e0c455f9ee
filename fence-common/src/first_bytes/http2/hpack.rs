//! The `:authority` and `host` fields in HTTP/2's compressed headers (RFC 7541).
//!
//! A value gets into the dynamic table only by being spelt out, and is checked then. So of that table
//! it is enough to know which entries are host fields.

use super::huffman::HUFFMAN;
use super::progress::{HpackState, REMEMBERED};
use crate::first_bytes::state::{FirstBytes, MALFORMED, Step};

// What the next byte of the header block is.
const FIELD: u8 = 0;
const INDEX: u8 = 1;
const LENGTH: u8 = 2;
const MORE_LENGTH: u8 = 3;
const TEXT: u8 = 4;

// How a field is represented.
const INDEXED: u8 = 0;
const INSERTED: u8 = 1;
const TABLE_SIZE: u8 = 2;
const LITERAL: u8 = 3;

// What the next string is.
const FIELD_NAME: u8 = 0;
const OTHER_VALUE: u8 = 1;
const HOST: u8 = 2;
const PORT: u8 = 3;

/// The names of the host fields. No name of a field has a NUL, which ends each here.
const HOST_FIELDS: [u8; 16] = *b":authority\0host\0";
const AUTHORITY_END: u8 = 10;
const HOST_START: u8 = 11;
const HOST_END: u8 = 15;
/// Their places in the static table.
const AUTHORITY_INDEX: u32 = 1;
const HOST_INDEX: u32 = 38;
const FIRST_DYNAMIC_INDEX: u32 = 62;
/// A number has at most three bytes after its first.
const MAX_SHIFT: u8 = 14;

impl FirstBytes {
    #[inline(always)]
    pub(super) fn header_block(&mut self, byte: u8) -> Step {
        let hpack = &mut self.http2.hpack;
        match hpack.at {
            FIELD => hpack.begin_field(byte),
            LENGTH => hpack.begin_length(byte),
            TEXT => self.text(byte),
            _ if hpack.shift > MAX_SHIFT => return MALFORMED,
            _ => hpack.continue_number(byte),
        }
        let hpack = &self.http2.hpack;
        if hpack.at == FIELD {
            self.end_index();
        } else if hpack.at == TEXT && hpack.number == 0 {
            return self.end_string();
        }
        Step::More
    }

    #[inline(always)]
    fn end_index(&mut self) {
        let hpack = &mut self.http2.hpack;
        let index = hpack.number;
        let is_host_entry = hpack.is_host_entry(index);
        match hpack.representation {
            INDEXED => self.named |= u8::from(is_host_entry),
            TABLE_SIZE => {}
            _ if index == 0 => hpack.expect_string(FIELD_NAME),
            _ if is_host_entry || index == AUTHORITY_INDEX || index == HOST_INDEX => {
                hpack.expect_string(HOST);
            }
            _ => hpack.expect_string(OTHER_VALUE),
        }
    }

    #[inline(always)]
    fn text(&mut self, byte: u8) {
        let hpack = &mut self.http2.hpack;
        hpack.number -= 1;
        if hpack.huffman == 0 {
            return self.symbol(byte);
        }
        hpack.bits |= u16::from(byte) << 8 >> (hpack.bit_count & 7);
        hpack.bit_count += 8;
        // The shortest code has five bits, so a byte completes at most two.
        for _ in 0..2 {
            let hpack = &mut self.http2.hpack;
            let [length, symbol] = HUFFMAN[usize::from(hpack.bits >> 8)];
            if length > hpack.bit_count {
                return;
            }
            hpack.bits <<= length & 15;
            hpack.bit_count -= length;
            self.symbol(symbol);
        }
    }

    #[inline(never)]
    fn symbol(&mut self, symbol: u8) {
        let hpack = &mut self.http2.hpack;
        match hpack.string {
            FIELD_NAME => hpack.match_name(symbol),
            HOST if symbol == b':' => hpack.string = PORT,
            HOST => self.add_to_name(symbol),
            PORT if !symbol.is_ascii_digit() => self.add_to_name(b'?'),
            _ => {}
        }
    }

    #[inline(always)]
    fn end_string(&mut self) -> Step {
        let hpack = &mut self.http2.hpack;
        if hpack.string == FIELD_NAME {
            let is_host = hpack.matched == AUTHORITY_END || hpack.matched == HOST_END;
            hpack.expect_string(if is_host { HOST } else { OTHER_VALUE });
            return Step::More;
        }
        hpack.at = FIELD;
        if hpack.representation == INSERTED {
            hpack.insert_entry();
        }
        if hpack.string == OTHER_VALUE {
            Step::More
        } else {
            self.end_name()
        }
    }
}

impl HpackState {
    #[inline(always)]
    pub(super) fn is_between_fields(&self) -> bool {
        self.at == FIELD
    }

    /// The first byte of a field: its representation, and the start of an index.
    #[inline(always)]
    fn begin_field(&mut self, byte: u8) {
        let (representation, mask) = match byte {
            0x80.. => (INDEXED, 0x7f),
            0x40.. => (INSERTED, 0x3f),
            0x20.. => (TABLE_SIZE, 0x1f),
            _ => (LITERAL, 0x0f),
        };
        self.representation = representation;
        self.number = (byte & mask).into();
        self.shift = 0;
        if byte & mask == mask {
            self.at = INDEX;
        }
    }

    #[inline(always)]
    fn begin_length(&mut self, byte: u8) {
        self.huffman = byte >> 7;
        self.number = (byte & 0x7f).into();
        self.shift = 0;
        self.at = if byte & 0x7f == 0x7f {
            MORE_LENGTH
        } else {
            TEXT
        };
    }

    #[inline(always)]
    fn continue_number(&mut self, byte: u8) {
        self.number += u32::from(byte & 0x7f) << (self.shift & 15);
        self.shift += 7;
        if byte & 0x80 == 0 {
            self.at = if self.at == INDEX { FIELD } else { TEXT };
        }
    }

    #[inline(always)]
    fn expect_string(&mut self, string: u8) {
        self.at = LENGTH;
        self.string = string;
        self.matched = 0;
        self.bits = 0;
        self.bit_count = 0;
    }

    #[inline(always)]
    fn match_name(&mut self, symbol: u8) {
        if self.matched == 0 && symbol != b':' {
            self.matched = HOST_START;
        }
        // A name in upper case is invalid, but a lenient server might take it.
        let symbol = symbol | 0x20;
        if HOST_FIELDS[usize::from(self.matched) % HOST_FIELDS.len()] == symbol {
            self.matched += 1;
        } else {
            self.matched = u8::MAX;
        }
    }

    /// Whether `index` is a host field of the dynamic table, or too old to tell.
    #[inline(always)]
    fn is_host_entry(&self, index: u32) -> bool {
        let Some(age) = index.checked_sub(FIRST_DYNAMIC_INDEX) else {
            return false;
        };
        let place = self.latest.wrapping_sub(age as u8);
        age >= REMEMBERED || self.host_entries[usize::from(place / 8)] >> (place % 8) & 1 != 0
    }

    /// Notes that the field just read is now the dynamic table's latest entry.
    #[inline(always)]
    fn insert_entry(&mut self) {
        self.latest = self.latest.wrapping_add(1);
        let bit = self.latest % 8;
        let entries = &mut self.host_entries[usize::from(self.latest / 8)];
        *entries = *entries & !(1 << bit) | u8::from(self.string != OTHER_VALUE) << bit;
    }
}
