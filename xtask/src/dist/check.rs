//! Installs fence with cargo, and hands that and the built files to the lab's `install` tests.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;

use super::last_commit;
use crate::debian::{self, need};
use crate::{lab, shell};

pub fn run(package: &Path, tarball: &Path) -> Result<()> {
    debian::install(lab::NEEDS)?;
    debian::install(&[need("curl", "/usr/bin/curl")])?;
    let flags = [
        "--features=fence-lab/lab",
        "--test=install",
        "--bin=lab-probe",
    ];
    let tests = lab::Built::by(lab::cargo("build").args(flags))?.program("install")?;

    let outside = tempfile::tempdir()?;
    let (from_path, from_git) = (outside.path().join("path"), outside.path().join("git"));
    let checkout = shell::workspace().display();
    cargo_install(
        &from_path,
        &[&format!("--path={checkout}/fence-user")],
        &shell::workspace().join("target"),
    )?;
    let source = format!("--git=file://{checkout}");
    let revision = format!("--rev={}", last_commit("%H")?);
    // In the checkout's target directory, cargo would take the checkout's build for the commit's.
    cargo_install(
        &from_git,
        &[&source, &revision, "fence-user"],
        &outside.path().join("target"),
    )?;

    let variables: [(_, &OsStr); _] = [
        ("FENCE_PACKAGE", package.as_ref()),
        ("FENCE_TARBALL", tarball.as_ref()),
        ("FENCE_ROOT_FROM_PATH", from_path.as_ref()),
        ("FENCE_ROOT_FROM_GIT", from_git.as_ref()),
    ];
    shell::run(&mut shell::as_root(&variables, tests))
}

/// Runs outside the checkout.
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
