//! The table of `fence diff --stat`.

use std::io;

use textwrap::core::display_width;

use super::names::Place;
use super::output::{ADDED, Output, REMOVED};
use super::pair::{Item, Pair};
use crate::held::{Change, Extent, Sides, Version};
use crate::report::text_page::PLAIN;
use crate::report::words::counted;

const WIDEST_NAME: usize = 50;
const WIDEST_BAR: usize = 20;

#[derive(Default)]
struct Row {
    name: String,
    added: usize,
    removed: usize,
    /// In place of the count of lines.
    note: Option<String>,
}

pub fn write(output: &mut Output, items: &[Item], sides: &Sides, place: Place) -> io::Result<()> {
    let rows = Vec::from_iter(items.iter().map(|item| match item {
        Item::Pair(pair) => row(pair, sides, place),
        Item::Directory(change) => Row {
            name: place.name(&change.path) + "/",
            note: Some(of_directory(change)),
            ..Row::default()
        },
    }));
    let widths = rows.iter().map(|row| display_width(&row.name));
    let width = widths.max().unwrap_or(0).min(WIDEST_NAME);
    let most = rows.iter().map(|row| row.added + row.removed).max();
    let most = most.unwrap_or(0);
    let digits = most.to_string().len();
    for row in &rows {
        let bar = |style, sign: &str, count: usize| {
            let length = (count * WIDEST_BAR).div_ceil(most.max(WIDEST_BAR));
            output.styled(style, &sign.repeat(length))
        };
        let figures = row.note.clone().unwrap_or_else(|| {
            let bars = bar(ADDED, "+", row.added) + &bar(REMOVED, "-", row.removed);
            format!("{:digits$} {bars}", row.added + row.removed)
        });
        let padding = " ".repeat(width.saturating_sub(display_width(&row.name)));
        let line = format!(" {}{padding} | {figures}", row.name);
        output.raw(PLAIN, line.trim_end().as_bytes())?;
    }

    let mut totals = format!(" {} changed", counted(rows.len(), "file"));
    let added: usize = rows.iter().map(|row| row.added).sum();
    let removed: usize = rows.iter().map(|row| row.removed).sum();
    for (count, noun, sign) in [(added, "insertion", '+'), (removed, "deletion", '-')] {
        if count > 0 {
            totals += &format!(", {}({sign})", counted(count, noun));
        }
    }
    output.text(PLAIN, &totals)
}

fn row(pair: &Pair, sides: &Sides, place: Place) -> Row {
    let mut row = Row {
        name: place.name(pair.new_path()),
        ..Row::default()
    };
    if pair.is_rename() {
        row.name = format!("{} => {}", place.name(pair.old_path()), row.name);
    }
    let texts = match pair.texts(sides) {
        Ok(texts) => texts,
        Err(error) => {
            row.note = Some(error.to_string());
            return row;
        }
    };
    let Some(lines) = texts.lines() else {
        row.note = Some(format!(
            "Bin {} -> {} bytes",
            texts.old.len(),
            texts.new.len()
        ));
        return row;
    };
    let operations = lines.operations.iter();
    for operation in operations.filter(|it| it.tag() != similar::DiffTag::Equal) {
        row.removed += operation.old_range().len();
        row.added += operation.new_range().len();
    }
    row
}

pub fn of_directory(change: &Change) -> String {
    match (&change.before, &change.after) {
        _ if change.extent == Extent::Tree => format!("{} directory", change.kind()),
        (Version::Directory { mode: was }, Version::Directory { mode }) => {
            format!("mode {was:o} => {mode:o}")
        }
        _ => format!("{} empty directory", change.kind()),
    }
}
