//! Opens log files for a supervisor that has given up root: a rotated events file, a job summary.
//!
//! The paths are fixed before the supervisor gives up root. After that it can only choose among them.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fence_wire::channel::Channel;
use fence_wire::child::{Child, Fork};

/// Opens log files. The default value has no child process, and opens them in this one.
#[derive(Default)]
pub struct LogOpener {
    paths: Vec<PathBuf>,
    process: Option<Child<usize, Result<(), String>>>,
}

impl LogOpener {
    /// Forks a process that keeps the current privileges, and opens `paths` on request.
    pub fn fork(paths: Vec<PathBuf>) -> Result<Self> {
        if paths.is_empty() {
            return Ok(Self::default());
        }
        let fork = Fork::named(c"fence-opener");
        let process = Some(fork.start(|supervisor| serve(&supervisor, &paths))?);
        Ok(Self { paths, process })
    }

    /// Opens `path` for appending, and creates it if it is missing.
    pub fn open(&self, path: &Path) -> Result<File> {
        let index = self.paths.iter().position(|known| known == path);
        let Some((process, index)) = self.process.as_ref().zip(index) else {
            return open(path);
        };
        process.channel().send(&index)?;
        let (outcome, mut descriptors) = process.channel().receive_with()?;
        outcome.map_err(|why| anyhow!(why))?;
        Ok(descriptors.pop().context("no file came")?.into())
    }
}

fn serve(supervisor: &Channel<Result<(), String>, usize>, paths: &[PathBuf]) -> Result<()> {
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
