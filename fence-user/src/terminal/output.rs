//! Copies what a job writes to its pty onto the caller's terminal.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{OutputModes, tcgetattr};

pub const CHUNK: usize = 16 * 1024;

/// Copies one chunk of the job's output to the terminal. Returns whether there was any.
pub fn show_output(mut master: &File, mut terminal: &File) -> io::Result<bool> {
    let mut buffer = [0; CHUNK];
    let Ok(length @ 1..) = master.read(&mut buffer) else {
        return Ok(false);
    };
    // The pty has put a CR before each LF, and the terminal must not make that two.
    let adds_returns =
        (tcgetattr(terminal)?.output_modes).contains(OutputModes::OPOST | OutputModes::ONLCR);
    let output = &buffer[..length];
    let is_kept = |&at: &usize| !(adds_returns && output[at..].starts_with(b"\r\n"));
    let output = Vec::from_iter((0..length).filter(is_kept).map(|at| output[at]));
    let mut rest = &output[..];
    while !rest.is_empty() {
        match terminal.write(rest) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(terminal, PollFlags::OUT)], None);
            }
            written => rest = &rest[written?..],
        }
    }
    Ok(true)
}

/// The whole life of a forked process: shows output until the pty is closed or the terminal hangs up.
pub fn show_until_closed(master: &File, terminal: &File) -> io::Result<()> {
    fence_sys::fd::close_others(&[master.as_raw_fd(), terminal.as_raw_fd()]);
    fence_sys::fd::release_standard_streams()?;
    rustix::process::setsid()?;
    loop {
        let mut polled = [
            PollFd::new(master, PollFlags::IN),
            PollFd::new(terminal, PollFlags::empty()),
        ];
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        let is_closed = (polled.iter()).any(|it| it.revents().contains(PollFlags::HUP));
        if !show_output(master, terminal)? && is_closed {
            return Ok(());
        }
    }
}
