//! Where the emulated machine's tools and their libraries come from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::debian::{self, Archive};
use crate::target::Arch;
use crate::{lab, shell};

/// The root of a Debian system: this machine's own, or unpacked packages of another architecture.
pub struct Userland {
    root: PathBuf,
    /// The directory of its libraries.
    pub libraries: String,
}

impl Userland {
    pub fn of(arch: Arch) -> Result<Self> {
        let libraries = format!("/lib/{}-linux-gnu", arch.machine());
        if arch == Arch::HOST {
            debian::install(lab::NEEDS)?;
            let root = "/".into();
            return Ok(Self { root, libraries });
        }
        let root = shell::workspace().join("target/vm").join(arch.debian());
        if !root.exists() {
            let archive = Archive::open(arch)?;
            let packages = lab::NEEDS.iter().map(|need| need.package).chain(["dash"]);
            archive.unpack(
                &archive.with_dependencies(&Vec::from_iter(packages))?,
                &root,
            )?;
        }
        Ok(Self { root, libraries })
    }

    /// The file that a running system would have at `path`. A package may hold it with or without `/usr`.
    pub fn file(&self, path: &str) -> Option<PathBuf> {
        let path = Path::new(path.trim_start_matches('/'));
        let places = [self.root.join(path), self.root.join("usr").join(path)];
        places.into_iter().find(|place| place.exists())
    }

    /// The path at which the loader finds the library `name`, and its file.
    pub fn library(&self, name: &str) -> Result<(String, PathBuf)> {
        let found = [&self.libraries, "/usr/libexec/sudo"]
            .into_iter()
            .find_map(|directory| {
                let path = Path::new(directory).join(name).display().to_string();
                self.file(&path).map(|file| (path, file))
            });
        found.with_context(|| format!("{} lacks the library {name}", self.root.display()))
    }
}
