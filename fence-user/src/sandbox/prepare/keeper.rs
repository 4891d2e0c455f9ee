//! The supervisor's end of the keeper, whose own code is in `review`.

use std::cell::Cell;

use anyhow::{Context as _, Result};
use fence_core::policy::Context;
use fence_wire::channel::Fd;
use fence_wire::child::{Child, Fork};
use fence_wire::warden::ToWarden;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};

use crate::sandbox::review::{
    Account, ChangedPaths, Duties, FromKeeper, JailExit, serve, take_over,
};

/// Dropping it waits for the keeper, which waits for the jail to be gone.
pub struct Keeper(Option<Running>);

struct Running {
    /// Declared first: the warden lasts as long as a channel to it, and the keeper may wait for that.
    standby: Cell<Option<Standby>>,
    child: Child<JailExit, FromKeeper>,
}

/// What the supervisor needs to finish the work of a keeper that is killed.
struct Standby {
    account: Account,
    warden: ToWarden,
    context: Context,
}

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
        let child = fork.start(|supervisor| match duties.take() {
            Some(duties) => serve(&supervisor, duties),
            None => Ok(()),
        })?;
        let standby = duties.map(|duties| {
            duties.guards.disown();
            Standby {
                account: duties.account,
                warden: duties.warden,
                context: duties.context,
            }
        });
        Ok(Self(Some(Running {
            standby: standby.into(),
            child,
        })))
    }

    /// Tells the keeper which process is the jail's first, and waits until the files are watched. Call it
    /// before the command starts.
    pub fn follow(&self, init: i32) -> Result<()> {
        const ENDED: &str = "the process that looks after the files has ended";
        let Some(Running { child, .. }) = &self.0 else {
            return Ok(());
        };
        let init = Pid::from_raw(init).context("the jail has no first process")?;
        let exit = pidfd_open(init, PidfdFlags::empty())?;
        child.channel().send(&JailExit(Fd(exit))).context(ENDED)?;
        child.channel().receive().context(ENDED)?;
        Ok(())
    }

    /// Waits until the jail is gone, and the keeper has finished.
    pub fn finish(&self) -> Result<ChangedPaths> {
        let Some(Running { standby, child }) = &self.0 else {
            return Ok(ChangedPaths::default());
        };
        // A stopped keeper would hold up the end of the run.
        child.signal(Signal::CONT);
        let answer = child.channel().receive();
        let standby = standby.take();
        if let Ok(FromKeeper::Finished(changed)) = answer {
            return Ok(changed);
        }
        let finished = standby.and_then(|it| take_over(it.account, it.warden, &it.context));
        finished.context(
            "the process that looks after them was killed; the next fence command in this project does it",
        )
    }
}
