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

use crate::ebpf::{Hook, Programs, security};
use crate::registry::{self, Entry};

/// Programs that are in force on functions of the kernel, for as long as this exists.
#[derive(Default)]
pub struct FunctionLinks(Vec<(&'static str, OwnedFd)>);

impl FunctionLinks {
    /// Keeps the programs in force until `entry` is removed, even if this process is killed.
    pub fn keep(self, entry: &Entry) -> Result<()> {
        for (name, link) in &self.0 {
            entry.keep_link(name, link.as_fd())?;
        }
        Ok(())
    }
}

/// Adds the cgroup programs that it chooses to `programs.hooks`, once `attach` has accepted them.
/// Loading alone proves nothing: some kernels load the LSM programs, and refuse to attach them.
pub fn choose(
    programs: &mut Programs,
    options: Options,
    attach: impl Fn(&[Hook]) -> Result<()>,
) -> (UnixGuard, FunctionLinks) {
    let no_links = FunctionLinks::default();
    if !options.filter_unix_sockets {
        return (UnixGuard::Absent("nothing asked for it".into()), no_links);
    }
    let why = match filter_by_socket(programs, &attach) {
        Ok(links) => return (UnixGuard::Active, links),
        Err(error) => format!("{error:#}"),
    };
    match filter_by_address(programs, &attach) {
        Ok(()) => (UnixGuard::ByAddress(why), no_links),
        Err(error) => (UnixGuard::Absent(format!("{why}; {error:#}")), no_links),
    }
}

fn filter_by_socket(
    programs: &mut Programs,
    attach: impl Fn(&[Hook]) -> Result<()>,
) -> Result<FunctionLinks> {
    if !security::has_bpf_module() {
        return link_to_functions(programs);
    }
    // A kernel that has the module and refuses its hooks has no working trampolines, so the
    // functions are not worth a try there.
    let hooks = programs.manual().security_hooks()?;
    attach(&hooks)?;
    programs.hooks.extend(hooks);
    Ok(FunctionLinks::default())
}

fn filter_by_address(
    programs: &mut Programs,
    attach: impl Fn(&[Hook]) -> Result<()>,
) -> Result<()> {
    let hooks = programs.manual().address_hooks()?;
    attach(&hooks)?;
    programs.hooks.extend(hooks);
    Ok(())
}

/// The kernel takes some 38 programs on one function, so this fails for the runs beyond that.
fn link_to_functions(programs: &mut Programs) -> Result<FunctionLinks> {
    // The kernel skips such a program while it has been preempted on the same processor. Both
    // functions are called under a spinlock, which rules that out on all but real-time kernels.
    let system = rustix::system::uname();
    ensure!(
        !system.version().to_string_lossy().contains("PREEMPT_RT"),
        "a real-time kernel needs the bpf security module"
    );
    registry::prepare_bpf_fs()?;
    Ok(FunctionLinks(programs.manual().function_links()?))
}
