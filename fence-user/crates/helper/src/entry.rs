//! The helper's entry points. They discard inherited state and ask the kernel who the caller is.
//!
//! The helper starts in one of three ways: a root process forks it, a user runs it through sudo, or
//! a user runs it as a set-user-ID program. In the last case the user controls everything that a
//! process inherits, such as its environment, descriptors and resource limits.

use std::io::{BufRead, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use fence_sys::identity::{Identity, sudo_caller};
use fence_wire::channel;
use fence_wire::helper::{SOCKET_PREFIX, ToHelper};
use rustix::process::{self, Pid, Resource, Rlimit};

use crate::caller::Caller;
use crate::{diagnosis, serve};

const FAILURE: u8 = 125;
const INTERNAL_USE_ONLY: &str = "`fence helper` is for fence itself to start";

/// Forks a helper from this process, which is root, for a job that will run as `identity`.
pub fn fork(identity: Identity) -> Result<ToHelper> {
    // The caller is about to give up root, which fails there too, and less clearly.
    ensure!(
        !diagnosis::is_in_user_namespace(),
        diagnosis::IN_USER_NAMESPACE
    );
    let caller = Caller::of_fork(identity);
    let (near, far) = channel::pair()?;
    fence_sys::process::fork(|| {
        fence_sys::signal::block_all();
        serve::main(far, &caller)
    })?;
    Ok(near)
}

/// The entry point when a user starts the helper. It takes no arguments, and reads the name of the
/// supervisor's abstract socket from standard input.
pub fn main() -> ExitCode {
    let Err(error) = start() else {
        return ExitCode::SUCCESS;
    };
    let _ = writeln!(std::io::stderr(), "fence: {error:#}");
    FAILURE.into()
}

fn start() -> Result<()> {
    // Inherited timers and the terminal can send signals regardless of the process's user ids.
    fence_sys::signal::block_all();
    ensure!(process::geteuid().is_root(), "{INTERNAL_USE_ONLY}, as root");
    let user = if fence_sys::process::gained_privilege() {
        process::getuid()
    } else {
        sudo_caller()?.with_context(|| format!("{INTERNAL_USE_ONLY}, through sudo"))?
    };
    // From here on the user cannot signal this process, or change its limits.
    Identity::ROOT.assume()?;
    fence_sys::process::set_environment([])?;
    raise_limits();
    // A set-user-ID start has closed the user's descriptors before `main`, and sudo usually has.
    fence_sys::fd::keep_only(&[])?;

    let mut name = String::new();
    std::io::stdin().lock().take(100).read_line(&mut name)?;
    ensure!(name.starts_with(SOCKET_PREFIX), INTERNAL_USE_ONLY);
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name.trim_end())?)?;
    let caller = Caller::at(&stream, user)?;
    let group = fence_sys::process::group(caller.pid)?;

    // Fork and let the parent exit, so that sudo exits too and stops relaying the caller's
    // terminal.
    fence_sys::process::fork(|| match join_caller(&caller, group) {
        Ok(()) => serve::main(stream.into(), &caller),
        Err(_) => 1,
    })?;
    Ok(())
}

/// Moves this process to the caller's process `group`, so that the jail's first process starts there
/// and gets its signals. That is possible only within one session.
fn join_caller(caller: &Caller, group: Option<Pid>) -> Result<()> {
    if !caller.shares_session {
        process::setsid()?;
    } else if fence_sys::process::group(None).ok() != Some(group) {
        process::setpgid(None, group)?;
    }
    Ok(())
}

/// Raises inherited resource limits. A low one would let the caller choose the step at which the
/// helper fails.
fn raise_limits() {
    use Resource::{As, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Rttime, Stack};
    /// `RLIMIT_NOFILE` cannot be unlimited, so it is raised to at least this.
    const DESCRIPTORS: u64 = 4096;
    const UNLIMITED: Option<u64> = None;
    for resource in [As, Cpu, Data, Fsize, Memlock, Nofile, Nproc, Rttime, Stack] {
        let set = |limit| {
            process::setrlimit(
                resource,
                Rlimit {
                    current: limit,
                    maximum: limit,
                },
            )
        };
        let hard = process::getrlimit(resource).maximum;
        let wanted = if resource == Nofile {
            hard.max(Some(DESCRIPTORS))
        } else {
            UNLIMITED
        };
        // Root may lack `CAP_SYS_RESOURCE`, as in a container.
        let _ = set(wanted).or_else(|_| set(hard));
    }
}
