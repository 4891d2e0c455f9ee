//! A tarball of one directory with `bin` and `share`, to be unpacked into a prefix such as `/usr/local`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::tree::Tree;
use super::{VERSION, last_commit};
use crate::shell;
use crate::target::Libc;

pub fn build(tree: &Tree, out: &Path) -> Result<PathBuf> {
    let linking = match tree.target.libc {
        Libc::Glibc => "",
        Libc::Musl => "-static",
    };
    let name = format!(
        "fence-{VERSION}-linux-{}{linking}",
        tree.target.arch.machine()
    );
    let path = out.join(format!("{name}.tar.gz"));
    shell::run(
        Command::new("tar")
            .args(["--create", "--gzip", "--sort=name"])
            .args(["--owner=0", "--group=0", "--numeric-owner"])
            .arg(format!("--mtime=@{}", last_commit("%ct")?))
            .arg(format!("--transform=s/^usr/{name}/"))
            .arg("--file")
            .arg(&path)
            .arg("usr")
            .current_dir(tree.root()),
    )?;
    Ok(path)
}
