//! Checks one git command, and executes it or refuses it.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use fence_core::printable::printable;
use fence_wire::jail::git_check::{PROGRAMS, Rules, real_program};
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, StatVfsMountFlags, StatxAttributes, StatxFlags, fstatvfs, open,
    statx,
};

use super::changes;
use super::command_line::CommandLine;
use super::repository::{Paths, Repository};
use crate::os::streams::warn;

/// The commands that would record a hidden file as emptied if it had lost its mark.
const RECORDING: [&str; 3] = ["add", "commit", "stash"];
const MAX_NAMED: usize = 10;
const NOT_FOUND: u8 = 127;

/// Returns `None` unless this program was executed in place of git.
pub fn run_if_git() -> Option<ExitCode> {
    let own = std::env::current_exe().ok()?;
    if !PROGRAMS.iter().any(|program| own == Path::new(program)) {
        return None;
    }
    let program = real_program(&own);
    let arguments = Vec::from_iter(std::env::args_os());
    let (name, arguments) = arguments.split_first()?;
    // Under a name such as `git-upload-pack`, the first argument is no subcommand.
    if Path::new(name).ends_with("git")
        && let Some(line) = CommandLine::parse(arguments)
        && let Some(refusal) = check(&line, &program)
    {
        warn(&refusal);
        return Some(ExitCode::FAILURE);
    }
    let error = Command::new(&program).arg0(name).args(arguments).exec();
    warn(&format!(
        "cannot run {}: {error}; a sandbox inside the fence must leave /run/fence visible",
        program.display()
    ));
    Some(NOT_FOUND.into())
}

/// Returns why the command must not run.
fn check(line: &CommandLine, program: &Path) -> Option<String> {
    let git = &Repository {
        program,
        global: line.global,
    };
    if RECORDING.contains(&line.name)
        && let Some(rules) = read_rules()
        && !rules.marked.is_empty()
    {
        mark_again(git, &top_of_tree(git)?, &rules.marked);
    }
    let refused = refused_paths(line, git)?;
    if refused.is_empty() {
        return None;
    }
    Some(format!(
        "git {} did not run, since it would change what is read-only or hidden in this run: {}. Run it outside the fence",
        line.name,
        list(&refused)
    ))
}

/// The files that the command would change and must not. `None` if there is nothing to check.
fn refused_paths(line: &CommandLine, git: &Repository) -> Option<Paths> {
    let mut paths = changes::of(line, git)?;
    if paths.is_empty() {
        return None;
    }
    let top = top_of_tree(git)?;
    let rules = read_rules()?;
    let existed_at_start = git
        .line("rev-parse --absolute-git-dir", &[])
        .is_some_and(|dir| rules.git_dirs.contains(&dir));
    paths.retain(|path| {
        let full = top.join(path);
        is_read_only(&full)
            || rules.private.iter().any(|own| full.starts_with(own))
            || (existed_at_start && would_be_moved_aside(&top, path, &rules))
    });
    Some(paths)
}

fn read_rules() -> Option<Rules> {
    let json = std::fs::read(Rules::FILE).ok()?;
    serde_json::from_slice(&json).ok()
}

fn top_of_tree(git: &Repository) -> Option<PathBuf> {
    git.line("rev-parse --show-toplevel", &[])
        .map(PathBuf::from)
}

fn list(paths: &Paths) -> String {
    let mut names = Vec::new();
    for path in paths.iter().take(MAX_NAMED) {
        names.push(printable(&path.to_string_lossy()).to_string());
    }
    if paths.len() > MAX_NAMED {
        names.push(format!("and {} more", paths.len() - MAX_NAMED));
    }
    names.join(", ")
}

/// Whether `path` can be neither replaced nor, if it is missing, created.
fn is_read_only(path: &Path) -> bool {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let nearest = path
        .ancestors()
        .find_map(|above| open(above, flags, Mode::empty()).ok());
    let is_mounted = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|file| file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
    is_mounted
        || nearest.is_some_and(|file| {
            fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
        })
}

/// Whether `path` would create a path of the protected list, which the end of the run would move aside.
fn would_be_moved_aside(top: &Path, path: &Path, rules: &Rules) -> bool {
    let is_listed = |part: &&Path| rules.listed.iter().any(|name| part.ends_with(name));
    let is_new =
        |part: PathBuf| part.symlink_metadata().is_err() && !rules.exempt.contains(&part.into());
    let in_package = path.iter().any(|part| part == "node_modules");
    !in_package
        && path
            .ancestors()
            .find(is_listed)
            .is_some_and(|part| is_new(top.join(part)))
}

/// Sets `skip-worktree` again on the hidden files, since `git reset` and `git read-tree` can drop it.
fn mark_again(git: &Repository, top: &Path, marked: &[OsString]) {
    let entries = git.list("ls-files --full-name -v -z :/", &[]);
    let unmarked = entries
        .iter()
        .filter_map(|row| Some(top.join(row.to_str()?.strip_prefix("H ")?)));
    let lost = Vec::from_iter(
        unmarked
            .map(OsString::from)
            .filter(|path| marked.binary_search(path).is_ok()),
    );
    if !lost.is_empty() {
        git.ask(
            "update-index --skip-worktree --",
            &Vec::from_iter(lost.iter().map(OsStr::new)),
        );
    }
}
