//! Prints denials and notices on standard error while the job runs.

use std::collections::HashSet;
use std::time::Instant;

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
    /// How many denials have been printed against the cap. One more, once it has said that the cap is reached.
    denials: usize,
    notices: usize,
    /// When the caps were last lifted, if they ever are.
    renewed: Option<Instant>,
    prints_denials: bool,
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
            denials: 0,
            notices: 0,
            renewed: None,
            prints_denials: true,
            held: String::new(),
        }
    }

    /// From now on the caps are for each minute, since an attachment may run for months.
    pub fn renew_caps(&mut self) {
        self.renewed = Some(Instant::now());
    }

    /// Standard error leads to the journal, which gets each denial as an entry of its own.
    pub fn leave_denials_to_journal(&mut self) {
        self.prints_denials = false;
    }

    fn renew_if_due(&mut self, now: Instant) {
        if self
            .renewed
            .is_some_and(|at| now >= at + caps::PRINTING_INTERVAL)
        {
            self.renewed = Some(now);
            self.denials = 0;
            self.notices = 0;
        }
    }

    /// Prints the first attempt of the receipt's row `row`. While the terminal is raw it prints
    /// nothing, and the closing summary lists the row instead.
    pub fn denial(&mut self, row: usize, denial: &Denial) {
        self.renew_if_due(Instant::now());
        let Some(stderr) = &mut self.stderr else {
            return;
        };
        if denial.quiet || self.denials > caps::PRINTED_DENIALS || is_raw(stderr) {
            return;
        }
        if !self.prints_denials {
            self.announced.push(row);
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
        self.denials += 1;
        if self.denials <= caps::PRINTED_DENIALS {
            stderr.write(&line);
            self.last_line = line;
            self.announced.push(row);
        } else if self.renewed.is_some() {
            stderr.write("fence: this minute's further denials go to the receipt only\n");
        } else {
            stderr.write("fence: further denials go to the receipt only\n");
        }
    }

    /// Call it when the receipt's rows change places.
    pub fn forget_rows(&mut self) {
        self.announced.clear();
    }

    pub fn notice(&mut self, text: &str) {
        self.renew_if_due(Instant::now());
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
    fn an_attachment_prints_again_a_minute_after_the_cap() {
        let file = tempfile::tempfile().unwrap();
        let mut console = Console::new(Some(LineWriter::new("", file)), Mode::Enforce);
        console.renew_caps();
        let denial = &denials()[1];
        for row in 0..100 {
            console.denial(row, denial);
        }
        console.renew_if_due(Instant::now() + caps::PRINTING_INTERVAL);
        console.denial(100, denial);
        let printed = console.close();
        assert_eq!(printed.len(), caps::PRINTED_DENIALS + 1);
        assert_eq!(printed.last(), Some(&100));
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
