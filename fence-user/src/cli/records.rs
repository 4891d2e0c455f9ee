//! The RECORD arguments of `fence report` and `fence suggest`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fence_core::printable::shown;

use crate::report::Record;
use crate::session::client::Client;

/// With none typed, the last run of `project`.
pub fn find_all(
    typed: &[PathBuf],
    state_dir: Option<&Path>,
    project: &Path,
) -> Result<Vec<Record>> {
    match typed {
        [] => Ok(vec![Record::latest(state_dir, project)?]),
        _ => typed.iter().map(|typed| find(typed, state_dir)).collect(),
    }
}

pub fn ensure_one_stdin<'a>(typed: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    ensure!(
        typed.filter(|it| *it == "-").count() < 2,
        "standard input can be read only once: give - once"
    );
    Ok(())
}

fn find(typed: &Path, state_dir: Option<&Path>) -> Result<Record> {
    let found = Record::find(typed, state_dir)?.or_else(|| ask_live_run(typed.to_str()?));
    found.with_context(|| {
        format!(
            "there is no file, folder or run {}: `fence runs` lists the runs",
            shown(typed)
        )
    })
}

/// A run keeps its record in its own user's home, if that user has one.
fn ask_live_run(typed: &str) -> Option<Record> {
    let run = Client::find(typed).ok()??;
    Some(Record::Live(run.receipt().ok()?.into()))
}
