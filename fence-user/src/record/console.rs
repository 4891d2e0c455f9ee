//! Prints denials and notices on standard error while the job runs.

use std::collections::HashSet;

use fence_core::printable::{printable, shorten};
use fence_core::receipt::{Denial, Kind, Mode, caps};
use rustix::termios::{LocalModes, tcgetattr};

use crate::os::line_writer::LineWriter;

pub struct Console {
    /// `None` in a quiet run.
    stderr: Option<LineWriter>,
    mode: Mode,
    /// The denial rows that the user has seen a line for.
    announced: Vec<usize>,
    /// The types of socket that have had a line.
    socket_types: HashSet<Option<String>>,
    last_line: String,
    /// Whether it has said that it prints no more denials.
    is_capped: bool,
    notices: usize,
    /// Notices that came while the terminal was in raw mode.
    held: String,
}

impl Console {
    pub fn new(stderr: Option<LineWriter>, mode: Mode) -> Self {
        Self {
            stderr,
            mode,
            announced: Vec::new(),
            socket_types: HashSet::new(),
            last_line: String::new(),
            is_capped: false,
            notices: 0,
            held: String::new(),
        }
    }

    /// Prints the first attempt of the receipt's row `row`. While the terminal is raw it prints
    /// nothing, and the closing summary lists the row instead.
    pub fn denial(&mut self, row: usize, denial: &Denial) {
        let Some(stderr) = &mut self.stderr else {
            return;
        };
        if denial.quiet || self.is_capped || is_raw(stderr) {
            return;
        }
        // Print one line per socket type, such as ping's, however many commands try it.
        if denial.attempt.kind == Kind::Socket
            && !self.socket_types.insert(denial.attempt.detail.clone())
        {
            self.announced.push(row);
            return;
        }
        let line = format!("fence: {}\n", denial.line(self.mode));
        // Each address of a name has a row of its own.
        if denial.attempt.address.is_some() && line == self.last_line {
            self.announced.push(row);
            return;
        }
        if self.announced.len() < caps::PRINTED_DENIALS {
            stderr.write(&line);
            self.last_line = line;
            self.announced.push(row);
        } else {
            stderr.write("fence: further denials go to the receipt only\n");
            self.is_capped = true;
        }
    }

    /// Call it when the receipt's rows change places.
    pub fn forget_rows(&mut self) {
        self.announced.clear();
    }

    pub fn notice(&mut self, text: &str) {
        let Some(stderr) = &mut self.stderr else {
            return;
        };
        if self.notices == caps::PRINTED_NOTICES {
            return;
        }
        self.notices += 1;
        self.held += &format!(
            "fence: {}\n",
            printable(&shorten(text, caps::PRINTED_NOTICE))
        );
        if !is_raw(stderr) {
            stderr.write(&std::mem::take(&mut self.held));
        }
    }

    /// Returns the rows that were printed.
    pub fn close(self) -> Vec<usize> {
        if let Some(mut stderr) = self.stderr {
            if !self.held.is_empty() {
                stderr.write(&self.held);
            }
            // Ignore errors: there is nowhere to report them, and the record is not affected.
            stderr.close();
        }
        self.announced
    }
}

/// Whether a full-screen program or a line editor owns the terminal.
fn is_raw(stderr: &LineWriter) -> bool {
    tcgetattr(stderr.file())
        .is_ok_and(|terminal| !terminal.local_modes.contains(LocalModes::ICANON))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use fence_core::receipt::Receipt;
    use rustix::termios::{OptionalActions, tcsetattr};

    use super::*;

    /// A quiet denial, then one that is not quiet.
    fn denials() -> Vec<Denial> {
        let sample = include_str!("../../tests/samples/receipt-v1.json");
        serde_json::from_str::<Receipt>(sample).unwrap().denials
    }

    #[test]
    fn loud_denials_get_a_line_each_up_to_the_cap() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let denials = denials();
        let mut console = Console::new(
            Some(LineWriter::new("", file.reopen().unwrap())),
            Mode::Enforce,
        );
        for row in 0..1000 {
            console.denial(row, &denials[row.min(1)]);
        }
        assert_eq!(console.close(), Vec::from_iter(1..=caps::PRINTED_DENIALS));
        let text = fs::read_to_string(&file).unwrap();
        assert_eq!(text.lines().count(), caps::PRINTED_DENIALS + 1);
        assert!(text.starts_with(
            "fence: denied collect.example.net (node postinstall.js): not on the list; \
             to allow: --allow collect.example.net\n"
        ));
    }

    #[test]
    fn lines_stay_off_a_terminal_while_it_is_raw() {
        let terminal = File::options().write(true).open("/dev/ptmx").unwrap();
        let cooked = tcgetattr(&terminal).unwrap();
        let mut raw = cooked.clone();
        raw.make_raw();
        let writer = LineWriter::new("", terminal.try_clone().unwrap());
        let mut console = Console::new(Some(writer), Mode::Enforce);
        for (row, modes) in [&cooked, &raw, &cooked].into_iter().enumerate() {
            tcsetattr(&terminal, OptionalActions::Now, modes).unwrap();
            console.denial(row, &denials()[1]);
        }
        assert_eq!(console.close(), [0, 2]);
    }
}
