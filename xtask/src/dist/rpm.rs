//! The RPM. Like the Debian package, it starts nothing, and its group starts empty.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::tree::Tree;
use super::{DESCRIPTION, SUMMARY, VERSION, last_commit};
use crate::debian::{self, need};
use crate::shell;

pub fn build(tree: Tree, out: &Path) -> Result<PathBuf> {
    debian::install(&[need("rpm", "/usr/bin/rpmbuild")])?;
    let zsh = tree.root().join("usr/share/zsh");
    fs::rename(zsh.join("vendor-completions"), zsh.join("site-functions"))?;
    let scratch = tempfile::tempdir()?;
    let spec = scratch.path().join("fence.spec");
    fs::write(&spec, include_str!("fence.spec"))?;

    let machine = tree.target.arch.machine();
    let name = format!("fence-{VERSION}-1.{machine}.rpm");
    let definitions = [
        format!("fence_version {VERSION}"),
        format!("fence_license {}", env!("CARGO_PKG_LICENSE")),
        format!("fence_summary {SUMMARY}"),
        format!("fence_description {}", DESCRIPTION.join("\\\n")),
        format!("_topdir {}", scratch.path().display()),
        format!("_dbpath {}", scratch.path().display()),
        format!("_rpmdir {}", out.display()),
        format!("_rpmfilename {name}"),
    ];
    shell::read(
        Command::new("rpmbuild")
            .env("SOURCE_DATE_EPOCH", last_commit("%ct")?)
            .env("FENCE_TREE", tree.root())
            .args(["-bb", "--quiet", "--target", machine])
            .args(definitions.iter().flat_map(|it| ["--define", it]))
            .arg(spec),
    )?;
    Ok(out.join(name))
}
