//! The report for a pull request or a job summary, in GitHub's and GitLab's Markdown.

use fence_core::receipt::RefusedPath;

use super::markdown_page::{alert, cell, code, commands, first_few, list, prose, row, within};
use super::overview::{Overview, Reached, Refused, chain};
use super::words::{bytes, grouped};

/// The size limit of each part, in bytes. Together they fit in a comment's 65,536 characters.
const MAX_DENIED_BYTES: usize = 20_000;
const MAX_PATHS_BYTES: usize = 4_000;
const MAX_REACHED_BYTES: usize = 12_000;
const MAX_PUSHES_BYTES: usize = 1_500;
const MAX_LIMITS_BYTES: usize = 7_000;

pub(super) fn render(overview: &Overview) -> String {
    let receipt = overview.receipt;
    let mut parts = vec![
        format!("## fence: {}\n", overview.verdict()),
        format!(
            "Ran {}: {}, started {}, run {}.\n",
            code(&receipt.run.subject()),
            overview.outcome(),
            receipt.run.started.calendar(),
            code(&receipt.run.id),
        ),
    ];
    parts.extend(
        overview
            .project()
            .map(|project| format!("In {}.\n", code(project))),
    );
    parts.extend(overview.alerts().iter().map(alert));
    let at_forges = overview.at_forges();
    if !at_forges.is_empty() {
        let lines = at_forges.into_iter();
        parts.push(within(
            MAX_PUSHES_BYTES,
            lines.map(|line| format!("- {}\n", code(&line))),
        ));
    }
    let held = overview.held();
    if !held.is_empty() {
        parts.push(format!("### Held for review\n\n{}", list(&held)));
    }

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
    let lists = overview.allowed().count();
    for (heading, targets) in overview.allowed() {
        parts.push(format!(
            "### {heading}\n\n| Host | Connections | Sent | Received | Command |\n\
             |---|--:|--:|--:|---|\n{}",
            within(MAX_REACHED_BYTES / lists, targets.iter().map(reached)),
        ));
    }
    for (heading, notes) in [
        ("Only looked up", overview.lookups()),
        ("Commands", overview.commands()),
        ("During the run", overview.changes()),
        ("Credentials", overview.credentials()),
    ] {
        if !notes.is_empty() {
            parts.push(format!("### {heading}\n\n{}", list(&notes)));
        }
    }
    parts.push(format!("### Policy\n\n{}", list(&overview.policy())));
    if !receipt.limits.is_empty() {
        let limits = receipt.limits.iter();
        let limits =
            limits.map(|limit| format!("- {}: {}\n", code(limit.id.as_str()), prose(&limit.text)));
        parts.push(format!(
            "<details><summary>Limits</summary>\n\n{}\n</details>\n",
            within(MAX_LIMITS_BYTES, limits)
        ));
    }
    parts.join("\n")
}

fn refused(refused: &Refused) -> String {
    let first = refused.first();
    let chains = refused.by_process().into_iter().map(chain);
    let quiet = if first.quiet { " (quiet)" } else { "" };
    row([
        cell(&refused.target),
        grouped(refused.attempts()),
        first_few(chains),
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
        grouped(reached.connections()) + &reached.unanswered_note(),
        bytes(reached.sent()),
        bytes(reached.received()),
        commands(recorded, reached.has_more_commands()),
    ])
}
