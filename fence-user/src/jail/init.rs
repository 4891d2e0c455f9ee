//! The jail's first process: builds the jail, starts the command, and dies with the supervisor.
//! The kernel then ends every other process of the namespace.

use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use nix::sys::prctl;
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, remove_capability_from_bounding_set,
    set_capabilities,
};

use super::protocol::{Order, Report};
use super::relay::Relay;
use super::{command, inputs, mounts};
use crate::channel::Channel;
use crate::identity::Identity;

/// Starts as root, with every signal blocked. Returns the process's exit status.
pub fn init(supervisor: Channel<Report, Order>, identity: &Identity) -> i32 {
    let Err(error) = run(&supervisor, identity) else {
        return 0;
    };
    let _ = supervisor.send(&Report::Failed(format!("{error:#}")));
    1
}

fn run(supervisor: &Channel<Report, Order>, identity: &Identity) -> Result<()> {
    scatter_pids();
    // Before anything that the caller says is read. With only the right to mount, this process
    // reaches no path that the user cannot.
    become_user_who_may_mount(identity)?;
    let (Order::Build(spec), descriptors) = supervisor.receive_with()? else {
        bail!("the jail was started before it was built");
    };
    let handles = mounts::apply(&spec)?;
    // The command inherits this process's lack of privilege.
    keep_capabilities(CapabilitySet::empty())?;
    prctl::set_no_new_privs()?;

    let mut relay = Relay::new(supervisor)?;
    let descriptors = descriptors.into_iter().map(inputs::confine).collect();
    let command = command::prepare(&spec, descriptors)?;
    relay.adopt(command.pid, spec.leads_group)?;
    supervisor.send_with(
        &Report::Built,
        &Vec::from_iter(handles.iter().map(AsFd::as_fd)),
    )?;
    drop(handles);

    let Order::Start { foreground } = supervisor.receive()? else {
        return Ok(());
    };
    if foreground {
        relay.take_terminal();
    }
    if let Some(errno) = command.start()? {
        supervisor.send(&Report::CannotRun(errno))?;
    }
    relay.run()
}

/// Jobs share `/tmp`, where the JVM and many scripts name files by pid. Counting from 2 in every
/// jail, two jobs would always clash. Where the kernel does not offer this, they still do.
fn scatter_pids() -> Option<()> {
    let limit = std::fs::read_to_string("/proc/sys/kernel/pid_max").ok()?;
    let last = fastrand::choice(1000..limit.trim().parse::<u32>().ok()?)?;
    std::fs::write("/proc/sys/kernel/ns_last_pid", last.to_string()).ok()
}

fn become_user_who_may_mount(identity: &Identity) -> Result<()> {
    // An empty bounding set is what keeps uid 0 from regaining capabilities at exec.
    for bit in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Err(rustix::io::Errno::INVAL) => break,
            result => result.context("cannot drop capabilities")?,
        }
    }
    prctl::set_keepcaps(true)?;
    identity.assume()?;
    // Root's supervisor planned with the right to look anywhere.
    let search = if identity.uid.is_root() {
        CapabilitySet::DAC_READ_SEARCH
    } else {
        CapabilitySet::empty()
    };
    keep_capabilities(CapabilitySet::SYS_ADMIN | search & capabilities(None)?.permitted)?;
    // The job runs as the same user, and must not trace this process or read its descriptors.
    Ok(prctl::set_dumpable(false)?)
}

fn keep_capabilities(kept: CapabilitySet) -> Result<()> {
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: CapabilitySet::empty(),
    };
    set_capabilities(None, sets).context("cannot drop capabilities")
}
