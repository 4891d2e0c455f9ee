//! Standard output, through the user's pager if it is a terminal.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use fence_core::policy::Context;
use fence_core::printable::printable;
use fence_sys::program;

use crate::os::streams::warn;
use crate::report::Terminal;

const SETTINGS: [&str; 7] = [
    "LESS*",
    "MORE",
    "LV",
    "COLORTERM",
    "TERMINFO",
    "COLUMNS",
    "LINES",
];

/// The pager starts with the first write. Dropping this waits for it.
pub struct Pager {
    command: Option<Command>,
    child: Option<Child>,
}

impl Pager {
    pub fn new(context: &Context, terminal: Terminal) -> Self {
        Self {
            command: terminal.is_screen().then(|| command(context)).flatten(),
            child: None,
        }
    }
}

/// Like every program that fence starts, a pager is found only where no job can write, unless the user
/// gives its path.
fn command(context: &Context) -> Option<Command> {
    let set = |name: &str| context.env.get(std::ffi::OsStr::new(name))?.to_str();
    let default = || program::find("less").is_ok().then_some("less");
    let mut line = set("GIT_PAGER").or(set("PAGER")).or_else(default)?;
    let name = shlex::Shlex::new(line).next()?;
    if !name.contains('=') && !Path::new(&name).is_absolute() && program::find(&name).is_err() {
        let name = printable(&name);
        warn(&format!(
            "the pager {name} is not in a directory that only root can write; to use it, give its full path"
        ));
        line = default()?;
    }
    let mut command = program::command("sh").ok()?;
    command.args(["-c", line]).stdin(Stdio::piped());
    // As git sets them: quit if it fits on one screen, show colours, and leave the screen as it is.
    command.env("LESS", "FRX").env("LV", "-c");
    let settings = context.env.iter();
    command.envs(settings.filter(|(name, _)| program::is_among(name, &SETTINGS)));
    Some(command)
}

impl Write for Pager {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(mut command) = self.command.take() {
            self.child = Some(command.spawn()?);
            // Ctrl-C is for the pager, which must not be left with the terminal.
            fence_sys::signal::ignore(libc::SIGINT);
        }
        match self.child.as_mut().and_then(|child| child.stdin.as_mut()) {
            Some(input) => input.write(bytes),
            None => io::stdout().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.wait();
        }
    }
}
