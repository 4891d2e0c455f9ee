//! `fence suggest`: from the records of runs to the rules that they needed.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use fence_core::policy::{Context, PROJECT_FILE, Project, Term, warning};
use fence_core::printable::{printable, shown};
use fence_core::receipt::{ReadFor, Receipt, Suggester, Suggestion};

use super::records::{ensure_one_stdin, find_all};
use crate::os::resolved_path::location;
use crate::os::streams::{print, warn};
use crate::policy_files::{PolicyFile, current_context};
use crate::report::{Record, read_all};
use crate::sandbox::search::opens_protected_path;

/// The most rules that `--into` adds. The file is parsed again after each.
const MAX_ADDED: usize = 1000;

/// Print the policy that runs needed, or what to add after one enforced run
///
/// Read it before you use it: it lists what the job tried, not what the job should have tried.
/// It holds only rules that allow, so merge it into a policy that has others.
#[derive(clap::Args)]
pub struct Args {
    /// A receipt, an events file, a run's id or name, or a folder of records [default: the last run of this project]
    #[arg(value_name = "RECORD")]
    records: Vec<PathBuf>,

    /// Add the hosts that this policy file lacks to it, and keep all else in it as it is
    #[arg(long, value_name = "FILE")]
    into: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure_one_stdin(args.records.iter())?;
    let context = current_context()?;
    // A project's own file gets only what that project's runs needed.
    let file = args
        .into
        .as_ref()
        .filter(|path| path.ends_with(PROJECT_FILE));
    let directory = file.map_or_else(
        || context.cwd.clone(),
        |file| location(&context.cwd.join(file)).with_file_name(""),
    );
    let project = Project::around(directory.components().as_path(), &context).root;
    let records = find_all(&args.records, context.state_dir().as_deref(), &project)?;
    let machine = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let is_another_projects = |receipt: &Receipt| {
        // A record from elsewhere, as from CI, has a path that says nothing here.
        let other = receipt.run.project.as_deref().map(Path::new);
        receipt.platform.machine.as_ref() == Some(&machine)
            && other.is_some_and(|other| other != project && other.is_dir())
    };
    let sifts = file.is_some() && records.iter().any(|it| matches!(it, Record::Folder(_)));

    let mut suggester = Suggester::new(&context, opens_protected_path);
    let mut others = 0;
    let unreadable = read_all(&records, ReadFor::Merge, |found| {
        if sifts && is_another_projects(&found.receipt) {
            others += 1;
        } else {
            suggester.add(found.receipt);
        }
    })?;
    if others > 0 {
        warn(&format!(
            "left out the runs of other projects ({others}); to take one, name it by its id"
        ));
    }
    let suggestion = match &args.into {
        Some(path) => suggester.finish_beyond(&PolicyFile::at(path, &context).policy()?)?,
        None => suggester.finish()?,
    };
    for line in unreadable.iter().chain(suggestion.skipped()) {
        warn(&printable(line));
    }
    if let Some(path) = &args.into {
        merge_into(path, &suggestion, &context)?;
    }
    print(&suggestion.to_string())?;
    Ok(ExitCode::SUCCESS)
}

fn merge_into(path: &Path, suggestion: &Suggestion, context: &Context) -> Result<()> {
    let additions = suggestion.rules();
    let rules = Vec::from_iter(additions.values().flatten().map(|it| it.rule.clone()));
    ensure!(
        rules.len() <= MAX_ADDED,
        "{} rules are missing, and --into adds at most {MAX_ADDED}: run without it, and choose",
        rules.len()
    );
    if rules.is_empty() {
        warn(&format!("{} lacks no host, and is unchanged", shown(path)));
    } else {
        PolicyFile::at(path, context).add(&additions)?;
        for rule in rules {
            if let Some(text) = warning(&Term::Allow(rule), context) {
                warn(&text);
            }
        }
        let trust = if path.ends_with(PROJECT_FILE) {
            "; read it, then run `fence trust`"
        } else {
            ""
        };
        warn(&format!("added the hosts below to {}{trust}", shown(path)));
    }
    if !suggestion.presets().is_empty() {
        warn(&format!(
            "the runs also had presets, which were not added: put `presets: [{}]` in the file, or keep the flag",
            suggestion.presets().join(", ")
        ));
    }
    if suggestion.has_path_rules() {
        warn("the rules for paths and sockets were not added: copy those that you want");
    }
    Ok(())
}
