//! The headers and trailers of a request: its `Host`, how its body ends, and whether it asks for
//! another protocol.

use super::progress::{
    AFTER_CODING, AFTER_HOST, AFTER_LENGTH, BEFORE_CODING, BEFORE_HOST, BEFORE_LENGTH, CHUNKED,
    CODING, FIELD_NAME, HOST, HOST_PORT, HttpState, LENGTH, LINE_START, NO_BODY, OTHER_VALUE,
    SIZED, UPGRADE,
};
use super::word::Word;
use crate::event::Cause;
use crate::first_bytes::state::{FirstBytes, HTTP2, MALFORMED, Step};

const HOST_FIELD: Word = Word::keyword("host");
const LENGTH_FIELD: Word = Word::keyword("content-length");
const CODING_FIELD: Word = Word::keyword("transfer-encoding");
const UPGRADE_FIELD: Word = Word::keyword("upgrade");
const HTTP2_FIELD: Word = Word::keyword("http2-settings");
const CHUNKED_CODING: Word = Word::keyword("chunked");

impl FirstBytes {
    #[inline(always)]
    pub(super) fn fields(&mut self, byte: u8) -> Step {
        let http = &mut self.http;
        if byte == b'\n' {
            return self.end_field_line();
        }
        if http.after_cr != 0 {
            return MALFORMED;
        }
        if byte == b'\r' {
            http.after_cr = 1;
            return Step::More;
        }
        match http.at {
            OTHER_VALUE => Step::More,
            LINE_START | FIELD_NAME => http.field_name(byte),
            BEFORE_HOST..=AFTER_HOST => self.host(byte),
            _ => http.framing_value(byte),
        }
    }

    #[inline(always)]
    fn host(&mut self, byte: u8) -> Step {
        let http = &mut self.http;
        match http.at {
            BEFORE_HOST if is_blank(byte) => {}
            _ if is_blank(byte) => http.at = AFTER_HOST,
            HOST if byte == b':' => http.at = HOST_PORT,
            HOST_PORT if byte.is_ascii_digit() => {}
            BEFORE_HOST | HOST => {
                http.at = HOST;
                self.add_to_name(byte);
            }
            _ => self.add_to_name(b'?'),
        }
        Step::More
    }

    #[inline(always)]
    fn end_field_line(&mut self) -> Step {
        let http = &mut self.http;
        let ended = http.at;
        http.at = LINE_START;
        http.after_cr = 0;
        match ended {
            LINE_START if http.in_trailers != 0 => self.end_request(),
            LINE_START => self.end_headers(),
            FIELD_NAME | OTHER_VALUE | BEFORE_HOST => Step::More,
            HOST | HOST_PORT | AFTER_HOST => self.end_name(),
            LENGTH | AFTER_LENGTH => http.end_length(),
            CODING | AFTER_CODING => http.end_coding(),
            _ => MALFORMED,
        }
    }

    #[inline(always)]
    fn end_headers(&mut self) -> Step {
        if self.http.is_preface != 0 {
            self.protocol = HTTP2;
            self.named = 0;
            return Step::More;
        }
        if self.lacks_name() {
            return Step::Refuse(Cause::NAME_MISSING);
        }
        if self.http.requests > 0 {
            self.reply.expect_next();
        }
        self.begin_body()
    }
}

impl HttpState {
    #[inline(always)]
    fn field_name(&mut self, byte: u8) -> Step {
        if !byte.is_ascii_graphic() {
            return MALFORMED;
        }
        if self.at == LINE_START {
            self.at = FIELD_NAME;
            self.word = Word::EMPTY;
            // The preface has no headers. With some, a server could take it for a request.
            self.is_preface = 0;
        }
        if byte != b':' {
            self.word.push(byte);
            return Step::More;
        }
        self.at = match self.word {
            HOST_FIELD => BEFORE_HOST,
            LENGTH_FIELD => BEFORE_LENGTH,
            CODING_FIELD => BEFORE_CODING,
            UPGRADE_FIELD => {
                self.switch = self.switch.max(UPGRADE);
                OTHER_VALUE
            }
            HTTP2_FIELD => {
                self.wants_http2 = 1;
                OTHER_VALUE
            }
            _ => OTHER_VALUE,
        };
        self.word = Word::EMPTY;
        self.number = 0;
        Step::More
    }

    /// A byte of `Content-Length` or `Transfer-Encoding`. Each must be one word, and not a list.
    #[inline(always)]
    fn framing_value(&mut self, byte: u8) -> Step {
        match self.at {
            LENGTH if is_blank(byte) => self.at = AFTER_LENGTH,
            CODING if is_blank(byte) => self.at = AFTER_CODING,
            _ if is_blank(byte) => {}
            BEFORE_LENGTH | LENGTH if byte.is_ascii_digit() => {
                self.at = LENGTH;
                return self.add_digit(byte - b'0', 10);
            }
            BEFORE_CODING | CODING if byte.is_ascii_graphic() => {
                self.at = CODING;
                self.word.push(byte);
            }
            _ => return MALFORMED,
        }
        Step::More
    }

    #[inline(always)]
    fn end_length(&mut self) -> Step {
        let is_repeat = self.framing == SIZED && self.data_left == self.number;
        if self.framing != NO_BODY && !is_repeat {
            return MALFORMED;
        }
        self.framing = SIZED;
        self.data_left = self.number;
        Step::More
    }

    #[inline(always)]
    fn end_coding(&mut self) -> Step {
        if self.framing != NO_BODY || self.may_chunk == 0 || self.word != CHUNKED_CODING {
            return MALFORMED;
        }
        self.framing = CHUNKED;
        Step::More
    }
}

#[inline(always)]
pub(super) fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}
