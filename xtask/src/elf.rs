//! What a program needs at run time, read without running it, so that it may be for any machine.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::debian::{self, need};
use crate::shell;

/// The file names of the shared libraries that `program` itself asks for, and the path of its loader.
pub fn dependencies(program: &Path) -> Result<Vec<String>> {
    let listing = readelf(&["--dynamic", "--program-headers"], program)?;
    let named = |line: &str| {
        let (_, name) = line
            .split_once("Shared library: [")
            .or_else(|| line.split_once("program interpreter: "))?;
        Some(name.trim_end_matches(']').to_owned())
    };
    Ok(listing.lines().filter_map(named).collect())
}

/// The oldest glibc that has every symbol that `program` needs.
pub fn oldest_glibc(program: &Path) -> Result<String> {
    let listing = readelf(&["--version-info"], program)?;
    let minor = |word: &str| word.strip_prefix("GLIBC_2.")?.parse::<u32>().ok();
    let newest = listing.split_whitespace().filter_map(minor).max();
    let newest = newest.with_context(|| format!("{} needs no glibc", program.display()))?;
    Ok(format!("2.{newest}"))
}

fn readelf(flags: &[&str], program: &Path) -> Result<String> {
    debian::install(&[need("binutils", "/usr/bin/readelf")])?;
    let mut readelf = Command::new("readelf");
    shell::read(
        readelf
            .env("LC_ALL", "C")
            .arg("--wide")
            .args(flags)
            .arg(program),
    )
}
