//! `fence suggest`: from the record of a run to the rules that it needed.

use std::path::PathBuf;
use std::process::ExitCode;

use fence_core::receipt::{PathSuggestion, suggestion};

use crate::os::streams::print;
use crate::policy_files::current_context;
use crate::record;
use crate::workspace::opens_protected_path;

/// Print the policy that an audited run needed, or what to add after an enforced one
///
/// Read it before you use it: it lists what the job tried, not what the job should have tried.
/// It holds only rules that allow, so merge it into a policy that has others.
#[derive(clap::Args)]
pub struct Args {
    /// A receipt, an events file or a run's id [default: the last run]
    record: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let context = current_context()?;
    let runs = record::read(args.record.as_deref(), context.state_dir().as_deref())?;
    super::report::note_omissions(&runs, 1);
    let paths = PathSuggestion::of(&runs.last, &context, opens_protected_path);
    print(&suggestion(&runs.last, &paths)?)?;
    Ok(ExitCode::SUCCESS)
}
