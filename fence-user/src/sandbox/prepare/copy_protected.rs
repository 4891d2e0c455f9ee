//! Records which paths of a copy are protected although their names are not on the list, such as the
//! script that a git hook links to.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::held::{Held, protected_list};
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::copy::Survey;
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::copy::ProjectCopy;
use crate::sandbox::search::protected_paths::Kind;

const REFERENCED: &str = "a protected file or git's configuration refers to it";

pub fn note_protected(
    held: &Held,
    plan: &FilePlan,
    wanted: &ProjectCopy,
    survey: &Survey,
) -> Result<()> {
    let mut recorder = held.recorder();
    for (path, reason) in &wanted.protected {
        recorder.protect(path, reason);
    }
    if let Some(search) = &plan.watch.search {
        let global = &plan.credentials.scrubber.global_git().paths;
        for (path, kind) in search.run_in(&with_protected(survey), global).paths {
            let ResolvedPath { links, end, .. } = ResolvedPath::of(&path);
            if kind == Kind::Referenced || end != path {
                let all = links.into_iter().chain([end]);
                // The review knows git's own files, and takes some changes to its settings unasked.
                let is_gits = |it: &Path| it.iter().any(|name| name == ".git");
                for path in all.filter(|it| wanted.holds(it) && !is_gits(it)) {
                    recorder.protect(&path, REFERENCED);
                }
            }
        }
    }
    Ok(recorder.finish()?)
}

/// The directories that have a `.git`, or a name with which an entry of the list starts.
fn with_protected(survey: &Survey) -> BTreeSet<&Path> {
    let names = protected_list::all_entries().filter_map(|(name, _)| Path::new(name).iter().next());
    let names = BTreeSet::from_iter(names);
    let files = survey.files.iter().map(|file| &file.path);
    let listed = files
        .chain(&survey.directories)
        .filter(|path| path.file_name().is_some_and(|it| names.contains(it)));
    let trees = survey.trees.iter().map(|tree| tree.as_path());
    listed.filter_map(|it| it.parent()).chain(trees).collect()
}
