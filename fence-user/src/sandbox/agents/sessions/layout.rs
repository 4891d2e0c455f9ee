//! How each agent stores its sessions, and how to tell whose they are.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use md5::{Digest, Md5};
use serde::Deserialize;

use super::claude_code;
use super::files::Tree;
use super::project::{MAX_HEAD, Project, WorkingDirectory};

const COPILOT_WORKSPACE: &str = "workspace.yaml";

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// A directory for each working directory, named by its path.
    ClaudeCode,
    /// A file of JSON lines for each session, at any depth. The first line names the working directory.
    Codex,
    /// A directory for each session, whose `workspace.yaml` names the working directory.
    Copilot,
    /// A directory for each working directory, named by the MD5 of its path.
    Cursor,
}

#[derive(Deserialize)]
struct CodexLine {
    payload: Option<WorkingDirectory>,
}

impl Layout {
    /// The files or directories in `tree` that might be the project's.
    pub(super) fn entries(self, tree: &Tree, project: &Project) -> Vec<PathBuf> {
        let top = Path::new("");
        match self {
            Self::ClaudeCode => claude_code::entries(tree, project),
            Self::Codex => tree.files(top).into_keys().collect(),
            Self::Copilot => tree.list(top),
            Self::Cursor => project.current.iter().map(|it| md5_name(it)).collect(),
        }
    }

    pub(super) fn belongs(self, tree: &Tree, entry: &Path, project: &Project) -> bool {
        let named = match self {
            Self::ClaudeCode => return claude_code::belongs(tree, entry, project),
            Self::Cursor => return true,
            Self::Codex => {
                let file = tree.open(entry).ok();
                file.and_then(|file| codex_directories(file.take(MAX_HEAD)).next()?)
            }
            Self::Copilot => {
                let file = tree.open(&entry.join(COPILOT_WORKSPACE)).ok();
                file.and_then(|file| copilot_directory(&file))
            }
        };
        named.is_some_and(|directory| project.contains(&directory))
    }

    /// Whether the agent keeps this run's sessions in `entry`, whoever else's they are.
    pub(super) fn is_current(self, entry: &Path, project: &Project) -> bool {
        matches!(self, Self::ClaudeCode) && claude_code::is_current(entry, project)
    }

    /// Whether the job's `file` at `path` leaves its session this project's.
    pub(super) fn may_hand_back(self, path: &Path, file: &File, project: &Project) -> bool {
        let is_ours = |directory: PathBuf| project.contains(&directory);
        match self {
            Self::ClaudeCode => claude_code::may_hand_back(path, project),
            // A later line moves the session to the directory that it names.
            Self::Codex => {
                let mut named = codex_directories(file);
                named.next().flatten().is_some_and(is_ours) && named.flatten().all(is_ours)
            }
            Self::Copilot if path.ends_with(COPILOT_WORKSPACE) => {
                copilot_directory(file).is_some_and(is_ours)
            }
            Self::Copilot | Self::Cursor => true,
        }
    }
}

/// The working directory that each line names, if it names one.
fn codex_directories(file: impl Read) -> impl Iterator<Item = Option<PathBuf>> {
    let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
    lines.map(|line| {
        serde_json::from_slice::<CodexLine>(&line)
            .ok()?
            .payload?
            .cwd
    })
}

fn copilot_directory(file: &File) -> Option<PathBuf> {
    let text = std::io::read_to_string(file.take(MAX_HEAD)).ok()?;
    serde_saphyr::from_str::<WorkingDirectory>(&text).ok()?.cwd
}

fn md5_name(directory: &Path) -> PathBuf {
    let hash = Md5::digest(directory.as_os_str().as_bytes());
    String::from_iter(hash.iter().map(|byte| format!("{byte:02x}"))).into()
}
