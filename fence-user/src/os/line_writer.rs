//! Writes lines to a file, pipe or terminal, without ever blocking on its reader.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::event::{PollFd, PollFlags, poll};

/// The most bytes buffered for a stalled reader or a full disk. Later lines are dropped whole.
const MAX_BACKLOG: usize = 8 << 20;

/// When closing, give up on a reader that reads nothing for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// When closing, wait at most this long for a reader that is still reading.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A destination for whole lines.
pub struct LineWriter {
    name: String,
    file: Arc<File>,
    method: Method,
    dropped: u64,
    error: Option<io::Error>,
}

enum Method {
    /// A regular file has no reader to wait for, so a line is there when `write` returns.
    Direct {
        backlog: VecDeque<u8>,
        syncing: Option<JoinHandle<()>>,
    },
    /// Anything else is written by a thread, started at the first line. `O_NONBLOCK` cannot be
    /// used, since the job shares that flag on standard error.
    Threaded(Option<WriterThread>),
}

impl LineWriter {
    /// `name` is what [`Self::close`] calls the file if it is incomplete.
    pub fn new(name: impl Into<String>, file: File) -> Self {
        let method = match file.metadata() {
            Ok(metadata) if metadata.is_file() => Method::Direct {
                backlog: VecDeque::new(),
                syncing: None,
            },
            _ => Method::Threaded(None),
        };
        Self {
            name: name.into(),
            file: Arc::new(file),
            method,
            dropped: 0,
            error: None,
        }
    }

    /// Standard error, through a duplicate descriptor, so that a stalled write does not hold the
    /// lock of `std::io::stderr`.
    pub fn stderr() -> Option<Self> {
        let descriptor = io::stderr().as_fd().try_clone_to_owned().ok()?;
        Some(Self::new("standard error", descriptor.into()))
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Whether it writes to a regular file, and every line so far is there.
    pub fn is_up_to_date(&self) -> bool {
        matches!(&self.method, Method::Direct { backlog, .. } if backlog.is_empty())
    }

    /// Sends later lines to another regular file. Call it only while [`Self::is_up_to_date`].
    pub fn switch_to(&mut self, file: File) {
        self.file = Arc::new(file);
    }

    /// Writes or buffers all of `lines`, or drops all of them.
    pub fn write(&mut self, lines: &str) {
        let taken = match &mut self.method {
            Method::Direct { backlog, .. } => {
                let fits = backlog.len() < MAX_BACKLOG;
                if fits {
                    backlog.extend(lines.as_bytes());
                }
                self.error = drain(&self.file, backlog).err();
                fits
            }
            Method::Threaded(writer) => {
                if writer.is_none() {
                    match WriterThread::start(Arc::clone(&self.file)) {
                        Ok(started) => *writer = Some(started),
                        Err(error) => self.error = Some(error),
                    }
                }
                writer.as_ref().is_some_and(|writer| writer.send(lines))
            }
        };
        if !taken {
            self.dropped += 1;
        }
    }

    /// Starts an `fdatasync` of a regular file in the background, so that it survives a power cut.
    pub fn sync(&mut self) {
        if let Method::Direct { syncing, .. } = &mut self.method
            && syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            let file = Arc::clone(&self.file);
            *syncing = spawn_without_signals(move || drop(file.sync_data())).ok();
        }
    }

    /// Flushes what it can. Returns a message if any lines were not written.
    pub fn close(self) -> Option<String> {
        let result = match self.method {
            Method::Direct { mut backlog, .. } => drain(&self.file, &mut backlog),
            Method::Threaded(Some(writer)) => writer.finish(),
            Method::Threaded(None) => self.error.map_or(Ok(()), Err),
        };
        let cause = match result {
            Err(error) => error.to_string(),
            Ok(()) if self.dropped > 0 => format!("{} lines found no room", self.dropped),
            Ok(()) => return None,
        };
        Some(format!("{} is incomplete: {cause}", self.name))
    }
}

/// Writes until the backlog is empty or a write fails. A partial line is completed next time.
fn drain(mut file: &File, backlog: &mut VecDeque<u8>) -> io::Result<()> {
    while !backlog.is_empty() {
        let written = file.write(backlog.as_slices().0)?;
        if written == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        backlog.drain(..written);
    }
    // This moves the start of the empty queue back, so that the next line takes one write.
    backlog.clear();
    Ok(())
}

/// A thread that does the blocking writes.
struct WriterThread {
    lines: Sender<String>,
    backlog: Arc<AtomicUsize>,
    outcome: Receiver<io::Result<()>>,
}

impl WriterThread {
    fn start(file: Arc<File>) -> io::Result<Self> {
        let (lines, queue) = mpsc::channel::<String>();
        let (report, outcome) = mpsc::channel();
        let backlog = Arc::new(AtomicUsize::new(0));
        let left = Arc::clone(&backlog);
        spawn_without_signals(move || {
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
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        loop {
            let before = self.backlog.load(Ordering::Relaxed);
            match self.outcome.recv_timeout(STALL_TIMEOUT) {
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

/// Starts a thread with every signal blocked, so that it never consumes one that the supervisor
/// waits for, and its writes to a terminal cannot stop the process with SIGTTOU.
pub fn spawn_without_signals(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = thread::Builder::new().name("record".into()).spawn(work);
    mask.thread_set_mask()?;
    thread
}
