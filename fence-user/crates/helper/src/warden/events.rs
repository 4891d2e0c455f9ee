//! Turns the kernel's events into reports, and renews a cover that a change from outside has removed.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use fence_sys::fanotify::{self, FileId};
use fence_wire::warden::{Actor, Change, Event};

use super::covers::IfMounted;
use super::directories::{Place, Standing};
use super::interests::Watched;
use super::marks::Detail;
use super::state::Warden;

const NAMES: u64 = libc::FAN_CREATE | libc::FAN_DELETE | libc::FAN_RENAME;
const WRITES: u64 = libc::FAN_MODIFY | libc::FAN_CLOSE_WRITE | libc::FAN_ATTRIB;
/// A file that the job has given another name can be read there at any time.
const READS: u64 = libc::FAN_OPEN | libc::FAN_CREATE | libc::FAN_RENAME;
/// Reading an event is much faster than handling it, so a burst is read on the way.
const EVENTS_PER_READ: usize = 512;
const OUTSIDE_PID: i32 = 0;
const OWN_PID: i32 = 1;

/// One event that is being handled.
struct Handling<'a> {
    warden: &'a mut Warden,
    event: &'a fanotify::Event,
    by: Actor,
    is_directory: bool,
}

/// Handles all that the kernel has queued. Returns whether there was anything.
pub fn drain(warden: &mut Warden) -> bool {
    try_drain(warden).unwrap_or_else(|error| {
        start_over(warden, format!("cannot read fanotify's events: {error}"));
        true
    })
}

fn try_drain(warden: &mut Warden) -> io::Result<bool> {
    let events = warden.marks.take_events()?;
    warden.directories.foresee(&events);
    for (number, event) in events.iter().enumerate() {
        if (number + 1) % EVENTS_PER_READ == 0 {
            warden.marks.read_ahead()?;
        }
        if event.has(libc::FAN_Q_OVERFLOW) {
            let why =
                "files changed faster than fence could follow: raise fs.fanotify.max_queued_events";
            start_over(warden, why.into());
            continue;
        }
        let by = match event.pid {
            OWN_PID => continue,
            OUTSIDE_PID => Actor::Outside,
            _ => Actor::Job,
        };
        warden.directories.limit_memory();
        let is_directory = event.has(libc::FAN_ONDIR);
        Handling {
            warden,
            event,
            by,
            is_directory,
        }
        .handle();
    }
    Ok(!events.is_empty())
}

/// Any file may have been replaced, and any directory moved.
fn start_over(warden: &mut Warden, why: String) {
    let everything = Path::new("/");
    warden.keeper.report_loss(everything, why);
    warden.directories.forget_seen();
    for path in warden.interests.below(everything) {
        // In this order, so that a file which is made meanwhile gets an event or the cover.
        warden.mark_watch(&path);
        warden.cover(&path, IfMounted::Keep);
    }
}

