//! Reads the run's own files after the start: its policy, its protected paths and its listed sockets.
//!
//! A supervisor that has given up root cannot read root's files, so it leaves this to a child that
//! keeps `CAP_DAC_READ_SEARCH` and nothing else. The requests have no arguments, so the supervisor
//! cannot point that child at any other file.

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow, bail};
use fence_helper::channel::{self, Channel};
use fence_helper::protocol;
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use crate::os::readiness::AsyncChannel;
use crate::os::runtime::run_tasks;
use crate::os::{privilege, streams};
use crate::policy_files::{PolicyFiles, Reread};
use crate::workspace::{ChangedPaths, FileWatch, ListedSockets};

type ToHelper = Channel<protocol::Request, protocol::Reply>;

pub struct RunFiles {
    pub policy: PolicyFiles,
    /// `None` under `attach`.
    pub watch: Option<FileWatch>,
}

pub enum FileReader {
    InProcess(Box<RefCell<RunFiles>>),
    Child(Pid, Channel<Request, Reply>),
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Reread,
    Commit,
    FinalCheck,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Reread(Result<Reread, String>),
    Committed,
    /// The policy files that were replaced, and the protected paths that changed.
    FinalCheck(Vec<OsString>, ChangedPaths),
}

impl FileReader {
    /// Call it as root. The child also watches `sockets` for restarts.
    pub fn fork(files: RunFiles, sockets: ListedSockets, helper: ToHelper) -> Result<Self> {
        let (near, far) = channel::pair()?;
        let pid = fence_sys::process::fork(|| serve(far, files, sockets, &helper).is_err().into())?;
        Ok(Self::Child(pid, near))
    }

    /// See [`PolicyFiles::reread`].
    pub fn reread(&self) -> Result<Reread> {
        match self.ask(Request::Reread)? {
            Reply::Reread(reread) => reread.map_err(|why| anyhow!(why)),
            _ => bail!("an unexpected reply came"),
        }
    }

    /// See [`PolicyFiles::commit`].
    pub fn commit(&self) -> Result<()> {
        self.ask(Request::Commit).map(drop)
    }

    /// Call it once the job's last process is gone.
    pub fn final_check(&self) -> Result<(Vec<OsString>, ChangedPaths)> {
        match self.ask(Request::FinalCheck)? {
            Reply::FinalCheck(replaced, changed) => Ok((replaced, changed)),
            _ => bail!("an unexpected reply came"),
        }
    }

    fn ask(&self, request: Request) -> Result<Reply> {
        match self {
            Self::InProcess(files) => Ok(files.borrow_mut().answer(request)),
            Self::Child(_, child) => (child.send(&request).and_then(|()| child.receive()))
                .context("the process that reads the run's files has ended"),
        }
    }
}

impl Drop for FileReader {
    fn drop(&mut self) {
        if let Self::Child(pid, child) = self {
            let _ = child.stream().shutdown(std::net::Shutdown::Both);
            let _ = waitpid(Some(*pid), WaitOptions::empty());
        }
    }
}

impl RunFiles {
    fn answer(&mut self, request: Request) -> Reply {
        match request {
            Request::Reread => {
                Reply::Reread(self.policy.reread().map_err(|error| format!("{error:#}")))
            }
            Request::Commit => {
                self.policy.commit();
                Reply::Committed
            }
            Request::FinalCheck => Reply::FinalCheck(
                self.policy.replaced().map(Into::into).collect(),
                self.watch
                    .as_ref()
                    .map(FileWatch::finish)
                    .unwrap_or_default(),
            ),
        }
    }
}

fn serve(
    supervisor: Channel<Reply, Request>,
    mut files: RunFiles,
    sockets: ListedSockets,
    helper: &ToHelper,
) -> Result<()> {
    fence_sys::signal::block_all();
    let channels = [supervisor.as_raw_fd(), helper.as_raw_fd()];
    fence_sys::fd::close_others(&Vec::from_iter(sockets.descriptors().chain(channels)));
    // The job's pipes must close when the job closes them. Standard error stays, for the warning below.
    let null = std::fs::File::open("/dev/null")?.into();
    (0..2).try_for_each(|number| fence_sys::fd::place(&null, number))?;
    privilege::give_up_root(CapabilitySet::DAC_READ_SEARCH)?;
    run_tasks(async {
        let supervisor = AsyncChannel::new(supervisor)?;
        let follow = async {
            if let Err(error) = sockets.follow(helper).await {
                streams::warn(&format!("{error:#}"));
            }
            std::future::pending().await
        };
        let answer = async {
            loop {
                supervisor
                    .channel
                    .send(&files.answer(supervisor.next().await?))?;
            }
        };
        tokio::select! { never = follow => never, failure = answer => failure }
    })
}
