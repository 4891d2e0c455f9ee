//! Tracks changes to `resolv.conf` and `hosts` while a fence runs.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::decision::HostsFile;

use super::config::{HostFiles, ResolvConf};
use crate::os::name_service::{FOLLOWED, HOSTS, RESOLV_CONF};

/// Whether the file just opened at a path can be trusted: the fenced processes cannot have changed
/// it.
pub type IsSafe = Box<dyn Fn(&Path, &Metadata) -> bool>;

/// Changes whenever a file is written or replaced.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    device: u64,
    inode: u64,
    length: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

pub struct FollowedFiles {
    files: HostFiles,
    is_safe: IsSafe,
    /// Each of [`FOLLOWED`] as opened before the fence started. `read_first` takes them.
    first: [Option<File>; 2],
    versions: [Option<Version>; 2],
    /// The job's copies, each with the path of the original.
    copies: Vec<(PathBuf, File)>,
}

pub enum Change {
    ResolvConf(ResolvConf),
    Hosts(HostsFile),
    /// This file changed, but cannot be read or trusted.
    Ignored(&'static str),
}

impl FollowedFiles {
    /// Opens the files, and reads nothing.
    pub fn open(files: HostFiles, is_safe: IsSafe, copies: Vec<(PathBuf, File)>) -> Self {
        let found = FOLLOWED.map(|path| files.find(path));
        Self {
            versions: found.each_ref().map(|file| version(file.as_ref())),
            first: found.map(|file| HostFiles::open(&file?)),
            files,
            is_safe,
            copies,
        }
    }

    /// Reads the files that were opened, and fills the job's copies.
    pub fn read_first(&mut self) -> Result<(ResolvConf, HostsFile)> {
        let [resolv_conf, hosts] = std::mem::take(&mut self.first).map(HostFiles::text);
        self.copy(RESOLV_CONF, &resolv_conf)?;
        self.copy(HOSTS, &hosts)?;
        Ok((ResolvConf::parse(&resolv_conf), HostsFile::parse(&hosts)))
    }

    pub fn files(&self) -> &HostFiles {
        &self.files
    }

    /// Calls `apply` for each change since the last call, and only then updates the
    /// job's copy.
    pub fn check(&mut self, mut apply: impl FnMut(Change) -> Result<()>) -> Result<()> {
        for (index, path) in FOLLOWED.into_iter().enumerate() {
            // Assume that a missing file is in the middle of being replaced.
            let Some(found) = self.files.find(path) else {
                continue;
            };
            let now = version(Some(&found));
            if std::mem::replace(&mut self.versions[index], now) == now {
                continue;
            }
            let is_safe = found
                .metadata()
                .is_ok_and(|file| (self.is_safe)(path.as_ref(), &file));
            let Some(file) = HostFiles::open(&found).filter(|_| is_safe) else {
                apply(Change::Ignored(path))?;
                continue;
            };
            let text = HostFiles::text(Some(file));
            let applied = apply(match path {
                HOSTS => Change::Hosts(HostsFile::parse(&text)),
                _ => Change::ResolvConf(ResolvConf::parse(&text)),
            });
            applied
                .and(self.copy(path, &text))
                .with_context(|| format!("cannot follow {path}"))?;
        }
        Ok(())
    }

    fn copy(&self, original: &str, text: &str) -> Result<()> {
        for (_, copy) in self
            .copies
            .iter()
            .filter(|(path, _)| path == Path::new(original))
        {
            // Write before truncating, so that the job never reads an empty file.
            copy.write_all_at(text.as_bytes(), 0)?;
            copy.set_len(text.len() as u64)?;
        }
        Ok(())
    }
}

fn version(file: Option<&File>) -> Option<Version> {
    let file = file?.metadata().ok()?;
    Some(Version {
        device: file.dev(),
        inode: file.ino(),
        length: file.len(),
        changed_seconds: file.ctime(),
        changed_nanoseconds: file.ctime_nsec(),
    })
}
