//! Markdown in which text from a record stays text.

use fence_core::printable::{Length, printable, shorten};

use super::overview::Note;
use super::words::{counted, grouped};

/// The size limit of a list, in bytes.
const MAX_LIST_BYTES: usize = 4_000;
const ITEMS_PER_CELL: usize = 3;
const CODE_SPAN_CHARS: usize = 300;

pub(super) fn list(notes: &[Note]) -> String {
    within(
        MAX_LIST_BYTES,
        notes.iter().map(|it| format!("- {}\n", note(it))),
    )
}

pub(super) fn alert(alert: &Note) -> String {
    format!("> **Warning:** {}\n", note(alert))
}

/// A table cell with the first few of `all`.
pub(super) fn first_few(all: impl Iterator<Item = String>) -> String {
    commands(all, false)
}

/// A table cell with the first few of `recorded`. `has_more` says that the record lacks some.
pub(super) fn commands(mut recorded: impl Iterator<Item = String>, has_more: bool) -> String {
    let mut shown: Vec<_> = recorded
        .by_ref()
        .take(ITEMS_PER_CELL)
        .map(|item| cell(&item))
        .collect();
    if has_more || recorded.next().is_some() {
        shown.push("and others".to_owned());
    }
    shown.join("<br>")
}

pub(super) fn row<const N: usize>(cells: [String; N]) -> String {
    format!("| {} |\n", cells.join(" | "))
}

fn note(note: &Note) -> String {
    let mut line = prose(&note.text);
    for (index, value) in note.values.iter().enumerate() {
        line += if index == 0 { " " } else { ", " };
        if line.len() > MAX_LIST_BYTES / 4 {
            line += &format!("and {} more", grouped((note.values.len() - index) as u64));
            break;
        }
        line += &code(value);
    }
    line
}

/// The first `lines` that fit in `max_bytes`, followed by a count of those left out.
pub(super) fn within(max_bytes: usize, lines: impl ExactSizeIterator<Item = String>) -> String {
    let mut text = String::new();
    let all = lines.len();
    for (index, line) in lines.enumerate() {
        if text.len() + line.len() > max_bytes {
            let rest = counted(all - index, "more row");
            return format!("{text}\nNot shown: {rest}. `fence report --format html` has all.\n");
        }
        text += &line;
    }
    text
}

/// Wraps `text` in a code span, where GitHub and GitLab render no link, mention, image or markup.
pub(super) fn code(text: &str) -> String {
    let text = printable(text);
    let text = shorten(&text, Length::Chars(CODE_SPAN_CHARS));
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let ticks = "`".repeat(longest + 1);
    let pad = if longest > 0 || text.is_empty() {
        " "
    } else {
        ""
    };
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

/// A code span for a table cell. Tables are split at `|` before code spans are parsed, so `|` is
/// escaped. Renderers disagree on a `|` after two backslashes, so that one is written as `\x7c`.
pub(super) fn cell(text: &str) -> String {
    code(text).replace("\\|", "\\\\x7c").replace('|', "\\|")
}

/// Escapes running text. Keeps its code spans, and puts any word that could be markup in one.
pub(super) fn prose(text: &str) -> String {
    let word = |word: &str| {
        let stem = word.trim_end_matches(['.', ',', ';', ':', ')']);
        if stem
            .chars()
            .all(|c| c.is_alphanumeric() || "-'(,/".contains(c))
        {
            word.to_owned()
        } else {
            format!("{}{}", cell(stem), &word[stem.len()..])
        }
    };
    let text = printable(text);
    let mut line = String::new();
    for (index, part) in text.split('`').enumerate() {
        let is_code = index % 2 == 1;
        let part = if is_code {
            cell(part)
        } else {
            part.split(' ').map(word).collect::<Vec<_>>().join(" ")
        };
        // Two spans that touch would be read as one longer run of backticks.
        if line.ends_with('`') && part.starts_with('`') {
            line.push(' ');
        }
        line += &part;
    }
    line
}
