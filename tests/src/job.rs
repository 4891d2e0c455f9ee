//! Describing a command to run in the lab: what, as whom, fenced or not.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::root::{PROBE, RECEIPTS};
use crate::{ALICE, Account, BOB, Lab, Output, ROOT, Running, Terminal};

/// Who types the command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    /// alice, who has passwordless sudo and types `fence`. The default.
    User,
    /// alice, typing `sudo fence`.
    Sudo,
    /// bob, who has no sudo right.
    NoSudo,
    Root,
}

impl Who {
    pub fn account(self) -> Account {
        match self {
            Self::User | Self::Sudo => ALICE,
            Self::NoSudo => BOB,
            Self::Root => ROOT,
        }
    }
}

/// A command that can be run any number of times. Each method returns a changed copy.
///
/// It starts in its user's project, with a small environment, in a session of its own with no terminal.
#[derive(Clone)]
#[must_use]
pub struct Job<'lab> {
    lab: &'lab Lab,
    words: Vec<String>,
    who: Who,
    fence_flags: Option<Vec<String>>,
    outer_script: Option<String>,
    variables: Vec<(String, String)>,
    directory: Option<PathBuf>,
    stdin: Option<Arc<OwnedFd>>,
    far: bool,
}

impl Lab {
    pub fn command(&self, words: impl IntoIterator<Item = impl ToString>) -> Job<'_> {
        Job {
            lab: self,
            words: strings(words),
            who: Who::User,
            fence_flags: None,
            outer_script: None,
            variables: Vec::new(),
            directory: None,
            stdin: None,
            far: false,
        }
    }

    /// A script for `sh -c`. `fence` and `probe` are on its `PATH`.
    pub fn sh(&self, script: impl AsRef<str>) -> Job<'_> {
        self.command(["sh", "-c", script.as_ref()])
    }

    /// `fence` with these arguments, split at white space. To fence a command, see [`Job::fenced`].
    pub fn fence(&self, arguments: impl AsRef<str>) -> Job<'_> {
        self.command([self.fence])
            .args(arguments.as_ref().split_whitespace())
    }

    /// Runs `fence start FLAGS` as `who`, and returns the id.
    #[track_caller]
    pub fn start_fence(&self, who: Who, flags: impl AsRef<str>) -> String {
        let start = self.fence(format!("start {}", flags.as_ref())).by(who);
        start.run().succeeds().stdout.trim_end().into()
    }

    /// The lab's probe with these arguments, split at white space.
    pub fn probe(&self, arguments: impl AsRef<str>) -> Job<'_> {
        self.command(["probe"])
            .args(arguments.as_ref().split_whitespace())
    }
}

impl Job<'_> {
    /// Runs it under `fence run FLAGS --receipt FILE --`, with `flags` split at white space.
    pub fn fenced(&self, flags: impl AsRef<str>) -> Self {
        self.fenced_with(flags.as_ref().split_whitespace())
    }

    pub fn fenced_with(&self, flags: impl IntoIterator<Item = impl ToString>) -> Self {
        self.with(|job| job.fence_flags = Some(strings(flags)))
    }

    /// Runs it under `fence exec RUN --`.
    pub fn entering(&self, run: &str) -> Self {
        let exec = [self.lab.fence, "exec", run, "--"].map(String::from);
        self.with(|job| job.words = [&exec, &self.words[..]].concat())
    }

    pub fn by(&self, who: Who) -> Self {
        self.with(|job| job.who = who)
    }

    pub fn args(&self, words: impl IntoIterator<Item = impl ToString>) -> Self {
        self.with(|job| job.words.extend(strings(words)))
    }

    pub fn env(&self, name: &str, value: impl ToString) -> Self {
        self.with(|job| job.variables.push((name.into(), value.to_string())))
    }

    pub fn in_directory(&self, path: impl Into<PathBuf>) -> Self {
        self.with(|job| job.directory = Some(path.into()))
    }

    /// Starts it from an unfenced shell script, in which `"$@"` is the whole command, fence included.
    pub fn under(&self, script: impl ToString) -> Self {
        self.with(|job| job.outer_script = Some(script.to_string()))
    }

    /// Replaces the pipe on standard input.
    pub fn stdin(&self, descriptor: impl Into<OwnedFd>) -> Self {
        self.with(|job| job.stdin = Some(Arc::new(descriptor.into())))
    }

    /// Runs it in the far side's network namespace.
    pub fn on_far_side(&self) -> Self {
        self.with(|job| job.far = true)
    }

    /// Runs it to its end, with nothing on standard input.
    #[track_caller]
    pub fn run(&self) -> Output {
        self.spawn().wait()
    }

    pub fn spawn(&self) -> Running {
        let (mut command, receipt) = self.prepare();
        command.stdin(match &self.stdin {
            Some(descriptor) => descriptor.try_clone().expect("copy a descriptor").into(),
            None => Stdio::piped(),
        });
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let start = move || Running::start(command, receipt);
        if self.far {
            self.lab.on_far_side(start)
        } else {
            start()
        }
    }

    /// Starts it as the session leader of a new terminal.
    pub fn spawn_on_terminal(&self) -> Terminal {
        let (command, receipt) = self.prepare();
        Terminal::start(command, self.who.account(), receipt)
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut job = self.clone();
        change(&mut job);
        job
    }

    fn prepare(&self) -> (Command, Option<PathBuf>) {
        let user = self.who.account();
        let mut command = Command::new(PROBE);
        command
            .args(["enter", user.name])
            .arg(&self.lab.login_cgroup)
            .arg("--")
            .current_dir(self.directory.clone().unwrap_or_else(|| user.project()))
            .env_clear()
            .env(
                "PATH",
                "/usr/local/bin:/usr/local/sbin:/usr/bin:/bin:/usr/sbin:/sbin",
            )
            .env("HOME", user.home)
            .env("USER", user.name)
            .env("LOGNAME", user.name)
            .env("XDG_RUNTIME_DIR", user.runtime_directory())
            .env("LANG", "C.UTF-8")
            .env("TERM", "xterm")
            .envs(self.variables.iter().cloned());
        if let Some(script) = &self.outer_script {
            command.args(["sh", "-c", script, "sh"]);
        }
        if self.who == Who::Sudo && (self.fence_flags.is_some() || self.words[0] == self.lab.fence)
        {
            command.arg("sudo");
        }
        let receipt = self.fence_flags.as_ref().map(|flags| {
            static NEXT: AtomicU32 = AtomicU32::new(0);
            let receipt = format!("{RECEIPTS}/{}.json", NEXT.fetch_add(1, Ordering::Relaxed));
            command.args([self.lab.fence, "run"]).args(flags);
            command.args(["--receipt", &receipt, "--"]);
            PathBuf::from(receipt)
        });
        command.args(&self.words);
        (command, receipt)
    }
}

fn strings(words: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    words.into_iter().map(|word| word.to_string()).collect()
}
