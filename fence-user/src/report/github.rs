//! The job summary and annotations of GitHub Actions.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use fence_core::printable::{Length, printable, shorten};

use super::overview::{Overview, Refused, chain};
use super::words::counted;
use crate::os::log_opener::LogOpener;

/// GitHub shows this many annotations of each level for a step, and drops the rest.
pub(super) const MAX_ANNOTATIONS: usize = 10;

/// GitHub drops a step's summary that is larger.
const MAX_SUMMARY: u64 = 1 << 20;

/// The level of an annotation.
enum Level {
    Warning,
    Error,
}

/// The job summary's file, under GitHub Actions.
pub fn summary_file() -> Option<PathBuf> {
    let path = env::var_os("GITHUB_STEP_SUMMARY");
    path.filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub(super) fn append_summary(markdown: &str, opener: &LogOpener) -> anyhow::Result<()> {
    let Some(path) = summary_file() else {
        return Ok(());
    };
    append(&path, markdown, opener)
        .with_context(|| format!("the report is not in the job summary {}", path.display()))
}

fn append(path: &Path, report: &str, opener: &LogOpener) -> anyhow::Result<()> {
    let mut file = opener.open(path)?;
    let metadata = file.metadata()?;
    // The empty HTML comment closes any that the job left open, which would hide the report.
    let gap = if metadata.len() > 0 {
        "\n\n<!-- -->\n\n"
    } else {
        ""
    };
    let text = format!("{gap}{report}");
    ensure!(
        metadata.len() + text.len() as u64 <= MAX_SUMMARY,
        "the job left no room within GitHub's limit of 1 MiB"
    );
    Ok(file.write_all(text.as_bytes())?)
}

/// Workflow commands for standard error, where the runner also looks. Empty outside Actions.
pub(super) fn annotations(overview: &Overview, problems: &[String]) -> String {
    if env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true") {
        workflow_commands(overview, problems)
    } else {
        String::new()
    }
}

fn workflow_commands(overview: &Overview, problems: &[String]) -> String {
    let denied = overview.denied_heading().to_lowercase();
    let loud: Vec<_> = overview.loud().collect();
    let unlisted = overview.receipt.denials_omitted > 0 || overview.receipt.events_lost > 0;
    let needs_total = loud.len() > MAX_ANNOTATIONS || unlisted;

    let shown = loud.iter().take(MAX_ANNOTATIONS - usize::from(needs_total));
    let mut commands: Vec<_> = shown
        .map(|refused| command(Level::Warning, &message(refused, &denied)))
        .collect();
    if needs_total {
        let total = format!("In all: {}. See the job summary.", overview.verdict());
        commands.push(command(Level::Warning, &total));
    }
    if let Some(changed) = overview.changed_paths() {
        let text = format!("{} {}", changed.text, changed.values.join(", "));
        commands.push(command(Level::Error, &text));
    }
    commands.extend(
        problems
            .iter()
            .map(|problem| command(Level::Error, problem)),
    );
    if commands.is_empty() {
        return String::new();
    }
    // A command must start its line, and the job may have left one unfinished.
    format!("\n{}", commands.concat())
}

fn message(refused: &Refused, denied: &str) -> String {
    let first = refused.first();
    let fix = first.fix.as_ref();
    format!(
        "{} {denied} ({}): {}. By: {}{}",
        refused.target,
        counted(refused.attempts(), "attempt"),
        first.why,
        shorten(&chain(first), Length::Chars(400)),
        fix.map_or(String::new(), |fix| format!(". To allow: {fix}")),
    )
}

/// An error annotation.
pub fn error(message: &str) -> String {
    command(Level::Error, message)
}

/// Formats a workflow command. Text from the job goes only in the message, where `%` is the only
/// character left to escape after `printable`.
fn command(level: Level, message: &str) -> String {
    let level = match level {
        Level::Warning => "warning",
        Level::Error => "error",
    };
    let message = printable(&shorten(message, Length::Chars(2000))).replace('%', "%25");
    format!("::{level} title=fence::{message}\n")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use fence_core::receipt::Receipt;

    use super::*;

    fn sample() -> Receipt {
        serde_json::from_str(include_str!("../../tests/samples/receipt-v1.json")).unwrap()
    }

    #[test]
    fn the_summary_is_appended_to_but_not_through_anything_that_the_job_planted() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name| dir.path().join(name);
        fs::write(at("summary"), "<!-- the job's").unwrap();
        append(&at("summary"), "report", &LogOpener::default()).unwrap();
        let appended = "<!-- the job's\n\n<!-- -->\n\nreport";
        assert_eq!(fs::read_to_string(at("summary")).unwrap(), appended);

        fs::write(at("profile"), "").unwrap();
        std::os::unix::fs::symlink(at("profile"), at("symlink")).unwrap();
        fs::hard_link(at("profile"), at("link")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, at("fifo"), 0o600.into()).unwrap();
        for planted in ["symlink", "link", "fifo"] {
            let error = append(&at(planted), "report", &LogOpener::default()).unwrap_err();
            assert!(error.to_string().contains("a link or a special file"));
        }
        assert_eq!(fs::read(at("profile")).unwrap(), b"");
    }

    #[test]
    fn each_loud_target_is_one_annotation_whatever_its_name_holds() {
        let mut receipt = sample();
        receipt.denials[1].attempt.host = Some("a%0A\n::add-mask::x ##[error]".into());
        let overview = Overview::of(&receipt);
        let commands = workflow_commands(&overview, &[]);
        let lines: Vec<_> = commands.lines().skip(1).collect();
        assert_eq!(lines.len(), overview.loud().count());
        assert!(lines.len() < receipt.denials.len());
        let start = r"::warning title=fence::a%250A\n::add-mask::x \x23#[error] denied";
        assert!(lines[0].starts_with(start), "{}", lines[0]);
    }

    #[test]
    fn the_last_annotation_that_github_shows_has_the_total() {
        let mut receipt = sample();
        let first = receipt.denials[1].clone();
        receipt.denials = vec![first; 40];
        for (index, denial) in receipt.denials.iter_mut().enumerate() {
            denial.attempt.host = Some(format!("host{index}.test"));
        }
        let commands = workflow_commands(&Overview::of(&receipt), &[]);
        assert_eq!(commands.matches("::warning").count(), MAX_ANNOTATIONS);
        assert!(
            commands
                .lines()
                .last()
                .unwrap()
                .contains("40 targets denied")
        );
    }
}
