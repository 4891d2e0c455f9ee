//! The frames of a cleartext HTTP/2 connection (RFC 9113). Every stream must name its host.

mod hpack;
mod huffman;
pub(super) mod progress;

use super::state::{FirstBytes, MALFORMED, Step};
use crate::event::Cause;
use progress::Http2State;

/// What is left of the connection preface after the part that looks like an HTTP/1 request.
const PREFACE: [u8; 6] = *b"SM\r\n\r\n";
const FRAME_HEADER: u8 = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: u8 = 5;
/// The top bit of a stream's id is reserved, and servers ignore it.
const STREAM_ID: u32 = u32::MAX >> 1;

impl FirstBytes {
    #[inline(always)]
    pub(super) fn push_http2(&mut self, byte: u8) -> Step {
        let http2 = &mut self.http2;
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
        if self.http2.header_read < FRAME_HEADER || self.http2.frame_left > 0 {
            return step;
        }
        self.end_frame(step)
    }

    #[inline(always)]
    fn payload(&mut self, byte: u8) -> Step {
        let http2 = &mut self.http2;
        http2.frame_left -= 1;
        if http2.in_block == 0 || http2.frame_left < http2.padding.into() {
            return Step::More;
        }
        if http2.flags & PADDED != 0 {
            http2.padding = byte;
            http2.flags &= !PADDED;
            return Step::More;
        }
        if http2.priority_left > 0 {
            http2.priority_left -= 1;
            return Step::More;
        }
        self.header_block(byte)
    }

    /// `step` is the result of the frame's last byte.
    #[inline(always)]
    fn end_frame(&mut self, step: Step) -> Step {
        let http2 = &mut self.http2;
        http2.header_read = 0;
        if http2.in_block == 0 || http2.flags & END_HEADERS == 0 {
            return step;
        }
        if !http2.hpack.is_between_fields() {
            return MALFORMED;
        }
        if http2.stream > http2.last_stream {
            if self.named == 0 {
                return Step::Refuse(Cause::NAME_MISSING);
            }
            http2.last_stream = http2.stream;
        }
        http2.in_block = 0;
        self.named = 0;
        step
    }
}

impl Http2State {
    /// Skips the payload of a frame that has no headers, but for the last byte, which ends the frame.
    #[inline(always)]
    pub(super) fn skip(&mut self, available: u32) -> u32 {
        if self.header_read < FRAME_HEADER || self.in_block != 0 {
            return 0;
        }
        let skipped = available.min(self.frame_left - 1);
        self.frame_left -= skipped;
        skipped
    }

    #[inline(always)]
    fn frame_header(&mut self, byte: u8) -> Step {
        self.header_read += 1;
        match self.header_read {
            1..=3 => self.frame_left = self.frame_left << 8 | u32::from(byte),
            4 if (byte == CONTINUATION) != (self.in_block != 0) => return MALFORMED,
            4 => {
                self.frame_type = byte;
                self.padding = 0;
            }
            5 if self.frame_type == HEADERS => {
                self.in_block = 1;
                self.flags = byte;
                self.priority_left = u8::from(byte & PRIORITY != 0) * PRIORITY_BYTES;
            }
            5 => self.flags = byte & END_HEADERS,
            _ => self.stream = (self.stream << 8 | u32::from(byte)) & STREAM_ID,
        }
        Step::More
    }
}
