//! The hosts that each HTTP/1 request names, in its target and its `Host` headers.
//!
//! A request is recognized as leniently as any server would, so that bytes allowed here as another
//! protocol cannot be read as HTTP by the server. Within a request, any syntax that servers
//! interpret differently is refused.

mod body;
mod fields;
pub(super) mod progress;
mod request_line;
mod word;

use bytemuck::Zeroable;

use super::state::{FirstBytes, MALFORMED, Step};
use progress::{DATA, HttpState, LINE_START, NO_SWITCH, TUNNEL, UPGRADE};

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
            NO_SWITCH => self.nameless_protocol(),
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
