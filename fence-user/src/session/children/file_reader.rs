//! Reads the run's own files after the start: its policy and its listed sockets.
//!
//! A supervisor that has given up root cannot read root's files, so it leaves this to a child that
//! can read what the supervisor could when it loaded the policy. The requests have no arguments, so
//! the supervisor cannot point that child at any other file.

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow, bail};
use fence_wire::channel::{self, Channel};
use rustix::process::{Pid, WaitOptions, waitpid};
use serde::{Deserialize, Serialize};

use crate::os::privilege::{self, Rights};
use crate::os::readiness::AsyncChannel;
use crate::os::runtime::run_tasks;
use crate::os::streams;
use crate::policy_files::{PolicyFiles, Reread};
use crate::sandbox::listed_sockets::ListedSockets;

pub enum FileReader {
    InProcess(Box<RefCell<PolicyFiles>>),
    Child(Pid, Channel<Request, Reply>),
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Reread,
    Commit,
    Replaced,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Reread(Result<Reread, String>),
    Committed,
    Replaced(Vec<OsString>),
}

impl FileReader {
    /// Call it as root. The child also watches `sockets` for restarts.
    pub fn fork(files: PolicyFiles, sockets: ListedSockets, rights: Rights) -> Result<Self> {
        let (near, far) = channel::pair()?;
        let pid = fence_sys::process::fork(|| serve(far, files, sockets, rights).is_err().into())?;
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

    /// See [`PolicyFiles::replaced`].
    pub fn replaced(&self) -> Result<Vec<OsString>> {
        match self.ask(Request::Replaced)? {
            Reply::Replaced(files) => Ok(files),
            _ => bail!("an unexpected reply came"),
        }
    }

    fn ask(&self, request: Request) -> Result<Reply> {
        match self {
            Self::InProcess(files) => Ok(answer(&mut files.borrow_mut(), request)),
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

fn answer(files: &mut PolicyFiles, request: Request) -> Reply {
    match request {
        Request::Reread => Reply::Reread(files.reread().map_err(|error| format!("{error:#}"))),
        Request::Commit => {
            files.commit();
            Reply::Committed
        }
        Request::Replaced => Reply::Replaced(files.replaced().map(Into::into).collect()),
    }
}

fn serve(
    supervisor: Channel<Reply, Request>,
    mut files: PolicyFiles,
    sockets: ListedSockets,
    rights: Rights,
) -> Result<()> {
    fence_sys::signal::block_all();
    let channels = [supervisor.as_raw_fd()];
    fence_sys::fd::close_others(&Vec::from_iter(sockets.descriptors().chain(channels)));
    // The job's pipes must close when the job closes them. Standard error stays, for the warning below.
    let null = std::fs::File::open("/dev/null")?.into();
    (0..2).try_for_each(|number| fence_sys::fd::place(&null, number))?;
    // With the right to read any file it has no need of uid 0, which could also write root's.
    if rights == Rights::ReadAnyFile {
        privilege::give_up_root_keeping(rights)?;
    }
    run_tasks(async {
        let supervisor = AsyncChannel::new(supervisor)?;
        let follow = async {
            if let Err(error) = sockets.follow().await {
                streams::warn(&format!("{error:#}"));
            }
            std::future::pending().await
        };
        let answering = async {
            loop {
                supervisor
                    .channel
                    .send(&answer(&mut files, supervisor.next().await?))?;
            }
        };
        tokio::select! { never = follow => never, failure = answering => failure }
    })
}
