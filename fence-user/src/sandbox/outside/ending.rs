//! How a command ended.

use std::ffi::OsString;

use fence_core::printable::printable;
use fence_core::receipt::Exit;
use nix::errno::Errno;

use crate::os::streams::warn;

pub struct Ending {
    pub exit: Exit,
    /// Whether other processes of the job were still running.
    pub left_others: bool,
    /// Why it could not be executed.
    pub errno: Option<i32>,
}

impl Ending {
    /// That of a started fence, which has no command of its own.
    pub const STOPPED: Self = Self {
        exit: Exit::Code(0),
        left_others: false,
        errno: None,
    };

    /// Tells the user if `command` could not be executed.
    pub fn explain(&self, command: &[OsString]) {
        let cause = match self.errno {
            None => return,
            Some(libc::ENOENT) => "command not found",
            Some(errno) => Errno::from_raw(errno).desc(),
        };
        let program = command[0].to_string_lossy();
        warn(&format!("{}: {cause}", printable(&program)));
    }
}
