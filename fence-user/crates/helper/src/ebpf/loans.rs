//! Finds out whether the descriptors of maps that the helper gave away have all been closed.
//!
//! An epoll instance holds no reference to what it watches, and forgets a file when the last descriptor
//! or mapping of it goes, in whichever process. Whoever has the file cannot hide that.

use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use fence_sys::bpf;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

pub(super) struct Loans(OwnedFd);

impl Loans {
    pub fn new() -> Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Opens `map` anew, for another process. Close the result once it has been sent.
    pub fn lend(&self, map: BorrowedFd) -> Result<OwnedFd> {
        let loan = bpf::open_map(bpf::map_info(map)?.id)?;
        epoll::add(&self.0, &loan, EventData::new_u64(0), EventFlags::empty())?;
        Ok(loan)
    }

    pub fn are_all_closed(&self) -> bool {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", self.0.as_raw_fd()));
        info.is_ok_and(|info| !info.lines().any(|line| line.starts_with("tfd:")))
    }
}
