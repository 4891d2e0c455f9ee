//! Debian's kernels, unpacked and never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::debian::Archive;
use crate::shell;
use crate::target::Arch;

pub struct Kernel {
    pub release: String,
    files: PathBuf,
}

impl Kernel {
    /// The newest cloud kernel of `series` that apt knows, kept in `directory` for later runs.
    pub fn fetch(series: &str, arch: Arch, directory: &Path) -> Result<Self> {
        let files = directory.join("kernel");
        if !files.exists() {
            let archive = Archive::open(arch)?;
            archive.unpack(&[newest_package(&archive, series, arch)?], &files)?;
        }
        let release_of = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            name.strip_prefix("vmlinuz-").map(str::to_owned)
        };
        let release = fs::read_dir(files.join("boot"))?
            .flatten()
            .find_map(release_of)
            .with_context(|| format!("no kernel in {}", files.display()))?;
        Ok(Self { release, files })
    }

    pub fn image(&self) -> PathBuf {
        self.files.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// The file of a module, which may be compressed. One that is built in has none.
    pub fn module(&self, name: &str) -> Result<Option<PathBuf>> {
        let pattern = format!("{name}.ko*");
        let found = shell::read(
            Command::new("find")
                .arg(&self.files)
                .args(["-name", &pattern]),
        )?;
        Ok(found.lines().next().map(PathBuf::from))
    }
}

fn newest_package(archive: &Archive, series: &str, arch: Arch) -> Result<String> {
    let pattern = format!(
        r"^linux-image-{}\..*-cloud-{}-unsigned$",
        series.replace('.', r"\."),
        arch.debian()
    );
    let numbers = |name: &String| -> Vec<u32> {
        let parts = name.split(|c: char| !c.is_ascii_digit());
        parts.filter_map(|part| part.parse().ok()).collect()
    };
    let newest = archive.search(&pattern)?.into_iter().max_by_key(numbers);
    newest.with_context(|| {
        format!("apt knows no Linux {series}; Debian 12 has 6.1, and 6.12 in its security and backports suites")
    })
}
