//! The `:authority` of the first request on a cleartext HTTP/2 connection (RFC 9113 and 7541).
//!
//! Servers reject a request with two authorities, so the first is the only one. Until it has been
//! read, HPACK's dynamic table cannot hold that field, and so need not be kept.

use super::state::{FirstBytes, Http2State, Step};
use crate::event::Cause;

/// What is left of the connection preface after the part that looks like an HTTP/1 request.
const PREFACE: [u8; 6] = *b"SM\r\n\r\n";
const FRAME_HEADER: u8 = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: u8 = 5;

// What the next byte of the header block is.
const FIELD: u8 = 0;
const INDEX: u8 = 1;
const LENGTH: u8 = 2;
const MORE_LENGTH: u8 = 3;
const TEXT: u8 = 4;

// What the next string is.
const NO_STRING: u8 = 0;
const FIELD_NAME: u8 = 1;
const OTHER_VALUE: u8 = 2;
const HOST: u8 = 3;
const PORT: u8 = 4;

const AUTHORITY: [u8; 10] = *b":authority";
/// Its place in HPACK's static table.
const AUTHORITY_INDEX: u8 = 1;
const MALFORMED: Step = Step::Refuse(Cause::UNKNOWN_PROTOCOL);

/// The length and the symbol of the Huffman code that starts with these eight bits. No host name
/// has a symbol with a longer code, so those read as `?`.
static HUFFMAN: [[u8; 2]; 256] = {
    // The code is canonical: these are the symbols of 5, 6, 7 and 8 bits, in order.
    let symbols: [&[u8]; 4] = [
        b"012aceiost",
        b" %-./3456789=A_bdfghlmnpru",
        b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz",
        b"&*,;XZ??",
    ];
    let mut table = [[0; 2]; 256];
    let (mut at, mut group) = (0, 0);
    while group < symbols.len() {
        let (entries_each, mut entry) = (8 >> group, 0);
        while entry < symbols[group].len() * entries_each {
            table[at] = [5 + group as u8, symbols[group][entry / entries_each]];
            (at, entry) = (at + 1, entry + 1);
        }
        group += 1;
    }
    table
};

impl FirstBytes {
    #[inline(always)]
    pub(super) fn push_http2(&mut self, byte: u8) -> Step {
        let http2 = &mut self.http2;
        if http2.done != 0 {
            return Step::Pass;
        }
        if let Some(&expected) = PREFACE.get(usize::from(http2.preface_read)) {
            http2.preface_read += 1;
            return if byte == expected {
                Step::More
            } else {
                MALFORMED
            };
        }
        let step = if http2.header_read < FRAME_HEADER {
            http2.frame_header(byte)
        } else {
            self.payload(byte)
        };
        let http2 = &mut self.http2;
        if step != Step::More || http2.header_read < FRAME_HEADER || http2.frame_left > 0 {
            return step;
        }
        http2.header_read = 0;
        if http2.in_block != 0 && http2.flags & END_HEADERS != 0 {
            return Step::Refuse(Cause::NAME_MISSING);
        }
        Step::More
    }

    #[inline(always)]
    fn payload(&mut self, byte: u8) -> Step {
        let http2 = &mut self.http2;
        http2.frame_left -= 1;
        if http2.in_block == 0 || http2.frame_left < http2.padding.into() {
            return Step::More;
        }
        if http2.flags & PADDED != 0 {
            (http2.padding, http2.flags) = (byte, http2.flags & !PADDED);
            return Step::More;
        }
        if http2.priority_left > 0 {
            http2.priority_left -= 1;
            return Step::More;
        }
        match http2.at {
            FIELD => http2.field(byte),
            INDEX if byte & 0x80 == 0 => http2.expect_string(),
            INDEX => {}
            TEXT => self.text(byte),
            _ if http2.length_shift > 14 => return MALFORMED,
            _ => http2.length(byte),
        }
        if self.http2.at == TEXT && self.http2.text_left == 0 {
            return self.end_string();
        }
        Step::More
    }

