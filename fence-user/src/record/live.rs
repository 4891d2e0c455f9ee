//! Prints denials and notices on standard error while the job runs.

use std::collections::HashSet;

use fence_core::printable::{printable, shorten};
use fence_core::receipt::{Denial, Kind, Mode};
use rustix::termios::{LocalModes, tcgetattr};

use super::sink::Sink;

const MAX_DENIAL_LINES: usize = 50;
const MAX_NOTICES: usize = 100;

pub struct Live {
    /// `None` in a quiet run.
    stderr: Option<Sink>,
    mode: Mode,
    announced: Vec<usize>,
    socket_types: HashSet<Option<String>>,
    last_line: String,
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
            socket_types: HashSet::new(),
            last_line: String::new(),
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
        // Print one line per socket type, such as ping's, however many commands try it.
        if denial.kind == Kind::Socket && !self.socket_types.insert(denial.detail.clone()) {
            return self.announced.push(row);
        }
        let line = format!("fence: {}\n", denial_line(denial, self.mode));
        // Each address of a name has a row of its own.
        if denial.address.is_some() && line == self.last_line {
            return self.announced.push(row);
        }
        if self.announced.len() < MAX_DENIAL_LINES {
            stderr.write(&line);
            self.last_line = line;
            self.announced.push(row);
        } else {
            stderr.write("fence: further denials go to the receipt only\n");
            self.capped = true;
        }
    }

    /// Call it when the receipt's rows change places.
    pub fn forget_rows(&mut self) {
        self.announced.clear();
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

/// A denial in one printable line: what, who, why, and what would allow it.
pub fn denial_line(denial: &Denial, mode: Mode) -> String {
    let verb = match mode {
        Mode::Audit if !denial.kind.is_of_a_route() => "would deny",
        _ => "denied",
    };
    let fix = match denial.fix.as_deref() {
        Some(fix) => format!("; to allow: {}", printable(fix)),
        None => String::new(),
    };
    let origin = (denial.origin.as_ref()).map_or(String::new(), |origin| {
        format!(" in {}", shorten(&printable(&origin.to_string()), 120))
    });
    format!(
        "{verb} {} ({}){origin}: {}{fix}",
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
        let (file, denials) = (tempfile::NamedTempFile::new().unwrap(), denials());
        let mut live = Live::new(Some(Sink::new("", file.reopen().unwrap())), Mode::Enforce);
        (0..1000).for_each(|row| live.denial(row, &denials[row.min(1)]));
        assert_eq!(live.close(), Vec::from_iter(1..=MAX_DENIAL_LINES));
        let text = fs::read_to_string(&file).unwrap();
        assert_eq!(text.lines().count(), MAX_DENIAL_LINES + 1);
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
        let sink = Sink::new("", terminal.try_clone().unwrap());
        let mut live = Live::new(Some(sink), Mode::Enforce);
        for (row, modes) in [&cooked, &raw, &cooked].into_iter().enumerate() {
            tcsetattr(&terminal, OptionalActions::Now, modes).unwrap();
            live.denial(row, &denials()[1]);
        }
        assert_eq!(live.close(), [0, 2]);
    }
}
