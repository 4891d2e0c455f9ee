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

    /// All have the same columns.
    pub fn joined<const N: usize>(tables: [Self; N]) -> Self {
        let header = tables[0].header;
        let rows = tables.into_iter().flat_map(|table| table.rows).collect();
        Self { header, rows }
    }

    /// Joins the one of `tables` that has the same columns, if there is one.
    pub fn add_to(self, tables: &mut Vec<Self>) {
        match tables.iter_mut().find(|table| table.header == self.header) {
            Some(table) => table.rows.extend(self.rows),
            None => tables.push(self),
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

pub fn yes_or_no(met: bool) -> String {
    if met { "yes" } else { "no" }.into()
}
