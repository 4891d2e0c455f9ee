//! A started job, and what it left when it ended.

use std::fmt;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::receipt::Receipt;
use crate::wait::{patience, within};

/// A process that outlives the job can hold its streams open; they are read no longer than this.
const LINGER: Duration = Duration::from_secs(5);

/// A job that runs until it is waited for or the lab ends.
pub struct Running {
    child: Child,
    description: String,
    receipt: Option<PathBuf>,
    pub(crate) stdout: Capture,
    stderr: Capture,
}

impl Running {
    pub(crate) fn start(mut command: Command, receipt: Option<PathBuf>) -> Self {
        let mut child = command.spawn().expect("start a job");
        let words: Vec<_> = command
            .get_args()
            .map(|word| word.to_string_lossy())
            .collect();
        Self {
            // Less the launcher's verb and cgroup.
            description: format!("{}$ {}", words[1], words[4..].join(" ")),
            receipt,
            stdout: child.stdout.take().map(Capture::of).unwrap_or_default(),
            stderr: child.stderr.take().map(Capture::of).unwrap_or_default(),
            child,
        }
    }

    /// The process that the user started: for a fenced job, the supervisor.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).expect("signal the job");
    }

    /// Writes to its standard input.
    pub fn send(&mut self, text: &str) {
        let stdin = self.child.stdin.as_mut().expect("a pipe on standard input");
        if let Err(error) = stdin.write_all(text.as_bytes()) {
            panic!("cannot write to the job: {error}\n{self}");
        }
    }

    /// Waits for `text` on standard output, after whatever was last expected.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let found = self.stdout.advance_past(text);
        assert!(found, "{text:?} never came on standard output\n{self}");
    }

    /// The next line of standard output, after whatever was last expected.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        let start = self.stdout.position;
        self.expect("\n");
        let bytes = self.stdout.bytes.lock().unwrap();
        String::from_utf8_lossy(&bytes[start..self.stdout.position - 1]).into_owned()
    }

    /// Waits for `text` on standard error, after whatever was last expected.
    #[track_caller]
    pub fn expect_on_stderr(&mut self, text: &str) {
        let found = self.stderr.advance_past(text);
        assert!(found, "{text:?} never came on standard error\n{self}");
    }

    /// The receipt as it stands now.
    #[track_caller]
    pub fn receipt(&self) -> Receipt {
        Receipt::read(
            self.receipt
                .as_ref()
                .expect("only a fenced job has a receipt"),
        )
    }

    /// Closes its standard input and waits for its end.
    #[track_caller]
    pub fn wait(self) -> Output {
        self.wait_up_to(patience())
    }

    #[track_caller]
    pub fn wait_up_to(mut self, limit: Duration) -> Output {
        drop(self.child.stdin.take());
        let mut status = None;
        within(limit, || {
            status = self.child.try_wait().expect("wait for the job");
            status.is_some()
        });
        let Some(status) = status else {
            panic!("the job did not end\n{self}");
        };
        within(LINGER, || {
            self.stdout.has_ended() && self.stderr.has_ended()
        });
        Output {
            status,
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
            description: self.description,
            receipt: self.receipt,
        }
    }
}

impl fmt::Display for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        transcript(
            f,
            &self.description,
            &self.stdout.text(),
            &self.stderr.text(),
        )
    }
}

/// An ended job. Each assertion returns it, and shows its transcript on failure.
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    description: String,
    receipt: Option<PathBuf>,
}

impl Output {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// The command ran and reported failure. A failure of fence's own, or of exec, does not count.
    #[track_caller]
    pub fn fails(self) -> Self {
        let failed = !matches!(self.status.code(), None | Some(0 | 125..=127));
        assert!(failed, "expected the command itself to fail\n{self}");
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(
            self.status.code() == Some(code),
            "expected exit status {code}\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn dies_of(self, signal: Signal) -> Self {
        let died = self.status.signal() == Some(signal as i32);
        assert!(died, "expected death by {signal}\n{self}");
        self
    }

    /// Standard output contains `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "expected {text:?} on standard output\n{self}"
        );
        self
    }

    /// Standard output is `text` and nothing else.
    #[track_caller]
    pub fn prints_only(self, text: &str) -> Self {
        assert!(
            self.stdout == text,
            "expected only {text:?} on standard output\n{self}"
        );
        self
    }

    /// Standard error contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "expected {text:?} on standard error\n{self}"
        );
        self
    }

    /// It succeeded, and its receipt has no denial.
    #[track_caller]
    pub fn is_clean(self) -> Self {
        let run = self.succeeds();
        let denials = run.receipt().denials;
        assert!(
            denials.is_empty(),
            "expected no denial: {denials:#?}\n{run}"
        );
        run
    }

    #[track_caller]
    pub fn receipt(&self) -> Receipt {
        let path = self.receipt_path();
        assert!(path.exists(), "the run left no receipt\n{self}");
        Receipt::read(path)
    }

    pub fn receipt_path(&self) -> &Path {
        self.receipt
            .as_ref()
            .expect("only a fenced job has a receipt")
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        transcript(f, &self.description, &self.stdout, &self.stderr)?;
        write!(f, "--- {}", self.status)
    }
}

fn transcript(
    f: &mut fmt::Formatter<'_>,
    command: &str,
    stdout: &str,
    stderr: &str,
) -> fmt::Result {
    writeln!(
        f,
        "{command:.2000}\n--- stdout\n{stdout:.4000}\n--- stderr\n{stderr:.4000}"
    )
}

/// A stream, read to its end in the background.
#[derive(Default)]
pub(crate) struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
    position: usize,
}

impl Capture {
    pub fn of(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = Arc::clone(&bytes);
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = stream.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self {
            bytes,
            reader: Some(reader),
            position: 0,
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    fn has_ended(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn advance_past(&mut self, text: &str) -> bool {
        let find = || {
            self.bytes.lock().unwrap()[self.position..]
                .windows(text.len())
                .position(|window| window == text.as_bytes())
        };
        within(patience(), || self.has_ended() || find().is_some());
        let found = find();
        self.position += found.map_or(0, |start| start + text.len());
        found.is_some()
    }
}
