//! Checks one git command, and executes it or refuses it.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use fence_core::printable::printable;
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, StatVfsMountFlags, StatxAttributes, StatxFlags, fstatvfs, open,
    statx,
};

use super::changes;
use super::command_line::CommandLine;
use super::repository::Repository;
use super::rules::{PROGRAMS, Rules, real_program};
use crate::os::streams::warn;

/// The commands that would record a hidden file as emptied if it had lost its mark.
const RECORDING: [&str; 3] = ["add", "commit", "stash"];
const MAX_NAMED: usize = 10;
const NOT_FOUND: u8 = 127;

/// Returns `None` unless this program was executed in place of git.
pub fn run_if_git() -> Option<ExitCode> {
    let own = std::env::current_exe().ok()?;
    PROGRAMS.iter().find(|program| own == Path::new(program))?;
    let (program, arguments) = (real_program(&own), Vec::from_iter(std::env::args_os()));
    let (name, arguments) = arguments.split_first()?;
    // Under a name such as `git-upload-pack`, the first argument is no subcommand.
    if Path::new(name).ends_with("git")
        && let Some(line) = CommandLine::parse(arguments)
        && let Some(refusal) = check(
            &line,
            &Repository {
                program: &program,
                global: line.global,
            },
        )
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
fn check(line: &CommandLine, git: &Repository) -> Option<String> {
    let rules = || serde_json::from_slice::<Rules>(&std::fs::read(Rules::FILE).ok()?).ok();
    let top = || {
        git.line("rev-parse --show-toplevel", &[])
            .map(PathBuf::from)
    };
    if RECORDING.contains(&line.name)
        && let Some(rules) = rules().filter(|rules| !rules.marked.is_empty())
    {
        mark_again(git, &top()?, &rules.marked);
    }
    let mut paths = changes::of(line, git).filter(|paths| !paths.is_empty())?;
    let (top, rules) = (top()?, rules()?);
    let is_old = git
        .line("rev-parse --absolute-git-dir", &[])
        .is_some_and(|dir| rules.git_dirs.contains(&dir));
    paths.retain(|path| {
        let full = top.join(path);
        is_read_only(&full)
            || rules.private.iter().any(|own| full.starts_with(own))
            || is_old && would_be_moved_aside(&top, path, &rules)
    });
    let mut names = Vec::from_iter(
        paths
            .iter()
            .take(MAX_NAMED)
            .map(|path| printable(&path.to_string_lossy()).to_string()),
    );
    names
        .extend((paths.len() > MAX_NAMED).then(|| format!("and {} more", paths.len() - MAX_NAMED)));
    (!names.is_empty()).then(|| {
        format!(
            "git {} did not run, since it would change what is read-only or hidden in this run: {}. Run it outside the fence",
            line.name,
            names.join(", ")
        )
    })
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

/// `git reset` and `git read-tree` can drop the marks.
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
