//! A short-lived process that is like a paused thread in all that a mount call depends on.
//!
//! It has the thread's namespaces, root, working directory, capabilities and descriptors. So the kernel
//! resolves each path as it would for the thread, `/proc/self/fd/5` too, and allows no more.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use fence_sys::identity::set_capabilities;
use procfs::process::Process;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, PidfdGetfdFlags, WaitOptions, chroot, fchdir, pidfd_getfd, pidfd_open, waitpid,
};
use rustix::thread::{
    CapabilitySet, LinkNameSpaceType, ThreadNameSpaceType, move_into_link_name_space,
    move_into_thread_name_spaces,
};

const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);

/// Beside the mount namespace, those that decide who may mount, and what `proc`, `sysfs`, `mqueue` and
/// `cgroup2` show.
const NAMESPACES: [(&str, ThreadNameSpaceType); 5] = [
    ("user", ThreadNameSpaceType::USER),
    ("pid", ThreadNameSpaceType::PROCESS_ID),
    ("net", ThreadNameSpaceType::NETWORK),
    ("ipc", ThreadNameSpaceType::INTER_PROCESS_COMMUNICATION),
    ("cgroup", ThreadNameSpaceType::CONTROL_GROUP),
];

pub struct Deputy {
    thread: OwnedFd,
    /// The kinds of namespace in which the thread has left the jail's own.
    namespaces: ThreadNameSpaceType,
    mount_namespace: File,
    root: OwnedFd,
    directory: OwnedFd,
    capabilities: CapabilitySet,
    /// Each of the thread's numbers, with a copy whose own number is higher than all of those.
    descriptors: Vec<(RawFd, OwnedFd)>,
}

impl Deputy {
    /// Fails for a thread in the jail's own user namespace, where nobody may mount.
    pub fn for_thread(id: u32) -> Result<Self> {
        let pid = Pid::from_raw(id as i32).context("the thread is outside the jail")?;
        let thread = pidfd_open(pid, PIDFD_THREAD)?;
        let mut namespaces = ThreadNameSpaceType::empty();
        for (name, kind) in NAMESPACES {
            let theirs = fs::metadata(format!("/proc/{id}/ns/{name}"))?;
            let ours = fs::metadata(format!("/proc/self/ns/{name}"))?;
            namespaces.set(kind, theirs.ino() != ours.ino());
        }
        ensure!(namespaces.contains(ThreadNameSpaceType::USER));

        let status = Process::new(id as i32)?.status()?;
        let table_size = RawFd::try_from(status.fdsize)?;
        let mut descriptors = Vec::new();
        for number in 0..table_size {
            match pidfd_getfd(&thread, number, PidfdGetfdFlags::empty()) {
                Err(Errno::BADF) => {}
                copy => {
                    let moved = fence_sys::fd::copy(copy?.as_raw_fd(), table_size)?;
                    descriptors.push((number, moved));
                }
            }
        }
        let open = |name| {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            rustix::fs::open(format!("/proc/{id}/{name}"), flags, Mode::empty())
        };
        Ok(Self {
            thread,
            namespaces,
            mount_namespace: File::open(format!("/proc/{id}/ns/mnt"))?,
            root: open("root")?,
            directory: open("cwd")?,
            capabilities: CapabilitySet::from_bits_retain(status.capeff),
            descriptors,
        })
    }

    pub fn run(self, work: impl FnOnce() -> Result<(), Errno>) -> Result<(), Errno> {
        in_child(|| {
            self.leave_server().map_err(|_| Errno::PERM)?;
            // Only a child is in the PID namespace that a process has joined.
            in_child(|| {
                self.take_place().map_err(|_| Errno::PERM)?;
                work()
            })
        })
    }

    /// Joins all of the thread's namespaces but that of its mounts, and lets go of the server's own
    /// descriptors, which the call could otherwise name.
    fn leave_server(&self) -> Result<()> {
        move_into_thread_name_spaces(self.thread.as_fd(), self.namespaces)?;
        let mut kept = vec![
            self.mount_namespace.as_raw_fd(),
            self.root.as_raw_fd(),
            self.directory.as_raw_fd(),
        ];
        kept.extend(self.descriptors.iter().map(|(_, copy)| copy.as_raw_fd()));
        Ok(fence_sys::fd::keep_only(&kept)?)
    }

    fn take_place(self) -> Result<()> {
        move_into_link_name_space(self.mount_namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        fchdir(&self.root)?;
        chroot(".")?;
        fchdir(&self.directory)?;
        set_capabilities(self.capabilities, self.capabilities)?;
        // Close these first, since the thread may use their numbers.
        drop((self.thread, self.mount_namespace, self.root, self.directory));
        let files = self
            .descriptors
            .iter()
            .map(|(number, copy)| (*number, copy.as_fd()));
        Ok(fence_sys::fd::renumber(&Vec::from_iter(files))?)
    }
}

/// The outcome comes back as the child's exit status.
fn in_child(work: impl FnOnce() -> Result<(), Errno>) -> Result<(), Errno> {
    let status_of_work = || match work() {
        Ok(()) => 0,
        Err(errno) => errno.raw_os_error(),
    };
    let child = fence_sys::process::fork(status_of_work).map_err(|_| Errno::AGAIN)?;
    let ended = waitpid(Some(child), WaitOptions::empty())?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        Some(errno) => Err(Errno::from_raw_os_error(errno)),
        None => Err(Errno::INTR),
    }
}
