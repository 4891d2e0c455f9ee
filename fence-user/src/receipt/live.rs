//! Lines on standard error while the job runs.

use rustix::termios::{LocalModes, tcgetattr};

use super::{Denial, Mode, Sink, printable, shorten};

const MAX_DENIAL_LINES: usize = 50;
const MAX_NOTICES: usize = 100;

pub(super) struct Live {
    /// `None` in a quiet run.
    stderr: Option<Sink>,
    mode: Mode,
    announced: Vec<usize>,
    capped: bool,
    notices: usize,
    /// Notices that came while the terminal was in raw mode.
    held: String,
}

impl Live {
    pub fn new(stderr: Option<Sink>, mode: Mode) -> Self {
        Self {
            stderr,
            mode,
            announced: Vec::new(),
            capped: false,
            notices: 0,
            held: String::new(),
        }
    }

    pub fn denial(&mut self, row: usize, denial: &Denial) {
        let Some(stderr) = &mut self.stderr else {
            return;
        };
        if denial.quiet || self.capped || is_raw(stderr) {
            return;
        }
        if self.announced.len() < MAX_DENIAL_LINES {
            stderr.write(&format!("fence: {}\n", denial_line(denial, self.mode)));
            self.announced.push(row);
        } else {
            stderr.write("fence: further denials go to the receipt only\n");
            self.capped = true;
        }
    }

    pub fn notice(&mut self, text: &str) {
        let Some(stderr) = self.stderr.as_mut().filter(|_| self.notices < MAX_NOTICES) else {
            return;
        };
        self.notices += 1;
        self.held += &format!("fence: {}\n", printable(&shorten(text, 1000)));
        if !is_raw(stderr) {
            stderr.write(&std::mem::take(&mut self.held));
        }
    }

    /// Returns the rows that got a line.
    pub fn close(self) -> Vec<usize> {
        if let Some(mut stderr) = self.stderr {
            if !self.held.is_empty() {
                stderr.write(&self.held);
            }
            // Trouble with standard error has nowhere to be told, and the record does not suffer.
            stderr.close();
        }
        self.announced
    }
}

/// A denial in one printable line: what, who, why, and what would allow it.
pub fn denial_line(denial: &Denial, mode: Mode) -> String {
    let verb = match mode {
        Mode::Enforce => "denied",
        Mode::Audit => "would deny",
    };
    let fix = match denial.fix.as_deref() {
        Some(fix) => format!("; to allow: {}", printable(fix)),
        None => String::new(),
    };
    format!(
        "{verb} {} ({}): {}{fix}",
        shorten(&denial.target(), 270),
        shorten(&denial.command.to_string(), 80),
        printable(&denial.why),
    )
}

/// Whether a full-screen program or a line editor owns the terminal.
fn is_raw(stderr: &Sink) -> bool {
    tcgetattr(stderr.file())
        .is_ok_and(|terminal| !terminal.local_modes.contains(LocalModes::ICANON))
}
