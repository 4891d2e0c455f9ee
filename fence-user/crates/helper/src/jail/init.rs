//! The jail's first process (pid 1). It switches to the user, sets up the mounts, drops its
//! remaining capabilities, and executes `fence`.

use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use fence_sys::identity::set_capabilities;
use fence_wire::channel::{Channel, Fd, Sender};
use fence_wire::helper::INIT_ARGUMENT;
use fence_wire::jail::build::{BuildRequest, Built, InitRequest};
use fence_wire::outcome::{self, Outcome};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::CapabilitySet;

use super::entrance::{Entrance, Namespace};
use super::mounts::{self, Applied};
use super::{overlay, own_ids};
use crate::caller::Caller;

/// Starts as root, with every signal blocked. Returns an exit status only if it fails.
pub fn init(
    supervisor: Channel<Outcome<Built>, InitRequest>,
    warden: &Sender<Entrance>,
    caller: &Caller,
) -> i32 {
    match build(&supervisor, warden, caller) {
        Ok(request) => {
            let _ = request.assignment.send(&outcome::of(execute(&request)));
        }
        Err(error) => {
            let _ = supervisor.send(&outcome::of(Err(error)));
        }
    }
    1
}

/// Makes the mounts that the supervisor asks for, and returns its request.
fn build(
    supervisor: &Channel<Outcome<Built>, InitRequest>,
    warden: &Sender<Entrance>,
    caller: &Caller,
) -> Result<BuildRequest> {
    let namespace = Namespace::open()?;
    // The kernel may lack `ns_last_pid`, and the jail works without it.
    let _ = randomize_pids();
    let own_ids = own_ids::namespace_of(caller.identity.uid)
        .context("cannot make a user namespace for the overlays")?;
    caller.restore_limits();
    let mut to_mount = CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_CHROOT;
    if caller.identity.uid.is_root() {
        // Root's working directory may lie behind a directory that is closed to its job.
        to_mount |= CapabilitySet::DAC_READ_SEARCH;
    }
    let mut to_execute = CapabilitySet::empty();
    if caller.is_root {
        // Under `--user`, fence may be a file that only root can execute.
        to_execute |= CapabilitySet::DAC_OVERRIDE;
    }
    // Switch user before reading anything from the caller, so that a mount plan cannot reach a path
    // that the user cannot.
    let kept = to_mount | to_execute;
    let kept_for_overlays = kept | CapabilitySet::DAC_OVERRIDE;
    caller.identity.assume_keeping(kept_for_overlays)?;
    set_capabilities(to_mount, kept_for_overlays)?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

    let request = loop {
        match supervisor.receive()? {
            InitRequest::Overlay { overlay, answer } => {
                let made = overlay::make(&overlay, own_ids.as_ref());
                answer.send(&outcome::of(made.map(Fd)))?;
            }
            InitRequest::Build(request) => break request,
        }
    };
    set_capabilities(to_mount, kept)?;
    let Applied { built, hidden } = mounts::apply(&request.setup, &request.detached)?;
    let entrance = Entrance::new(namespace, hidden)?;
    if request.setup.job_mounts {
        entrance.share_with_sandboxes()?;
    }
    warden.send(&entrance)?;
    set_capabilities(to_execute, to_execute)?;
    supervisor.send(&Ok(built))?;
    Ok(request)
}

/// Returns only if it fails.
fn execute(request: &BuildRequest) -> Result<()> {
    // The caller chose this program. Executing it is safe because it starts with no capabilities,
    // so the caller could have run it anyway.
    rustix::stdio::dup2_stdin(&request.assignment)?;
    let error = fence_sys::process::execute(request.program.as_fd(), [c"fence", INIT_ARGUMENT]);
    Err(error).context("cannot run fence in it: do not hide the C library or its loader")
}

/// Starts the namespace's pids at a random number. Jobs share `/tmp`, where the JVM and many
/// scripts name files by pid, so two jails that both counted from 2 would collide.
fn randomize_pids() -> Result<()> {
    const LOWEST: u32 = 1000;
    let limit: u32 = std::fs::read_to_string("/proc/sys/kernel/pid_max")?
        .trim()
        .parse()?;
    ensure!(limit > LOWEST, "there are too few pids to choose from");
    let mut random = [0; 4];
    getrandom(&mut random, GetRandomFlags::INSECURE)?;
    let last = LOWEST + u32::from_ne_bytes(random) % (limit - LOWEST);
    Ok(std::fs::write(
        "/proc/sys/kernel/ns_last_pid",
        last.to_string(),
    )?)
}
