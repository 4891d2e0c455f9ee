//! The launcher of every lab job: what a login would do.

use std::ffi::CString;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{User, initgroups, setgid, setsid, setuid};

#[derive(clap::Args)]
pub struct Args {
    user: String,
    cgroup: PathBuf,
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// Exits as a shell would when it cannot start the command, so that no test takes that for a refusal.
pub fn run(args: &Args) -> ! {
    let error = match log_in(args) {
        Ok(()) => Command::new(&args.command[0])
            .args(&args.command[1..])
            .exec(),
        Err(error) => error,
    };
    eprintln!("lab: cannot start {}: {error}", args.command[0]);
    std::process::exit(127)
}

fn log_in(args: &Args) -> io::Result<()> {
    std::fs::write(args.cgroup.join("cgroup.procs"), "0")?;
    // A lab that mounts its own cgroup hides the rest. The system lab shows the machine's.
    if !args.cgroup.with_file_name("cgroup.procs").exists() {
        unshare(CloneFlags::CLONE_NEWCGROUP)?;
    }
    setsid()?;
    crate::sys::default_signals();
    if io::stdin().is_terminal() {
        rustix::process::ioctl_tiocsctty(io::stdin())?;
    }
    let user = User::from_name(&args.user)?.ok_or(io::ErrorKind::NotFound)?;
    initgroups(&CString::new(user.name)?, user.gid)?;
    setgid(user.gid)?;
    Ok(setuid(user.uid)?)
}
