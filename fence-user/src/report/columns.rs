//! Plain tables for a terminal.

use fence_core::printable::printable;
use textwrap::core::display_width;

/// Escapes each cell, and pads it to the width of its column.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let escaped = |row: [String; N]| row.map(|cell| printable(&cell).into_owned());
    let mut lines = vec![header.map(String::from)];
    lines.extend(rows.into_iter().map(escaped));
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = lines.iter().map(|row| display_width(&row[column]));
        widths.max().unwrap_or(0)
    });
    let mut table = String::new();
    for row in &lines {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            line += cell;
            line += &" ".repeat(width + 2 - display_width(cell));
        }
        table += line.trim_end();
        table.push('\n');
    }
    table
}

/// The cell for a value that may be absent.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
