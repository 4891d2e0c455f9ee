//! `cargo xtask dist`: a Debian package and a tarball, from one tree of files.

mod check;
mod deb;
mod notices;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::debian::{self, need};
use crate::lab::{self, Binaries};
use crate::shell;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// Then install fence in each of the ways that users do, and run it in the lab
    #[arg(long)]
    check: bool,
}

/// What [`build`] made.
pub struct Files {
    pub package: PathBuf,
    tarball: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let out = shell::workspace().join("target/dist");
    let Files { package, tarball } = build(&lab::release_fence()?, &out)?;
    println!("{}\n{}", package.display(), tarball.display());
    if args.check {
        check::run(&package, &tarball)?;
    }
    Ok(())
}

/// Packs `fence` into `out`, which is emptied first.
pub fn build(fence: &Binaries, out: &Path) -> Result<Files> {
    debian::install(&[need("dpkg-dev", "/usr/bin/dpkg-shlibdeps")])?;
    if out.exists() {
        fs::remove_dir_all(out)?;
    }
    let scratch = out.join("scratch");
    let root = scratch.join("root");
    tree::lay_out(fence, &root.join("usr"))?;
    let tarball = tarball(&root, out)?;
    let package = deb::build(&scratch, &root, out)?;
    fs::remove_dir_all(scratch)?;
    Ok(Files { package, tarball })
}

/// One directory with `bin` and `share`, to be unpacked into a prefix such as `/usr/local`.
fn tarball(root: &Path, out: &Path) -> Result<PathBuf> {
    let name = format!("fence-{VERSION}-linux-{}", std::env::consts::ARCH);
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
            .current_dir(root),
    )?;
    Ok(path)
}

/// A field of the last commit, in the notation of `git log --format`.
fn last_commit(format: &str) -> Result<String> {
    let mut git = Command::new("git");
    git.args(["log", "-1", &format!("--format={format}")]);
    let field = shell::read(git.current_dir(shell::workspace()))?;
    Ok(field.trim().into())
}