    #[inline(always)]
    fn text(&mut self, byte: u8) {
        self.http2.text_left -= 1;
        if self.http2.huffman == 0 {
            return self.symbol(byte);
        }
        self.http2.bits |= u16::from(byte) << 8 >> (self.http2.bit_count & 7);
        self.http2.bit_count += 8;
        // The shortest code has five bits, so a byte completes at most two.
        for _ in 0..2 {
            let [length, symbol] = HUFFMAN[usize::from(self.http2.bits >> 8)];
            if length > self.http2.bit_count {
                return;
            }
            self.http2.bits <<= length & 15;
            self.http2.bit_count -= length;
            self.symbol(symbol);
        }
    }

    #[inline(never)]
    fn symbol(&mut self, symbol: u8) {
        let http2 = &mut self.http2;
        match http2.string {
            FIELD_NAME if AUTHORITY.get(usize::from(http2.matched)) == Some(&symbol) => {
                http2.matched += 1;
            }
            FIELD_NAME => http2.matched = u8::MAX,
            HOST if symbol == b':' => http2.string = PORT,
            HOST => self.add_to_name(symbol),
            PORT if !symbol.is_ascii_digit() => self.add_to_name(b'?'),
            _ => {}
        }
    }

    #[inline(always)]
    fn end_string(&mut self) -> Step {
        let http2 = &mut self.http2;
        http2.string = match http2.string {
            HOST | PORT => {
                http2.done = 1;
                return self.end_name();
            }
            FIELD_NAME if usize::from(http2.matched) == AUTHORITY.len() => HOST,
            FIELD_NAME => OTHER_VALUE,
            _ => NO_STRING,
        };
        http2.expect_string();
        Step::More
    }
}

impl Http2State {
    #[inline(always)]
    fn frame_header(&mut self, byte: u8) -> Step {
        self.header_read += 1;
        match self.header_read {
            1..=3 => self.frame_left = self.frame_left << 8 | u32::from(byte),
            4 if (byte == CONTINUATION) != (self.in_block != 0) => return MALFORMED,
            4 => (self.frame_type, self.padding) = (byte, 0),
            5 if self.frame_type == HEADERS => {
                (self.in_block, self.flags) = (1, byte);
                self.priority_left = u8::from(byte & PRIORITY != 0) * PRIORITY_BYTES;
            }
            5 => self.flags = byte & END_HEADERS,
            _ => {}
        }
        Step::More
    }

    /// The first byte of a field: its kind, and the start of an index.
    #[inline(always)]
    fn field(&mut self, byte: u8) {
        let (mask, has_value) = match byte {
            0x80.. => (0x7f, false),
            0x40.. => (0x3f, true),
            0x20.. => (0x1f, false),
            _ => (0x0f, true),
        };
        self.matched = 0;
        self.string = match byte & mask {
            _ if !has_value => NO_STRING,
            0 => FIELD_NAME,
            AUTHORITY_INDEX => HOST,
            _ => OTHER_VALUE,
        };
        if byte & mask == mask {
            self.at = INDEX;
        } else {
            self.expect_string();
        }
    }

    #[inline(always)]
    fn expect_string(&mut self) {
        self.at = if self.string == NO_STRING {
            FIELD
        } else {
            LENGTH
        };
        (self.length_shift, self.bits, self.bit_count) = (0, 0, 0);
    }

    #[inline(always)]
    fn length(&mut self, byte: u8) {
        let (top, rest) = (byte >> 7, u32::from(byte & 0x7f));
        let goes_on = if self.at == LENGTH {
            (self.huffman, self.text_left) = (top, rest);
            rest == 0x7f
        } else {
            self.text_left += rest << (self.length_shift & 15);
            self.length_shift += 7;
            top != 0
        };
        self.at = if goes_on { MORE_LENGTH } else { TEXT };
    }
}
