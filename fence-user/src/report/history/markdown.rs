//! The merged report for a pull request or a job summary.

use fence_core::receipt::Usage;

use super::summary::Summary;
use crate::report::markdown_page::{alert, cell, commands, first_few, list, row, within};
use crate::report::words::grouped;

/// The size limit of a table, in bytes. Two fit in a comment's 65,536 characters, with the rest.
const MAX_TABLE_BYTES: usize = 23_000;

const HEADER: &str = "| Target | Runs reached | Runs denied | First seen | Last seen | Command | Where |\n|---|--:|--:|---|---|---|---|";

pub(super) fn render(summary: &Summary) -> String {
    let mut parts = vec![
        format!("## fence: {}\n", summary.verdict()),
        format!("The runs {}.\n", summary.period()),
    ];
    parts.extend(summary.alerts().iter().map(alert));
    let happenings = summary.happenings();
    if !happenings.is_empty() {
        parts.push(format!("### What happened\n\n{}", list(&happenings)));
    }
    if summary.has_machines() {
        parts.push(format!("### By machine\n\n{}", list(&summary.machines())));
    }
    for section in summary.sections() {
        let rows = within(
            MAX_TABLE_BYTES,
            section.rows.iter().map(|usage| host(usage)),
        );
        parts.push(format!("### {}\n\n{HEADER}\n{rows}", section.heading));
    }
    parts.join("\n")
}

fn host(usage: &Usage) -> String {
    let origins = usage.origins.iter().map(ToString::to_string);
    row([
        cell(&usage.destination.to_string()),
        grouped(usage.counts.runs_reached),
        grouped(usage.counts.runs_denied),
        usage.first_seen.calendar(),
        usage.last_seen.calendar(),
        commands(
            usage.commands.iter().map(ToString::to_string),
            usage.more_commands,
        ),
        first_few(origins.chain(usage.machines.keys().cloned())),
    ])
}
