//! The files and pipes that get a run's events, and the log rotation of the one that `--events` names.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, anyhow};
use fence_core::receipt::{Event, EventSink, to_json_line};

use super::journal::Journal;
use super::named::write_at_end;
use crate::os::line_writer::LineWriter;
use crate::os::log_opener::{LogOpener, Opening};

/// The most that waits for a new file to be opened. Beyond that, events go to the renamed file.
const MAX_HELD_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct EventsFiles {
    files: Vec<EventsFile>,
    journal: Option<Journal>,
    /// The last attempt to follow a rotation, until [`Self::take_rotation`] collects it.
    rotation: Option<Rotation>,
}

/// What came of a log rotation.
pub enum Rotation {
    /// Events now go to the new file at this path.
    Followed(PathBuf),
    /// Events still go to the renamed file.
    Failed(anyhow::Error),
}

struct EventsFile {
    writer: LineWriter,
    /// `None` unless log rotation may rename or empty the file.
    rotated: Option<RotatedPath>,
}

struct RotatedPath {
    path: PathBuf,
    opener: Rc<LogOpener>,
    /// The first line of a file that rotation has replaced or emptied.
    header: Option<String>,
    replacement: Option<Replacement>,
}

/// The file at the path after a rotation, while it is being opened.
struct Replacement {
    opening: Opening,
    /// The header as it was at the rotation.
    header: Option<String>,
    /// The lines since then.
    held: String,
}

impl EventsFiles {
    pub(super) fn add(&mut self, path: &Path, file: File) {
        self.files.push(EventsFile {
            writer: writer(path, file),
            rotated: None,
        });
    }

    /// Adds a regular file whose later events go to whichever file is then at `path`.
    pub(super) fn add_rotated(&mut self, path: PathBuf, file: File, opener: Rc<LogOpener>) {
        self.files.push(EventsFile {
            writer: writer(&path, file),
            rotated: Some(RotatedPath {
                path,
                opener,
                header: None,
                replacement: None,
            }),
        });
    }

    pub(super) fn add_journal(&mut self, journal: Journal) {
        self.journal = Some(journal);
    }

    pub fn has_journal(&self) -> bool {
        self.journal.is_some()
    }

    fn write_line(&mut self, line: &str) {
        for EventsFile { writer, rotated } in &mut self.files {
            match rotated {
                Some(rotated) => rotated.write(line, writer),
                None => writer.write(line),
            }
        }
        self.catch_up();
    }

    pub fn take_rotation(&mut self) -> Option<Rotation> {
        self.rotation.take()
    }

    /// Whether events are waiting for a new file, so that [`Self::catch_up`] has to be called again.
    pub fn is_behind(&self) -> bool {
        let mut rotated = self.files.iter().flat_map(|file| &file.rotated);
        rotated.any(|path| path.replacement.is_some())
    }

    /// Switches to each new file that has been opened by now. It never waits.
    pub fn catch_up(&mut self) {
        self.switch_if(Opening::is_ready);
    }

    /// Like [`Self::catch_up`], but waits for the files. Call it once the runtime has ended.
    pub fn settle(&mut self) {
        self.switch_if(|_| true);
    }

    fn switch_if(&mut self, is_due: fn(&Opening) -> bool) {
        for EventsFile { writer, rotated } in &mut self.files {
            if let Some(rotated) = rotated
                && let Some(replacement) = rotated.replacement.take_if(|it| is_due(&it.opening))
                && let Some(rotation) = replacement.switch(&rotated.path, writer)
            {
                self.rotation = Some(rotation);
            }
        }
    }

    /// Starts to put the regular files on disk, without waiting for it.
    pub fn sync(&mut self) {
        for file in &mut self.files {
            file.writer.sync();
        }
    }

    /// Returns a message for each file that did not get every event.
    pub fn close(mut self) -> Vec<String> {
        self.settle();
        self.files
            .into_iter()
            .filter_map(|file| file.writer.close())
            .chain(self.journal.and_then(Journal::close))
            .collect()
    }
}

fn writer(path: &Path, file: File) -> LineWriter {
    LineWriter::new(format!("the events file {}", path.display()), file)
}

