//! The keeper's end of its channel to the warden.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fence_sys::file_handle::FileHandle;
use fence_wire::channel::readable;
use fence_wire::warden::{Actor, Change, Changed, Event, Failure, Loss, Report, Request, ToWarden};

use super::account::Account;
use super::journal::Fact;

/// How many reports are read at a time, so that a flood of them holds up no other work.
const BATCH: usize = 1_000;

/// Each event is in the account by the time a call returns.
pub struct Warden {
    channel: ToWarden,
    is_gone: bool,
    has_job_ended: bool,
    /// What has yet to be acted on.
    pub events: Vec<Event>,
    pub failures: Vec<Failure>,
    pub losses: Vec<Loss>,
    /// Known once the job has ended.
    pub changed: Option<Changed>,
}

impl Warden {
    pub fn new(channel: ToWarden) -> Self {
        Self {
            channel,
            is_gone: false,
            has_job_ended: false,
            events: Vec::new(),
            failures: Vec::new(),
            losses: Vec::new(),
            changed: None,
        }
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.channel.stream().as_fd()
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone
    }

    pub fn has_news(&self) -> bool {
        !self.is_gone && readable([self.socket()], Some(Duration::ZERO)) == [true]
    }

    pub fn read_news(&mut self, account: &mut Account) {
        for _ in 0..BATCH {
            if !self.has_news() {
                break;
            }
            self.receive(account);
        }
    }

    /// Returns when `request` is carried out, and all that happened before is known.
    pub fn ask(&mut self, request: &Request, account: &mut Account) {
        self.send(request);
        self.await_answer(account);
    }

    pub fn send(&self, request: &Request) {
        // If the warden has gone, its last reports are still to be read.
        let _ = self.channel.send(request);
    }

    pub fn await_answer(&mut self, account: &mut Account) {
        while !self.is_gone && !matches!(self.receive(account), Some(Report::Done)) {}
    }

    /// Returns when all that the job did is known. Call it once the jail is gone.
    pub fn read_to_end(&mut self, account: &mut Account) {
        while !self.is_gone && !self.has_job_ended {
            self.receive(account);
        }
    }

    /// Returns a report that it has no use for.
    fn receive(&mut self, account: &mut Account) -> Option<Report> {
        match self.channel.receive() {
            Ok(Report::Event(event)) => {
                let path = Path::new(&event.path);
                // A store can be under a root, and the job's writes to its copies are none to the user's.
                let stores = account.held.as_ref().and_then(|it| it.directory().parent());
                if !stores.is_some_and(|stores| path.starts_with(stores)) {
                    if let Some(fact) = fact_of(&event) {
                        account.note(path, fact);
                    }
                    self.events.push(event);
                }
            }
            Ok(Report::Lost(loss)) => {
                account.ledger.is_blind = true;
                self.losses.push(loss);
            }
            Ok(Report::Failed(failure)) => self.failures.push(failure),
            Ok(Report::Ended(changed)) => {
                self.has_job_ended = true;
                self.changed = changed;
            }
            Ok(done @ Report::Done) => return Some(done),
            Err(_) => {
                self.is_gone = true;
                account.ledger.is_blind |= !self.has_job_ended;
            }
        }
        None
    }
}

fn fact_of(event: &Event) -> Option<Fact> {
    let by = event.by;
    match &event.change {
        // A directory's mode and times are nobody's work.
        Change::Written if event.is_directory => None,
        Change::Made | Change::Written if by == Actor::Outside && is_of_another_file(event) => None,
        Change::Made => Some(Fact::Made(by)),
        Change::Written => Some(Fact::Written(by)),
        Change::Removed => Some(Fact::Removed(by)),
        Change::Opened => Some(Fact::Opened),
        Change::Moved { from } => Some(Fact::Moved {
            from: PathBuf::from(from),
            by,
        }),
    }
}

/// The path is worked out a moment after the event, and in between the job can swap two directories.
fn is_of_another_file(event: &Event) -> bool {
    let now = FileHandle::at(event.path.as_ref()).ok();
    now.zip(event.file.as_ref())
        .is_some_and(|(now, then)| now != *then)
}
