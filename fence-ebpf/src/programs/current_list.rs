//! The list of the calling process, in both builds. A job has only the shared one.

use fence_common::lists::Assignment;

#[cfg(feature = "attach")]
#[inline(always)]
pub fn current_list() -> Assignment {
    use super::coverage::Cgroup;

    super::lists::assignment(super::maps::current_cgroup(), Cgroup::current)
}

#[cfg(not(feature = "attach"))]
#[inline(always)]
pub fn current_list() -> Assignment {
    bytemuck::Zeroable::zeroed()
}
