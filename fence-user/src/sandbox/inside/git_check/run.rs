//! Checks one git command, and executes it or refuses it.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use fence_wire::jail::git_check::{PROGRAMS, Rules, real_program};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getpid};

use super::command_line::CommandLine;
use super::in_place::Rewrite;
use super::repository::{IndexFile, Repository};
use super::{own_index, refusal};
use crate::git;
use crate::git::routes::GitRoutes;
use crate::git_index::PrivateIndex;
use crate::os::streams::warn;

const NOT_FOUND: u8 = 127;
/// git's own status for a fatal error.
const FATAL: u8 = 128;
/// How long to wait for the keeper to put back the symlink that a save of the user's has replaced.
const MENDING: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(2);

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
    let line = CommandLine::parse(arguments).filter(|_| Path::new(name).ends_with("git"));
    let mut git = Repository {
        program: &program,
        global: line.as_ref().map_or(&[], |line| line.global),
        index: IndexFile::Inherited,
    };
    let mut private = None;
    let mut rewrites = Vec::new();
    if let Some(line) = &line
        && let Some(rules) = read_rules()
    {
        wait_for_config(&rules.guarded);
        private = match own_index::choose(line, &mut git, &rules.hidden) {
            Ok(private) => private,
            Err(error) => {
                warn(&format!(
                    "git {} did not run, since it would take the hidden files for changed: {error:#}",
                    line.name
                ));
                return Some(FATAL.into());
            }
        };
        rewrites = match refusal::check(line, &git, &rules) {
            Ok(rewrites) => rewrites,
            Err(refusal) => {
                warn(&refusal);
                finish(private);
                return Some(ExitCode::FAILURE);
            }
        };
    }
    let mut command = git.command();
    match GitRoutes::inherited() {
        // gh and glab find their repository in this output.
        Some(routes) if line.as_ref().is_some_and(only_shows_remotes) => {
            routes.leave_out(&mut command)
        }
        Some(routes) => routes.lead(&mut command),
        None => {}
    }
    let after_subcommand = line.as_ref().map_or(0, |line| line.global.len() + 1);
    let (start, rest) = arguments.split_at(after_subcommand);
    command.arg0(name).args(start);
    command
        .args(rewrites.iter().filter_map(Rewrite::option))
        .args(rest);
    if private.is_none() && rewrites.is_empty() {
        return Some(cannot_run(&program, &command.exec()));
    }
    let written = rewrites.iter().try_for_each(|rewrite| rewrite.write(&git));
    let ended = written.and_then(|()| supervise(command));
    let has_succeeded = ended.as_ref().is_ok_and(ExitStatus::success);
    for error in rewrites
        .iter()
        .filter_map(|it| it.finish(&git, has_succeeded).err())
    {
        warn(&format!("cannot put back a protected file: {error}"));
    }
    if !has_succeeded && let Some(lock) = private.as_ref().and_then(PrivateIndex::users_lock) {
        warn(&format!("the index is locked by {}", lock.display()));
    }
    finish(private);
    Some(ended.map_or_else(|error| cannot_run(&program, &error), end_like))
}

fn only_shows_remotes(line: &CommandLine) -> bool {
    let mut operands = line
        .rest
        .iter()
        .filter(|it| !it.as_encoded_bytes().starts_with(b"-"));
    line.name == "remote" && operands.next().is_none_or(|it| it == "get-url")
}

fn read_rules() -> Option<Rules> {
    let json = std::fs::read(Rules::FILE).ok()?;
    serde_json::from_slice(&json).ok()
}

/// Until the symlink is back, git would find the user's file, and not be able to change it.
fn wait_for_config(git_dirs: &[OsString]) {
    let here = std::env::current_dir().unwrap_or_default();
    let is_around = |git_dir: &&Path| git_dir.parent().is_some_and(|tree| here.starts_with(tree));
    let mut git_dirs = git_dirs.iter().map(Path::new);
    // The first is the shallowest, which is usually the project's.
    let Some(git_dir) = git_dirs
        .clone()
        .rfind(is_around)
        .or_else(|| git_dirs.next())
    else {
        return;
    };
    let config = git_dir.join("config");
    let started = Instant::now();
    while !git::is_relocated(&config) && config.exists() && started.elapsed() < MENDING {
        std::thread::sleep(RETRY);
    }
}

/// Runs `command`, and passes on the signals that would otherwise end only this process.
fn supervise(mut command: Command) -> std::io::Result<ExitStatus> {
    use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    fence_sys::signal::set_default(libc::SIGCHLD);
    let mut child = command.spawn()?;
    let relayed = SigSet::from_iter([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM]);
    relayed.thread_block()?;
    let signals = SignalFd::new(&relayed)?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // The terminal has sent its signals to git too.
        if let Ok(Some(received)) = signals.read_signal()
            && received.ssi_code <= libc::SI_USER
            && let Ok(signal) = Signal::try_from(received.ssi_signo as i32)
        {
            let _ = kill(Pid::from_raw(child.id() as i32), signal);
        }
    }
}

fn finish(private: Option<PrivateIndex>) {
    if let Some(Err(error)) = private.map(PrivateIndex::finish) {
        warn(&format!(
            "git's changes to the index wait for the next git command: {error:#}"
        ));
    }
}

fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        fence_sys::signal::deliver(getpid().as_raw(), signal);
    }
    status.code().map_or(FATAL, |code| code as u8).into()
}

fn cannot_run(program: &Path, error: &std::io::Error) -> ExitCode {
    warn(&format!(
        "cannot run {}: {error}; a sandbox inside the fence must leave /run/fence visible",
        program.display()
    ));
    NOT_FOUND.into()
}
