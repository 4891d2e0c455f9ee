//! Opens log files for a supervisor that has given up root: a rotated events file, a job summary.
//!
//! The paths are fixed before the supervisor gives up root. After that it can only choose among them.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fence_wire::channel::{self, Channel};
use rustix::process::{Pid, WaitOptions, waitpid};

type ToOpener = Channel<usize, Result<(), String>>;

/// Opens log files. The default value has no child process, and opens them in this one.
#[derive(Default)]
pub struct LogOpener {
    paths: Vec<PathBuf>,
    process: Option<(Pid, ToOpener)>,
}

impl LogOpener {
    /// Forks a process that keeps the current privileges, and opens `paths` on request.
    pub fn fork(paths: Vec<PathBuf>) -> Result<Self> {
        if paths.is_empty() {
            return Ok(Self::default());
        }
        let (near, far) = channel::pair()?;
        let pid = fence_sys::process::fork(|| serve(&far, &paths).is_err().into())?;
        let process = Some((pid, near));
        Ok(Self { paths, process })
    }

    /// Opens `path` for appending, and creates it if it is missing.
    pub fn open(&self, path: &Path) -> Result<File> {
        let index = self.paths.iter().position(|known| known == path);
        let Some(((_, process), index)) = self.process.as_ref().zip(index) else {
            return open(path);
        };
        process.send(&index)?;
        let (outcome, mut descriptors) = process.receive_with()?;
        outcome.map_err(|why| anyhow!(why))?;
        Ok(descriptors.pop().context("no file came")?.into())
    }
}

impl Drop for LogOpener {
    fn drop(&mut self) {
        if let Some((pid, channel)) = &self.process {
            let _ = channel.stream().shutdown(std::net::Shutdown::Both);
            let _ = waitpid(Some(*pid), WaitOptions::empty());
        }
    }
}

fn serve(supervisor: &Channel<Result<(), String>, usize>, paths: &[PathBuf]) -> Result<()> {
    fence_sys::signal::block_all();
    fence_sys::fd::close_others(&[supervisor.as_raw_fd()]);
    fence_sys::fd::release_standard_streams()?;
    loop {
        match open(paths.get(supervisor.receive()?).context("no such path")?) {
            Ok(file) => supervisor.send_with(&Ok(()), &[file.as_fd()])?,
            Err(error) => supervisor.send(&Err(format!("{error:#}")))?,
        }
    }
}

/// Opens `path` for appending, if it is a regular file with a single hard link. The job may have
/// replaced it with a link, to make fence write to a file that the job itself cannot.
fn open(path: &Path) -> Result<File> {
    const REPLACED: &str = "it is a link or a special file, which the job may have put there";
    let opened = File::options()
        .append(true)
        .create(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path);
    let file = match opened {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ELOOP | libc::ENXIO)) => {
            bail!(REPLACED)
        }
        opened => opened?,
    };
    let metadata = file.metadata()?;
    ensure!(metadata.is_file() && metadata.nlink() == 1, REPLACED);
    Ok(file)
}
