//! The inspector: a child that keeps root under `fence attach`, to look into covered processes for a
//! supervisor that has given root up.
//!
//! The supervisor can name only covered processes. It gets only their network namespaces, TCP and UDP
//! sockets, the fields of [`FORMAT`], and the value of [`STEP_VARIABLE`].

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use fence_sys::cgroup::{self, Hierarchy};
use fence_sys::ip_socket::{SocketKind, Transport, enlarge_receive_buffer};
use fence_wire::channel::{Fd, MAX_FDS, Nothing, Receiver, Sender};
use fence_wire::child::{Child, Fork};
use fence_wire::coverage::Coverage;
use fence_wire::inspector::{ContainerId, Namespaces, Request, STEP_VARIABLE};
use fence_wire::outcome::{self, Outcome};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::Serialize;

/// The whole of `inspect` would give away the container's environment.
const FORMAT: &str = r#"{"name":{{json .Name}},"image":{{json .Config.Image}},"networks":{{json .NetworkSettings.Networks}}}"#;

/// Forks an inspector, which keeps this process's privileges.
pub fn fork_inspector(coverage: &Coverage) -> Result<Child<Request, Nothing>> {
    let fork = Fork::named(c"fence-inspector");
    Ok(fork.start(|requests| serve(&requests, coverage))?)
}

fn serve(requests: &Receiver<Request>, coverage: &Coverage) -> Result<()> {
    fence_sys::signal::set_default(libc::SIGCHLD);
    // The supervisor may not signal this process, so have the kernel continue it if it is stopped.
    fence_sys::signal::continue_on_input(requests.as_fd())?;
    let covered = Covered {
        hierarchy: Hierarchy::find()?,
        coverage,
    };
    loop {
        match requests.receive()? {
            Request::Namespaces { answer } => reply(answer, Ok(covered.namespaces())),
            Request::OpenNamespace { pid, answer } => reply(answer, covered.open_namespace(pid)),
            Request::Sockets {
                namespace,
                kind,
                count,
                answer,
            } => reply(answer, sockets(&namespace, kind, count)),
            Request::Inspect { id, answer } => reply(answer, inspect(&id)),
            Request::Step { pid, answer } => reply(answer, covered.step(pid)),
        }
    }
}

/// Ignores a send error, since the supervisor may have stopped waiting.
fn reply<T: Serialize>(answer: Sender<Outcome<T>>, result: Result<T>) {
    let _ = answer.send(&outcome::of(result));
}

/// The processes that the supervisor may ask about.
struct Covered<'a> {
    hierarchy: Hierarchy,
    coverage: &'a Coverage,
}

impl Covered<'_> {
    fn namespaces(&self) -> Namespaces {
        let with_inode = |pid| Some((fs::metadata(namespace_of(pid)).ok()?.ino(), pid));
        self.coverage
            .processes()
            .into_iter()
            .filter_map(with_inode)
            .collect()
    }

    fn open_namespace(&self, pid: i32) -> Result<Fd> {
        self.ensure_has(pid)?;
        Ok(Fd(File::open(namespace_of(pid))?.into()))
    }

    fn step(&self, pid: i32) -> Result<Option<String>> {
        self.ensure_has(pid)?;
        Ok(fence_sys::process::variable_of(pid, STEP_VARIABLE))
    }

    fn ensure_has(&self, pid: i32) -> Result<()> {
        let directory = self.hierarchy.directory(&cgroup::of_process(Some(pid))?);
        ensure!(
            self.coverage.covers(&directory),
            "process {pid} is not covered"
        );
        Ok(())
    }
}

fn namespace_of(pid: i32) -> String {
    format!("/proc/{pid}/ns/net")
}

fn sockets(namespace: &Fd, kind: SocketKind, count: usize) -> Result<Vec<Fd>> {
    let open = |_| {
        let socket = kind.open()?;
        if kind.transport == Transport::Udp {
            enlarge_receive_buffer(&socket);
        }
        Ok(Fd(socket))
    };
    // On a thread of its own, so that the process stays where it is.
    let inside = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        (0..count.min(MAX_FDS)).map(open).collect()
    };
    std::thread::scope(|scope| scope.spawn(inside).join())
        .map_err(|_| anyhow!("a thread panicked"))?
}

fn inspect(id: &ContainerId) -> Result<Fd> {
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
    Ok(Fd(output.into()))
}
