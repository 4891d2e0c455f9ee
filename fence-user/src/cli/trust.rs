//! `fence trust`: show what a project's policy would widen, and record the user's answer.

use std::collections::HashSet;
use std::fmt::Write;
use std::process::ExitCode;

use anyhow::ensure;
use fence_core::policy::trust::{self, Record};
use fence_core::policy::{Context, PROJECT_FILE, PolicyText, Project, Statement};
use fence_core::printable::shown;

use super::prompt;
use crate::os::streams::print;

/// Review this project's fence.yaml, and let its allow rules take effect
///
/// Trust applies to this content at this path, and in the worktrees of this checkout: any edit revokes it.
#[derive(clap::Args)]
pub struct Args {
    /// Trust without asking
    #[arg(long, short)]
    yes: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let context = crate::policy_files::current_context()?;
    let project = Project::around(&context.cwd, &context);
    let mut files = project.policies(&context)?;
    files.retain(|file| project.owns(file));
    ensure!(
        !files.is_empty(),
        "there is no {PROJECT_FILE} from here up to {}; `fence init` writes one",
        shown(&project.root)
    );
    let mut status = ExitCode::SUCCESS;
    for file in &files {
        if !review(file, &args, &context)? {
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

/// Returns whether the file is trusted in the end. What is recorded is the bytes that were shown,
/// whatever happens to the file while the user reads.
fn review(file: &PolicyText, args: &Args, context: &Context) -> anyhow::Result<bool> {
    let path = shown(&file.path);
    let statements = trust::statements(file, context)?;
    // A damaged trust record is treated as missing, and replaced.
    let record = Record::of(file, context).ok().flatten();
    if trust::is_trusted(file, &statements, context) {
        print(&format!("{path} is already trusted\n"))?;
        return Ok(true);
    }
    print(&difference(&path, &statements, record.as_ref(), context)?)?;
    if !args.yes && !prompt::may_trust()? {
        print("Not trusted. What the file narrows stays in force.\n")?;
        return Ok(false);
    }
    crate::policy_files::grant_trust(file, &statements, context)?;
    print(&format!("Trusted {path}, until it is edited.\n"))?;
    Ok(true)
}

fn difference(
    path: &str,
    statements: &[Statement],
    record: Option<&Record>,
    context: &Context,
) -> anyhow::Result<String> {
    let before = record.map_or(&[][..], |record| &record.terms);
    let known: HashSet<_> = before.iter().collect();
    let now: Vec<_> = statements
        .iter()
        .map(|statement| statement.term.to_string())
        .collect();
    let mut lines = String::new();
    for (text, Statement { term, origin }) in now.iter().zip(statements) {
        if known.contains(text) {
            continue;
        }
        let note = match (origin.preset, trust::can_widen(term)) {
            (Some(preset), _) => format!("  (preset {preset})"),
            (None, true) => String::new(),
            (None, false) => "  (narrows, so in force already)".into(),
        };
        writeln!(lines, "  + {text}{note}")?;
        if let Some(warning) = fence_core::policy::warning(term, context) {
            writeln!(lines, "      {warning}")?;
        }
    }
    let kept: HashSet<_> = now.iter().collect();
    for text in before.iter().filter(|text| !kept.contains(text)) {
        writeln!(lines, "  - {text}")?;
    }
    let heading = if record.is_some() {
        "differs from what you last trusted"
    } else {
        "asks for"
    };
    let body = if lines.is_empty() {
        "  (no new rule)\n"
    } else {
        &lines
    };
    Ok(format!("{path} {heading}:\n{body}"))
}
