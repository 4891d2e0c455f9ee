//! Lines for a terminal: escaped, wrapped and coloured.

use std::fmt::Write;
use std::io::{self, IsTerminal};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use fence_core::printable::printable;
use textwrap::{Options, WordSeparator, WordSplitter};

use super::overview::Note;
use super::words::grouped;

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(super) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(super) const WARNING: Style = AnsiColor::Yellow.on_default();
pub(super) const FIX: Style = AnsiColor::Cyan.on_default();

const NARROWEST: usize = 20;

/// On a screen, longer lists would scroll the summary line out of view.
pub(super) const SCREEN_TARGETS: usize = 25;
pub(super) const SCREEN_COMMANDS: usize = 3;

/// Where the text goes.
#[derive(Clone, Copy, Debug)]
pub struct Terminal {
    /// `None` disables wrapping.
    width: Option<usize>,
    colour: bool,
    is_screen: bool,
}

impl Terminal {
    /// Honours `COLUMNS`, `NO_COLOR`, `CLICOLOR_FORCE` and `TERM=dumb`.
    pub fn of_stdout() -> Self {
        let stdout = io::stdout();
        let asked = std::env::var("COLUMNS").ok().and_then(|n| n.parse().ok());
        let size = rustix::termios::tcgetwinsize(&stdout).ok();
        let mut widths = asked.into_iter().chain(size.map(|size| size.ws_col.into()));
        Self {
            width: widths.find(|&width| width > 0).map(|w| NARROWEST.max(w)),
            colour: AutoStream::choice(&stdout) != ColorChoice::Never,
            is_screen: stdout.is_terminal(),
        }
    }

    pub fn is_screen(&self) -> bool {
        self.is_screen
    }

    pub(super) fn has_colour(&self) -> bool {
        self.colour
    }
}

pub(super) struct Page {
    pub text: String,
    terminal: Terminal,
}

impl Page {
    pub fn new(terminal: Terminal) -> Self {
        let text = String::new();
        Self { text, terminal }
    }

    pub fn alerts(&mut self, alerts: &[Note]) {
        for alert in alerts {
            self.text.push('\n');
            self.line(0, WARNING, &format!("! {}", alert.text));
            for value in &alert.values {
                self.line(4, BAD, value);
            }
        }
    }

    pub fn notes(&mut self, heading: &str, notes: &[Note]) {
        if !notes.is_empty() {
            self.heading(heading);
        }
        self.list(2, notes, SCREEN_TARGETS, |page, note| {
            let shown = page.shown(note.values.len(), SCREEN_TARGETS);
            let line = format!("{} {}", note.text, note.values[..shown].join(", "));
            page.line(2, PLAIN, line.trim_end());
            page.rest(4, note.values.len() - shown);
        });
    }

    pub fn list<T>(
        &mut self,
        indent: usize,
        items: &[T],
        most: usize,
        show: impl Fn(&mut Self, &T),
    ) {
        let shown = self.shown(items.len(), most);
        for item in &items[..shown] {
            show(self, item);
        }
        self.rest(indent, items.len() - shown);
    }

    fn shown(&self, items: usize, most: usize) -> usize {
        if self.terminal.is_screen {
            items.min(most)
        } else {
            items
        }
    }

    fn rest(&mut self, indent: usize, hidden: usize) {
        if hidden > 0 {
            let hidden = grouped(hidden as u64);
            self.line(
                indent,
                DIM,
                &format!("and {hidden} more; pipe to less to see all"),
            );
        }
    }

    pub fn heading(&mut self, heading: &str) {
        self.text.push('\n');
        self.line(0, BOLD.underline(), heading);
    }

    /// A target with its figures beside it, or below it where they do not fit.
    pub fn titled(&mut self, style: Style, target: &str, figures: &str) {
        let needed = 2 + textwrap::core::display_width(target) + 2 + figures.len();
        self.line(2, style, target);
        if self.terminal.width.is_none_or(|width| needed <= width) {
            self.text.pop();
            let _ = writeln!(self.text, "  {figures}");
        } else {
            self.line(4, PLAIN, figures);
        }
    }

    /// Escapes and wraps a line. Every string from the record must go through this.
    pub fn line(&mut self, indent: usize, style: Style, text: &str) {
        let style = if self.terminal.colour { style } else { PLAIN };
        let text = printable(text);
        let first = " ".repeat(indent);
        let later = " ".repeat(indent + 2);
        let options = Options::new(self.terminal.width.unwrap_or(usize::MAX))
            .initial_indent(&first)
            .subsequent_indent(&later)
            .word_separator(WordSeparator::AsciiSpace)
            .word_splitter(WordSplitter::NoHyphenation);
        for line in textwrap::wrap(&text, options) {
            // A GitHub runner treats a line that starts with `::` as a command, even if indented.
            let _ = match line.strip_prefix(' ') {
                Some(rest) if rest.trim_start().starts_with("::") => {
                    writeln!(self.text, "{style}\\{rest}{style:#}")
                }
                _ => writeln!(self.text, "{style}{line}{style:#}"),
            };
        }
    }
}
