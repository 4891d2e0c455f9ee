//! The report for a pull request or a job summary, in GitHub's and GitLab's Markdown.

use super::overview::{Note, Overview, Reached, Refused, chain};
use super::words::{bytes, counted, grouped};
use fence_core::printable::{printable, shorten};
use fence_core::receipt::RefusedPath;

/// The size limit of each part, in bytes. Together they fit in a comment's 65,536 characters.
const MAX_DENIED_BYTES: usize = 24_000;
const MAX_PATHS_BYTES: usize = 4_000;
const MAX_REACHED_BYTES: usize = 12_000;
const MAX_PUSHES_BYTES: usize = 1_500;
const MAX_LIST_BYTES: usize = 4_000;
const MAX_LIMITS_BYTES: usize = 7_000;

const COMMANDS: usize = 3;
const CHARS: usize = 300;

pub(super) fn render(overview: &Overview) -> String {
    let receipt = overview.receipt;
    let mut parts = vec![
        format!("## fence: {}\n", overview.verdict()),
        format!(
            "Ran {}: {}, started {}, run {}.\n",
            code(&overview.subject()),
            overview.outcome(),
            receipt.run.started.calendar(),
            code(&receipt.run.id),
        ),
    ];
    if !receipt.pushes.is_empty() {
        let lines = overview.pushes().into_iter();
        parts.push(within(
            MAX_PUSHES_BYTES,
            lines.map(|line| format!("- {}\n", code(&line))),
        ));
    }
    let alerts = overview.alerts();
    parts.extend(
        alerts
            .iter()
            .map(|alert| format!("> **Warning:** {}\n", note(alert))),
    );

    let list = |notes: &[Note]| {
        within(
            MAX_LIST_BYTES,
            notes.iter().map(|n| format!("- {}\n", note(n))),
        )
    };
    let origins = overview.origins();
    if !origins.is_empty() {
        parts.push(format!("### By origin\n\n{}", list(&origins)));
    }
    if !overview.refused.is_empty() {
        parts.push(format!(
            "### {}\n\n| Target | Attempts | Command | Why | To allow |\n|---|--:|---|---|---|\n{}",
            overview.denied_heading(),
            within(MAX_DENIED_BYTES, overview.refused.iter().map(refused)),
        ));
    }
    if !receipt.refused_paths.is_empty() {
        parts.push(format!(
            "### Refused paths\n\n| Path | Kind | Attempts | Command |\n|---|---|--:|---|\n{}",
            within(MAX_PATHS_BYTES, receipt.refused_paths.iter().map(path)),
        ));
    }
    if !overview.reached.is_empty() {
        parts.push(format!(
            "### Reached\n\n| Host | Connections | Sent | Received | Command |\n\
             |---|--:|--:|--:|---|\n{}",
            within(MAX_REACHED_BYTES, overview.reached.iter().map(reached)),
        ));
    }
    for (heading, notes) in [
        ("Commands", overview.commands()),
        ("During the run", overview.changes()),
    ] {
        if !notes.is_empty() {
            parts.push(format!("### {heading}\n\n{}", list(&notes)));
        }
    }
    parts.push(format!("### Policy\n\n{}", list(&overview.policy())));
    if !receipt.limits.is_empty() {
        let limits = receipt.limits.iter();
        let limits = limits.map(|limit| format!("- {}: {}\n", code(&limit.id), prose(&limit.text)));
        parts.push(format!(
            "### Limits\n\n{}",
            within(MAX_LIMITS_BYTES, limits)
        ));
    }
    parts.join("\n")
}

fn refused(refused: &Refused) -> String {
    let first = refused.first();
    let chains = refused.rows.iter().map(|row| chain(row));
    let quiet = if first.quiet { " (quiet)" } else { "" };
    row([
        cell(&refused.target),
        grouped(refused.attempts()),
        commands(chains, false),
        format!("{}{quiet}", prose(&first.why)),
        first.fix.as_deref().map_or("no rule can".to_owned(), cell),
    ])
}

fn path(refused: &RefusedPath) -> String {
    row([
        cell(&refused.path),
        prose(&refused.label()),
        grouped(refused.count),
        cell(&refused.command.to_string()),
    ])
}

fn reached(reached: &Reached) -> String {
    let recorded = reached.commands().into_iter().map(ToString::to_string);
    row([
        cell(&reached.target),
        grouped(reached.connections()),
        bytes(reached.sent()),
        bytes(reached.received()),
        commands(recorded, reached.has_more_commands()),
    ])
}

fn commands(mut all: impl Iterator<Item = String>, has_more: bool) -> String {
    let mut shown: Vec<_> = all.by_ref().take(COMMANDS).map(|c| cell(&c)).collect();
    if has_more || all.next().is_some() {
        shown.push("and others".to_owned());
    }
    shown.join("<br>")
}

fn row<const N: usize>(cells: [String; N]) -> String {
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
fn within(max_bytes: usize, lines: impl ExactSizeIterator<Item = String>) -> String {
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
fn code(text: &str) -> String {
    let text = printable(text);
    let text = shorten(&text, CHARS);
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
fn cell(text: &str) -> String {
    code(text).replace("\\|", "\\\\x7c").replace('|', "\\|")
}

/// Escapes running text. Keeps its code spans, and puts any word that could be markup in one.
fn prose(text: &str) -> String {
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
        let part = match index % 2 {
            0 => part.split(' ').map(word).collect::<Vec<_>>().join(" "),
            _ => cell(part),
        };
        // Two spans that touch would be read as one longer run of backticks.
        if line.ends_with('`') && part.starts_with('`') {
            line.push(' ');
        }
        line += &part;
    }
    line
}
