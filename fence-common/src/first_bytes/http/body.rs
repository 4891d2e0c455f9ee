//! Finds the end of a request's body, where the next request starts. Only the framing is read.

use super::fields::is_blank;
use super::progress::{
    AFTER_DATA_CR, AFTER_DATA_LF, AFTER_SIZE, BEFORE_SIZE, CHUNKED, DATA, EXTENSION, HttpState,
    LINE_START, QUOTED, SIZE, SIZE_LF,
};
use crate::first_bytes::state::{FirstBytes, MALFORMED, Step};

/// A length that has reached this takes no more digits, so that it cannot overflow.
const MAX_LENGTH: u64 = 1 << 56;

impl HttpState {
    /// Leaves the last byte of the data, at which the parser moves on.
    #[inline(always)]
    pub(in crate::first_bytes) fn skip(&mut self, available: u32) -> u32 {
        if self.at != DATA {
            return 0;
        }
        let skipped = u64::from(available).min(self.data_left - 1);
        self.data_left -= skipped;
        skipped as u32
    }

    #[inline(always)]
    pub(super) fn add_digit(&mut self, digit: u8, base: u64) -> Step {
        if self.number >= MAX_LENGTH {
            return MALFORMED;
        }
        self.number = self.number * base + u64::from(digit);
        Step::More
    }

    /// A byte of the framing between two chunks' data. Servers disagree on a lone CR or LF there, and
    /// on a line that ends inside quotes.
    #[inline(always)]
    fn chunk_framing(&mut self, byte: u8) -> Step {
        if matches!(self.at, BEFORE_SIZE | SIZE)
            && let Some(digit) = hex_digit(byte)
        {
            self.at = SIZE;
            return self.add_digit(digit, 16);
        }
        self.at = match (self.at, byte) {
            (AFTER_DATA_CR, b'\r') => AFTER_DATA_LF,
            (AFTER_DATA_LF, b'\n') => BEFORE_SIZE,
            (SIZE | AFTER_SIZE, _) if is_blank(byte) => AFTER_SIZE,
            (SIZE | AFTER_SIZE, b';') | (QUOTED, b'"') => EXTENSION,
            (SIZE | AFTER_SIZE | EXTENSION, b'\r') => SIZE_LF,
            (EXTENSION, b'"') => QUOTED,
            (EXTENSION | QUOTED, b' '..=b'~') if byte != b'\\' => self.at,
            (SIZE_LF, b'\n') if self.number == 0 => {
                self.in_trailers = 1;
                LINE_START
            }
            (SIZE_LF, b'\n') => {
                self.data_left = self.number;
                DATA
            }
            _ => return MALFORMED,
        };
        Step::More
    }
}

impl FirstBytes {
    #[inline(always)]
    pub(super) fn begin_body(&mut self) -> Step {
        let http = &mut self.http;
        http.number = 0;
        if http.framing == CHUNKED {
            http.at = BEFORE_SIZE;
        } else if http.data_left > 0 {
            http.at = DATA;
        } else {
            return self.end_request();
        }
        Step::More
    }

    #[inline(always)]
    pub(super) fn body(&mut self, byte: u8) -> Step {
        let http = &mut self.http;
        if http.at != DATA {
            return http.chunk_framing(byte);
        }
        self.bytes = 0;
        http.data_left -= 1;
        if http.data_left > 0 {
            return Step::More;
        }
        if http.framing != CHUNKED {
            return self.end_request();
        }
        http.at = AFTER_DATA_CR;
        http.number = 0;
        Step::More
    }
}

#[inline(always)]
fn hex_digit(byte: u8) -> Option<u8> {
    match byte {
        b'0'..=b'9' => Some(byte - b'0'),
        b'a'..=b'f' | b'A'..=b'F' => Some((byte | 0x20) - b'a' + 10),
        _ => None,
    }
}
