//! A jail of alice's with a shell in it, for which the test is both supervisor and keeper.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use fence_wire::channel::{self, Channel, Fd, Receiver};
use fence_wire::helper::{Hello, Job, LoadedJob, Options, Remount, Task, ToHelper};
use fence_wire::jail::build::{BuildRequest, Built, InitRequest};
use fence_wire::mount_plan::{Plan, Setup};
use fence_wire::outcome::Outcome;
use fence_wire::warden::{Change, Cover, Report, Request, ToWarden, Watch};
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use crate::{ALICE, Lab, Running, patience};

const END_OF_OUTPUT: &str = "-- end --\n";

/// Dropping it ends the jail.
pub struct BareJail {
    warden: ToWarden,
    shell: BufReader<UnixStream>,
    job: LoadedJob,
    _helper: Hello,
    _caller: (Running, Receiver<Fd>),
}

impl BareJail {
    /// The jail has no mounts of its own, and its shell starts in alice's project.
    pub fn start(lab: &Lab) -> Self {
        let (sender, from_caller) = channel::one_way::<Fd>().unwrap();
        let caller = lab
            .probe("start-helper")
            .stdin(Fd::copy_of(sender).unwrap().0)
            .spawn();
        let helper = ToHelper::from(UnixStream::from(from_caller.receive().unwrap().0));
        let hello = helper.receive().unwrap();

        let (init, jail_socket) = channel::pair().unwrap();
        let (warden, to_keeper) = channel::pair().unwrap();
        let (answer, answered) = channel::one_way().unwrap();
        let job = Job {
            id: format!("bare-{}", fastrand::u32(..)).try_into().unwrap(),
            options: Options {
                pins: 1,
                ..Options::default()
            },
            jail_socket: Fd::copy_of(jail_socket).unwrap(),
            warden: to_keeper,
            passed_sockets: Vec::new(),
            resolver_sockets: Vec::new(),
        };
        helper.send(&Task::Job { job, answer }).unwrap();
        let shell = build(&init);
        for stream in [&shell, warden.stream()] {
            stream.set_read_timeout(Some(patience())).unwrap();
        }
        Self {
            warden,
            shell: BufReader::new(shell),
            job: answered.receive().unwrap(),
            _helper: hello,
            _caller: (caller, from_caller),
        }
    }

    /// Runs one line in the jail's shell, and returns what it printed on both streams.
    pub fn sh(&mut self, line: &str) -> String {
        write!(self.shell.get_mut(), "{line}\necho {END_OF_OUTPUT}").unwrap();
        self.output()
    }

    /// Goes on in a shell that `wrapper` starts.
    pub fn replace_shell(&mut self, wrapper: &str) {
        let line = format!("exec {wrapper} sh -c 'echo {END_OF_OUTPUT} exec sh'");
        writeln!(self.shell.get_mut(), "{line}").unwrap();
        assert_eq!(self.output(), "");
    }

    fn output(&mut self) -> String {
        let mut output = String::new();
        while !output.ends_with(END_OF_OUTPUT) {
            assert!(
                self.shell.read_line(&mut output).unwrap() > 0,
                "the shell ended: {output}"
            );
        }
        output.replace(END_OF_OUTPUT, "")
    }

    /// Returns the reports before the answer as lines, such as `Job Made a/.envrc`, with paths relative to
    /// the project. A line that repeats the one before is left out, since the kernel may merge those.
    pub fn ask(&self, request: Request) -> Vec<String> {
        self.warden.send(&request).unwrap();
        self.reports_until(|report| matches!(report, Report::Done))
    }

    /// All that has been reported since the last call.
    pub fn reports(&self) -> Vec<String> {
        self.ask(Request::default())
    }

    /// Has the shell run `line` and exit, and returns the reports up to the jail's end.
    pub fn end_with(&mut self, line: &str) -> Vec<String> {
        writeln!(self.shell.get_mut(), "{line}; exit").unwrap();
        self.reports_until(|report| matches!(report, Report::Ended(_)))
    }

