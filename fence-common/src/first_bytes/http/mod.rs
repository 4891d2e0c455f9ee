//! The hosts that each HTTP/1 request names, in its target and its `Host` headers.
//!
//! A request is recognized as leniently as any server would, so that bytes allowed here as another
//! protocol cannot be read as HTTP by the server. Within a request, any syntax that servers
//! interpret differently is refused.

mod body;
mod fields;
mod request_line;
mod word;

use bytemuck::{Pod, Zeroable};

use super::state::{FirstBytes, Step};
use crate::event::Cause;
use word::Word;

// Where the parser is. First, in the request line.
const START: u8 = 0;
const METHOD: u8 = 1;
const BEFORE_TARGET: u8 = 2;
const SCHEME: u8 = 3;
const SLASHES: u8 = 4;
const AUTHORITY: u8 = 5;
const WORD: u8 = 6;
const BETWEEN_WORDS: u8 = 7;
// In the headers or the trailers.
const LINE_START: u8 = 8;
const FIELD_NAME: u8 = 9;
const OTHER_VALUE: u8 = 10;
const BEFORE_HOST: u8 = 11;
const HOST: u8 = 12;
const HOST_PORT: u8 = 13;
const AFTER_HOST: u8 = 14;
const BEFORE_LENGTH: u8 = 15;
const LENGTH: u8 = 16;
const AFTER_LENGTH: u8 = 17;
const BEFORE_CODING: u8 = 18;
const CODING: u8 = 19;
const AFTER_CODING: u8 = 20;
// In the body.
const DATA: u8 = 21;
const AFTER_DATA_CR: u8 = 22;
const AFTER_DATA_LF: u8 = 23;
const BEFORE_SIZE: u8 = 24;
const SIZE: u8 = 25;
const AFTER_SIZE: u8 = 26;
const EXTENSION: u8 = 27;
const QUOTED: u8 = 28;
const SIZE_LF: u8 = 29;

// How the body's end is marked.
const NO_BODY: u8 = 0;
const SIZED: u8 = 1;
const CHUNKED: u8 = 2;

// What a request asks the connection to become.
const NO_SWITCH: u8 = 0;
const UPGRADE: u8 = 1;
const TUNNEL: u8 = 2;

const MALFORMED: Step = Step::Refuse(Cause::UNKNOWN_PROTOCOL);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct HttpState {
    word: Word,
    /// The `Content-Length` or chunk size that is being read.
    number: u64,
    /// The bytes still to come of the body, or of its current chunk.
    data_left: u64,
    at: u8,
    /// Non-zero if the first word starts as an ssh banner does.
    ssh: u8,
    /// Non-zero once the target has the form of a path or a URL.
    has_target: u8,
    /// Non-zero once the target has a host, and 2 from its port on.
    authority: u8,
    after_cr: u8,
    /// Non-zero while the request is the start of HTTP/2's connection preface.
    is_preface: u8,
    is_connect: u8,
    /// Non-zero if the request line's latest word starts with `HTTP/`.
    has_version: u8,
    /// Non-zero for HTTP/1.1. Servers disagree on chunks in any other version.
    may_chunk: u8,
    framing: u8,
    in_trailers: u8,
    /// Non-zero if the request has `HTTP2-Settings`, and so asks for an upgrade to HTTP/2.
    wants_http2: u8,
    /// What this request asks for. Until its request line ends, what the last one asked for.
    switch: u8,
    /// How many requests have ended. It stops at 2.
    requests: u8,
    zero: [u8; 2],
}

impl HttpState {
    /// Whether a server may be reading a request, and not just a long line of another protocol.
    #[inline(always)]
    pub(super) fn in_request(&self) -> bool {
        self.has_target != 0 || self.at >= LINE_START || self.at == START
    }

    #[inline(always)]
    pub(super) fn in_body(&self) -> bool {
        self.at >= DATA
    }
}

impl FirstBytes {
    #[inline(always)]
    pub(super) fn push_http(&mut self, byte: u8) -> Step {
        if self.http.at < LINE_START {
            self.request_line(byte)
        } else if self.http.at < DATA {
            self.fields(byte)
        } else {
            self.body(byte)
        }
    }

    /// The result for bytes that no server would read as a request.
    ///
    /// A server that still expects HTTP answers them with an error and closes the connection.
    #[inline(always)]
    pub(super) fn not_a_request(&self) -> Step {
        match self.http.switch {
            NO_SWITCH => self.other(),
            UPGRADE if self.reply.is_upgrade() => Step::Pass,
            TUNNEL if self.reply.is_success() => Step::Pass,
            _ => MALFORMED,
        }
    }

    /// Whether the server is sure to have left HTTP, so that even what looks like a request is none.
    ///
    /// Only the first reply has a known place: a later one could be mistaken for a part of the one
    /// before it. Nor is a 2xx to `CONNECT` any proof, since some servers give that to every method.
    #[inline(always)]
    fn has_left_http(&self) -> bool {
        self.http.switch == UPGRADE && self.http.requests == 1 && self.reply.is_upgrade()
    }

    #[inline(always)]
    fn end_request(&mut self) -> Step {
        let http = &self.http;
        // HTTP/2 starts with a preface that reads as the next request, and its streams are checked.
        let switch = if http.wants_http2 != 0 {
            NO_SWITCH
        } else {
            http.switch
        };
        self.http = HttpState {
            switch,
            requests: http.requests.min(1) + 1,
            ..HttpState::zeroed()
        };
        self.named = 0;
        self.bytes = 0;
        Step::More
    }
}
