//! Reads the first bytes that a client sends, to learn which host it is asking for.
//!
//! The parser keeps no input and resumes at any byte, so it does not matter how the bytes are split
//! into packets. It yields every name that a server might act on; the caller checks each.

mod http;
mod http2;
mod state;
mod tls;

use bytemuck::Zeroable;

use crate::address::Target;
use crate::event::Cause;
pub use state::{FirstBytes, Step};
use state::{HTTP, HTTP2, TLS, UNDECIDED};

/// The most bytes that are parsed at the start of a connection.
const MAX_BYTES: u32 = 256 * 1024;

impl FirstBytes {
    /// Starts over, for a new connection to `target`.
    #[inline(always)]
    pub fn begin(&mut self, target: &Target) {
        *self = Self::zeroed();
        self.tenant.address = target.address;
        self.strict = u8::from(target.port == 80 || target.port == 443);
    }

    /// Skips as many of the next `available` bytes as need no parsing, and returns how many.
    #[inline(always)]
    pub fn skip(&mut self, available: u32) -> u32 {
        let skipped = self.tls.skip(available);
        self.bytes += skipped;
        skipped
    }

    /// Reads one byte.
    #[inline(always)]
    pub fn push(&mut self, byte: u8) -> Step {
        if self.protocol == UNDECIDED {
            self.protocol = if tls::is_first_byte(byte) { TLS } else { HTTP };
        }
        self.bytes += 1;
        if self.bytes > MAX_BYTES {
            let committed = if self.protocol == TLS {
                self.tls.in_hello()
            } else {
                self.http.in_request()
            };
            return if committed {
                Step::Refuse(Cause::UNKNOWN_PROTOCOL)
            } else {
                self.other()
            };
        }
        match self.protocol {
            TLS => self.push_tls(byte),
            HTTP2 => self.push_http2(byte),
            _ => self.push_http(byte),
        }
    }

    /// Whether to push two line feeds when the client closes its side, since some servers take the
    /// end of input for the end of a request.
    #[inline(always)]
    pub fn ends_at_close(&self) -> bool {
        self.protocol == HTTP
    }
}

/// Runs a whole `stream` through a [`FirstBytes`] as the egress program does, `chunk` bytes at a time,
/// and gives each name to `found`. Returns [`Step::More`] if the stream ends undecided.
pub fn read(target: &Target, stream: &[u8], chunk: usize, mut found: impl FnMut(&[u8])) -> Step {
    let mut first_bytes = FirstBytes::zeroed();
    first_bytes.begin(target);
    for mut packet in stream.chunks(chunk) {
        loop {
            packet = &packet[first_bytes.skip(packet.len() as u32) as usize..];
            let Some((&byte, rest)) = packet.split_first() else {
                break;
            };
            packet = rest;
            match first_bytes.push(byte) {
                Step::More => {}
                Step::Name => {
                    found(first_bytes.name());
                    first_bytes.forget_name();
                }
                end => return end,
            }
        }
    }
    Step::More
}

#[cfg(test)]
mod tests;
