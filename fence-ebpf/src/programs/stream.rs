//! Carries out the verdict on a TCP connection.

use fence_common::event::{Cause, Tag};
use fence_common::socket::{SocketState, Status};
use fence_common::table::NameId;
use fence_common::verdict::Verdict;

use super::maps::is_audited;
use super::report;

/// Opens `state.peer`, or reports it as refused for `cause`. Returns whether the connection may go on.
#[inline(always)]
pub fn open(state: &mut SocketState, verdict: Verdict, cause: Cause) -> bool {
    state.audited = u8::from(cause != Cause::NONE);
    if cause != Cause::NONE {
        report::denial(Tag::DENIED_CONNECT, cause, &state.owner, &state.peer, 0);
        if !is_audited(state) {
            return false;
        }
    }
    // An audit also learns whether the connection would pass the check once its name is listed.
    let checked = verdict == Verdict::Checked
        || verdict == Verdict::Unlisted && state.peer.name != NameId::NONE;
    state.status = if checked {
        Status::CHECKING
    } else {
        Status::OPEN
    };
    true
}
