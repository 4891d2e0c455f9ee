//! The lab's small client: it makes one attempt and reports how it went.
//!
//! Success is exit status 0. A refusal is status 1 and `refused: ERRNO` on standard output; silence
//! from the other end is `refused: ETIMEDOUT`.

mod activation;
#[cfg_attr(
    not(target_arch = "aarch64"),
    expect(dead_code, reason = "built everywhere, so that it is linted")
)]
mod arm32;
mod bare_jail;
mod enter;
mod flood;
mod serve;
mod sys;
mod talk;

use std::io::{self, Read, Write};
use std::net::{IpAddr, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::Parser;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use socket2::Socket;

#[derive(Parser)]
enum Verb {
    /// Become a user of the lab, in its cgroup and a new session, and run a command
    Enter(enter::Args),
    /// Print a name's addresses, as the C library finds them
    Resolve { name: String },
    /// Send to a TCP server, and print all that it answers
    Tcp(talk::Args),
    /// Send a datagram, and print the answer
    Udp(talk::Args),
    /// Send to a Unix socket (`@name` is abstract), and print all that it answers
    Unix {
        name: String,
        /// Send this file
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// Send an ICMP echo request
    Ping {
        to: IpAddr,
        #[arg(long)]
        raw: bool,
    },
    /// Send a file to an echo server, split in every way, and count the outcomes
    Splits {
        to: String,
        #[arg(long)]
        file: PathBuf,
    },
    /// Make many attempts, and count the refusals
    Flood(flood::Args),
    /// Print `listening`, then send back what each client sends
    Serve(serve::Args),
    /// Create a socket, and do nothing with it
    Socket {
        domain: i32,
        kind: i32,
        protocol: i32,
    },
    /// Send a byte through a socket pair
    Pair,
    /// Create an io_uring
    IoUring,
    /// Make a bpf call that creates nothing, and that a kernel answers with EINVAL
    Bpf,
    /// Make a system call through the 32-bit entry, by its number there
    Call32 { number: i32, arguments: Vec<i32> },
    /// Make a map of a running fence refuse every change
    FreezeMap { pid: i32, name: String },
    /// Bind a socket, print `bound`, and on its first caller pass it to a command as systemd would
    Activate(activation::Activate),
    /// Answer one caller on a passed socket, then try to use it for something else
    Passed(activation::Passed),
    /// Start a child directly in a cgroup
    CloneInto { cgroup: PathBuf },
    /// Run a command under a Landlock rule about files, as some agents' sandboxes do
    Landlocked { command: Vec<String> },
    /// Attach to a process as a debugger
    Trace { pid: i32 },
    /// Push a line into the input of the terminal on standard input
    Type { line: String },
    /// Start a helper through sudo, and send its socket on standard input
    StartHelper,
    /// Become the shell of a jail that a test has built
    JailInit,
}

fn main() -> ExitCode {
    let Err(error) = attempt(Verb::parse()) else {
        return ExitCode::SUCCESS;
    };
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EAGAIN | Errno::EINPROGRESS) => println!("refused: ETIMEDOUT"),
        Some(errno) => println!("refused: {errno:?}"),
        None => println!("refused: {error}"),
    }
    ExitCode::FAILURE
}

fn attempt(verb: Verb) -> io::Result<()> {
    match verb {
        Verb::Enter(args) => enter::run(&args),
        Verb::Resolve { name } => {
            for address in (name, 0).to_socket_addrs()? {
                println!("{}", address.ip());
            }
            Ok(())
        }
        Verb::StartHelper => bare_jail::start_helper(),
        Verb::JailInit => bare_jail::shell(),
        Verb::Tcp(args) => talk::tcp(&args),
        Verb::Udp(args) => talk::udp(&args),
        Verb::Unix { name, file } => talk::unix(&name, file),
        Verb::Ping { to, raw } => talk::ping(to, raw),
        Verb::Splits { to, file } => talk::splits(&to, &std::fs::read(file)?),
        Verb::Flood(args) => flood::run(&args),
        Verb::Serve(args) => serve::run(&args),
        Verb::Socket {
            domain,
            kind,
            protocol,
        } => Socket::new(domain.into(), kind.into(), Some(protocol.into())).map(drop),
        Verb::Pair => {
            let (mut left, mut right) = UnixStream::pair()?;
            left.write_all(b"x")?;
            right.read_exact(&mut [0])
        }
        Verb::IoUring => sys::io_uring_setup(),
        Verb::Bpf => sys::bpf(),
        Verb::Call32 { number, arguments } => sys::call_32(number, &arguments),
        Verb::FreezeMap { pid, name } => sys::freeze_map(pid, &name),
        Verb::Activate(args) => activation::activate(&args),
        Verb::Passed(args) => activation::passed(&args),
        Verb::CloneInto { cgroup } => sys::clone_into(&std::fs::File::open(cgroup)?),
        Verb::Landlocked { command } => {
            sys::forbid_making_fifos()?;
            let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
            Err(Command::new(program).args(arguments).exec())
        }
        Verb::Trace { pid } => Ok(ptrace::seize(Pid::from_raw(pid), ptrace::Options::empty())?),
        Verb::Type { line } => format!("{line}\n").bytes().try_for_each(sys::push_input),
    }
}
