//! Debian's kernels, unpacked and never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{debian, shell};

pub struct Kernel {
    pub release: String,
    files: PathBuf,
}

impl Kernel {
    /// The newest cloud kernel of `series` that apt knows, kept in `directory` for later runs.
    pub fn fetch(series: &str, directory: &Path) -> Result<Self> {
        let files = directory.join("kernel");
        if !files.exists() {
            // Archives drop superseded kernels, so a stale list names packages that are gone.
            debian::update()?;
            debian::unpack(&newest_package(series)?, &files)?;
        }
        let release = fs::read_dir(files.join("boot"))?
            .flatten()
            .find_map(|entry| {
                Some(
                    entry
                        .file_name()
                        .to_str()?
                        .strip_prefix("vmlinuz-")?
                        .to_owned(),
                )
            })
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

fn newest_package(series: &str) -> Result<String> {
    let pattern = format!(
        r"^linux-image-{}\..*-cloud-amd64-unsigned$",
        series.replace('.', r"\.")
    );
    let found = shell::read(Command::new("apt-cache").args(["search", "--names-only", &pattern]))?;
    let numbers = |name: &&str| -> Vec<u32> {
        let parts = name.split(|c: char| !c.is_ascii_digit());
        parts.filter_map(|part| part.parse().ok()).collect()
    };
    let newest = found
        .lines()
        .filter_map(|line| line.split(' ').next())
        .max_by_key(numbers);
    newest.map(str::to_owned).with_context(|| {
        format!("apt knows no Linux {series}; Debian 12 has 6.1, and 6.12 in its security and backports suites")
    })
}
