//! Opens log files. A supervisor that has given up root asks the log opener, a child that keeps it.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use fence_sys::log_file;
use fence_wire::channel::{self, Fd, Nothing, Receiver, readable};
use fence_wire::child::Child;
use fence_wire::log_opener::Request;
use fence_wire::outcome::Outcome;

use super::channel::AsyncChannel;

const TIMEOUT: Duration = Duration::from_secs(10);
const NO_ANSWER: &str = "fence's log opener does not answer";

/// The default value has no child, and opens files in this process.
#[derive(Default)]
pub struct LogOpener {
    paths: Vec<PathBuf>,
    child: Option<Child<Request, Nothing>>,
}

/// A file that has been asked for.
pub enum Opening {
    Done(Result<File>),
    Asked {
        answer: Receiver<Outcome<Fd>>,
        deadline: Instant,
    },
}

impl LogOpener {
    /// `paths` are those that `child` was started with.
    pub fn new(child: Child<Request, Nothing>, paths: Vec<PathBuf>) -> Self {
        Self {
            paths,
            child: Some(child),
        }
    }

    /// Opens `path` for appending, and creates it if it is missing. This blocks, so a task of the
    /// runtime calls [`Self::start_opening`] instead.
    pub fn open(&self, path: &Path) -> Result<File> {
        self.start_opening(path).wait()
    }

    /// Gives `path` new contents in one step.
    pub async fn replace(&self, path: &Path, contents: String) -> Result<()> {
        let index = self.paths.iter().position(|known| known == path);
        let (Some(child), Some(index)) = (&self.child, index) else {
            return log_file::replace(path, &contents);
        };
        let (answer, answered) = channel::one_way()?;
        let request = Request::Replace {
            index,
            contents,
            answer,
        };
        // It is sent whole, so that no request to open a file can come in between.
        child.channel().send(&request).context(NO_ANSWER)?;
        drop(request);
        let answered = AsyncChannel::new(answered)?;
        let outcome = tokio::time::timeout(TIMEOUT, answered.receive()).await;
        outcome.context(NO_ANSWER)??.map_err(|why| anyhow!(why))
    }

    pub fn start_opening(&self, path: &Path) -> Opening {
        let index = self.paths.iter().position(|known| known == path);
        match (&self.child, index) {
            (Some(child), Some(index)) => {
                ask(child, index).unwrap_or_else(|error| Opening::Done(Err(error)))
            }
            _ => Opening::Done(log_file::open(path)),
        }
    }
}

fn ask(child: &Child<Request, Nothing>, index: usize) -> Result<Opening> {
    let (sender, answer) = channel::one_way()?;
    let request = Request::Open {
        index,
        answer: sender,
    };
    child.channel().try_send(&request).context(NO_ANSWER)?;
    Ok(Opening::Asked {
        answer,
        deadline: Instant::now() + TIMEOUT,
    })
}

impl Opening {
    /// Whether [`Self::wait`] would return at once.
    pub fn is_ready(&self) -> bool {
        match self {
            Self::Done(_) => true,
            Self::Asked { answer, deadline } => {
                readable([answer.as_fd()], Some(Duration::ZERO)) == [true]
                    || Instant::now() >= *deadline
            }
        }
    }

    pub fn wait(self) -> Result<File> {
        match self {
            Self::Done(opened) => opened,
            Self::Asked { answer, deadline } => {
                let left = deadline.saturating_duration_since(Instant::now());
                readable([answer.as_fd()], Some(left));
                let outcome = answer.try_receive().context(NO_ANSWER)?;
                let Fd(file) = outcome.map_err(|why| anyhow!(why))?;
                Ok(file.into())
            }
        }
    }
}
