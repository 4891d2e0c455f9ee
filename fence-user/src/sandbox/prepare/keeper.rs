//! The supervisor's end of the keeper, whose own code is in `review`.

use anyhow::{Context, Result};
use fence_wire::channel::Fd;
use fence_wire::child::{Child, Fork};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};

use crate::sandbox::review::{ChangedPaths, Duties, JailExit, serve};

/// Dropping it waits for the keeper, which waits for the jail to be gone.
pub struct Keeper(Option<Child<JailExit, ChangedPaths>>);

impl Keeper {
    /// For a run that leaves a keeper nothing to do.
    pub const NONE: Self = Self(None);

    /// Starts the process, if there is anything for it to do.
    pub(super) fn start(duties: Duties) -> Result<Self> {
        if duties.is_empty() {
            return Ok(Self::NONE);
        }
        // The name lacks "fence", so that `pkill fence` spares it. Standard error is for its last lines.
        let fork = Fork::named(c"file-keeper")
            .keeping(duties.descriptors())
            .keeping_stderr();
        // Only the child takes the duties out, from its own copy of this variable.
        let mut duties = Some(duties);
        let keeper = fork.start(|supervisor| match duties.take() {
            Some(duties) => serve(&supervisor, duties),
            None => Ok(()),
        })?;
        for guard in duties.into_iter().flat_map(|duties| duties.guards) {
            guard.disown();
        }
        Ok(Self(Some(keeper)))
    }

    /// Tells the keeper which process is the jail's first. Call it before the command starts.
    pub fn follow(&self, init: i32) -> Result<()> {
        let Some(keeper) = &self.0 else {
            return Ok(());
        };
        let init = Pid::from_raw(init).context("the jail has no first process")?;
        let exit = pidfd_open(init, PidfdFlags::empty())?;
        keeper
            .channel()
            .send(&JailExit(Fd(exit)))
            .context("the process that looks after the files has ended")
    }

    /// Waits until the jail is gone, and the keeper has finished.
    pub fn finish(&self) -> Result<ChangedPaths> {
        let Some(keeper) = &self.0 else {
            return Ok(ChangedPaths::default());
        };
        // A stopped keeper would hold up the end of the run.
        keeper.signal(Signal::CONT);
        keeper
            .channel()
            .receive()
            .context("the process that looks after them was killed")
    }
}
