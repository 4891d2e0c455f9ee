//! Reads the first bytes that a client sends, to learn which host it is asking for.
//!
//! The parser keeps no input and resumes at any byte, so it does not matter how the bytes are split
//! into packets. It yields every name that a server might act on; the caller checks each.

mod http;
mod http2;
mod tls;

use bytemuck::{Pod, Zeroable};

use crate::address::Target;
use crate::event::Cause;
use crate::table::TenantKey;

/// The most bytes that are parsed at the start of a connection.
const MAX_BYTES: u32 = 256 * 1024;

/// The result of parsing so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    More,
    /// [`FirstBytes::tenant`] holds a name. Check it, call [`FirstBytes::forget_name`], and go on.
    Name,
    /// There is nothing more to check.
    Pass,
    Refuse(Cause),
}

const UNDECIDED: u8 = 0;
const HTTP: u8 = 1;
const TLS: u8 = 2;
const HTTP2: u8 = 3;

/// The parser's state for one connection.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FirstBytes {
    /// The connection's address and the latest name, laid out as the key to look up.
    pub tenant: TenantKey,
    tls: tls::State,
    http: http::State,
    http2: http2::State,
    bytes: u32,
    protocol: u8,
    /// Non-zero on ports 80 and 443, where a connection must start with TLS, HTTP or ssh.
    strict: u8,
    name_len: u8,
    named: u8,
}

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

    /// The latest name: lower case, without port or final dot.
    pub fn name(&self) -> &[u8] {
        &self.tenant.name[..usize::from(self.name_len)]
    }

    #[inline(always)]
    pub fn forget_name(&mut self) {
        self.tenant.name = [0; 256];
        self.name_len = 0;
    }

    /// A name too long to hold stays at 255 bytes, which is longer than any real one.
    #[inline(always)]
    fn add_to_name(&mut self, byte: u8) {
        if self.name_len < u8::MAX {
            // Replace NUL, which would look like the key's padding and so shorten the name.
            let byte = if byte == 0 {
                b'?'
            } else {
                byte.to_ascii_lowercase()
            };
            self.tenant.name[usize::from(self.name_len)] = byte;
            self.name_len += 1;
        }
    }

    #[inline(always)]
    fn end_name(&mut self) -> Step {
        let last = self.name_len.wrapping_sub(1);
        if self.tenant.name[usize::from(last)] == b'.' {
            self.tenant.name[usize::from(last)] = 0;
            self.name_len = last;
        }
        self.named = 1;
        Step::Name
    }

    /// The result for a protocol that carries no host name: refused if `strict`, otherwise allowed.
    #[inline(always)]
    fn other(&self) -> Step {
        if self.strict != 0 {
            Step::Refuse(Cause::UNKNOWN_PROTOCOL)
        } else {
            Step::Pass
        }
    }

    /// Whether a request or ClientHello that ends here lacks a required name.
    #[inline(always)]
    fn lacks_name(&self) -> bool {
        self.strict != 0 && self.named == 0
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
