//! Chooses the best way that this kernel has to filter Unix sockets with eBPF.
//!
//! | Way | Sees | Needs |
//! |---|---|---|
//! | LSM hooks, on the cgroup | the socket | the `bpf` security module, and BPF trampolines |
//! | The functions that call those hooks | the socket | BPF trampolines, and a writable `/sys/fs/bpf` |
//! | Address hooks, on the cgroup | the address | Linux 6.7 |

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Result, ensure};
use fence_wire::helper::{Options, UnixGuard};

use crate::ebpf::{Hook, Programs};
use crate::registry::{self, Entry};

/// Programs that are in force on functions of the kernel, for as long as this exists.
#[derive(Default)]
pub struct FunctionLinks(Vec<(&'static str, OwnedFd)>);

impl FunctionLinks {
    /// Keeps the programs in force until `entry` is removed, even if this process is killed.
    pub fn pin(self, entry: &Entry) -> Result<()> {
        (self.0.iter()).try_for_each(|(name, link)| entry.pin(name, link.as_fd()))
    }
}

/// Adds the cgroup programs that it chooses to `programs.hooks`, once `attach` has accepted them.
/// Loading alone proves nothing: some kernels load the LSM programs, and refuse to attach them.
pub fn choose(
    programs: &mut Programs,
    options: Options,
    attach: impl Fn(&[Hook]) -> Result<()>,
) -> (UnixGuard, FunctionLinks) {
    let mut links = FunctionLinks::default();
    if !options.filter_unix_sockets {
        return (UnixGuard::Absent("nothing asked for it".into()), links);
    }
    let add = |programs: &mut Programs, hooks: Vec<Hook>| {
        attach(&hooks).map(|()| programs.hooks.extend(hooks))
    };
    // A kernel that has the module and refuses its hooks has no working trampolines, so the
    // functions are not worth a try there.
    let by_socket = match programs.security_hooks.take() {
        Some(loaded) => loaded.and_then(|hooks| add(programs, hooks)),
        None => link_to_functions(programs).map(|linked| links = linked),
    };
    let Err(error) = by_socket else {
        return (UnixGuard::Active, links);
    };
    let why = format!("{error:#}");
    let loaded = programs.load_unix_address_hooks();
    let guard = match loaded.and_then(|hooks| add(programs, hooks)) {
        Ok(()) => UnixGuard::ByAddress(why),
        Err(error) => UnixGuard::Absent(format!("{why}; {error:#}")),
    };
    (guard, links)
}

/// The kernel takes some 38 programs on one function, so this fails for the runs beyond that.
fn link_to_functions(programs: &Programs) -> Result<FunctionLinks> {
    // The kernel skips such a program while it has been preempted on the same processor. Both
    // functions are called under a spinlock, which rules that out on all but real-time kernels.
    let system = rustix::system::uname();
    ensure!(
        !system.version().to_string_lossy().contains("PREEMPT_RT"),
        "a real-time kernel needs the bpf security module"
    );
    registry::prepare_to_pin()?;
    let hooks = programs.load_unix_function_hooks()?;
    let link = |hook: &Hook| Ok((hook.name, hook.link_to_function()?));
    hooks
        .iter()
        .map(link)
        .collect::<Result<_>>()
        .map(FunctionLinks)
}
