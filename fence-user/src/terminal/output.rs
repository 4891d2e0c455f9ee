//! Copies what a job writes to its pty onto the caller's terminal.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

use fence_wire::child::Fork;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OutputModes, tcgetattr};

pub const CHUNK: usize = 16 * 1024;

/// Shows what is left in the pty. If processes still have it open, a child goes on showing their output
/// after this process has exited.
pub fn show_remaining(master: &File, terminal: &File) -> io::Result<()> {
    // With no event asked for, `poll` reports only a hang-up.
    let mut polled = [PollFd::new(master, PollFlags::empty())];
    let is_closed = poll(&mut polled, Some(&Timespec::default()))? > 0;
    if is_closed {
        while show_output(master, terminal)? {}
    } else {
        Fork::named(c"fence-output")
            .keeping([master.as_raw_fd(), terminal.as_raw_fd()])
            .start_detached(|| show_until_closed(master, terminal))?;
    }
    Ok(())
}

/// The whole life of a forked process: shows output until the pty is closed or the terminal hangs up.
fn show_until_closed(master: &File, terminal: &File) -> io::Result<()> {
    loop {
        let mut polled = [
            PollFd::new(master, PollFlags::IN),
            PollFd::new(terminal, PollFlags::empty()),
        ];
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        let is_closed = polled
            .iter()
            .any(|it| it.revents().contains(PollFlags::HUP));
        if !show_output(master, terminal)? && is_closed {
            return Ok(());
        }
    }
}

/// Copies one chunk of the job's output to the terminal. Returns whether there was any.
pub fn show_output(mut master: &File, terminal: &File) -> io::Result<bool> {
    let mut buffer = [0; CHUNK];
    let Ok(length @ 1..) = master.read(&mut buffer) else {
        return Ok(false);
    };
    let output = &buffer[..length];
    // The pty has put a CR before each LF, and the terminal must not make that two.
    let output_modes = tcgetattr(terminal)?.output_modes;
    if output_modes.contains(OutputModes::OPOST | OutputModes::ONLCR) {
        write_all(terminal, &without_carriage_returns(output))?;
    } else {
        write_all(terminal, output)?;
    }
    Ok(true)
}

/// Leaves out each CR that comes before an LF.
fn without_carriage_returns(output: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(output.len());
    for (at, &byte) in output.iter().enumerate() {
        if !output[at..].starts_with(b"\r\n") {
            kept.push(byte);
        }
    }
    kept
}

/// Waits whenever the terminal is full, since its descriptor does not block.
fn write_all(mut terminal: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match terminal.write(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(terminal, PollFlags::OUT)], None);
            }
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
