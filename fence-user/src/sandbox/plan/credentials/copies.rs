//! Finds copies of a credential by its value.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use fence_core::credentials::Redactions;
use fence_core::policy::{Context, decode};
use fence_core::printable::shown;
use fence_core::warning::Warning;

use super::findings::Findings;
use crate::os::parallel;
use crate::os::resolved_path::real_path;
use crate::sandbox::agents::agent_directories;
use crate::sandbox::plan::scrubber::Scrubber;
use crate::sandbox::search::walk::{Entry, Walk};

/// The directories of settings in `~/.config` that set variables or name tokens.
const SETTINGS: [&str; 8] = [
    "bash",
    "environment.d",
    "fish",
    "fish/conf.d",
    "gh",
    "git",
    "shell",
    "zsh",
];
/// The same in the home.
const HOME_SETTINGS: [&str; 5] = ["", ".bashrc.d", ".oh-my-zsh/custom", ".zsh", ".zshrc.d"];
/// A larger file is not searched.
const MAX_FILE: u64 = 16 << 20;
/// The most that is read in one directory outside the project, smallest file first.
const MAX_DIRECTORY: u64 = 32 << 20;
/// The same for all of the project.
const MAX_PROJECT: u64 = 256 << 20;
const MAX_PROJECT_ENTRIES: usize = 300_000;
/// A directory with one of these holds what a tool downloaded or built.
const MARKS_OF_TOOLS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// A shorter value of a hidden variable is likely a placeholder, such as `testing`.
const MIN_VARIABLE_LENGTH: usize = 16;
/// How many files make a second thread worth its start.
const FILES_PER_THREAD: usize = 200;

/// Searches the project and the user's settings for the routes' credentials.
pub fn of_routes(findings: &mut Findings, scrubber: &Scrubber, helper_files: &[PathBuf]) {
    if scrubber.redactions().is_empty() {
        return;
    }
    let mut places = settings(findings.context);
    places.extend_from_slice(helper_files);
    places.push(findings.context.cwd.clone());
    let mut files = Vec::from_iter(places.iter().flat_map(|place| files_at(place)));
    let project = findings.loaded.workspace();
    if let Some(project) = project {
        files.extend(files_below(project));
    }
    for file in replace(findings, files, scrubber.redactions()) {
        if project.is_some_and(|project| file.starts_with(project)) {
            let seen = match findings.content(&file) {
                Some(_) => "a read-only copy without it",
                None => "it empty",
            };
            let notice = format!(
                "{} holds a route's credential, so the job sees {seen}",
                shown(&file)
            );
            findings.warnings.push(Warning::Notice(notice));
        }
    }
}

/// Searches the user's settings, such as a shell's profile, for the values of the `hidden` variables.
pub fn of_variables(findings: &mut Findings, hidden: &[String]) {
    let mut redactions = Redactions::default();
    for name in hidden {
        let value = findings.context.variable(name).and_then(|it| it.to_str());
        // A URL is hidden only in part.
        let is_key = |value: &&str| value.len() >= MIN_VARIABLE_LENGTH && !value.contains("://");
        redactions.mask(value.map(str::trim).filter(is_key).unwrap_or_default());
    }
    if redactions.is_empty() {
        return;
    }
    let places = settings(findings.context);
    let mut files = Vec::from_iter(places.iter().flat_map(|place| files_at(place)));
    files.retain(|file| {
        findings
            .place(file)
            .is_some_and(|it| !findings.is_revealed(&it))
    });
    replace(findings, files, &redactions);
}

/// Takes the upstream proxy's login out of the policy files that hold one.
pub fn of_proxy_logins(findings: &mut Findings) {
    for (file, login) in &findings.loaded.proxy_logins {
        let text = findings.content(file).and_then(|bytes| decode(&bytes).ok());
        let login = format!("{login}@");
        // If it is not there as it stands, the file spells it with escapes.
        let left = text
            .filter(|text| text.contains(&login))
            .map(|text| text.replace(&login, ""));
        findings.conceal(file, left);
    }
}

/// Gives the job a version without `redactions` of each of `files` that has one. Returns those.
fn replace(
    findings: &mut Findings,
    mut files: Vec<PathBuf>,
    redactions: &Redactions,
) -> Vec<PathBuf> {
    files.sort();
    files.dedup();
    let has_credential = |file: &PathBuf| fs::read(file).is_ok_and(|it| redactions.occurs_in(&it));
    let hits = parallel::map(&files, FILES_PER_THREAD, has_credential);
    let mut replaced = Vec::new();
    for (file, _) in files.into_iter().zip(hits).filter(|(_, is_hit)| *is_hit) {
        if let Some(content) = findings
            .content(&file)
            .filter(|it| redactions.occurs_in(it))
        {
            let left = redactions.apply(&content);
            findings.conceal(&file, left.to_str().ok().map(String::from));
            replaced.push(file);
        }
    }
    replaced
}

/// The directories and files in which users set variables.
fn settings(context: &Context) -> Vec<PathBuf> {
    let named = context
        .variable("XDG_CONFIG_HOME")
        .map(|it| context.cwd.join(it));
    let tops = named
        .into_iter()
        .chain(context.homes().map(|home| home.join(".config")));
    let mut places = Vec::from_iter(tops.flat_map(|top| SETTINGS.map(|name| top.join(name))));
    places.extend(agent_directories(context));
    places.extend(
        context
            .homes()
            .flat_map(|home| HOME_SETTINGS.map(|name| home.join(name))),
    );
    places.push("/etc/environment".into());
    places
}

/// The real path of the file at `place`, or those of the files directly in it.
fn files_at(place: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(place).into_iter().flatten().flatten();
    let paths = entries.map(|entry| entry.path()).chain([place.into()]);
    let files = smallest(paths, MAX_DIRECTORY);
    files.iter().filter_map(|file| real_path(file)).collect()
}

/// The files at any depth in `project`, apart from git's own and those of package managers.
fn files_below(project: &Path) -> Vec<PathBuf> {
    let mut walk = Walk::new(project, MAX_PROJECT_ENTRIES);
    let mut files = Vec::new();
    while let Some((directory, entries)) = walk.next_directory() {
        let is_mark = |entry: &Entry| MARKS_OF_TOOLS.iter().any(|mark| entry.name == *mark);
        if directory != project && entries.iter().any(is_mark) {
            continue;
        }
        let own = entries.iter().filter(|entry| !entry.kind.is_dir());
        files.extend(own.filter_map(|entry| real_path(&directory.join(&entry.name))));
        walk.descend(&directory, &entries, |name| {
            name != ".git" && name != "node_modules"
        });
    }
    smallest(files, MAX_PROJECT)
}

/// The regular files among `paths`, smallest first, up to `budget` bytes in all.
fn smallest(paths: impl IntoIterator<Item = PathBuf>, budget: u64) -> Vec<PathBuf> {
    let sized = |path: PathBuf| {
        let file = path.metadata().ok()?;
        (file.is_file() && (1..=MAX_FILE).contains(&file.len())).then_some((file.len(), path))
    };
    let mut files = Vec::from_iter(paths.into_iter().filter_map(sized));
    files.sort();
    let mut total = 0;
    let mut within_budget = Vec::new();
    for (size, path) in files {
        total += size;
        if total > budget {
            break;
        }
        within_budget.push(path);
    }
    within_budget
}
