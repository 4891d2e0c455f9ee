//! What the GitHub action prints of its comparison with a baseline.

use fence_core::printable::{Length, shorten};
use fence_core::receipt::{History, Usage};

use super::markdown;
use super::summary::Summary;
use crate::os::log_opener::LogOpener;
use crate::os::streams::warn;
use crate::report::github::{self, MAX_ANNOTATIONS};

/// Adds the comparison to the job summary, with an annotation for each of the first new hosts.
pub fn print_comparison(history: &History) {
    let summary = Summary(history);
    if let Err(error) = github::append_summary(&markdown::render(&summary), &LogOpener::default()) {
        warn(&format!("warning: {error:#}"));
    }
    warn(&summary.verdict());
    let annotation = |usage: &Usage| {
        let command = usage.commands.first().map_or(String::new(), |it| {
            format!(". By: {}", shorten(&it.to_string(), Length::Chars(400)))
        });
        github::error(&format!(
            "{} is not in the baseline{command}",
            usage.destination
        ))
    };
    let new = history.comparison.iter().flat_map(|it| &it.new);
    eprint!(
        "{}",
        String::from_iter(new.take(MAX_ANNOTATIONS).map(annotation))
    );
}
