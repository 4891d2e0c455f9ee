//! Looks into covered processes for a supervisor that has given up root. It opens sockets in their
//! network namespaces, asks an engine for a container's names, and reads which CI step a process is.
//!
//! The supervisor can name only covered processes. It gets only TCP and UDP sockets, the fields of
//! [`FORMAT`], and the value of [`STEP_VARIABLE`].

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use fence_common::engines::Engine;
use fence_sys::cgroup::{self, Hierarchy};
use fence_sys::ip_socket::{Transport, enlarge_receive_buffer};
use fence_wire::channel::{Channel, MAX_FDS};
use fence_wire::child::{Child, Fork};
use fence_wire::coverage::Coverage;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};

/// The whole of `inspect` would give away the container's environment.
const FORMAT: &str = r#"{"name":{{json .Name}},"image":{{json .Config.Image}},"networks":{{json .NetworkSettings.Networks}}}"#;
/// GitHub's runner gives each step its id in this variable.
pub const STEP_VARIABLE: &str = "GITHUB_ACTION";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContainerId {
    pub engine: Engine,
    /// 64 hexadecimal digits.
    pub digits: String,
}

impl ContainerId {
    pub fn is_valid(&self) -> bool {
        self.digits.len() == 64 && self.digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SocketKind {
    pub transport: Transport,
    pub is_v6: bool,
}

impl SocketKind {
    /// A new non-blocking socket, in this thread's network namespace.
    pub fn open(self) -> std::io::Result<OwnedFd> {
        let family = if self.is_v6 {
            AddressFamily::INET6
        } else {
            AddressFamily::INET
        };
        let kind = match self.transport {
            Transport::Tcp => SocketType::STREAM,
            Transport::Udp => SocketType::DGRAM,
        };
        Ok(socket_with(
            family,
            kind,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?)
    }
}

/// The inode of each network namespace that has a covered process, and one such process.
pub type Namespaces = BTreeMap<u64, i32>;

#[derive(Serialize, Deserialize)]
enum Request {
    Namespaces,
    OpenNamespace(i32),
    /// Sent with the namespace.
    Sockets(SocketKind, usize),
    Inspect(ContainerId),
    Step(i32),
}

#[derive(Default, Serialize, Deserialize)]
struct Found {
    namespaces: Namespaces,
    step: Option<String>,
}

type Reply = Result<Found, String>;

/// The supervisor's handle to the process.
pub struct Inspector(Child<Request, Reply>);

impl Inspector {
    /// Forks a process that keeps the current privileges.
    pub fn fork(coverage: &Coverage) -> Result<Self> {
        let fork = Fork::named(c"fence-inspector");
        Ok(Self(fork.start(|supervisor| serve(&supervisor, coverage))?))
    }

    pub fn namespaces(&self) -> Result<Namespaces> {
        Ok(self.ask(&Request::Namespaces, &[])?.0.namespaces)
    }

    pub fn open_namespace(&self, pid: i32) -> Result<File> {
        let mut namespace = self.ask(&Request::OpenNamespace(pid), &[])?.1;
        Ok(namespace.pop().context("no namespace came")?.into())
    }

    /// `count` new sockets of `namespace`.
    pub fn sockets(
        &self,
        namespace: &File,
        kind: SocketKind,
        count: usize,
    ) -> Result<Vec<OwnedFd>> {
        Ok((self.ask(&Request::Sockets(kind, count), &[namespace.as_fd()])?).1)
    }

    /// Starts the engine's `inspect` command, and returns the pipe that it writes to.
    pub fn inspect(&self, id: &ContainerId) -> Result<OwnedFd> {
        let mut output = self.ask(&Request::Inspect(id.clone()), &[])?.1;
        output.pop().context("no pipe came")
    }

    pub fn step(&self, pid: i32) -> Option<String> {
        self.ask(&Request::Step(pid), &[]).ok()?.0.step
    }

    fn ask(&self, request: &Request, fds: &[BorrowedFd]) -> Result<(Found, Vec<OwnedFd>)> {
        self.0.channel().send_with(request, fds)?;
        let (reply, fds) = self.0.channel().receive_with()?;
        Ok((reply.map_err(|why| anyhow!(why))?, fds))
    }
}

fn serve(supervisor: &Channel<Reply, Request>, coverage: &Coverage) -> Result<()> {
    fence_sys::signal::set_ignored(libc::SIGCHLD, false);
    let hierarchy = Hierarchy::find()?;
    loop {
        let (request, passed) = supervisor.receive_with()?;
        let mut found = Found::default();
        let ensure_covered = |pid| {
            let directory = hierarchy.directory(&cgroup::of_process(Some(pid))?);
            ensure!(coverage.covers(&directory), "process {pid} is not covered");
            Ok(())
        };
        let opened = match request {
            Request::Namespaces => {
                let with_inode = |pid| Some((fs::metadata(namespace_of(pid)).ok()?.ino(), pid));
                found
                    .namespaces
                    .extend(coverage.processes().into_iter().filter_map(with_inode));
                Ok(Vec::new())
            }
            Request::OpenNamespace(pid) => {
                ensure_covered(pid).and_then(|()| Ok(vec![File::open(namespace_of(pid))?.into()]))
            }
            Request::Sockets(kind, count) => sockets(passed.first(), kind, count),
            Request::Inspect(id) => inspect(&id),
            Request::Step(pid) => ensure_covered(pid).map(|()| {
                found.step = step_of(pid);
                Vec::new()
            }),
        };
        match opened {
            Ok(fds) => {
                supervisor.send_with(&Ok(found), &Vec::from_iter(fds.iter().map(AsFd::as_fd)))?
            }
            Err(error) => supervisor.send(&Err(format!("{error:#}")))?,
        }
    }
}

fn namespace_of(pid: i32) -> String {
    format!("/proc/{pid}/ns/net")
}

/// The id of the step that process `pid` is part of, as its environment says.
pub fn step_of(pid: i32) -> Option<String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut variables = environment.split(|&byte| byte == 0);
    let value = variables.find_map(|it| {
        it.strip_prefix(STEP_VARIABLE.as_bytes())?
            .strip_prefix(b"=")
    })?;
    Some(String::from_utf8_lossy(value).into())
}

fn sockets(namespace: Option<&OwnedFd>, kind: SocketKind, count: usize) -> Result<Vec<OwnedFd>> {
    let namespace = namespace.context("no namespace came")?;
    let open = |_| {
        let socket = kind.open()?;
        if kind.transport == Transport::Udp {
            enlarge_receive_buffer(&socket);
        }
        Ok(socket)
    };
    // On a thread of its own, so that the process stays where it is.
    let inside = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        (0..count.min(MAX_FDS)).map(open).collect()
    };
    std::thread::scope(|scope| scope.spawn(inside).join())
        .map_err(|_| anyhow!("a thread panicked"))?
}

fn inspect(id: &ContainerId) -> Result<Vec<OwnedFd>> {
    ensure!(id.is_valid(), "that is not a container's id");
    let program = id
        .engine
        .facts()
        .client
        .context("fence cannot ask that engine")?;
    let mut child = fence_sys::program::command(program)?
        .args(["container", "inspect", "--format", FORMAT, &id.digits])
        // The configuration there could lead to the engine of another machine.
        .env_remove("HOME")
        .env_remove("XDG_RUNTIME_DIR")
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let output = child.stdout.take().context("no pipe was made")?;
    std::thread::spawn(move || child.wait());
    Ok(vec![output.into()])
}
