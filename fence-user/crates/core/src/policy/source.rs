//! A policy file's bytes.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Context as _;

use super::context::Context;
use super::file_system::{FileInfo, FileKind, Open};
use super::statement::Layer;
use crate::printable::shown;

const MAX_BYTES: usize = 4 << 20;

/// A policy file, read once: what is checked, hashed and parsed is the same bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyText {
    pub path: PathBuf,
    pub(super) bytes: Vec<u8>,
    pub(super) info: FileInfo,
}

impl PolicyText {
    /// Reads a file that the caller named. It may be a pipe.
    pub(super) fn named(path: PathBuf, context: &Context) -> anyhow::Result<Self> {
        Self::read(&path, Open::Anything, context)
            .with_context(|| format!("cannot read the policy {}", shown(&path)))
    }

    /// Reads the file of a layer, if there is one.
    pub(super) fn found(
        path: &Path,
        layer: Layer,
        context: &Context,
    ) -> anyhow::Result<Option<Self>> {
        // A project's symlink could show any of the user's files in an error, and a FIFO would hang.
        let open = match layer {
            Layer::Project => Open::RegularNoFollow,
            _ => Open::Regular,
        };
        let read = match Self::read(path, open, context) {
            Ok(file) if file.info.kind != FileKind::Regular => Err(io::Error::other(
                "it is a link or a special file; replace it with a regular file",
            )),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                    && !context.files.is_symlink(path) =>
            {
                return Ok(None);
            }
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied && layer == Layer::Project =>
            {
                Err(io::Error::other(format!(
                    "{error}; start in a directory whose files the job's user can read"
                )))
            }
            read => read,
        };
        read.map(Some)
            .with_context(|| format!("cannot read the {layer} policy {}", shown(path)))
    }

    /// Bytes that the caller has read by itself.
    pub(super) fn given(path: &Path, bytes: &[u8]) -> io::Result<Self> {
        let info = FileInfo {
            kind: FileKind::Special,
            owner: 0,
            mode: 0,
        };
        Self::new(path, info, bytes.into())
    }

    fn read(path: &Path, open: Open, context: &Context) -> io::Result<Self> {
        let (info, bytes) = context.files.read(path, open, MAX_BYTES as u64 + 1)?;
        Self::new(path, info, bytes)
    }

    fn new(path: &Path, info: FileInfo, bytes: Vec<u8>) -> io::Result<Self> {
        if bytes.len() > MAX_BYTES {
            return Err(io::Error::other(
                "it is larger than 4 MiB; check that it is a policy, and shorten it with wildcards",
            ));
        }
        let path = path.into();
        Ok(Self { path, bytes, info })
    }
}
