//! Lines to a file, pipe or terminal, without ever waiting for its reader.

use std::collections::VecDeque;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::event::{PollFd, PollFlags, poll};

use super::named::Named;

/// The most that is held for a stalled reader or a full disk. Later lines are dropped whole.
const MAX_BACKLOG: usize = 8 << 20;

/// At the close, a reader that takes nothing for this long is given up on.
const STALL: Duration = Duration::from_secs(1);

/// At the close, a reader that keeps reading gets this long in all.
const LAST_CALL: Duration = Duration::from_secs(10);

/// A destination for whole lines.
pub struct Sink {
    name: String,
    file: Arc<File>,
    route: Route,
    dropped: u64,
    error: Option<io::Error>,
    /// Where lines go on once the file has been renamed.
    path: Option<PathBuf>,
    /// How the last attempt to do so went, until someone asks.
    rotation: Option<anyhow::Result<()>>,
}

enum Route {
    /// A regular file has no reader to wait for, so a line is there when `write` returns.
    Direct {
        backlog: VecDeque<u8>,
        syncing: Option<JoinHandle<()>>,
    },
    /// Anything else gets a thread at its first line. `O_NONBLOCK` is no option: the job shares
    /// the flag on standard error.
    Threaded(Option<Courier>),
}

impl Sink {
    pub(super) fn new(name: impl Into<String>, file: File) -> Self {
        let route = match file.metadata() {
            Ok(metadata) if metadata.is_file() => Route::Direct {
                backlog: VecDeque::new(),
                syncing: None,
            },
            _ => Route::Threaded(None),
        };
        Self {
            name: name.into(),
            file: Arc::new(file),
            route,
            dropped: 0,
            error: None,
            path: None,
            rotation: None,
        }
    }

    /// Standard error, by a descriptor of its own: a stalled write must not hold std's lock.
    pub fn stderr() -> Option<Self> {
        let descriptor = io::stderr().as_fd().try_clone_to_owned().ok()?;
        Some(Self::new("standard error", descriptor.into()))
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// Has later lines go to whichever file is at `path`, as log rotation expects.
    pub(super) fn follow(&mut self, path: PathBuf) {
        self.path = Some(path);
    }

    /// The path, if its file has been rotated since the last call, and whether the new one is in use.
    pub(super) fn take_rotation(&mut self) -> Option<(PathBuf, anyhow::Result<()>)> {
        self.rotation
            .take()
            .and_then(|outcome| Some((self.path.clone()?, outcome)))
    }

    /// Until a new file can be opened, lines go on to the renamed one.
    fn follow_rotation(&mut self) {
        let (Some(path), Route::Direct { backlog, .. }) = (&self.path, &self.route) else {
            return;
        };
        let identity = |file: io::Result<Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        if backlog.is_empty() && identity(path.symlink_metadata()) != identity(self.file.metadata())
        {
            self.rotation = Some(Named::reopen(path).map(|file| self.file = file.into()));
        }
    }

    /// Takes `lines` whole or not at all.
    pub fn write(&mut self, lines: &str) {
        self.follow_rotation();
        let taken = match &mut self.route {
            Route::Direct { backlog, .. } => {
                let fits = backlog.len() < MAX_BACKLOG;
                if fits {
                    backlog.extend(lines.as_bytes());
                }
                self.error = drain(&self.file, backlog).err();
                fits
            }
            Route::Threaded(courier) => {
                if courier.is_none() {
                    match Courier::start(Arc::clone(&self.file)) {
                        Ok(started) => *courier = Some(started),
                        Err(error) => self.error = Some(error),
                    }
                }
                courier.as_ref().is_some_and(|courier| courier.send(lines))
            }
        };
        self.dropped += u64::from(!taken);
    }

    /// Starts putting a regular file on the disk, so that it survives a power cut.
    pub(super) fn sync(&mut self) {
        if let Route::Direct { syncing, .. } = &mut self.route
            && syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            let file = Arc::clone(&self.file);
            *syncing = background(move || drop(file.sync_data())).ok();
        }
    }

    /// Delivers what it can, and says what went wrong if that is not everything.
    pub fn close(self) -> Option<String> {
        let result = match self.route {
            Route::Direct { mut backlog, .. } => drain(&self.file, &mut backlog),
            Route::Threaded(Some(courier)) => courier.finish(),
            Route::Threaded(None) => self.error.map_or(Ok(()), Err),
        };
        let cause = match result {
            Err(error) => error.to_string(),
            Ok(()) if self.dropped > 0 => format!("{} lines found no room", self.dropped),
            Ok(()) => return None,
        };
        Some(format!("{} is incomplete: {cause}", self.name))
    }
}

/// Writes until the backlog is empty or the file refuses. A torn line is completed next time.
fn drain(mut file: &File, backlog: &mut VecDeque<u8>) -> io::Result<()> {
    while !backlog.is_empty() {
        match file.write(backlog.as_slices().0)? {
            0 => return Err(ErrorKind::WriteZero.into()),
            written => drop(backlog.drain(..written)),
        }
    }
    backlog.clear();
    Ok(())
}

/// A thread that does the waiting.
struct Courier {
    lines: Sender<String>,
    backlog: Arc<AtomicUsize>,
    outcome: Receiver<io::Result<()>>,
}

impl Courier {
    fn start(file: Arc<File>) -> io::Result<Self> {
        let (lines, queue) = mpsc::channel::<String>();
        let (report, outcome) = mpsc::channel();
        let backlog = Arc::new(AtomicUsize::new(0));
        let left = Arc::clone(&backlog);
        background(move || {
            let deliver = |lines: String| deliver(&file, lines.as_bytes(), &left);
            let _ = report.send(queue.into_iter().try_for_each(deliver));
        })?;
        Ok(Self {
            lines,
            backlog,
            outcome,
        })
    }

    fn send(&self, lines: &str) -> bool {
        if self.backlog.load(Ordering::Relaxed) >= MAX_BACKLOG {
            return false;
        }
        self.backlog.fetch_add(lines.len(), Ordering::Relaxed);
        self.lines.send(lines.to_owned()).is_ok()
    }

    fn finish(self) -> io::Result<()> {
        drop(self.lines);
        let deadline = Instant::now() + LAST_CALL;
        loop {
            let before = self.backlog.load(Ordering::Relaxed);
            match self.outcome.recv_timeout(STALL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout)
                    if self.backlog.load(Ordering::Relaxed) < before
                        && Instant::now() < deadline => {}
                Err(_) => return Err(io::Error::other("its reader did not keep up")),
            }
        }
    }
}

fn deliver(mut file: &File, mut bytes: &[u8], backlog: &AtomicUsize) -> io::Result<()> {
    while !bytes.is_empty() {
        // In pieces, so that a slow reader shows as progress.
        match file.write(&bytes[..bytes.len().min(16 << 10)]) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => {
                backlog.fetch_sub(written, Ordering::Relaxed);
                bytes = &bytes[written..];
            }
            // The job may have made a shared descriptor non-blocking, as Node does.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(&file, PollFlags::OUT)], None);
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Starts a thread with every signal blocked. It never takes one that the supervisor waits for, and
/// its writes to a terminal cannot stop the process with SIGTTOU.
pub(super) fn background(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = thread::Builder::new().name("record".into()).spawn(work);
    mask.thread_set_mask()?;
    thread
}