impl EventSink for EventsFiles {
    fn write(&mut self, event: &Event, line: &str) {
        self.write_line(line);
        if let Some(journal) = &mut self.journal {
            journal.write(event, line);
        }
    }

    fn set_header(&mut self, resumed: &Event) {
        for file in &mut self.files {
            if let Some(rotated) = &mut file.rotated {
                rotated.header = Some(to_json_line(resumed));
            }
        }
    }
}

impl RotatedPath {
    /// Writes `line`, or holds it for the new file if the old one has been renamed.
    fn write(&mut self, line: &str, writer: &mut LineWriter) {
        // The rest of a partly written line belongs in the old file.
        if self.replacement.is_none() && writer.is_up_to_date() {
            if self.is_path_of(writer.file()) {
                start_if_emptied(self.header.as_deref(), writer);
            } else {
                self.replacement = Some(Replacement {
                    opening: self.opener.start_opening(&self.path),
                    header: self.header.clone(),
                    held: String::new(),
                });
            }
        }
        match &mut self.replacement {
            Some(replacement) => replacement.hold(line),
            None => writer.write(line),
        }
    }

    fn is_path_of(&self, file: &File) -> bool {
        // Unlike a `stat` of the path, this needs no permission on its directory.
        fence_sys::fd::current_path(file.as_raw_fd()).is_ok_and(|now_at| now_at == self.path)
    }
}

impl Replacement {
    fn hold(&mut self, line: &str) {
        self.held.push_str(line);
        if self.held.len() > MAX_HELD_BYTES && !self.opening.is_ready() {
            self.opening = Opening::Done(Err(anyhow!("that takes too long")));
        }
    }

    /// Switches `writer` to the new file, and writes what was held. Returns `None` if `path` turns
    /// out to lead to the old file still.
    fn switch(self, path: &Path, writer: &mut LineWriter) -> Option<Rotation> {
        let identity = |file: &File| file.metadata().ok().map(|file| (file.dev(), file.ino()));
        let opened = self.opening.wait().and_then(|file| {
            write_at_end(&file)?;
            Ok(file)
        });
        let rotation = match opened.with_context(|| format!("cannot open {}", path.display())) {
            Ok(file) if identity(&file) == identity(writer.file()) => None,
            Ok(file) => {
                writer.switch_to(file);
                Some(Rotation::Followed(path.into()))
            }
            Err(error) => Some(Rotation::Failed(error)),
        };
        match (&rotation, self.header) {
            (Some(Rotation::Followed(_)), Some(header)) => writer.write(&header),
            (_, header) => start_if_emptied(header.as_deref(), writer),
        }
        writer.write(&self.held);
        rotation
    }
}

/// Writes `header` to a file that rotation has emptied.
fn start_if_emptied(header: Option<&str>, writer: &mut LineWriter) {
    if let Some(header) = header
        && writer.file().metadata().is_ok_and(|file| file.len() == 0)
    {
        writer.write(header);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::{Duration, Instant};

    use fence_wire::channel::{self, Fd};

    use super::*;

    #[test]
    fn events_wait_for_a_slow_opener_without_blocking_and_all_reach_the_new_file() {
        let directory = tempfile::tempdir().unwrap();
        let old = directory.path().join("events.1");
        let new = directory.path().join("events");
        let mut files = EventsFiles::default();
        files.add_rotated(new.clone(), File::create(&old).unwrap(), Rc::default());
        let (opener, answer) = channel::one_way().unwrap();
        let deadline = Instant::now() + Duration::from_secs(600);
        files.files[0].rotated.as_mut().unwrap().replacement = Some(Replacement {
            opening: Opening::Asked { answer, deadline },
            header: Some("header\n".into()),
            held: String::new(),
        });

        files.write_line("first\n");
        files.write_line("second\n");
        assert!(files.is_behind() && files.take_rotation().is_none());

        opener
            .send(&Ok(Fd(File::create(&new).unwrap().into())))
            .unwrap();
        files.catch_up();
        assert!(matches!(files.take_rotation(), Some(Rotation::Followed(_))));
        assert_eq!(fs::read_to_string(new).unwrap(), "header\nfirst\nsecond\n");
        assert_eq!(fs::read_to_string(old).unwrap(), "");
    }
}
