//! Tells fence's own processes in a jail from the job's.

use fence_wire::helper::INIT_ARGUMENT;

/// Whether `pid` is the jail's first process, or a fork of it that has executed nothing. A job can
/// imitate one, so no guard may depend on this.
pub fn is_own_process(pid: i32) -> bool {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    line.strip_prefix(b"fence\0") == Some(INIT_ARGUMENT.to_bytes_with_nul())
}
