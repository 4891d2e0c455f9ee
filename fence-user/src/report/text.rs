//! The report for a terminal.

use std::fmt::Write;
use std::io::{self, IsTerminal};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use textwrap::{Options, WordSeparator, WordSplitter};

use super::overview::{Note, Overview, Reached, Refused, parents};
use super::words::{bytes, counted, grouped};
use fence_core::printable::printable;
use fence_core::receipt::RefusedPath;

const PLAIN: Style = Style::new();
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const BAD: Style = AnsiColor::Red.on_default().bold();
const GOOD: Style = AnsiColor::Green.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default();
const FIX: Style = AnsiColor::Cyan.on_default();

const NARROWEST: usize = 20;

/// On a screen, longer lists would scroll the summary line out of view.
const SCREEN_TARGETS: usize = 25;
const SCREEN_COMMANDS: usize = 3;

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
}

pub(super) fn render(overview: &Overview, terminal: Terminal) -> String {
    let mut page = Page {
        text: String::new(),
        terminal,
    };
    let receipt = overview.receipt;
    let style = if overview.is_clean() { GOOD } else { BAD };
    page.line(0, style, &format!("fence: {}", overview.verdict()));
    page.line(2, BOLD, &overview.subject());
    let (started, id) = (receipt.run.started.calendar(), &receipt.run.id);
    page.line(
        2,
        DIM,
        &format!("{}, started {started}, run {id}", overview.outcome()),
    );
    page.list(2, &overview.pushes(), SCREEN_TARGETS, |page, line| {
        page.line(2, BOLD, line)
    });
    for alert in overview.alerts() {
        page.text.push('\n');
        page.line(0, WARNING, &format!("! {}", alert.text));
        for value in &alert.values {
            page.line(4, BAD, value);
        }
    }

    page.notes("By origin", &overview.origins());
    if !overview.refused.is_empty() {
        page.heading(overview.denied_heading());
        page.list(2, &overview.refused, SCREEN_TARGETS, Page::refused);
    }
    if !receipt.refused_paths.is_empty() {
        page.heading("Refused paths");
        page.list(2, &receipt.refused_paths, SCREEN_TARGETS, Page::path);
    }
    if !overview.reached.is_empty() {
        page.heading("Reached");
        page.list(2, &overview.reached, SCREEN_TARGETS, Page::reached);
    }
    page.notes("Commands", &overview.commands());
    page.notes("During the run", &overview.changes());
    page.notes("Policy", &overview.policy());
    if !receipt.limits.is_empty() {
        page.heading("Limits");
        for limit in &receipt.limits {
            page.line(2, DIM, &format!("{}: {}", limit.id, limit.text));
        }
    }
    page.text
}

struct Page {
    text: String,
    terminal: Terminal,
}

impl Page {
    fn refused(&mut self, refused: &Refused) {
        let first = refused.first();
        let (style, mark) = if first.quiet {
            (DIM, " (quiet)")
        } else {
            (BAD, "")
        };
        let attempts = counted(refused.attempts(), "attempt");
        self.titled(style, &refused.target, &format!("{attempts}{mark}"));
        self.line(4, PLAIN, &format!("why: {}", first.why));
        self.list(4, &refused.rows, SCREEN_COMMANDS, |page, row| {
            let (parents, command, pid) = (parents(row), &row.command, row.pid);
            page.line(4, PLAIN, &format!("by: {parents}{command} (pid {pid})"));
        });
        match &first.fix {
            Some(fix) => self.line(4, FIX, &format!("to allow: {fix}")),
            None => self.line(4, DIM, "no rule can allow this"),
        }
    }

    fn path(&mut self, row: &RefusedPath) {
        let figures = format!(
            "{}, {}",
            printable(&row.label()),
            counted(row.count, "attempt")
        );
        self.titled(WARNING, &row.path, &figures);
        self.line(4, PLAIN, &format!("by: {}", row.command));
    }

    fn reached(&mut self, reached: &Reached) {
        let traffic = format!(
            "{}, {} sent, {} received",
            counted(reached.connections(), "connection"),
            bytes(reached.sent()),
            bytes(reached.received()),
        );
        self.titled(GOOD, &reached.target, &traffic);
        self.list(4, &reached.commands(), SCREEN_COMMANDS, |page, command| {
            page.line(4, PLAIN, &format!("by: {command}"));
        });
        if reached.has_more_commands() {
            self.line(4, DIM, "and by commands that were not recorded");
        }
    }

    fn notes(&mut self, heading: &str, notes: &[Note]) {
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

    fn list<T>(&mut self, indent: usize, items: &[T], most: usize, show: impl Fn(&mut Self, &T)) {
        let shown = self.shown(items.len(), most);
        items[..shown].iter().for_each(|item| show(self, item));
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

    fn heading(&mut self, heading: &str) {
        self.text.push('\n');
        self.line(0, BOLD.underline(), heading);
    }

    /// A target with its figures beside it, or below it where they do not fit.
    fn titled(&mut self, style: Style, target: &str, figures: &str) {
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
    fn line(&mut self, indent: usize, style: Style, text: &str) {
        let style = if self.terminal.colour { style } else { PLAIN };
        let text = printable(text);
        let (first, later) = (" ".repeat(indent), " ".repeat(indent + 2));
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
