//! Parses `/proc/self/mountinfo`. The `procfs` crate handles neither its octal escapes nor paths
//! that are not UTF-8.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{StatVfsMountFlags, statvfs};

pub struct Mount {
    pub device: Vec<u8>,
    /// The directory within the filesystem that is the root of this mount.
    pub root: PathBuf,
    pub at: PathBuf,
    pub filesystem: String,
}

pub fn read() -> Result<Vec<Mount>> {
    let table = std::fs::read("/proc/self/mountinfo").context("cannot list the mounts")?;
    Ok(table
        .split(|&byte| byte == b'\n')
        .filter_map(Mount::parse)
        .collect())
}

/// Whether `path` is on a read-only mount.
pub fn is_read_only(path: &Path) -> bool {
    statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
}

impl Mount {
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ').skip(2);
        Some(Self {
            device: fields.next()?.into(),
            root: unescape(fields.next()?),
            at: unescape(fields.next()?),
            filesystem: String::from_utf8_lossy(fields.skip_while(|field| *field != b"-").nth(1)?)
                .into(),
        })
    }
}

fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let Some(&byte) = field.split_off_first() {
        let digits = if byte == b'\\' {
            field.split_off(..3)
        } else {
            None
        };
        let octal = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum << 3 | digit & 7);
        path.push(digits.map_or(byte, octal));
    }
    OsString::from_vec(path).into()
}
