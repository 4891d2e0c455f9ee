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

use crate::os::executable::is_executable;

use crate::os::resolved_path::{ResolvedPath, can_change};

const SHELL_OPERATORS: [&str; 8] = ["|", "||", "&", "&&", ";", "<", ">", ">>"];
/// The kernel reads this much of a `#!` line.
const FIRST_LINE_BYTES: u64 = 256;

pub struct AskCommand {
    program: PathBuf,
    arguments: Vec<OsString>,
    /// The directories of `PATH` in which the job cannot put a program.
    search_path: OsString,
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
        let path = context.variable("PATH").unwrap_or("/usr/bin:/bin".as_ref());
        let directories = Vec::from_iter(std::env::split_paths(path));
        let program = match program.contains('/') {
            true => Some(context.cwd.join(expand(program))).filter(|it| is_executable(it)),
            false => (directories.iter())
                .map(|directory| context.cwd.join(directory).join(program))
                .find(|it| is_executable(it)),
        }
        .with_context(|| {
            format!("there is no program {program:?}: give its path, and make it executable")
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
                !word.is_absolute() || word.exists() || is_beyond_job(&word),
                "{} does not exist, so the job could create it: create it first",
                shown(&word)
            );
            absolute.push(if file.is_file() { file.clone() } else { word }.into());
            files.extend(file.is_file().then_some(file));
        }
        files.retain(|file| !is_beyond_job(file));

        let safe = (directories.iter().map(PathBuf::as_path))
            .filter(|directory| directory.is_absolute() && is_beyond_job(directory));
        Ok(Self {
            program,
            arguments: absolute,
            // An empty PATH would mean the current directory.
            search_path: std::env::join_paths(safe.chain([Path::new("/usr/bin")]))?,
            files,
        })
    }

    /// It starts in `/`, since interpreters load code from the current directory.
    pub fn to_command(&self) -> Command {
        let mut command = Command::new(&self.program);
        (command.args(&self.arguments).current_dir("/")).env("PATH", &self.search_path);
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

/// Whether no job of this user can change `path`, or where it leads.
fn is_beyond_job(path: &Path) -> bool {
    let resolved = ResolvedPath::of(path);
    // root owns everything, but a root job has the system's directories read-only.
    if rustix::process::getuid().is_root() {
        let is_system = |it: &PathBuf| {
            ["/usr", "/bin", "/sbin"]
                .iter()
                .any(|top| it.starts_with(top))
        };
        return resolved.links.iter().chain([&resolved.end]).all(is_system);
    }
    !(resolved.directories.iter().chain([&resolved.end])).any(|it| can_change(it))
}
