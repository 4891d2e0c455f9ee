//! The files and pipes that get a run's events, and the log rotation of the one that `--events` names.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use fence_core::receipt::{Event, EventSink, to_json_line};
use fence_helper::log_opener::LogOpener;

use super::named::write_at_end;
use crate::os::line_writer::LineWriter;

#[derive(Default)]
pub struct EventsFiles {
    files: Vec<EventsFile>,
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
            }),
        });
    }

    pub fn take_rotation(&mut self) -> Option<Rotation> {
        self.rotation.take()
    }

    /// Starts to put the regular files on disk, without waiting for it.
    pub fn sync(&mut self) {
        for file in &mut self.files {
            file.writer.sync();
        }
    }

    /// Returns a message for each file that did not get every event.
    pub fn close(self) -> Vec<String> {
        self.files
            .into_iter()
            .filter_map(|file| file.writer.close())
            .collect()
    }
}

fn writer(path: &Path, file: File) -> LineWriter {
    LineWriter::new(format!("the events file {}", path.display()), file)
}

impl EventSink for EventsFiles {
    fn write(&mut self, line: &str) {
        for EventsFile { writer, rotated } in &mut self.files {
            if let Some(rotated) = rotated
                && let Some(rotation) = rotated.follow(writer)
            {
                self.rotation = Some(rotation);
            }
            writer.write(line);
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
    /// Switches `writer` to the new file if the old one was renamed, and starts a new or emptied
    /// file with the header. Returns `None` if the file was not renamed.
    fn follow(&self, writer: &mut LineWriter) -> Option<Rotation> {
        // The rest of a partly written line belongs in the old file.
        if !writer.is_up_to_date() {
            return None;
        }
        let rotation = match self.open_replacement(writer.file()) {
            Ok(None) => None,
            Ok(Some(file)) => {
                writer.switch_to(file);
                Some(Rotation::Followed(self.path.clone()))
            }
            Err(error) => Some(Rotation::Failed(error)),
        };
        let is_new = matches!(rotation, Some(Rotation::Followed(_)));
        if let Some(header) = &self.header
            && (is_new || writer.file().metadata().is_ok_and(|file| file.len() == 0))
        {
            writer.write(header);
        }
        rotation
    }

    /// Opens the file at the path, unless that is still `current`.
    fn open_replacement(&self, current: &File) -> Result<Option<File>> {
        // Unlike a `stat` of the path, this needs no permission on its directory.
        let now_at = fence_sys::fd::current_path(current.as_raw_fd());
        if now_at.is_ok_and(|now_at| now_at == self.path) {
            return Ok(None);
        }
        let cannot_open = || format!("cannot open {}", self.path.display());
        let file = self.opener.open(&self.path).with_context(cannot_open)?;
        write_at_end(&file).with_context(cannot_open)?;
        let identity = |file: &File| file.metadata().ok().map(|file| (file.dev(), file.ino()));
        if identity(&file) == identity(current) {
            return Ok(None);
        }
        Ok(Some(file))
    }
}
