//! The warden's life: gives up root, and serves the keeper until the jail and the keeper are both gone.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use fence_sys::identity::{Identity, set_capabilities};
use fence_wire::channel::{Fd, Receiver, readable};
use fence_wire::slow_close::SlowClose;
use fence_wire::warden::{Report, ToKeeper};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::CapabilitySet;

use super::covers::{Covers, IfMounted};
use super::state::Warden;
use super::{events, requests};
use crate::jail::Entrance;

/// After some events, how long the next ones are left to gather. Waking for each would slow a job that
/// writes many files.
const GATHERING: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 2_000_000,
};

/// How many requests are taken before the jail is built.
const MAX_UNANSWERED: usize = 16;

enum Jail {
    /// The channel closes if it cannot be built.
    Building(Receiver<Entrance>),
    /// A pidfd of its first process, which is the last to go.
    Running(Fd),
    Gone,
}

/// Starts as root, with every signal blocked. Returning ends the job.
pub fn serve(keeper: ToKeeper, from_init: Receiver<Entrance>, user: &Identity) -> Result<()> {
    fence_sys::fd::keep_only(&[keeper.as_raw_fd(), from_init.as_raw_fd()])?;
    give_up_root(user)?;
    let mut warden = Warden::new(keeper);
    let mut jail = Jail::Building(from_init);
    let mut unanswered = Vec::new();
    let mut is_gathering = false;
    while !(warden.keeper.is_gone() && matches!(jail, Jail::Gone)) {
        wait(&warden, &jail, is_gathering);
        // These come first, so that all events from before them are read below.
        let has_jail_changed = jail.has_changed();
        let request = warden.keeper.next_request();
        let is_alarmed = warden.alarm.reset();
        is_gathering = events::drain(&mut warden) && !is_alarmed && !warden.alarm.has_gap();
        if is_alarmed {
            for path in warden.interests.blind() {
                warden.cover(&path, IfMounted::Keep);
            }
        }
        unanswered.extend(request.map(|request| requests::set_marks(&mut warden, request)));
        if has_jail_changed || unanswered.len() > MAX_UNANSWERED {
            jail = jail.advance(&mut warden)?;
        }
        if !matches!(jail, Jail::Building(_)) {
            for mounts in unanswered.drain(..) {
                requests::mount(&mut warden, mounts);
                events::drain(&mut warden);
                warden.keeper.report(Report::Done);
            }
        }
        warden.keeper.flush();
    }
    let slow = warden.marks.descriptors().chain(warden.alarm.descriptor());
    let closing = SlowClose::of(slow)?;
    drop(warden);
    drop(closing);
    Ok(())
}

fn give_up_root(user: &Identity) -> Result<()> {
    // A signal to the job's process group must not stop it.
    rustix::process::setsid()?;
    rustix::process::chdir("/")?;
    rustix::thread::set_name(c"file-warden")?;
    let mut effective = CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_CHROOT;
    let permitted = effective | CapabilitySet::DAC_READ_SEARCH;
    if user.uid.is_root() {
        // Root's working directory may lie behind a directory that is closed to its job.
        effective = permitted;
    }
    user.assume_keeping(permitted)?;
    set_capabilities(effective, permitted)?;
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

fn wait(warden: &Warden, jail: &Jail, is_gathering: bool) {
    let mut inputs = Vec::from_iter(jail.descriptor());
    inputs.extend(warden.alarm.descriptor());
    if !is_gathering {
        inputs.extend(warden.marks.descriptors());
    }
    let inputs = inputs
        .into_iter()
        .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let mut polled = Vec::from_iter(inputs.chain(warden.keeper.poll_fd()));
    let limit = if warden.marks.has_read_ahead() {
        Some(Timespec::default())
    } else {
        is_gathering.then_some(GATHERING)
    };
    // After a failure the caller finds nothing to do, and waits again.
    let _ = poll(&mut polled, limit.as_ref());
}

impl Jail {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Building(from_init) => Some(from_init.as_fd()),
            Self::Running(process) => Some(process.as_fd()),
            Self::Gone => None,
        }
    }

    fn has_changed(&self) -> bool {
        self.descriptor()
            .is_some_and(|fd| readable([fd], Some(Duration::ZERO)) == [true])
    }

    /// Goes to the next state. Waits for a jail that is still being built.
    fn advance(self, warden: &mut Warden) -> Result<Self> {
        if let Self::Building(from_init) = self
            && let Ok(entrance) = from_init.receive()
        {
            let process = Fd::copy_of(&entrance.process)?;
            warden.covers = Some(Covers::new(entrance)?);
            return Ok(Self::Running(process));
        }
        // This unmounts the jail's filesystems, which the next run may want to mount.
        warden.covers = None;
        warden.keeper.report(Report::Ended(warden.changed.take()));
        Ok(Self::Gone)
    }
}
