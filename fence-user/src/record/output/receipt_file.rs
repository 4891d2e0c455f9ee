//! A receipt's file, kept valid through every rewrite.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::Context;
use fence_core::receipt::{Receipt, RunFile, to_json};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::os::line_writer::LineWriter;
use crate::os::owner;

/// Bytes of white space after an unfinished receipt. They reserve room for the final fields in case
/// the disk fills.
const SLACK: usize = 256;

/// How a receipt's file gets its next content.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Update {
    /// By renaming a new file over it, so that a reader never sees a partial update.
    Replace,
    /// Through the descriptor. The jail has a mount on the path, which a rename would remove.
    InPlace,
    /// Once, at the end: a pipe, a terminal or an inherited descriptor.
    Stream,
}

pub struct ReceiptFile {
    pub(super) path: PathBuf,
    pub(super) file: File,
    pub(super) update: Update,
}

impl ReceiptFile {
    /// Where the receipt can be read later. A stream has no such place.
    pub fn path(&self) -> Option<PathBuf> {
        (self.update != Update::Stream).then(|| self.path.clone())
    }

    /// Writes the first receipt, unless this is a stream.
    pub fn begin(&mut self, json: &str) -> anyhow::Result<()> {
        if self.update == Update::Stream {
            return Ok(());
        }
        overwrite(&self.file, json, SLACK).with_context(|| {
            let path = self.path.display();
            format!("cannot write the receipt {path} (make room, or give --receipt another place)")
        })
    }

    /// Ignores errors. The previous receipt stays in place, and `close` reports a lasting failure.
    pub fn update(&mut self, json: &str) {
        if self.update != Update::Stream {
            let _ = self.save(json, SLACK);
        }
    }

    /// Like [`Self::update`], but a stream gets `json` too, and will get another receipt at the end.
    pub fn update_even_stream(&mut self, json: &str) {
        self.update(json);
        if self.update == Update::Stream
            && let Ok(file) = self.file.try_clone()
        {
            let mut writer = LineWriter::new("the receipt", file);
            writer.write(json);
            writer.close();
        }
    }

    /// Saves the final `receipt`, serialized as `json`. Returns a message if that fails.
    pub fn close(mut self, receipt: &Receipt, json: &str) -> Option<String> {
        let name = format!("the receipt {}", self.path.display());
        if self.update == Update::Stream {
            let mut writer = LineWriter::new(name, self.file);
            writer.write(json);
            return writer.close();
        }
        let error = self.save(json, 0).err()?;
        // Drop rows until it fits: the totals and the exit status matter more than the last rows.
        let mut smaller = receipt.clone();
        while smaller.drop_later_half() {
            if self.save(&to_json(&smaller), 0).is_ok() {
                return Some(format!("{name} has counts in place of some rows: {error}"));
            }
        }
        Some(format!("{name} is out of date: {error}"))
    }

    fn save(&mut self, json: &str, slack: usize) -> io::Result<()> {
        // Fall back to overwriting: the disk may have no room for a second copy, and a supervisor
        // that has dropped root may not be allowed to create one.
        if self.update == Update::Replace && self.replace(json, slack).is_ok() {
            return Ok(());
        }
        overwrite(&self.file, json, slack)
    }

    fn replace(&mut self, json: &str, slack: usize) -> io::Result<()> {
        let draft = self.path.with_extension(RunFile::Draft.extension());
        let file = owner::create_new(&draft)?;
        // Prefer an exchange: on a plain rename over a file, ext4 flushes the data, which takes
        // milliseconds.
        let replaced = overwrite(&file, json, slack).and_then(|()| {
            renameat_with(CWD, &draft, CWD, &self.path, RenameFlags::EXCHANGE)
                .or_else(|_| fs::rename(&draft, &self.path))
        });
        let _ = fs::remove_file(&draft);
        replaced?;
        self.file = file;
        Ok(())
    }
}

/// Replaces the content in one write. The steps before and after it only add or remove trailing
/// white space, so the file stays valid if the disk fills or fence is killed in between.
fn overwrite(file: &File, json: &str, slack: usize) -> io::Result<()> {
    let old = usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
    let new = json.len() + slack;
    if new > old && old > 0 {
        file.write_all_at(&vec![b' '; new - old], old as u64)?;
    }
    let mut content = json.as_bytes().to_vec();
    content.resize(new.max(old), b' ');
    file.write_all_at(&content, 0)?;
    if new < old {
        file.set_len(new as u64)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

    use super::*;

    #[test]
    fn a_file_that_cannot_grow_stays_valid_and_gets_the_ending_and_the_totals() {
        let sample = include_str!("../../../tests/samples/receipt-v1.json");
        let last: Receipt = serde_json::from_str(sample).unwrap();
        let mut first = last.clone();
        while first.drop_later_half() {}
        first.run.ended = None;
        first.run.exit_code = None;

        let file = File::from(memfd_create("receipt", MemfdFlags::ALLOW_SEALING).unwrap());
        let mut receipt_file = ReceiptFile {
            path: "receipt".into(),
            file: file.try_clone().unwrap(),
            update: Update::InPlace,
        };
        let on_disk = || {
            let mut json = vec![0; file.metadata().unwrap().len() as usize];
            file.read_exact_at(&mut json, 0).unwrap();
            serde_json::from_slice::<Receipt>(&json).unwrap()
        };
        receipt_file.begin(&to_json(&first)).unwrap();
        fcntl_add_seals(&file, SealFlags::GROW).unwrap();
        receipt_file.update(sample);
        assert_eq!(on_disk(), first);

        let problem = receipt_file.close(&last, sample).unwrap();
        assert!(problem.contains("counts in place of some rows"));
        assert_eq!((on_disk().run, on_disk().denials_omitted), (last.run, 7));
    }
}