    /// Has the helper mount the socket at `path` in the first slot, as after its service has restarted.
    pub fn remount_socket(&self, path: &str) {
        let socket = nix::fcntl::open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty());
        let remount = Remount {
            slot: 0,
            path: path.into(),
            socket: Fd(socket.unwrap()),
        };
        let mounts =
            || std::fs::read_to_string(format!("/proc/{}/mountinfo", self.job.init)).unwrap();
        let before = mounts();
        self.job.requests.send(&remount).unwrap();
        crate::eventually("the socket is mounted", || {
            let now = mounts();
            now != before && now.contains("/run/fence/sockets/0")
        });
    }

    pub fn init_pid(&self) -> u32 {
        self.job.init as u32
    }

    fn reports_until(&self, is_last: impl Fn(&Report) -> bool) -> Vec<String> {
        let reports = std::iter::repeat_with(|| self.warden.receive().unwrap());
        let mut lines = Vec::from_iter(reports.take_while(|it| !is_last(it)).map(describe));
        lines.dedup();
        lines
    }
}

impl Lab {
    /// The pids of the wardens that are running.
    pub fn wardens(&self) -> Vec<u32> {
        let name = |pid| std::fs::read_to_string(format!("/proc/{pid}/comm"));
        let mut pids = self.processes();
        pids.retain(|&pid| name(pid).is_ok_and(|name| name == "file-warden\n"));
        pids
    }
}

/// Returns the shell's socket.
fn build(init: &Channel<InitRequest, Outcome<Built>>) -> UnixStream {
    let (shell, far) = UnixStream::pair().unwrap();
    let request = BuildRequest {
        setup: Setup {
            plan: Plan::default(),
            directory: ALICE.project().into(),
            socket_slots: 1,
            notify: false,
            gh_socket: false,
            terminal: None,
            job_mounts: true,
        },
        detached: Vec::new(),
        program: Fd(File::open(crate::root::PROBE).unwrap().into()),
        assignment: far.into(),
    };
    init.send(&InitRequest::Build(request)).unwrap();
    init.receive().unwrap().unwrap();
    shell
}

fn describe(report: Report) -> String {
    let short = |path| {
        let path = Path::new(&path);
        path.strip_prefix(ALICE.project())
            .unwrap_or(path)
            .display()
            .to_string()
    };
    match report {
        Report::Event(event) => match event.change {
            Change::Moved { from } => {
                format!("{:?} Moved {} {}", event.by, short(from), short(event.path))
            }
            change => format!("{:?} {change:?} {}", event.by, short(event.path)),
        },
        Report::Lost(loss) => format!("Lost {}: {}", short(loss.path), loss.why),
        Report::Failed(failure) => format!("Failed {}: {}", short(failure.path), failure.why),
        other => format!("{other:?}"),
    }
}

/// A request to look out for `.envrc`, and for `.vscode` with its inside, below `root`.
pub fn names_under(root: impl AsRef<Path>) -> Request {
    Request {
        roots: vec![absolute(root)],
        names: vec![".envrc".into()],
        trees: vec![".vscode".into()],
        ..Request::default()
    }
}

/// A request to watch and cover `path`.
pub fn covering(path: impl AsRef<Path>, cover: Cover) -> Request {
    let watch = Watch {
        path: absolute(path),
        cover: Some(cover),
    };
    Request {
        watches: vec![watch],
        ..Request::default()
    }
}

/// A request to record the warden's death in a new file of alice's.
pub fn recording_death_in(path: &str) -> Request {
    let file = File::create_new(path).unwrap();
    std::os::unix::fs::fchown(&file, Some(ALICE.uid), None).unwrap();
    Request {
        time_of_death: Some(Fd(file.into())),
        ..Request::default()
    }
}

/// A writable mount of `source`.
pub fn bind(source: impl AsRef<Path>) -> Cover {
    Cover::Bind {
        source: absolute(source),
        read_only: false,
    }
}

/// `path` as the warden wants it, if it is relative to alice's project.
pub fn absolute(path: impl AsRef<Path>) -> OsString {
    ALICE.project().join(path).into()
}
