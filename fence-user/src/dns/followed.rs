//! Follows `resolv.conf` and `hosts` while a fence runs.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::decision::HostsFile;

use super::config::{HostFiles, ResolvConf};

/// Whether what is fenced had no hand in the file that has just been opened at a path.
pub type IsSafe = Box<dyn Fn(&Path, &Metadata) -> bool>;
/// Changes whenever a file is written or replaced.
type Version = Option<(u64, u64, u64, i64, i64)>;

pub struct FollowedFiles {
    files: HostFiles,
    is_safe: IsSafe,
    /// For each of [`HostFiles::FOLLOWED`]: the file as it was before the fence, until it is read.
    first: [Option<File>; 2],
    versions: [Version; 2],
    /// The job's copies, each with its original.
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
        let found = HostFiles::FOLLOWED.map(|path| files.find(path));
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
        self.copy(HostFiles::RESOLV_CONF, &resolv_conf)?;
        self.copy(HostFiles::HOSTS, &hosts)?;
        Ok((ResolvConf::parse(&resolv_conf), HostsFile::parse(&hosts)))
    }

    pub fn files(&self) -> &HostFiles {
        &self.files
    }

    /// Gives `apply` each change since the last call, before the job can see it.
    pub fn check(&mut self, mut apply: impl FnMut(Change) -> Result<()>) -> Result<()> {
        for (index, path) in HostFiles::FOLLOWED.into_iter().enumerate() {
            // One that is missing is being replaced.
            let Some(found) = self.files.find(path) else {
                continue;
            };
            let now = version(Some(&found));
            if std::mem::replace(&mut self.versions[index], now) == now {
                continue;
            }
            let is_safe = (found.metadata()).is_ok_and(|file| (self.is_safe)(path.as_ref(), &file));
            let Some(file) = HostFiles::open(&found).filter(|_| is_safe) else {
                apply(Change::Ignored(path))?;
                continue;
            };
            let text = HostFiles::text(Some(file));
            let applied = apply(match path {
                HostFiles::HOSTS => Change::Hosts(HostsFile::parse(&text)),
                _ => Change::ResolvConf(ResolvConf::parse(&text)),
            });
            (applied.and(self.copy(path, &text)))
                .with_context(|| format!("cannot follow {path}"))?;
        }
        Ok(())
    }

    fn copy(&self, original: &str, text: &str) -> Result<()> {
        for (_, copy) in (self.copies.iter()).filter(|copy| copy.0 == Path::new(original)) {
            // In this order, so that the job never reads an empty file.
            copy.write_all_at(text.as_bytes(), 0)?;
            copy.set_len(text.len() as u64)?;
        }
        Ok(())
    }
}

fn version(file: Option<&File>) -> Version {
    let file = file?.metadata().ok()?;
    Some((
        file.dev(),
        file.ino(),
        file.len(),
        file.ctime(),
        file.ctime_nsec(),
    ))
}
