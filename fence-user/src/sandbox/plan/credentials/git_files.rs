//! git's configuration, which can have a token in a URL or a header.

use std::path::{Path, PathBuf};

use super::findings::Findings;
use crate::git::{self, Config, Settings};
use crate::os::resolved_path::real_path;
use crate::sandbox::plan::scrubber::Scrubber;

/// Replaces the user's own files. Returns the project's, each with the job's version, since the job
/// may get a copy of those that it can write.
pub fn find(findings: &mut Findings, scrubber: &Scrubber) -> Vec<(PathBuf, String)> {
    for file in of_user(findings) {
        if let Some(text) = scrubbed(findings, scrubber, &file) {
            findings.conceal(&file, Some(text));
        }
    }
    let mut replaced = Vec::new();
    for file in of_project(findings) {
        if let Some(text) = scrubbed(findings, scrubber, &file) {
            replaced.push((file, text));
        }
    }
    replaced
}

/// The job's version of `file`, if that is not the user's.
fn scrubbed(findings: &mut Findings, scrubber: &Scrubber, file: &Path) -> Option<String> {
    let place = findings.place(file)?;
    let original = findings.content(file)?;
    let left = scrubber.git_config(file, &original);
    if left == original {
        return None;
    }
    findings.note_hidden(&place);
    Some(String::from_utf8_lossy(&left).into())
}

/// The user's settings and the project's.
pub fn settings(findings: &Findings) -> Settings {
    let mut all = findings.global_git.settings.clone();
    for file in of_project(findings) {
        all.extend(
            Settings::parse(&findings.content(&file).unwrap_or_default()).unwrap_or_default(),
        );
    }
    all
}

/// The files that the user's `store` helpers name.
pub fn stores(findings: &Findings) -> Vec<PathBuf> {
    let context = findings.context;
    let helpers = findings.global_git.settings.values("credential", "helper");
    let stores = helpers.iter().filter(|helper| helper.starts_with("store "));
    let file = |helper: &String| {
        let last = shlex::split(&context.expand_variables(helper))?.pop()?;
        let written = last.trim_start_matches("--file=").trim_start_matches("~/");
        Some(context.home.as_ref()?.join(written))
    };
    stores.filter_map(file).collect()
}

/// The real paths of the user's and the system's files.
fn of_user(findings: &Findings) -> Vec<PathBuf> {
    let files = &findings.global_git.paths.files;
    files.iter().filter_map(|file| real_path(file)).collect()
}

/// The same for the project's repository, and the submodules directly in it.
fn of_project(findings: &Findings) -> Vec<PathBuf> {
    let Some(git_dir) = git::git_dir(&findings.loaded.project) else {
        return Vec::new();
    };
    let modules = std::fs::read_dir(git_dir.join("modules"))
        .into_iter()
        .flatten();
    let modules = modules.flatten().map(|entry| entry.path());
    let home = findings.context.home.as_deref();
    let git_dirs = modules.chain([git_dir.clone()]);
    let files = git_dirs.flat_map(|it| Config::of_repository(&it, home).files);
    files.filter_map(|file| real_path(&file)).collect()
}
