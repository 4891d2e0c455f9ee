//! Installs fence with cargo, and hands that and the built files to the lab's `install` tests.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Files, last_commit};
use crate::debian::{self, need};
use crate::{lab, shell, toolchain};

const BINSTALL: &str = "1.17.4";

pub fn run(files: &Files) -> Result<()> {
    debian::install(lab::NEEDS)?;
    debian::install(&[need("curl", "/usr/bin/curl")])?;
    let flags = [
        "--features=fence-lab/lab",
        "--test=install",
        "--bin=lab-probe",
    ];
    let tests = lab::Built::by(lab::cargo("build").args(flags))?.program("install")?;

    let binstall = binstall()?;
    let rust = toolchain::sysroot()?;

    let outside = tempfile::tempdir()?;
    let from_path = outside.path().join("path");
    let from_git = outside.path().join("git");
    let checkout = shell::workspace().display();
    cargo_install(
        &from_path,
        &[&format!("--path={checkout}/fence-user")],
        &shell::workspace().join("target"),
    )?;
    let source = format!("--git=file://{checkout}");
    let revision = format!("--rev={}", last_commit("%H")?);
    // In the checkout's target directory, cargo would take the checkout's build for the commit's.
    // This shows that the commit builds, so it need not be optimised a second time.
    cargo_install(
        &from_git,
        &[&source, &revision, "--debug", "fence-user"],
        &shell::workspace().join("target/install"),
    )?;

    let archive = outside.path().join("source.tar");
    let mut git = Command::new("git");
    git.args(["archive", "HEAD", "--output"]).arg(&archive);
    shell::run(git.current_dir(shell::workspace()))?;

    let variables: [(_, &OsStr); _] = [
        ("FENCE_DEB", files.deb.as_ref()),
        ("FENCE_RPM", files.rpm.as_ref()),
        ("FENCE_TARBALL", files.tarball.as_ref()),
        ("FENCE_STATIC_TARBALL", files.static_tarball.as_ref()),
        ("FENCE_SOURCE", archive.as_ref()),
        ("FENCE_BINSTALL", binstall.as_ref()),
        ("FENCE_LAB_RUST", rust.as_ref()),
        ("FENCE_ROOT_FROM_PATH", from_path.as_ref()),
        ("FENCE_ROOT_FROM_GIT", from_git.as_ref()),
    ];
    shell::run(&mut shell::as_root(&variables, tests))
}

fn binstall() -> Result<PathBuf> {
    let root = shell::cache()?.join(format!("cargo-binstall-{BINSTALL}"));
    let program = root.join("bin/cargo-binstall");
    if !program.exists() {
        shell::run(
            shell::cargo()
                .args([
                    "install",
                    &format!("cargo-binstall@{BINSTALL}"),
                    "--locked",
                    "--debug",
                ])
                .args([
                    "--no-default-features",
                    "--features=rustls,git,static",
                    "--root",
                ])
                .arg(root)
                .env("CARGO_PROFILE_DEV_DEBUG", "false"),
        )?;
    }
    Ok(program)
}

/// Installs into `root`, and runs there, so that no settings of the checkout apply.
fn cargo_install(root: &Path, source: &[&str], target: &Path) -> Result<()> {
    std::fs::create_dir(root)?;
    shell::run(
        shell::cargo()
            .current_dir(root)
            .args(["install", "--locked", "--root=."])
            .args(source)
            .arg("--target-dir")
            .arg(target),
    )
}
