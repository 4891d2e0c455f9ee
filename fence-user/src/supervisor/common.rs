//! What `run` and `attach` share.

use std::io::Write;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::reload::summary;
use crate::policy::{self, Context, Loaded, Request};
use crate::receipt::{
    CommandLine, Destinations, Dns, Exit, Finished, Limit, Mode, Outputs, RunId, Start,
};
use fence_helper::cgroup;

/// What the command line asks for.
#[derive(Default)]
pub struct Options {
    pub request: Request,
    pub audit: bool,
    pub record: Destinations,
    pub verbose: bool,
}

impl Options {
    pub(super) fn load(&self, context: &Context) -> Result<Loaded> {
        let loaded = policy::load(&self.request, context)?;
        loaded.warnings.iter().for_each(|warning| warn(warning));
        Ok(loaded)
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
        Start {
            id: id.clone(),
            mode: if self.audit {
                Mode::Audit
            } else {
                Mode::Enforce
            },
            command,
            attached_to: None,
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            dns: Dns::Fenced,
            policy: summary(loaded),
            limits,
        }
    }
}

/// The end of a run.
pub struct Outcome {
    pub exit: Exit,
    pub finished: Finished,
    pub denied: bool,
}

pub fn ensure_not_fenced() -> Result<()> {
    ensure!(
        !cgroup::is_in_job(&cgroup::of_process(None)?),
        "cannot start a fence inside a fence: setting one up takes root, which nothing in here can \
         regain. The outer fence already covers this command, so run it as it is"
    );
    Ok(())
}

/// Every lookup in flight takes a socket. The command keeps the caller's limit.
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

/// A line on standard error, which may be closed.
pub(super) fn warn(text: &str) {
    let _ = writeln!(std::io::stderr(), "fence: {text}");
}
