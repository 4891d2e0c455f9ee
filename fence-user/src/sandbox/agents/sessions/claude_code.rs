//! Claude Code's `projects`, which has a directory of transcripts for each working directory.
//!
//! Its name is the path with a dash for all but letters and digits. So `app/web`, `app-web` and `app.web`
//! share one, and the name alone does not say whose it is.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::files::Tree;
use super::project::{MAX_HEAD, Project, WorkingDirectory};

/// A longer name is cut here, and ends in a hash.
const MAX_PLAIN: usize = 200;
/// What Claude Code remembers of a repository. All of its worktrees use the main checkout's.
const MEMORY: &str = "memory";

pub fn entries(tree: &Tree, project: &Project) -> Vec<PathBuf> {
    let mut start = dashed(project.top());
    start.truncate(MAX_PLAIN);
    let mut entries = tree.list(Path::new(""));
    entries.retain(|entry| entry.to_string_lossy().starts_with(&start));
    entries.extend(main_memory(project));
    entries
}

/// Whether `entry` is the project's. It must be for one of the project's directories, and for no directory outside it.
pub fn belongs(tree: &Tree, entry: &Path, project: &Project) -> bool {
    let is_main_memory = main_memory(project).is_some_and(|memory| memory == entry);
    let is_ours = |directory: &PathBuf| {
        project.contains(directory)
            || is_main_memory && project.main_checkout.as_ref() == Some(directory)
    };
    let Some(name) = entry.iter().next().and_then(|name| name.to_str()) else {
        return false;
    };
    // The transcripts also name directories that no longer exist.
    let transcripts = tree.list(name.as_ref());
    let mut directories = Vec::from_iter(transcripts.iter().filter_map(|it| started_in(tree, it)));
    directories.extend(project.current.iter().cloned());
    directories.extend(project.main_checkout.clone());
    directories.retain(|directory| name_of(directory) == name);
    !directories.is_empty()
        && directories.iter().all(is_ours)
        && existing_directories(name).iter().all(is_ours)
}

pub fn is_current(entry: &Path, project: &Project) -> bool {
    project
        .current
        .iter()
        .any(|directory| entry == Path::new(&name_of(directory)))
}

/// A job chooses the names of its subdirectories, and so could leave memory for a project that the user
/// has yet to start. Only that of directories which the user chose goes back.
pub fn may_hand_back(path: &Path, project: &Project) -> bool {
    let mut chosen = project.current.iter().chain(&project.main_checkout);
    path.iter().nth(1).is_none_or(|name| name != MEMORY)
        || chosen.any(|directory| path.starts_with(name_of(directory)))
}

fn main_memory(project: &Project) -> Option<PathBuf> {
    let name = name_of(project.main_checkout.as_ref()?);
    Some(Path::new(&name).join(MEMORY))
}

/// The working directory of the session in `transcript`.
fn started_in(tree: &Tree, transcript: &Path) -> Option<PathBuf> {
    if transcript.extension()? != "jsonl" {
        return None;
    }
    let head = BufReader::new(tree.open(transcript).ok()?.take(MAX_HEAD));
    let mut lines = head.split(b'\n').map_while(Result::ok);
    lines.find_map(|line| serde_json::from_slice::<WorkingDirectory>(&line).ok()?.cwd)
}

/// The directories of this machine that have `name`. Of a name that is cut, it finds none.
fn existing_directories(name: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut ahead = vec![PathBuf::from("/")];
    while let Some(directory) = ahead.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            match name.strip_prefix(&dashed(&entry.path())) {
                Some("") => found.push(entry.path()),
                Some(rest) if rest.starts_with('-') => ahead.push(entry.path()),
                _ => {}
            }
        }
    }
    found
}

fn name_of(directory: &Path) -> String {
    let name = dashed(directory);
    if name.len() <= MAX_PLAIN {
        return name;
    }
    let text = directory.to_string_lossy();
    let add = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = text.encode_utf16().fold(0, add).unsigned_abs();
    format!("{}-{}", &name[..MAX_PLAIN], base_36(hash))
}

/// JavaScript counts in UTF-16, so an emoji gives two dashes.
fn dashed(path: &Path) -> String {
    let letter = |unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_alphanumeric() => char::from(byte),
        _ => '-',
    };
    path.to_string_lossy().encode_utf16().map(letter).collect()
}

fn base_36(number: u32) -> String {
    const DIGITS: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
    let mut digits = if number < 36 {
        String::new()
    } else {
        base_36(number / 36)
    };
    digits.push(char::from(DIGITS[number as usize % 36]));
    digits
}
