//! The helper's end of the channel to its supervisor, once the programs are loaded.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use fence_sys::netlink;
use fence_wire::channel::{Channel, readable};
use fence_wire::coverage::Coverage;
use fence_wire::helper::{Loaded, Options, Reply, Request};

use crate::connections;
use crate::ebpf::{Programs, Resetter};

/// The most resets between two checks for a request, so that a job that keeps the ring buffer full
/// cannot starve the supervisor.
const RESETS_PER_TURN: usize = 1024;

pub struct Supervisor(pub Channel<Reply, Request>);

impl Supervisor {
    /// Sends the maps that the supervisor fills and reads, followed by `more`.
    /// Returns those that only the helper may use.
    pub fn send_maps(
        &self,
        programs: &mut Programs,
        loaded: Loaded,
        more: Vec<OwnedFd>,
        options: Options,
    ) -> Result<Resetter> {
        if options.verbose {
            for (name, cost) in programs.verification_costs()? {
                let line = format!("verified {name} in {cost} instructions");
                self.0.send(&Reply::Log(line))?;
            }
        }
        let mut descriptors = programs.shared_maps()?;
        descriptors.extend(more.iter().map(AsFd::as_fd));
        self.0.send_with(&Reply::Loaded(loaded), &descriptors)?;
        programs.take_resetter()
    }

    /// Resets refused connections until another request comes. `None` if the supervisor has died.
    pub fn next_request(
        &self,
        resetter: &mut Resetter,
        coverage: &Coverage,
    ) -> Option<(Request, Vec<OwnedFd>)> {
        let mut has_warned = false;
        loop {
            let [has_request, _] = readable([self.0.as_fd(), resetter.as_fd()], None);
            // If `SOCK_DESTROY` fails, as without `tcp_diag`, search the job's descriptors for the
            // sockets.
            let mut must_search = false;
            for request in std::iter::from_fn(|| resetter.next_request()).take(RESETS_PER_TURN) {
                must_search |= netlink::sockets::destroy(&request).is_err();
            }
            match has_request.then(|| self.0.receive_with()) {
                None => {}
                Some(Ok((Request::ResetRevoked, _))) => must_search = true,
                Some(other) => return other.ok(),
            }
            if must_search && !connections::disconnect_refused(resetter, coverage) && !has_warned {
                has_warned = self.0.send(&Reply::CannotReset).is_ok();
            }
        }
    }
}
