//! Writing to standard streams that may be closed.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::RawFd;

/// A line on standard error.
pub fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "fence: {text}");
}

/// Writes to standard output. A broken pipe, as with `| head`, is not an error.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Points these inherited descriptors at `/dev/null`, so that this process keeps no pipe of its caller open.
pub fn release(numbers: &[RawFd]) -> io::Result<()> {
    let null = File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?
        .into();
    (numbers.iter()).try_for_each(|&number| fence_sys::fd::place(&null, number))
}
