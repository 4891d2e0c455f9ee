//! The COMMAND of `--ask`, and the files that it runs.
//!
//! It runs unfenced, at a moment that the job chooses, so the job must not be able to change what it
//! runs. No shell is involved, since fence could not tell which files a shell would run.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, bail, ensure};
use fence_core::policy::Context;
use fence_core::printable::shown;
use fence_sys::program::{self, is_beyond_jobs};

use crate::os::executable::is_executable;

const SHELL_OPERATORS: [&str; 8] = ["|", "||", "&", "&&", ";", "<", ">", ">>"];
/// The variables that it gets, besides those that every program does.
const OWN_VARIABLES: [&str; 1] = ["FENCE_*"];
/// The kernel reads this much of a `#!` line.
const FIRST_LINE_BYTES: u64 = 256;

pub struct AskCommand {
    program: PathBuf,
    arguments: Vec<OsString>,
    /// The files that the jail must make read-only.
    pub files: Vec<PathBuf>,
}

impl AskCommand {
    pub fn parse(text: &str, context: &Context) -> Result<Self> {
        let words = shlex::split(text).context("a quote is not closed")?;
        let [program, arguments @ ..] = &words[..] else {
            bail!("it is empty: name a program")
        };
        if let Some(word) = words
            .iter()
            .find(|it| SHELL_OPERATORS.contains(&it.as_str()))
        {
            bail!("no shell runs it, so `{word}` would not work: put the command in a script");
        }
        let expand = |word: &str| match (word.strip_prefix("~/"), &context.home) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => word.into(),
        };
        let found = if program.contains('/') {
            Some(context.cwd.join(expand(program))).filter(|it| is_executable(it))
        } else {
            program::find(program).ok()
        };
        let program = found.with_context(|| {
            format!("there is no program {program:?} among the system's: give its path, and make it executable")
        })?;

        let interpreter = interpreter(&program);
        if let Some(missing) = interpreter.as_ref().filter(|path| !path.exists()) {
            bail!(
                "its #! line names {}, which does not exist: check the path, and save the script with Unix line ends",
                shown(missing)
            );
        }
        let mut files = Vec::from_iter(interpreter.into_iter().chain([program.clone()]));
        let mut absolute = Vec::new();
        for word in arguments.iter().map(|word| expand(word)) {
            let file = context.cwd.join(&word);
            ensure!(
                !word.is_absolute() || word.exists() || is_beyond_jobs(&word),
                "{} does not exist, so the job could create it: create it first",
                shown(&word)
            );
            absolute.push(if file.is_file() { file.clone() } else { word }.into());
            files.extend(file.is_file().then_some(file));
        }
        files.retain(|file| !is_beyond_jobs(file));

        Ok(Self {
            program,
            arguments: absolute,
            files,
        })
    }

    pub fn to_command(&self) -> Command {
        let own = std::env::vars_os().filter(|(name, _)| program::is_among(name, &OWN_VARIABLES));
        let mut command = program::command_at(&self.program);
        command.args(&self.arguments).envs(own);
        command
    }
}

/// The program on a script's `#!` line.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    let file = File::open(script).ok()?;
    file.take(FIRST_LINE_BYTES).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.trim_ascii_start();
    let word = line.split(|byte| b" \t\n".contains(byte)).next()?;
    Some(Path::new("/").join(OsStr::from_bytes(word)))
}
