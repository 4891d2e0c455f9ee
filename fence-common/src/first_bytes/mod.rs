//! Reads what a client sends in the clear, to learn which hosts it is asking for: the ClientHello of
//! TLS, and each request of HTTP/1 and HTTP/2.
//!
//! The parser keeps no input and resumes at any byte, so it does not matter how the bytes are split
//! into packets. It yields every name that a server might act on; the caller checks each.

mod http;
mod http2;
mod reply;
mod state;
mod tls;

use bytemuck::Zeroable;

use crate::address::Target;
use crate::event::Cause;
pub use reply::Reply;
pub use state::{FirstBytes, Step};
use state::{HTTP, HTTP2, TLS, UNDECIDED};

/// The most bytes of a TLS handshake, or of the head of an HTTP/1 request.
const MAX_BYTES: u32 = 256 * 1024;

impl FirstBytes {
    /// Starts over, for a new connection to `target`.
    #[inline(always)]
    pub fn begin(&mut self, target: &Target) {
        *self = Self::zeroed();
        self.server.address = target.address;
        self.strict = u8::from(target.port == 80 || target.port == 443);
    }

    /// Skips as many of the next `available` bytes as need no parsing, and returns how many.
    #[inline(always)]
    pub fn skip(&mut self, available: u32) -> u32 {
        match self.protocol {
            HTTP => self.http.skip(available),
            HTTP2 => self.http2.skip(available),
            _ => {
                let skipped = self.tls.skip(available);
                self.bytes += skipped;
                skipped
            }
        }
    }

    /// Reads one byte.
    #[inline(always)]
    pub fn push(&mut self, byte: u8) -> Step {
        if self.protocol == UNDECIDED {
            self.protocol = if tls::is_first_byte(byte) { TLS } else { HTTP };
        }
        if self.protocol == HTTP2 {
            return self.push_http2(byte);
        }
        self.bytes += 1;
        let is_too_long = self.bytes > MAX_BYTES;
        match self.protocol {
            TLS if !is_too_long => self.push_tls(byte),
            TLS if !self.tls.in_hello() => self.nameless_protocol(),
            HTTP if !is_too_long => self.push_http(byte),
            HTTP if !self.http.in_request() => self.not_a_request(),
            _ => Step::Refuse(Cause::UNKNOWN_PROTOCOL),
        }
    }

    /// Whether to push two line feeds when the client closes its side, since some servers take the
    /// end of input for the end of a request.
    #[inline(always)]
    pub fn ends_at_close(&self) -> bool {
        self.protocol == HTTP && !self.http.in_body()
    }
}

impl FirstBytes {
    /// Reads `packet` as the egress program does, and gives each name to `found`. Returns
    /// [`Step::More`] if the bytes after it need checking too.
    pub fn read_packet(&mut self, mut packet: &[u8], mut found: impl FnMut(&[u8])) -> Step {
        loop {
            packet = &packet[self.skip(packet.len() as u32) as usize..];
            let Some(&byte) = packet.split_off_first() else {
                return Step::More;
            };
            match self.push(byte) {
                Step::More => {}
                Step::Name => {
                    found(self.name());
                    self.forget_name();
                }
                end => return end,
            }
        }
    }
}

/// Runs a whole `stream` through a [`FirstBytes`], `chunk` bytes at a time, with no reply from the
/// server.
pub fn read(target: &Target, stream: &[u8], chunk: usize, mut found: impl FnMut(&[u8])) -> Step {
    let mut first_bytes = FirstBytes::zeroed();
    first_bytes.begin(target);
    stream
        .chunks(chunk)
        .map(|packet| first_bytes.read_packet(packet, &mut found))
        .find(|step| *step != Step::More)
        .unwrap_or(Step::More)
}

#[cfg(test)]
mod tests;
