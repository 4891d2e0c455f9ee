//! The Debian package. It starts nothing, and the group to which it gives the helper starts empty.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::tree::Tree;
use super::{DESCRIPTION, SUMMARY, VERSION, last_commit};
use crate::{elf, shell};

const COPYRIGHT: &str = "\
fence may be used under the MIT licence or the Apache License 2.0, at your option.
Their texts are beside this file, as LICENSE-MIT and LICENSE-APACHE.
LICENSE-CRATES has those of the crates that it is built from.
";

pub fn build(tree: Tree, out: &Path) -> Result<PathBuf> {
    let root = tree.root();
    let architecture = tree.target.arch.debian();
    let usage = shell::read(
        Command::new("du")
            .args(["-sk", "--apparent-size"])
            .arg(root),
    )?;
    let metadata = root.join("DEBIAN");
    fs::create_dir(&metadata)?;
    for directory in [root, &metadata] {
        fs::set_permissions(directory, Permissions::from_mode(0o755))?;
    }
    let control = format!(
        "Package: fence\n\
         Version: {VERSION}\n\
         Architecture: {architecture}\n\
         Maintainer: {}\n\
         Installed-Size: {}\n\
         Depends: libc6 (>= {}), passwd\n\
         Recommends: sudo\n\
         Section: net\n\
         Priority: optional\n\
         Description: {SUMMARY}\n {}\n",
        last_commit("%cn <%ce>")?,
        usage.split('\t').next().context("du printed no size")?,
        elf::oldest_glibc(&root.join("usr/bin/fence"))?,
        DESCRIPTION.join("\n "),
    );
    write(&root.join("usr/share/doc/fence/copyright"), COPYRIGHT)?;
    write(&metadata.join("control"), &control)?;
    for (name, script) in [
        ("postinst", include_str!("postinst.sh")),
        ("postrm", include_str!("postrm.sh")),
    ] {
        fs::write(metadata.join(name), script)?;
        fs::set_permissions(metadata.join(name), Permissions::from_mode(0o755))?;
    }
    write(&metadata.join("md5sums"), &checksums(root)?)?;

    let package = out.join(format!("fence_{VERSION}_{architecture}.deb"));
    shell::read(
        Command::new("dpkg-deb")
            .env("SOURCE_DATE_EPOCH", last_commit("%ct")?)
            .args(["--root-owner-group", "--build"])
            .args([root, &package]),
    )?;
    Ok(package)
}

fn checksums(root: &Path) -> Result<String> {
    let script = "find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum";
    shell::read(Command::new("sh").args(["-c", script]).current_dir(root))
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(0o644))?)
}