impl Handling<'_> {
    fn handle(&mut self) {
        // A change of a file's link count has no name, and comes with an event that has.
        if self.event.entry.is_none() && self.event.old_entry.is_none() {
            return;
        }
        let mut place_of = |entry: &Option<_>| self.warden.directories.place_of(entry.as_ref()?);
        let place = place_of(&self.event.entry);
        let old_place = place_of(&self.event.old_entry);
        if self.is_directory || self.event.has(NAMES) {
            for place in place.iter().chain(&old_place) {
                // A root may have moved along.
                let is_move = self.is_directory && self.event.has(libc::FAN_RENAME);
                if place.depth_in_root > 0 || is_move {
                    self.warden.changed.note(&place.path, self.is_directory);
                }
            }
        }
        if self.by == Actor::Job {
            self.follow_file(place.as_ref());
        }
        match (self.event.has(libc::FAN_RENAME), self.is_directory, place) {
            (true, true, place) => self.directory_renamed(old_place, place),
            (true, false, place) => self.file_renamed(old_place, place),
            (false, _, Some(place)) => self.changed(&place),
            (false, _, None) => {}
        }
    }

    /// Notices a job that reaches the user's file under another name than the watched one.
    fn follow_file(&mut self, place: Option<&Place>) {
        let Some(id) = &self.event.file else {
            return;
        };
        self.warden.temporaries.touch(id, self.event.mask);
        if let Some(path) = self.warden.interests.path_of(id).map(PathBuf::from)
            && place.is_none_or(|place| place.path != path)
        {
            self.report_touches(&path, self.event.mask);
        }
    }

    /// The kernel may have merged several changes, which can only have come in this order.
    fn changed(&mut self, place: &Place) {
        if self.event.has(libc::FAN_CREATE) {
            self.made(place, Change::Made);
            if let Some(id) = self
                .event
                .file
                .as_ref()
                .filter(|_| self.by == Actor::Outside)
            {
                self.warden.temporaries.add(id, Instant::now());
            }
        }
        if self.event.has(libc::FAN_OPEN) && self.by == Actor::Job && self.is_users_secret(place) {
            self.report(&place.path, Change::Opened, self.by);
        }
        if self.event.has(WRITES) {
            self.report_if_wanted(place, Change::Written);
        }
        if self.event.has(libc::FAN_DELETE) {
            self.removed(place);
            if let Some(id) = self.event.file.as_ref().filter(|_| self.is_directory) {
                self.warden.directories.remove(id);
            }
        }
    }

    fn file_renamed(&mut self, from: Option<Place>, to: Option<Place>) {
        if let Some(from) = from {
            self.removed(&from);
        }
        let Some(to) = to else {
            return;
        };
        self.made(&to, Change::Made);
        if let Some(id) = &self.event.file
            && self.by == Actor::Outside
            && self.warden.interests.wants(&to, Actor::Job)
        {
            let touches = self.warden.temporaries.touches(id, Instant::now());
            self.report_touches(&to.path, touches);
        }
    }

    fn directory_renamed(&mut self, from: Option<Place>, to: Option<Place>) {
        if let Some(id) = &self.event.file {
            self.warden
                .directories
                .rename(id, self.event.entry.as_ref());
        }
        if !from
            .iter()
            .chain(&to)
            .any(|place| self.concerns_directory(place))
        {
            return;
        }
        if let Some(from) = &from {
            self.forget_file(from);
        }
        match (from, to) {
            (Some(from), Some(to)) => self.made(
                &to,
                Change::Moved {
                    from: from.path.into(),
                },
            ),
            (None, Some(to)) => self.made(&to, Change::Made),
            (Some(from), None) => self.report(&from.path, Change::Removed, self.by),
            (None, None) => {}
        }
    }

    fn made(&mut self, place: &Place, change: Change) {
        let inside = if self.is_directory {
            self.warden.interests.below(&place.path)
        } else {
            Vec::new()
        };
        // First, since the job has the real file until then.
        if self.by == Actor::Outside {
            self.warden.cover(&place.path, IfMounted::Keep);
            for path in &inside {
                self.warden.cover(path, IfMounted::Keep);
            }
        }
        self.warden
            .interests
            .set_made(&place.path, self.event.file.as_ref(), self.by);
        if self.is_directory && self.event.has(libc::FAN_RENAME) {
            self.report(&place.path, change, self.by);
        } else {
            self.report_if_wanted(place, change);
        }
        if self.is_directory {
            self.mark_new_directory(place);
        }
        for path in &inside {
            self.warden.mark_watch(path);
            // No event tells of a file that was made since the cover above, and before this mark.
            if self.by == Actor::Outside {
                self.warden.cover(path, IfMounted::Keep);
            }
        }
    }

    fn mark_new_directory(&mut self, place: &Place) {
        let is_whole = |id: &FileId| self.warden.marks.is_whole(id);
        if !self.event.file.as_ref().is_some_and(is_whole) && self.concerns_directory(place) {
            // What a directory from elsewhere holds is not the work of whoever moved it.
            let was_made_here = !self.event.has(libc::FAN_RENAME) || self.event.old_entry.is_some();
            let maker = was_made_here.then_some(self.by);
            self.warden.mark_tree(&place.path, Detail::Writes, maker);
        }
        // A process of the job that got in before the cover is still in there.
        if self.by == Actor::Outside && self.is_users_secret(place) {
            self.warden
                .mark_tree(&place.path, Detail::WritesAndOpens, None);
        }
    }

    fn removed(&mut self, place: &Place) {
        self.forget_file(place);
        self.report_if_wanted(place, Change::Removed);
    }

    /// A file that the job has moved away is still the user's.
    fn forget_file(&mut self, place: &Place) {
        let interests = &mut self.warden.interests;
        let known_at = self
            .event
            .file
            .as_ref()
            .and_then(|id| interests.path_of(id));
        if self.by == Actor::Outside && known_at == Some(&place.path) {
            interests.set_file(&place.path, None);
        }
    }

    fn concerns_directory(&self, place: &Place) -> bool {
        let Warden {
            interests,
            directories,
            ..
        } = &*self.warden;
        let is_named = |id| directories.standing(id) > Standing::Seen;
        place.depth_in_root > 0
            || self.event.file.as_ref().is_some_and(is_named)
            || interests.wants(place, self.by)
            || !interests.below(&place.path).is_empty()
    }

    /// A hidden directory that is still the first one may have files that the job was given.
    fn is_users_secret(&self, place: &Place) -> bool {
        let interests = &self.warden.interests;
        let is_users = |it: &Watched| it.is_secret() && it.maker != Some(Actor::Job);
        let is_replaced = |it: &Watched| it.is_secret() && it.maker == Some(Actor::Outside);
        interests.at(&place.path).is_some_and(is_users)
            || interests.above(&place.path).any(is_replaced)
    }

    /// Reports at `path` what the job has done to the event's file.
    fn report_touches(&mut self, path: &Path, touches: u64) {
        if touches & READS != 0 && self.warden.interests.above(path).any(Watched::is_secret) {
            self.report(path, Change::Opened, Actor::Job);
        }
        if touches & WRITES != 0 {
            self.report(path, Change::Written, Actor::Job);
        }
    }

    fn report_if_wanted(&mut self, place: &Place, change: Change) {
        if self.warden.interests.wants(place, self.by) {
            self.report(&place.path, change, self.by);
        }
    }

    fn report(&mut self, path: &Path, change: Change, by: Actor) {
        self.warden.keeper.report_event(Event {
            path: path.into(),
            change,
            by,
            is_directory: self.is_directory,
            file: self.event.file.as_ref().map(|id| id.handle.clone()),
        });
    }
}
