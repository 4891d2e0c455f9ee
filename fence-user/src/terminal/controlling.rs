//! This process's controlling terminal.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use nix::unistd::{getpgrp, tcgetpgrp};

pub fn open() -> Option<File> {
    File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/tty")
        .ok()
}

pub fn is_in_foreground() -> bool {
    open().is_some_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}
