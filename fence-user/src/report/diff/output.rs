//! Where a diff goes: a terminal, or a file that `git apply` can read.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use fence_core::printable::printable;

use crate::report::text_page::{PLAIN, Terminal};

pub const ADDED: Style = AnsiColor::Green.on_default();
pub const REMOVED: Style = AnsiColor::Red.on_default();

/// Whether `git apply` is to act on a file's patch.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Patch,
    /// Its headers are comments, and its text is escaped.
    Quoted,
}

pub struct Output<'a> {
    pub writer: &'a mut dyn Write,
    pub terminal: Terminal,
}

impl Output<'_> {
    /// A line for the reader alone.
    pub fn comment(&mut self, style: Style, text: &str) -> io::Result<()> {
        let mark = if self.terminal.is_screen() { "" } else { "# " };
        self.text(style, &format!("{mark}{text}"))
    }

    /// A line that tells `git apply` which file or which lines follow.
    pub fn header(&mut self, form: Form, style: Style, text: &str) -> io::Result<()> {
        match form {
            Form::Patch if !self.terminal.is_screen() => self.raw(style, text.as_bytes()),
            _ => self.comment(style, text),
        }
    }

    /// A line of a file, after its sign.
    pub fn content(&mut self, form: Form, style: Style, sign: u8, line: &[u8]) -> io::Result<()> {
        let line = [&[sign], line].concat();
        match form {
            Form::Patch if !self.terminal.is_screen() => self.raw(style, &line),
            _ => self.raw(style, escaped(&line).as_bytes()),
        }
    }

    pub fn text(&mut self, style: Style, text: &str) -> io::Result<()> {
        self.raw(style, escaped(text.as_bytes()).as_bytes())
    }

    /// `text` in `style`, for a part of a line.
    pub fn styled(&self, style: Style, text: &str) -> String {
        let style = self.shown(style);
        format!("{style}{text}{style:#}")
    }

    /// For a line that is safe already, or that is not going to a terminal.
    pub fn raw(&mut self, style: Style, line: &[u8]) -> io::Result<()> {
        let style = self.shown(style);
        write!(self.writer, "{style}")?;
        self.writer.write_all(line)?;
        writeln!(self.writer, "{style:#}")
    }

    fn shown(&self, style: Style) -> Style {
        if self.terminal.has_colour() {
            style
        } else {
            PLAIN
        }
    }
}

/// Keeps tabs, and shows each byte that is not UTF-8.
fn escaped(line: &[u8]) -> String {
    let mut text = String::new();
    for chunk in line.utf8_chunks() {
        text += &Vec::from_iter(chunk.valid().split('\t').map(printable)).join("\t");
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}
