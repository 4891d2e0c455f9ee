//! The hosts that the first HTTP/1 request names, in its target and its `Host` headers.
//!
//! A request is recognized as leniently as any server would, so that bytes allowed here as another
//! protocol cannot be read as HTTP by the server. Within a request, any syntax that servers
//! interpret differently is refused.

use super::state::{FirstBytes, HTTP2, HttpState, Step};
use crate::event::Cause;

// The first line.
const START: u8 = 0;
const METHOD: u8 = 1;
const BEFORE_TARGET: u8 = 2;
const SCHEME: u8 = 3;
const SLASHES: u8 = 4;
const AUTHORITY: u8 = 5;
const WORD: u8 = 6;
const BETWEEN_WORDS: u8 = 7;
// The headers.
const LINE_START: u8 = 8;
const FIELD_NAME: u8 = 9;
const OTHER_VALUE: u8 = 10;
const BEFORE_HOST: u8 = 11;
const HOST: u8 = 12;
const HOST_PORT: u8 = 13;
const AFTER_HOST: u8 = 14;

const SSH: u64 = u32::from_be_bytes(*b"ssh-") as u64;
/// The method in HTTP/2's connection preface.
const PRI: u64 = u32::from_be_bytes(*b"\0pri") as u64;
const VERSION: u64 = u64::from_be_bytes(*b"\0\0\0http/");
const HOST_FIELD: u64 = u32::from_be_bytes(*b"host") as u64;
const MALFORMED: Step = Step::Refuse(Cause::UNKNOWN_PROTOCOL);

impl HttpState {
    #[inline(always)]
    pub(super) fn in_request(&self) -> bool {
        self.has_target != 0 || self.at >= LINE_START || self.at == START
    }

    #[inline(always)]
    fn add_to_word(&mut self, byte: u8) {
        if self.word >> 32 == 0 {
            self.word = self.word << 8 | u64::from(byte | 0x20);
        }
    }
}

impl FirstBytes {
    #[inline(always)]
    pub(super) fn push_http(&mut self, byte: u8) -> Step {
        if self.http.at < LINE_START {
            self.first_line(byte)
        } else {
            self.headers(byte)
        }
    }

    #[inline(always)]
    fn first_line(&mut self, byte: u8) -> Step {
        let http = &mut self.http;
        let blank = matches!(byte, b'\t'..=b'\r' | b' ');
        if byte == b'\n' && http.at != START {
            return self.end_first_line();
        }
        if blank {
            http.at = match http.at {
                START => START,
                METHOD | BEFORE_TARGET => BEFORE_TARGET,
                _ => BETWEEN_WORDS,
            };
            return Step::More;
        }
        match http.at {
            START | METHOD => {
                // No method starts as JSON, XML or a syslog message does.
                let is_text = http.at == START && matches!(byte, b'<' | b'[' | b'{');
                if !byte.is_ascii_graphic() || is_text {
                    return self.other();
                }
                http.at = METHOD;
                http.add_to_word(byte);
                http.ssh |= u8::from(http.word == SSH);
                http.is_preface = u8::from(http.word == PRI);
            }
            BEFORE_TARGET | SCHEME => {
                http.word = 0;
                http.has_target = u8::from(byte == b'/' || byte == b':');
                http.at = match byte {
                    b'/' => WORD,
                    b':' => SLASHES,
                    _ => SCHEME,
                };
            }
            SLASHES if byte == b'/' => http.authority = 1,
            SLASHES | AUTHORITY if http.authority != 0 => self.authority(byte),
            BETWEEN_WORDS => {
                http.at = WORD;
                http.word = u64::from(byte | 0x20);
            }
            _ => {
                http.at = WORD;
                http.add_to_word(byte);
            }
        }
        Step::More
    }

    #[inline(always)]
    fn authority(&mut self, byte: u8) {
        self.http.at = AUTHORITY;
        match byte {
            b'/' => self.http.at = WORD,
            b':' => self.http.authority = 2,
            b'0'..=b'9' if self.http.authority == 2 => {}
            // Parsers disagree on where credentials, a query or a fragment end. Add `?`, so that
            // the name matches nothing.
            _ if self.http.authority == 2 => self.add_to_name(b'?'),
            _ => self.add_to_name(byte),
        }
    }

    /// The line is a request if its last word is a version, even if it began as an ssh banner does.
    #[inline(always)]
    fn end_first_line(&mut self) -> Step {
        let http = &mut self.http;
        if http.at <= BEFORE_TARGET || http.word != VERSION {
            return if http.ssh != 0 && http.authority == 0 {
                Step::Pass
            } else {
                self.other()
            };
        }
        http.at = LINE_START;
        if http.authority != 0 {
            self.end_name()
        } else {
            Step::More
        }
    }

    #[inline(always)]
    fn headers(&mut self, byte: u8) -> Step {
        let http = &mut self.http;
        if byte == b'\n' {
            return self.end_header();
        }
        if http.after_cr != 0 {
            return MALFORMED;
        }
        if byte == b'\r' {
            http.after_cr = 1;
            return Step::More;
        }
        let blank = byte == b' ' || byte == b'\t';
        match http.at {
            OTHER_VALUE => {}
            LINE_START if blank => return MALFORMED,
            LINE_START => {
                http.at = FIELD_NAME;
                http.word = u64::from(byte | 0x20);
            }
            FIELD_NAME if byte == b':' => {
                http.at = if http.word == HOST_FIELD {
                    BEFORE_HOST
                } else {
                    OTHER_VALUE
                };
            }
            FIELD_NAME if !byte.is_ascii_graphic() => return MALFORMED,
            FIELD_NAME => http.add_to_word(byte),
            BEFORE_HOST if blank => {}
            _ if blank => http.at = AFTER_HOST,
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
    fn end_header(&mut self) -> Step {
        let at = self.http.at;
        self.http.at = LINE_START;
        self.http.after_cr = 0;
        match at {
            LINE_START if self.http.is_preface != 0 => {
                self.protocol = HTTP2;
                Step::More
            }
            LINE_START if self.lacks_name() => Step::Refuse(Cause::NAME_MISSING),
            LINE_START => Step::Pass,
            HOST | HOST_PORT | AFTER_HOST => self.end_name(),
            _ => Step::More,
        }
    }
}
