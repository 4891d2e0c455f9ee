//! The first requests that init gets, while it is still the helper's code and can mount.

use serde::{Deserialize, Serialize};

use super::init::Assignment;
use crate::channel::{Channel, Fd, Sender};
use crate::mount_plan::Setup;
use crate::outcome::Outcome;
use crate::overlay::Overlay;

#[derive(Serialize, Deserialize)]
pub enum InitRequest {
    /// Make a detached mount, which a later plan may attach.
    Overlay {
        overlay: Overlay,
        answer: Sender<Outcome<Fd>>,
    },
    /// The last request.
    Build(BuildRequest),
}

/// Make the mounts, answer with [`Built`], and execute `program`.
#[derive(Serialize, Deserialize)]
pub struct BuildRequest {
    pub setup: Setup,
    /// The mounts that [`crate::mount_plan::Action::Attach`] refers to.
    pub detached: Vec<Fd>,
    /// `fence` itself.
    pub program: Fd,
    /// Becomes the program's standard input. A failure to execute it is reported here.
    pub assignment: Channel<Outcome, Assignment>,
}

/// The files that init has made in the jail, and that the supervisor keeps up to date.
#[derive(Serialize, Deserialize)]
pub struct Built {
    /// The job's copy of its events.
    pub events: Fd,
    /// One for each [`crate::mount_plan::Action::CopyOf`].
    pub copies: Vec<Fd>,
    /// The socket for notifications to a service manager, if one was asked for.
    pub notify: Option<Fd>,
    /// The listening socket for gh, likewise.
    pub gh_socket: Option<Fd>,
}
