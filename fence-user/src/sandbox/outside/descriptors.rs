//! Which of the caller's open descriptors the job gets.
//!
//! A socket belongs to the cgroup that created it, so an inherited one would bypass the fence. An
//! open directory would give access to the host's mounts. Sockets passed by a service manager are
//! the exception: the helper restricts those to answering inbound traffic.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use anyhow::{Context, Result, bail, ensure};
use fence_core::warning::Warning;
use fence_sys::ip_socket::{Transport, bound_to};
use fence_wire::channel::{Fd, MAX_FDS};
use fence_wire::jail::monitor::NumberedFd;
use nix::sys::socket::{UnixAddr, getpeername, getsockname};
use nix::unistd::tcgetpgrp;
use rustix::fs::{FileType, fstat, major, minor};
use rustix::net::{AddressFamily, Shutdown, SocketType, sockopt};
use rustix::pty::ptsname;

const STREAMS: [&str; 3] = ["input", "output", "error"];
/// The major and minor number of `/dev/net/tun`.
const TUN: (u32, u32) = (10, 200);

pub struct Inherited {
    /// Copies of those that the job gets, until they are taken for its command.
    kept: Vec<NumberedFd>,
    /// The numbers of those that have been taken.
    handed_over: Vec<RawFd>,
    /// A notice for each descriptor that the job does not get.
    pub warnings: Vec<Warning>,
    /// The sockets passed by socket activation.
    pub passed: Vec<PassedSocket>,
}

pub enum PassedSocket {
    Ip(Transport, SocketAddr),
    Unix(String),
}

impl Inherited {
    /// Decides which inherited descriptors the job gets. Call it before opening anything without
    /// close-on-exec. `passed` are the descriptor numbers used by socket activation.
    pub fn collect(passed: Range<RawFd>) -> Result<Self> {
        let mut inherited = Self {
            kept: Vec::new(),
            handed_over: Vec::new(),
            warnings: Vec::new(),
            passed: Vec::new(),
        };
        let numbers = fence_sys::fd::inheritable()
            .context("cannot list the open files: is /proc mounted?")?;
        for number in numbers {
            let fd = fence_sys::fd::copy(number, 3)?;
            if passed.contains(&number) && sockopt::socket_domain(&fd).is_ok() {
                inherited.passed.push(PassedSocket::check(number, &fd)?);
                inherited.kept.push(NumberedFd { number, fd: Fd(fd) });
                continue;
            }
            let stream = STREAMS.get(number as usize);
            match (reason_to_withhold(number, &fd)?, stream) {
                (None, _) => inherited.kept.push(NumberedFd { number, fd: Fd(fd) }),
                (Some(what), None) => {
                    inherited.warnings.push(Warning::Notice(format!(
                        "descriptor {number} is {what}, so the command does not get it"
                    )));
                }
                (Some(what), Some(stream)) => bail!(
                    "standard {stream} is {what}, which would be a way round the fence: put a pipe in \
                     between, as in `cat | fence … 2>&1 | cat`"
                ),
            }
        }
        ensure!(
            inherited.kept.len() <= MAX_FDS,
            "more than {MAX_FDS} files are open: close some before starting fence"
        );
        Ok(inherited)
    }

    /// Keeps `numbers` from the job, unless they are standard streams.
    pub fn withhold(&mut self, numbers: &[RawFd]) {
        self.kept
            .retain(|kept| kept.number <= libc::STDERR_FILENO || !numbers.contains(&kept.number));
    }

    /// Call it last: the methods that list descriptors find none afterwards.
    pub fn take_descriptors(&mut self) -> Vec<NumberedFd> {
        self.handed_over = self.kept.iter().map(|kept| kept.number).collect();
        std::mem::take(&mut self.kept)
    }

    /// The descriptors that refer to this process's controlling terminal.
    pub fn on_terminal(&self) -> Vec<RawFd> {
        // `tcgetpgrp` also succeeds on a pty master, so rule those out with `ptsname`.
        let is_terminal = |fd: &Fd| tcgetpgrp(fd).is_ok() && ptsname(fd, []).is_err();
        let found = self.kept.iter().filter(|kept| is_terminal(&kept.fd));
        found.map(|kept| kept.number).collect()
    }

    /// The passed sockets that are TCP or UDP. No other IP socket is kept.
    pub fn ip_sockets(&self) -> Vec<BorrowedFd<'_>> {
        let descriptors = self.kept.iter().map(|kept| kept.fd.as_fd());
        descriptors.filter(|fd| bound_to(fd).is_some()).collect()
    }

    /// Lets go of the descriptors that the job has got, except standard error, so that a pipe closes
    /// when the job closes it.
    pub fn release(self) -> Result<()> {
        let mut numbers = self.handed_over;
        numbers.retain(|&number| number != libc::STDERR_FILENO);
        Ok(fence_sys::fd::release(&numbers)?)
    }
}

impl PassedSocket {
    fn check(number: RawFd, socket: &OwnedFd) -> Result<Self> {
        if let Some((protocol, address)) = bound_to(socket) {
            return Ok(Self::Ip(protocol, address));
        }
        let cannot = || {
            format!(
                "descriptor {number} of LISTEN_FDS is a socket that cannot be fenced: pass only TCP, \
                 UDP and Unix sockets that are listening or connected"
            )
        };
        let name = getsockname::<UnixAddr>(socket.as_raw_fd()).with_context(cannot)?;
        if sockopt::socket_type(socket)? == SocketType::DGRAM {
            // Disable sending: a datagram socket can send to any other Unix socket, and the eBPF
            // programs on the job's cgroup would not see that.
            rustix::net::shutdown(socket, Shutdown::Write)?;
        } else {
            let is_connected = getpeername::<UnixAddr>(socket.as_raw_fd()).is_ok();
            ensure!(
                is_connected || sockopt::socket_acceptconn(socket)?,
                cannot()
            );
        }
        Ok(Self::Unix(name.to_string()))
    }
}

impl fmt::Display for PassedSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(protocol, address) => write!(f, "{address}/{protocol}"),
            Self::Unix(name) => f.write_str(name),
        }
    }
}

fn reason_to_withhold(number: RawFd, fd: &OwnedFd) -> Result<Option<&'static str>> {
    let file = fstat(fd)?;
    let is_stream = number <= libc::STDERR_FILENO;
    Ok(match FileType::from_raw_mode(file.st_mode) {
        FileType::Socket if sockopt::socket_domain(fd)? != AddressFamily::UNIX => {
            Some("a network socket")
        }
        // A service's streams are connected to the journal.
        FileType::Socket if is_stream || is_pair(fd) => None,
        FileType::Socket => Some("a Unix socket other than one of a pair"),
        FileType::Directory => Some("an open directory"),
        FileType::CharacterDevice if (major(file.st_rdev), minor(file.st_rdev)) == TUN => {
            Some("a network device")
        }
        _ if is_kernel_handle(number) => Some("a handle on something outside the fence"),
        _ => None,
    })
}

/// Whether it is an anonymous inode, such as a pidfd or an eBPF map. An eventfd reaches nothing.
fn is_kernel_handle(number: RawFd) -> bool {
    let link = fence_sys::fd::current_path(number).unwrap_or_default();
    let kind = link
        .to_str()
        .and_then(|link| link.strip_prefix("anon_inode:"));
    kind.is_some_and(|kind| kind != "[eventfd]")
}

fn is_pair(socket: &OwnedFd) -> bool {
    let peer = getpeername::<UnixAddr>(socket.as_raw_fd());
    peer.is_ok_and(|peer| peer.path().is_none() && peer.as_abstract().is_none())
}
