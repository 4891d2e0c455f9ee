//! The server names of a TLS ClientHello, and of the second one that a HelloRetryRequest asks for.

use super::state::{FirstBytes, Step, TlsState};
use crate::event::Cause;

const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const RECORD_HEADER: u8 = 5;

const CLIENT_HELLO: u32 = 1;
const VERSION_AND_RANDOM: u32 = 34;
/// Cipher suites and extensions can each take 64 KiB.
const MAX_HELLO: u32 = 3 << 16;
const SERVER_NAME: u32 = 0;
const EARLY_DATA: u32 = 42;

// The fields of a hello that are read, in order.
const MESSAGE_TYPE: u8 = 0;
const MESSAGE_LEN: u8 = 1;
const SESSION_LEN: u8 = 2;
const SUITES_LEN: u8 = 3;
const COMPRESSION_LEN: u8 = 4;
const EXTENSION_HEAD: u8 = 5;
const NAME_HEAD: u8 = 6;
const NAME: u8 = 7;

/// Whether a connection's first byte starts a TLS record. Alerts count, because some servers skip a
/// warning alert and accept the ClientHello after it.
#[inline(always)]
pub(super) fn is_first_byte(byte: u8) -> bool {
    byte == HANDSHAKE || byte == ALERT
}

impl TlsState {
    #[inline(always)]
    pub(super) fn skip(&mut self, available: u32) -> u32 {
        if self.header_read != RECORD_HEADER {
            return 0;
        }
        let mut skipped = available.min(self.record_left);
        if self.record_type == HANDSHAKE {
            skipped = skipped.min(self.gap);
            self.gap -= skipped;
        }
        self.consume(skipped);
        skipped
    }

    #[inline(always)]
    pub(super) fn in_hello(&self) -> bool {
        self.field != MESSAGE_TYPE
    }

    #[inline(always)]
    fn consume(&mut self, bytes: u32) {
        self.record_left -= bytes;
        if self.record_left == 0 {
            self.header_read = 0;
        }
    }
}

impl FirstBytes {
    #[inline(always)]
    pub(super) fn push_tls(&mut self, byte: u8) -> Step {
        let tls = &mut self.tls;
        if tls.header_read != RECORD_HEADER {
            return self.record_header(byte);
        }
        tls.consume(1);
        if tls.record_type != HANDSHAKE {
            return Step::More;
        }
        if tls.gap > 0 {
            tls.gap -= 1;
            return Step::More;
        }
        if tls.field == NAME {
            self.add_to_name(byte);
        }
        self.tls.value = self.tls.value << 8 | u32::from(byte);
        if self.tls.field_left > 1 {
            self.tls.field_left -= 1;
            return Step::More;
        }
        self.end_field()
    }

    #[inline(always)]
    fn record_header(&mut self, byte: u8) -> Step {
        let tls = &mut self.tls;
        tls.header_read += 1;
        match tls.header_read {
            1 => {
                tls.record_type = byte;
                // Early data may stand between the two hellos; any other data ends the handshake.
                let early = byte == APPLICATION_DATA && tls.early_data != 0;
                if !(early || matches!(byte, CHANGE_CIPHER_SPEC..=HANDSHAKE)) {
                    return self.nameless_protocol();
                }
            }
            4 => tls.record_left = u32::from(byte) << 8,
            RECORD_HEADER => {
                tls.record_left |= u32::from(byte);
                tls.consume(0);
            }
            _ => {}
        }
        Step::More
    }

    #[inline(always)]
    fn end_field(&mut self) -> Step {
        let tls = &mut self.tls;
        let ended = tls.field;
        let value = tls.value;
        let len = value & 0xffff;
        let (gap, field, width) = match ended {
            MESSAGE_TYPE if value == CLIENT_HELLO => {
                tls.hello_left = 3;
                (0, MESSAGE_LEN, 3)
            }
            MESSAGE_LEN if value < MAX_HELLO => {
                tls.hello_left = value;
                (VERSION_AND_RANDOM, SESSION_LEN, 1)
            }
            SESSION_LEN => (len, SUITES_LEN, 2),
            SUITES_LEN => (len, COMPRESSION_LEN, 1),
            COMPRESSION_LEN if len == tls.hello_left => (len, EXTENSION_HEAD, 4),
            COMPRESSION_LEN => (len + 2, EXTENSION_HEAD, 4),
            EXTENSION_HEAD if value >> 16 == SERVER_NAME => {
                tls.names_end = tls.hello_left.wrapping_sub(len);
                (2, NAME_HEAD, 3)
            }
            EXTENSION_HEAD => {
                tls.early_data |= u8::from(value >> 16 == EARLY_DATA);
                (len, EXTENSION_HEAD, 4)
            }
            NAME_HEAD if len > 0 && tls.hello_left.wrapping_sub(len) >= tls.names_end => {
                (0, NAME, len)
            }
            NAME if tls.hello_left == tls.names_end => (0, EXTENSION_HEAD, 4),
            NAME => (0, NAME_HEAD, 3),
            _ => return self.nameless_protocol(),
        };
        tls.value = 0;
        tls.gap = gap;
        let step = if ended == NAME {
            self.end_name()
        } else {
            Step::More
        };
        if field == EXTENSION_HEAD && gap == self.tls.hello_left {
            return self.end_hello(step);
        }
        if gap + width > self.tls.hello_left {
            return if self.named != 0 {
                Step::Refuse(Cause::UNKNOWN_PROTOCOL)
            } else {
                self.nameless_protocol()
            };
        }
        self.tls.hello_left -= gap + width;
        self.tls.field = field;
        self.tls.field_left = width;
        step
    }

    #[inline(always)]
    fn end_hello(&mut self, step: Step) -> Step {
        if self.lacks_name() {
            return Step::Refuse(Cause::NAME_MISSING);
        }
        self.tls.field = MESSAGE_TYPE;
        self.tls.field_left = 1;
        // What follows may be an encrypted message that only looks like a ClientHello. So from here
        // on, a parse error or a missing name is allowed, and only a wrong name is refused.
        self.strict = 0;
        self.named = 0;
        step
    }
}
