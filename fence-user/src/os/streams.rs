//! Writing to standard streams that may be closed.

use std::io::{self, ErrorKind, Write};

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
