//! Which clients a run answers, by the fences around them.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};

use fence_common::mark::{FenceKind, Mark};
use fence_wire::RunId;
use fence_wire::coverage::Coverage;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Uid;

use super::fences;

/// Keeps a fenced client from using or changing a run that reaches more than the client may.
pub struct Gate {
    /// A socket that was made where the run acts: in its job, or else in its supervisor.
    own_socket: OwnedFd,
    attachment: Option<OwnAttachment>,
}

struct OwnAttachment {
    id: RunId,
    is_host: bool,
}

impl Gate {
    pub fn of_job(made_in_job: OwnedFd) -> Self {
        Self {
            own_socket: made_in_job,
            attachment: None,
        }
    }

    pub fn of_attachment(id: &RunId, coverage: &Coverage) -> io::Result<Self> {
        Ok(Self {
            own_socket: UnixDatagram::unbound()?.into(),
            attachment: Some(OwnAttachment {
                id: id.clone(),
                is_host: coverage.is_host,
            }),
        })
    }

    /// The enforcing attachments around the job, and a socket that was made in it.
    pub fn outer_fences(&self) -> (Vec<RunId>, &OwnedFd) {
        let marks = fences::around(&self.own_socket).unwrap_or_default();
        let enforcing = marks
            .iter()
            .filter(|mark| mark.kind == FenceKind::ATTACHMENT);
        (
            enforcing.filter_map(fences::run_of).collect(),
            &self.own_socket,
        )
    }

    /// The user of the client on `stream`, unless a fence stands between it and this run.
    pub(super) fn admit(&self, stream: &UnixStream) -> Option<Uid> {
        let client = getsockopt(stream, PeerCredentials).ok()?;
        // A client has no pid here if it is in a container beside this one.
        if client.pid() == 0 {
            return None;
        }
        let around_run = fences::around(&self.own_socket).ok()?;
        let around_client = fences::around(stream).ok()?;
        let may_cross = |fence| self.may_cross(fence, &around_run);
        around_client
            .iter()
            .all(may_cross)
            .then(|| Uid::from_raw(client.uid()))
    }

    fn may_cross(&self, fence: &Mark, around_run: &[Mark]) -> bool {
        if let Some(own) = &self.attachment
            && fences::run_of(fence).as_ref() == Some(&own.id)
        {
            // Where the whole host is covered, its administrator is too.
            return own.is_host && fence.peer_in_container == 0;
        }
        match fence.kind {
            FenceKind::AUDIT => true,
            FenceKind::ATTACHMENT => around_run.iter().any(|other| other.run == fence.run),
            _ => false,
        }
    }
}

/// The run whose gate a client is most likely to have been turned away for.
pub fn attachment_around_this_process() -> Option<RunId> {
    let marks = fences::around(UnixDatagram::unbound().ok()?).ok()?;
    let innermost = marks.iter().find(|mark| mark.kind == FenceKind::ATTACHMENT);
    fences::run_of(innermost?)
}
