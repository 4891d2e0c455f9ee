//! The files that git would change for a command that rearranges the repository.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::command_line::CommandLine;
use super::repository::{Paths, Repository};

/// Its settings would stay in the job's copy of the configuration, and the user would be left with
/// half a tree.
pub fn sparse_checkout(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let verb = *line.arguments("").operands.first()?;
    if verb == "list" || verb == "check-rules" {
        return None;
    }
    let common = git.line("rev-parse --path-format=absolute --git-common-dir", &[])?;
    Some([Path::new(&common).join("config")].into())
}

pub fn submodule(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = line.arguments("");
    match arguments.operands.first()?.to_str()? {
        "add" | "set-branch" | "set-url" => Some([".gitmodules".into()].into()),
        "deinit" => {
            let mut paths = arguments.paths_from(1);
            if arguments.has("--all") {
                paths.push(OsStr::new(":/"));
            }
            if paths.is_empty() {
                return None;
            }
            // Each row has the mode, the hash and the stage, and then a tab.
            let link = |row: PathBuf| {
                let (_, path) = row.to_str()?.strip_prefix("160000 ")?.split_once('\t')?;
                Some(Path::new(path).join(".git"))
            };
            let rows = git.list("ls-files --stage --full-name -z --", &paths);
            Some(rows.into_iter().filter_map(link).collect())
        }
        _ => None,
    }
}

pub fn worktree(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let arguments = line.arguments("");
    let [verb, name, ..] = arguments.paths_from(0)[..] else {
        return None;
    };
    if verb != "remove" && verb != "move" {
        return None;
    }
    // git takes a path, or the last components of one.
    let top = git.line("rev-parse --show-toplevel", &[])?;
    let prefix = git.line("rev-parse --show-prefix", &[])?;
    let named = Path::new(&top).join(prefix).join(name).canonicalize().ok();
    let rows = git.list("worktree list --porcelain -z", &[]);
    let trees = rows
        .iter()
        .filter_map(|row| Some(Path::new(row.to_str()?.strip_prefix("worktree ")?)));
    let trees = trees.filter(|tree| tree.ends_with(name) || named.as_deref() == Some(tree));
    Some(trees.map(|tree| tree.join(".git")).collect())
}
