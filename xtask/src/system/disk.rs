//! A Debian 13 system on a disk image, with its kernel. It is built once and kept.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::debian::{self, need};
use crate::shell;

const BUILD: &str = include_str!("disk.sh");

pub struct Disk {
    pub image: PathBuf,
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
}

impl Disk {
    /// Builds it in `directory`, unless the same script already has.
    pub fn build(directory: &Path) -> Result<Self> {
        let disk = Self {
            image: directory.join("root.img"),
            kernel: directory.join("vmlinuz"),
            initramfs: directory.join("initramfs.cpio"),
        };
        let built_by = directory.join("disk.sh");
        if fs::read_to_string(&built_by).is_ok_and(|script| script == BUILD) {
            return Ok(disk);
        }
        debian::install(&[
            need("cpio", "/bin/cpio"),
            need("e2fsprogs", "/sbin/mke2fs"),
            need("mmdebstrap", "/usr/bin/mmdebstrap"),
        ])?;
        debian::update()?;
        eprintln!("xtask: building a Debian 13 system");
        fs::create_dir_all(directory)?;
        fs::write(&built_by, "")?;
        let outputs = [&disk.image, &disk.kernel, &disk.initramfs];
        for output in outputs {
            // Root only fills these in, so that it owns nothing in `target`.
            File::create(output)?;
        }
        shell::run(
            shell::as_root(&[("MIRROR", OsStr::new(&mirror()?))], "sh")
                .args(["-c", BUILD, "sh"])
                .args(outputs),
        )?;
        fs::write(built_by, BUILD)?;
        Ok(disk)
    }
}

/// The mirror from which this machine gets Debian itself.
fn mirror() -> Result<String> {
    let mirrors = shell::read(Command::new("apt-get").args([
        "indextargets",
        "--format",
        "$(REPO_URI)",
        "Label: Debian",
    ]))?;
    let first = mirrors.lines().next().map(str::to_owned);
    first.context("apt's sources name no Debian mirror, which the system lab is built from")
}
