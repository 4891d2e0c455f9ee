//! The warden's end of the channel to the keeper. It never waits, so a keeper that is busy, stopped or
//! itself sending cannot delay a mount.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::Path;

use fence_wire::channel::{IfNotReady, Incoming, Outgoing};
use fence_wire::warden::{Event, Failure, Loss, Report, Request, ToKeeper};
use rustix::event::{PollFd, PollFlags};

/// The most that may wait to be sent, in bytes.
const MAX_BACKLOG: usize = 64 << 20;
/// What a report is taken to need besides its path.
const OVERHEAD_BYTES: usize = 256;

pub struct Keeper {
    /// `None` once the keeper has closed it, or sent nonsense.
    channel: Option<ToKeeper>,
    incoming: Incoming,
    outgoing: Option<Outgoing>,
    backlog: VecDeque<Report>,
    backlog_bytes: usize,
    /// Whether reports are being dropped, until the backlog has shrunk.
    is_dropping: bool,
}

impl Keeper {
    pub fn new(channel: ToKeeper) -> Self {
        Self {
            channel: Some(channel),
            incoming: Incoming::default(),
            outgoing: None,
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            is_dropping: false,
        }
    }

    pub fn is_gone(&self) -> bool {
        self.channel.is_none()
    }

    /// What to wait for. A keeper that does not read its answers cannot ask for more of them.
    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, !self.is_full());
        flags.set(PollFlags::OUT, self.outgoing.is_some());
        Some(PollFd::new(self.channel.as_ref()?, flags))
    }

    pub fn next_request(&mut self) -> Option<Request> {
        let channel = self.channel.as_ref().filter(|_| !self.is_full())?;
        match self.incoming.receive(channel.as_fd(), IfNotReady::Fail) {
            Ok(request) => return Some(request),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.channel = None,
        }
        None
    }

    pub fn report_event(&mut self, event: Event) {
        self.report_if_room(Report::Event(event));
    }

    pub fn report_loss(&mut self, path: &Path, why: String) {
        let path = path.into();
        self.report_if_room(Report::Lost(Loss { path, why }));
    }

    pub fn report_failure(&mut self, path: &Path, error: &anyhow::Error) {
        let path = path.into();
        let why = format!("{error:#}");
        self.report_if_room(Report::Failed(Failure { path, why }));
    }

    /// Queues a report that is never dropped.
    pub fn report(&mut self, report: Report) {
        if !self.is_gone() {
            self.backlog_bytes += size(&report);
            self.backlog.push_back(report);
        }
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self) {
        while let Some(channel) = &self.channel {
            let Some(outgoing) = &mut self.outgoing else {
                let Some(report) = self.backlog.pop_front() else {
                    return;
                };
                self.backlog_bytes -= size(&report);
                self.outgoing = Outgoing::new(&report).ok();
                continue;
            };
            match outgoing.send(channel.as_fd(), IfNotReady::Fail) {
                Ok(()) => self.outgoing = None,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.channel = None,
            }
        }
    }

    fn report_if_room(&mut self, report: Report) {
        let was_dropping = self.is_dropping;
        self.is_dropping = self.is_full();
        if !self.is_dropping {
            self.report(report);
        } else if !was_dropping {
            self.report(Report::Lost(Loss {
                path: "/".into(),
                why: "files changed faster than fence could follow".into(),
            }));
        }
    }

    fn is_full(&self) -> bool {
        self.backlog_bytes > MAX_BACKLOG
    }
}

fn size(report: &Report) -> usize {
    let path = match report {
        Report::Event(Event { path, .. })
        | Report::Lost(Loss { path, .. })
        | Report::Failed(Failure { path, .. }) => path.len(),
        Report::Done | Report::Ended(_) => 0,
    };
    OVERHEAD_BYTES + 2 * path
}

#[cfg(test)]
mod tests {
    use fence_wire::channel;
    use fence_wire::warden::{Actor, Change};

    use super::*;

    #[test]
    fn a_keeper_that_does_not_read_loses_events_and_is_told() {
        let (near, _far) = channel::pair().unwrap();
        let mut keeper = Keeper::new(near);
        let event = Event {
            path: "x".repeat(4000).into(),
            change: Change::Made,
            by: Actor::Job,
            is_directory: false,
            file: None,
        };
        for _ in 0..MAX_BACKLOG / 4000 {
            keeper.report_event(event.clone());
        }
        keeper.report(Report::Ended(None));
        assert!(keeper.backlog_bytes < MAX_BACKLOG + 10_000);
        let last = Vec::from_iter(keeper.backlog.iter().rev().take(3));
        assert!(matches!(
            last[..],
            [Report::Ended(_), Report::Lost(_), Report::Event(_)]
        ));
    }
}
