//! Building the lab's programs.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use cargo_metadata::Message;

use crate::debian::{Need, need};
use crate::target::Target;
use crate::{cross, shell};

/// What every lab needs, whatever runs in it.
pub const NEEDS: &[Need] = &[
    need("busybox-static", "/bin/busybox"),
    need("iproute2", "/bin/ip"),
    need("sudo", "/usr/bin/sudo"),
];

const WORKSPACE: [&str; 3] = ["--workspace", "--exclude", "fence-ebpf"];

/// The built programs. The lab finds the others from the suite's own path.
pub struct Programs {
    pub suite: PathBuf,
    pub fence: Binaries,
    pub probe: PathBuf,
}

/// The programs that are shipped.
pub struct Binaries {
    pub fence: PathBuf,
    pub helper: PathBuf,
}

/// A cargo verb over everything that is built for the host. One selection means one set of features, so one build.
pub fn cargo(verb: &str) -> Command {
    let mut cargo = shell::cargo();
    cargo.arg(verb).args(WORKSPACE);
    cargo
}

/// Builds the test program `suite` as the caller, so that root never owns anything in `target`.
pub fn build(suite: &str, target: Target) -> Result<Programs> {
    let built = Built::by(cross::cargo_build(target)?.args(WORKSPACE).args([
        "--features=fence-lab/lab",
        &format!("--test={suite}"),
        "--bin=fence",
        "--bin=fence-helper",
        "--bin=lab-probe",
    ]))?;
    Ok(Programs {
        suite: built.program(suite)?,
        fence: built.binaries()?,
        probe: built.program("lab-probe")?,
    })
}

/// Builds fence as users get it.
pub fn release_fence(target: Target) -> Result<Binaries> {
    let flags = ["--release", "--locked", "--package=fence-user"];
    Built::by(cross::cargo_build(target)?.args(flags))?.binaries()
}

/// cargo's record of a build.
pub struct Built(String);

impl Built {
    pub fn by(cargo: &mut Command) -> Result<Self> {
        shell::read(cargo.arg("--message-format=json-render-diagnostics")).map(Self)
    }

    fn binaries(&self) -> Result<Binaries> {
        Ok(Binaries {
            fence: self.program("fence")?,
            helper: self.program("fence-helper")?,
        })
    }

    pub fn program(&self, name: &str) -> Result<PathBuf> {
        Message::parse_stream(self.0.as_bytes())
            .find_map(|message| match message {
                Ok(Message::CompilerArtifact(built)) if built.target.name == name => {
                    built.executable
                }
                _ => None,
            })
            .map(PathBuf::from)
            .with_context(|| format!("cargo built no program named {name}"))
    }
}
