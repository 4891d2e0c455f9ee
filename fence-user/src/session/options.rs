//! What `run` and `attach` share.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context as _, Result, ensure};
use fence_core::policy::{self, Context, Loaded, Request};
use fence_core::receipt::{CommandLine, Dns, Exit, Limit, Mode};
use fence_helper::log_opener::LogOpener;
use fence_sys::cgroup;
use fence_wire::RunId;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::ask::{AskCommand, Runner};
use crate::os::streams::warn;
use crate::record::{Destinations, Finished, Outputs, Start};

/// The exit status when fence itself fails.
pub const FAILURE: u8 = 125;

/// What the command line asks for.
#[derive(Default)]
pub struct Options {
    pub request: Request,
    pub audit: bool,
    pub record: Destinations,
    pub verbose: bool,
    pub trace_files: bool,
    /// The COMMAND of `--ask`.
    pub ask: Option<String>,
    /// Builds no route, so that no credential is needed.
    pub without_routes: bool,
}

impl Options {
    pub(super) fn mode(&self) -> Mode {
        Mode::of(self.audit)
    }

    pub(super) fn load(&self, context: &Context) -> Result<Loaded> {
        let loaded = policy::load(&self.request, context)?;
        loaded.warnings.iter().for_each(|warning| warn(warning));
        Ok(loaded)
    }

    /// Starts the child that runs the command of `--ask`. Also returns the files to protect for it.
    pub(super) fn start_asking(
        &self,
        context: &Context,
        loaded: &Loaded,
    ) -> Result<(Option<Runner>, Vec<PathBuf>)> {
        let Some(text) = &self.ask else {
            return Ok((None, Vec::new()));
        };
        ensure!(
            !loaded.policy.locked(),
            "--ask would widen the managed policy, which is locked; run without it, or ask that file's owner"
        );
        let command = AskCommand::parse(text, context).context("--ask")?;
        Ok((Some(Runner::fork(&command)?), command.files))
    }

    pub(super) fn open_outputs(
        &self,
        id: &RunId,
        context: &Context,
        loaded: &Loaded,
    ) -> Result<Outputs> {
        for (flag, file) in [
            ("--receipt", &self.record.receipt),
            ("--events", &self.record.events),
        ] {
            let real = file.as_ref().and_then(|file| file.canonicalize().ok());
            ensure!(
                real.is_none_or(|real| !loaded.guarded_files.contains(&real)),
                "{flag} names a policy file in force, which it would overwrite; name another file"
            );
        }
        Outputs::open(id, context.state_dir().as_deref(), &self.record)
    }

    pub(super) fn start(
        &self,
        id: &RunId,
        command: CommandLine,
        loaded: &Loaded,
        limits: Vec<Limit>,
    ) -> Start {
        let system = rustix::system::uname();
        Start {
            id: id.clone(),
            name: None,
            mode: self.mode(),
            command,
            project: Some(loaded.project.to_string_lossy().into()),
            attached_to: None,
            machine: system.nodename().to_string_lossy().into(),
            kernel: system.release().to_string_lossy().into(),
            dns: Dns::Fenced,
            policy: loaded.summary(),
            credentials: Default::default(),
            limits,
        }
    }
}

/// The result of a run.
pub struct Outcome {
    pub exit: Exit,
    pub finished: Finished,
    /// Whether `--fail-on-deny` applies.
    pub denied: bool,
    pub opener: Rc<LogOpener>,
}

pub fn ensure_not_fenced() -> Result<()> {
    ensure!(
        fence_wire::RunId::of_cgroup(&cgroup::of_process(None)?).is_none(),
        "cannot start a fence inside a fence: setting one up takes root, which nothing in here can \
         regain. The outer fence already covers this command, so run it as it is"
    );
    Ok(())
}

/// Raises `RLIMIT_NOFILE`, since each pending lookup uses a socket. The command keeps the caller's
/// limit.
pub(super) fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
