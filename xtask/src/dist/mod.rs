//! `cargo xtask dist`: a Debian package, an RPM and two tarballs for each architecture.

mod check;
mod deb;
#[cfg(test)]
mod links;
mod notices;
mod rpm;
mod tarball;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tree::Tree;

use crate::lab::{self, Binaries};
use crate::shell;
use crate::target::{Arch, Libc, Target};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SUMMARY: &str = "run a command that can reach only the listed hosts";
const DESCRIPTION: [&str; 3] = [
    "fence runs a command behind an allow list of host names that the kernel",
    "enforces, and leaves a receipt of what it reached and what it was refused.",
    "It needs Linux 6.1 or later, with cgroup2.",
];

#[derive(clap::Args)]
pub struct Args {
    /// An architecture to build for
    #[arg(long = "arch", value_name = "ARCH", default_values = ["amd64", "arm64"])]
    architectures: Vec<Arch>,
    /// Then install fence in each of the ways that users do, and run it in the lab
    #[arg(long)]
    check: bool,
}

/// The files for one architecture.
struct Files {
    deb: PathBuf,
    rpm: PathBuf,
    tarball: PathBuf,
    static_tarball: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    anyhow::ensure!(
        !args.check || args.architectures.contains(&Arch::HOST),
        "--check installs this machine's files: add `--arch {}`",
        Arch::HOST.debian()
    );
    let out = shell::workspace().join("target/dist");
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    fs::create_dir_all(&out)?;
    for &arch in &args.architectures {
        let files = build(arch, &out)?;
        for file in [
            &files.deb,
            &files.rpm,
            &files.tarball,
            &files.static_tarball,
        ] {
            println!("{}", file.display());
        }
        if args.check && arch == Arch::HOST {
            check::run(&files)?;
        }
    }
    Ok(())
}

/// Packs a build for this machine into `out`.
pub fn debian_package(fence: &Binaries, out: &Path) -> Result<PathBuf> {
    deb::build(Tree::lay_out(fence, Target::HOST)?, out)
}

fn build(arch: Arch, out: &Path) -> Result<Files> {
    let lay_out = |libc| {
        let target = Target { arch, libc };
        Tree::lay_out(&lab::release_fence(target)?, target)
    };
    let glibc = lay_out(Libc::Glibc)?;
    let musl = lay_out(Libc::Musl)?;
    Ok(Files {
        // The builder of a package changes its tree, so each gets a copy.
        deb: deb::build(glibc.duplicate()?, out)?,
        rpm: rpm::build(glibc.duplicate()?, out)?,
        tarball: tarball::build(&glibc, out)?,
        static_tarball: tarball::build(&musl, out)?,
    })
}

/// A field of the last commit, in the notation of `git log --format`.
fn last_commit(format: &str) -> Result<String> {
    let mut git = Command::new("git");
    git.args(["log", "-1", &format!("--format={format}")]);
    let field = shell::read(git.current_dir(shell::workspace()))?;
    Ok(field.trim().into())
}
