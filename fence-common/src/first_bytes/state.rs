//! The state of a connection's parser, and the name that it has read so far.

use bytemuck::{Pod, Zeroable};

use super::http::progress::HttpState;
use super::http2::progress::Http2State;
use super::reply::Reply;
use crate::event::Cause;
use crate::table::ServerNameKey;

/// The result of parsing so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    More,
    /// [`FirstBytes::server`] holds a name. Check it, call [`FirstBytes::forget_name`], and go on.
    Name,
    /// There is nothing more to check.
    Pass,
    Refuse(Cause),
}

pub(super) const MALFORMED: Step = Step::Refuse(Cause::UNKNOWN_PROTOCOL);

pub(super) const UNDECIDED: u8 = 0;
pub(super) const HTTP: u8 = 1;
pub(super) const TLS: u8 = 2;
pub(super) const HTTP2: u8 = 3;

/// The parser's state for one connection.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FirstBytes {
    /// The connection's address and the latest name, laid out as the key to look up.
    pub server: ServerNameKey,
    pub reply: Reply,
    pub(super) tls: TlsState,
    pub(super) http: HttpState,
    pub(super) http2: Http2State,
    /// How much has been read of the TLS handshake, or of HTTP/1 since the last request or data.
    pub(super) bytes: u32,
    pub(super) protocol: u8,
    /// Non-zero on ports 80 and 443, where a connection must start with TLS, HTTP or ssh.
    pub(super) strict: u8,
    pub(super) name_len: u8,
    /// Non-zero once the current ClientHello or request has given a name.
    pub(super) named: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct TlsState {
    pub(super) record_left: u32,
    /// Bytes of the hello after `field`.
    pub(super) hello_left: u32,
    /// What `hello_left` will be at the end of the server-name extension.
    pub(super) names_end: u32,
    /// Handshake bytes to pass over before `field`.
    pub(super) gap: u32,
    pub(super) value: u32,
    pub(super) field_left: u32,
    pub(super) field: u8,
    pub(super) record_type: u8,
    pub(super) header_read: u8,
    pub(super) early_data: u8,
    pub(super) zero: [u8; 4],
}

impl FirstBytes {
    /// The latest name: lower case, without port or final dot.
    pub fn name(&self) -> &[u8] {
        &self.server.name[..usize::from(self.name_len)]
    }

    #[inline(always)]
    pub fn forget_name(&mut self) {
        self.server.name = [0; 256];
        self.name_len = 0;
    }

    /// A name too long to hold stays at 255 bytes, which is longer than any real one.
    #[inline(always)]
    pub(super) fn add_to_name(&mut self, byte: u8) {
        if self.name_len < u8::MAX {
            // Replace NUL, which would look like the key's padding and so shorten the name.
            let byte = if byte == 0 {
                b'?'
            } else {
                byte.to_ascii_lowercase()
            };
            self.server.name[usize::from(self.name_len)] = byte;
            self.name_len += 1;
        }
    }

    #[inline(always)]
    pub(super) fn end_name(&mut self) -> Step {
        let last = self.name_len.wrapping_sub(1);
        if self.server.name[usize::from(last)] == b'.' {
            self.server.name[usize::from(last)] = 0;
            self.name_len = last;
        }
        self.named = 1;
        Step::Name
    }

    /// The result for a protocol that carries no host name: refused if `strict`, otherwise allowed.
    #[inline(always)]
    pub(super) fn nameless_protocol(&self) -> Step {
        if self.strict != 0 {
            Step::Refuse(Cause::UNKNOWN_PROTOCOL)
        } else {
            Step::Pass
        }
    }

    /// Whether a request or ClientHello that ends here lacks a required name.
    #[inline(always)]
    pub(super) fn lacks_name(&self) -> bool {
        self.strict != 0 && self.named == 0
    }
}
