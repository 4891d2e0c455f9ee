//! Markdown tables, and the figures in them.

use std::fmt;

pub struct Table {
    header: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: &'static [&'static str]) -> Self {
        let rows = Vec::new();
        Self { header, rows }
    }

    /// Cells left out at the end stay empty.
    pub fn row(&mut self, label: impl ToString, cells: impl IntoIterator<Item = String>) {
        let mut row = vec![label.to_string()];
        row.extend(cells);
        row.resize(self.header.len(), String::new());
        self.rows.push(row);
    }

    /// Joins the last of `tables` if that has the same columns.
    pub fn add_to(self, tables: &mut Vec<Self>) {
        match tables.last_mut() {
            Some(last) if last.header == self.header => last.rows.extend(self.rows),
            _ => tables.push(self),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| {} |", self.header.join(" | "))?;
        writeln!(f, "|{}", "---|".repeat(self.header.len()))?;
        self.rows
            .iter()
            .try_for_each(|row| writeln!(f, "| {} |", row.join(" | ")))
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.1} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

pub fn size(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
