//! The first line of a request: whether it is one, and the host in its target.

use super::progress::{
    AUTHORITY, BEFORE_TARGET, BETWEEN_WORDS, LINE_START, METHOD, NO_SWITCH, SCHEME, SLASHES, START,
    TUNNEL, WORD,
};
use super::word::Word;
use crate::first_bytes::state::{FirstBytes, Step};

const SSH: Word = Word::keyword("ssh-");
const CONNECT: Word = Word::keyword("connect");
/// The method in HTTP/2's connection preface.
const PRI: Word = Word::keyword("pri");
const ANY_VERSION: Word = Word::keyword("http/");
const VERSION_1_1: Word = Word::keyword("http/1.1");
const VERSION_2: Word = Word::keyword("http/2.0");

impl FirstBytes {
    #[inline(always)]
    pub(super) fn request_line(&mut self, byte: u8) -> Step {
        if self.http.at == START && self.has_left_http() {
            return Step::Pass;
        }
        let http = &mut self.http;
        if byte == b'\n' && http.at != START {
            return self.end_request_line();
        }
        if matches!(byte, b'\t'..=b'\r' | b' ') {
            http.at = match http.at {
                START => START,
                METHOD | BEFORE_TARGET => BEFORE_TARGET,
                _ => BETWEEN_WORDS,
            };
            return Step::More;
        }
        match http.at {
            START | METHOD => return self.method(byte),
            BEFORE_TARGET | SCHEME => {
                http.word = Word::EMPTY;
                http.has_target = u8::from(byte == b'/' || byte == b':');
                http.at = match byte {
                    b'/' => WORD,
                    b':' => SLASHES,
                    _ => SCHEME,
                };
            }
            SLASHES if byte == b'/' => http.authority = 1,
            SLASHES | AUTHORITY if http.authority != 0 => self.authority(byte),
            _ => {
                if http.at == BETWEEN_WORDS {
                    http.word = Word::EMPTY;
                    http.has_version = 0;
                }
                http.at = WORD;
                http.word.push(byte);
                http.has_version |= u8::from(http.word == ANY_VERSION);
            }
        }
        Step::More
    }

    #[inline(always)]
    fn method(&mut self, byte: u8) -> Step {
        let http = &mut self.http;
        // No method starts as JSON, XML or a syslog message does.
        let is_text = http.at == START && matches!(byte, b'<' | b'[' | b'{');
        if !byte.is_ascii_graphic() || is_text {
            return self.not_a_request();
        }
        http.at = METHOD;
        http.word.push(byte);
        http.ssh |= u8::from(http.word == SSH);
        http.is_preface = u8::from(http.word == PRI);
        http.is_connect = u8::from(http.word == CONNECT);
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
    fn end_request_line(&mut self) -> Step {
        let http = &mut self.http;
        if http.has_version == 0 {
            let is_banner = http.ssh != 0 && http.authority == 0 && http.requests == 0;
            return if is_banner {
                Step::Pass
            } else {
                self.not_a_request()
            };
        }
        http.at = LINE_START;
        http.may_chunk = u8::from(http.word == VERSION_1_1);
        http.is_preface &= u8::from(http.word == VERSION_2);
        http.switch = if http.is_connect != 0 {
            TUNNEL
        } else {
            NO_SWITCH
        };
        if http.authority != 0 {
            self.end_name()
        } else {
            Step::More
        }
    }
}
