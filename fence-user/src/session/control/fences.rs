//! Which fences are around the cgroup that made a Unix socket. [`fence_common::mark`] says how the
//! kernel tells.

use std::io;
use std::os::fd::AsFd;

use bytemuck::Zeroable;
use fence_common::mark::Mark;
use fence_sys::socket::{SocketOption, option};
use fence_wire::RunId;

/// With more fences than this around a socket, [`around`] fails.
const MAX_FENCES: usize = 64;

/// For the accepted end of a connection, these are the fences around the client.
pub(super) fn around(socket: impl AsFd) -> io::Result<Vec<Mark>> {
    let mut marks = [Mark::zeroed(); MAX_FENCES];
    match option(
        socket,
        SocketOption::Fences,
        bytemuck::cast_slice_mut(&mut marks),
    ) {
        Ok(size) => Ok(marks.into_iter().take(size / size_of::<Mark>()).collect()),
        Err(error) if error.raw_os_error() == Some(libc::ENOPROTOOPT) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

pub(super) fn run_of(mark: &Mark) -> Option<RunId> {
    let padded = str::from_utf8(bytemuck::bytes_of(&mark.run)).ok()?;
    padded.trim_end_matches('\0').parse().ok()
}
