//! The two ends of a jail that a test builds itself, with no supervisor.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use fence_wire::channel::{Fd, Sender};
use fence_wire::helper::SOCKET_PREFIX;
use nix::sys::signal::SigSet;

/// Starts a helper for this user, and sends its socket on standard input. Returns once that closes.
pub fn start_helper() -> io::Result<()> {
    let name = format!("{SOCKET_PREFIX}{}", std::process::id());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    let mut sudo = Command::new("sudo")
        .args(["-n", fence_lab::FENCE, "helper"])
        .stdin(Stdio::piped())
        .spawn()?;
    writeln!(sudo.stdin.take().expect("it is piped"), "{name}")?;
    if !sudo.wait()?.success() {
        return Err(io::Error::other("the helper did not start"));
    }
    let test = Sender::from(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    test.send(&Fd(listener.accept()?.0.into()))?;
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

/// Becomes a shell that answers on the socket that it reads from.
pub fn shell() -> io::Result<()> {
    SigSet::empty().thread_set_mask()?;
    let socket = || io::stdin().as_fd().try_clone_to_owned();
    Err(Command::new("/bin/sh")
        .env("PATH", "/usr/local/bin:/usr/bin:/bin")
        .stdout(socket()?)
        .stderr(socket()?)
        .exec())
}
