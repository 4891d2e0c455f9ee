//! The base: what the user had at each held path, when the job got its own version.
//!
//! `base.log` has one line of JSON for each record, and the last record of a path counts. Contents are
//! in `base.data`, and are written before the line that names them. Each write to the log starts with
//! a newline, so a line that a kill cut short is skipped and harms no later one.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::tree::{Content, Entry, Stamp, Tree};

pub(super) const LOG: &str = "base.log";
pub(super) const DATA: &str = "base.data";

/// A part of `base.data`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blob {
    pub(super) at: u64,
    pub len: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Record {
    Absent,
    /// A name in it that has no record was absent.
    Directory {
        mode: u32,
    },
    File {
        mode: u32,
        content: Blob,
        /// While the job's copy has this stamp, it is unchanged.
        stamp: Option<Stamp>,
    },
    Symlink(#[serde(with = "path_text")] PathBuf),
    /// A directory that the job sees through an overlay. In `files/`, a name that is missing below it
    /// is unchanged, and a whiteout is deleted.
    Shared,
    /// No change, whatever is there. Only the paths below it that have records are compared.
    Excluded,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Line {
    Had(#[serde(with = "path_text")] PathBuf, Record),
    /// With the reason.
    Protected(#[serde(with = "path_text")] PathBuf, String),
}

#[derive(Default)]
pub struct Node {
    /// `None` for a directory that only leads to held paths.
    pub record: Option<Record>,
    pub children: BTreeMap<OsString, Node>,
}

#[derive(Default)]
pub struct Base {
    /// The node of `/`.
    pub root: Node,
    /// The paths that are protected, with all below them, for a reason other than their names.
    pub protected: BTreeMap<PathBuf, String>,
    data: Option<Arc<File>>,
}

impl Base {
    pub(super) fn read(store: &Path) -> io::Result<Self> {
        let mut base = Self::default();
        let log = match fs::read(store.join(LOG)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(base),
            log => log?,
        };
        base.data = Some(File::open(store.join(DATA))?.into());
        for line in bstr::ByteSlice::lines(&log[..]) {
            match serde_json::from_slice(line) {
                Ok(Line::Had(path, record)) => base.insert(&path, record),
                Ok(Line::Protected(path, reason)) => drop(base.protected.insert(path, reason)),
                Err(_) => {}
            }
        }
        Ok(base)
    }

    fn insert(&mut self, path: &Path, record: Record) {
        let mut node = &mut self.root;
        for name in names(path) {
            if !node.children.contains_key(name) {
                node.children.insert(name.into(), Node::default());
            }
            node = node.children.get_mut(name).expect("it was just added");
        }
        if let Record::Absent | Record::File { .. } | Record::Symlink(_) = record {
            node.children.clear();
        }
        node.record = Some(record);
    }

    pub fn node(&self, path: &Path) -> Option<&Node> {
        names(path).try_fold(&self.root, |node, name| node.children.get(name))
    }

    /// The record of exactly this path.
    pub fn get(&self, path: &Path) -> Option<&Record> {
        self.node(path)?.record.as_ref()
    }

    pub fn content(&self, blob: Blob) -> io::Result<Content> {
        Ok(Content {
            file: self.data.clone().ok_or(ErrorKind::NotFound)?,
            at: blob.at,
            len: blob.len,
        })
    }

    /// What the user had in the regular file `path`, if it was one of at most `most` bytes.
    pub fn bytes(&self, path: &Path, most: u64) -> Option<Vec<u8>> {
        let Record::File { content, .. } = self.get(path)? else {
            return None;
        };
        self.content(*content).ok()?.bytes(most).ok()
    }

    /// Whether `tree` has at `path` what the base has. Does not look into a directory.
    pub fn is_same_in(&self, tree: &Tree, path: &Path) -> io::Result<bool> {
        let record = self.get(path).unwrap_or(&Record::Absent);
        Ok(match (record, tree.entry(path)?) {
            (Record::Excluded, _) | (Record::Absent, Entry::Absent) => true,
            (Record::Directory { .. } | Record::Shared, Entry::Directory { .. }) => true,
            (Record::Symlink(had), Entry::Symlink { target }) => *had == target,
            (
                Record::File {
                    mode: had,
                    content,
                    stamp: known,
                },
                Entry::File { mode, stamp, .. },
            ) if *had == mode => {
                *known == Some(stamp) || self.content(*content)?.equals(tree.content(path)?)?
            }
            _ => false,
        })
    }
}

fn names(path: &Path) -> impl Iterator<Item = &OsStr> {
    use std::os::unix::ffi::OsStrExt;
    let names = path.as_os_str().as_bytes().split(|byte| *byte == b'/');
    names.filter(|name| !name.is_empty()).map(OsStr::from_bytes)
}

/// Stores a path as a string, in which `%` and the bytes that are not printable ASCII are `%XX`.
pub mod path_text {
    use std::borrow::Cow;
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
    use serde::{Deserialize, Deserializer, Serializer};

    const ENCODED: &AsciiSet = &CONTROLS.add(b'%');

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        let text = Cow::from(percent_encode(path.as_os_str().as_bytes(), ENCODED));
        serializer.serialize_str(&text)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        let text = String::deserialize(deserializer)?;
        if !text.contains('%') {
            return Ok(text.into());
        }
        Ok(OsString::from_vec(percent_decode(text.as_bytes()).collect()).into())
    }
}
