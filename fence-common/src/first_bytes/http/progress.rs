//! How far the parser has come in an HTTP/1 request.

use bytemuck::{Pod, Zeroable};

use super::word::Word;

// Where the parser is. First, in the request line.
pub const START: u8 = 0;
pub const METHOD: u8 = 1;
pub const BEFORE_TARGET: u8 = 2;
pub const SCHEME: u8 = 3;
pub const SLASHES: u8 = 4;
pub const AUTHORITY: u8 = 5;
pub const WORD: u8 = 6;
pub const BETWEEN_WORDS: u8 = 7;
// In the headers or the trailers.
pub const LINE_START: u8 = 8;
pub const FIELD_NAME: u8 = 9;
pub const OTHER_VALUE: u8 = 10;
pub const BEFORE_HOST: u8 = 11;
pub const HOST: u8 = 12;
pub const HOST_PORT: u8 = 13;
pub const AFTER_HOST: u8 = 14;
pub const BEFORE_LENGTH: u8 = 15;
pub const LENGTH: u8 = 16;
pub const AFTER_LENGTH: u8 = 17;
pub const BEFORE_CODING: u8 = 18;
pub const CODING: u8 = 19;
pub const AFTER_CODING: u8 = 20;
// In the body.
pub const DATA: u8 = 21;
pub const AFTER_DATA_CR: u8 = 22;
pub const AFTER_DATA_LF: u8 = 23;
pub const BEFORE_SIZE: u8 = 24;
pub const SIZE: u8 = 25;
pub const AFTER_SIZE: u8 = 26;
pub const EXTENSION: u8 = 27;
pub const QUOTED: u8 = 28;
pub const SIZE_LF: u8 = 29;

// How the body's end is marked.
pub const NO_BODY: u8 = 0;
pub const SIZED: u8 = 1;
pub const CHUNKED: u8 = 2;

// What a request asks the connection to become.
pub const NO_SWITCH: u8 = 0;
pub const UPGRADE: u8 = 1;
pub const TUNNEL: u8 = 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct HttpState {
    pub word: Word,
    /// The `Content-Length` or chunk size that is being read.
    pub number: u64,
    /// The bytes still to come of the body, or of its current chunk.
    pub data_left: u64,
    pub at: u8,
    /// Non-zero if the first word starts as an ssh banner does.
    pub ssh: u8,
    /// Non-zero once the target has the form of a path or a URL.
    pub has_target: u8,
    /// Non-zero once the target has a host, and 2 from its port on.
    pub authority: u8,
    pub after_cr: u8,
    /// Non-zero while the request is the start of HTTP/2's connection preface.
    pub is_preface: u8,
    pub is_connect: u8,
    /// Non-zero if the request line's latest word starts with `HTTP/`.
    pub has_version: u8,
    /// Non-zero for HTTP/1.1. Servers disagree on chunks in any other version.
    pub may_chunk: u8,
    pub framing: u8,
    pub in_trailers: u8,
    /// Non-zero if the request has `HTTP2-Settings`, and so asks for an upgrade to HTTP/2.
    pub wants_http2: u8,
    /// What this request asks for. Until its request line ends, what the last one asked for.
    pub switch: u8,
    /// How many requests have ended. It stops at 2.
    pub requests: u8,
    pub zero: [u8; 2],
}

impl HttpState {
    /// Whether a server may be reading a request, and not just a long line of another protocol.
    #[inline(always)]
    pub fn in_request(&self) -> bool {
        self.has_target != 0 || self.at >= LINE_START || self.at == START
    }

    #[inline(always)]
    pub fn in_body(&self) -> bool {
        self.at >= DATA
    }
}
