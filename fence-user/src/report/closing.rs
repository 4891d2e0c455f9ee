//! The summary that fence prints when a run ends.

use std::collections::HashSet;

use fence_core::printable::printable;
use fence_core::receipt::Finished;

use super::overview::Overview;
use super::words::counted;
use super::{github, held, markdown};
use crate::os::line_writer::LineWriter;
use crate::os::log_opener::LogOpener;

/// The most denials, and the most paths, that the summary lists.
const LISTED: usize = 10;

/// Prints the short summary on standard error, and reports to GitHub Actions when run there.
/// `advice` comes before its last line. `quiet` leaves only the warnings and that report.
pub fn print_summary(finished: &Finished, advice: &[String], quiet: bool, opener: &LogOpener) {
    let overview = Overview::of(&finished.receipt);
    let mut problems = finished.problems.clone();
    if github::summary_file().is_some()
        && let Err(error) = github::append_summary(&markdown::render(&overview), opener)
    {
        problems.push(format!("{error:#}"));
    }

    let mut lines = Vec::new();
    if !quiet {
        lines = summary(finished, &overview, advice);
    }
    lines.extend(held::closing_lines(
        &finished.waiting,
        &finished.receipt,
        quiet,
    ));
    for problem in &problems {
        lines.push(format!("warning: {problem}"));
    }
    if let Some(changed) = overview.changed_paths() {
        lines.push(format!("WARNING: {}", changed.text));
        let paths = changed.values.iter().map(|path| format!("  {path}"));
        lines.extend(first_few(paths, "more path"));
    }

    let mut text = String::new();
    for line in lines {
        text += &format!("fence: {}\n", printable(&line));
    }
    text += &github::annotations(&overview, &problems);
    if !text.is_empty()
        && let Some(mut stderr) = LineWriter::stderr()
    {
        stderr.write(&text);
        stderr.close();
    }
}

fn summary(finished: &Finished, overview: &Overview, advice: &[String]) -> Vec<String> {
    let receipt = overview.receipt;
    let announced: HashSet<_> = finished.announced.iter().collect();
    let rows = receipt.denials.iter().enumerate();
    let unprinted = rows.filter(|(row, denial)| !denial.quiet && !announced.contains(row));

    let mut lines = first_few(
        unprinted.map(|(_, denial)| denial.line(receipt.mode)),
        "more denial",
    );
    lines.extend(forge_lines(overview));
    lines.extend_from_slice(advice);

    let mut totals = overview.verdict();
    if receipt.events_lost > 0 {
        totals += &format!(", {} lost", counted(receipt.events_lost, "event"));
    }
    let paths: HashSet<_> = receipt.refused_paths.iter().map(|row| &row.path).collect();
    if !paths.is_empty() {
        totals += &format!(", {} refused", counted(paths.len(), "path"));
    }
    if !receipt.ended_processes.is_empty() {
        let count = counted(receipt.ended_processes.len(), "leftover process");
        totals += &format!(", {count} ended");
    }
    if let Some(path) = &finished.path {
        totals += &format!("; receipt: {}", path.display());
    }
    lines.push(totals);
    lines
}

fn forge_lines(overview: &Overview) -> Vec<String> {
    let mut lines = overview.at_forges();
    let omitted = overview.receipt.pushes_omitted;
    if omitted == 0 {
        return first_few(lines.into_iter(), "more branch");
    }
    lines.truncate(LISTED);
    let recorded = overview.receipt.pushes.len() as u64;
    lines.push(format!(
        "pushed {} in all; `fence report` lists the first {recorded}",
        counted(recorded + omitted, "ref")
    ));
    lines
}

/// The first [`LISTED`] of `lines`, and then a line that counts the rest as `noun`.
fn first_few(mut lines: impl Iterator<Item = String>, noun: &str) -> Vec<String> {
    let mut listed = Vec::from_iter(lines.by_ref().take(LISTED));
    let rest = lines.count();
    if rest > 0 {
        listed.push(format!(
            "and {}; `fence report` lists them",
            counted(rest, noun)
        ));
    }
    listed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_lists_the_loud_denials_that_got_no_live_line() {
        let sample = include_str!("../../tests/samples/receipt-v1.json");
        let finished = Finished {
            has_loud_denial: true,
            receipt: serde_json::from_str(sample).unwrap(),
            path: Some("r.json".into()),
            waiting: Default::default(),
            problems: Vec::new(),
            announced: vec![1, 2],
        };
        let lines = summary(&finished, &Overview::of(&finished.receipt), &[]);
        assert!(lines[0].starts_with("denied localhost:5432 (node test/db.js)"));
        assert_eq!(
            lines[1..],
            [
                "3 targets denied (6 attempts), 3 hosts reached, 1 leftover process ended; \
              receipt: r.json"
            ]
        );
    }
}
