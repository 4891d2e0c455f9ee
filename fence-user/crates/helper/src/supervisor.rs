//! The helper's ends of the channels to its supervisor, and what it does between two requests.

use std::io;
use std::os::fd::AsFd;

use anyhow::{Result, ensure};
use fence_sys::netlink;
use fence_wire::channel::{self, Receiver, Sender, readable};
use fence_wire::coverage::Coverage;
use fence_wire::helper::{Control, Event};
use serde::de::DeserializeOwned;

use crate::caller::Caller;
use crate::connections;
use crate::ebpf::Resetter;

/// The most resets between two checks for a request, so that a job that keeps the ring buffer full
/// cannot starve the supervisor.
const RESETS_PER_TURN: usize = 1024;

pub struct Supervisor {
    control: Receiver<Control>,
    events: Sender<Event>,
}

/// What the supervisor wants next.
pub enum Next<T> {
    Request(T),
    Finish,
    /// It has closed a channel or sent nonsense on one, or it has died.
    Gone,
}

impl Supervisor {
    pub fn new(control: Receiver<Control>, events: Sender<Event>) -> Self {
        Self { control, events }
    }

    /// Waits for a request of the set-up. Fails if the supervisor ends the run first.
    pub fn wait_for<T: DeserializeOwned>(&self, requests: &Receiver<T>) -> Result<T> {
        let [has_request, _] = readable([requests.as_fd(), self.control.as_fd()], None);
        ensure!(has_request, "the supervisor has ended the run");
        Ok(requests.receive()?)
    }

    /// Resets refused connections until something comes on `requests`, or the run is to end.
    pub fn next<T: DeserializeOwned>(
        &self,
        requests: &Receiver<T>,
        resetter: &mut Resetter,
        coverage: &Coverage,
    ) -> Next<T> {
        let mut has_reported = false;
        loop {
            let watched = [self.control.as_fd(), requests.as_fd(), resetter.as_fd()];
            let [has_control, has_request, _] = readable(watched, None);
            // If `SOCK_DESTROY` fails, as without `tcp_diag`, search the job's descriptors for the
            // sockets.
            let mut must_search = false;
            for reset in std::iter::from_fn(|| resetter.next_request()).take(RESETS_PER_TURN) {
                must_search |= netlink::sockets::destroy(&reset).is_err();
            }
            if has_control {
                match self.control.receive() {
                    Ok(Control::ResetRevoked) => must_search = true,
                    Ok(Control::Finish) => return Next::Finish,
                    Err(_) => return Next::Gone,
                }
            }
            if must_search && !connections::disconnect_refused(resetter, coverage) && !has_reported
            {
                self.report(&Event::CannotReset);
                has_reported = true;
            }
            if has_request {
                return requests.receive().map_or(Next::Gone, Next::Request);
            }
        }
    }

    /// A supervisor that is ending the run has stopped listening, which is no failure.
    pub fn report(&self, event: &Event) {
        let _ = self.events.send(event);
    }
}

/// A new channel for the supervisor's requests.
pub fn request_channel<T>(caller: &Caller) -> io::Result<(Sender<T>, Receiver<T>)> {
    let (sender, requests) = channel::one_way()?;
    continue_on_request(&requests, caller);
    Ok((sender, requests))
}

/// A supervisor that was root gives that up, and may then be unable to send SIGCONT to a stopped
/// helper. So the kernel is to send it whenever something comes on `requests`.
pub fn continue_on_request(requests: impl AsFd, caller: &Caller) {
    if caller.has_forked_helper() {
        let _ = fence_sys::signal::continue_on_input(requests.as_fd());
    }
}
