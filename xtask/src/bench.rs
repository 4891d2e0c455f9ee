//! `cargo xtask bench`: sets up what the benchmark compares, and runs it in the lab.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::conda::{self, Dependencies};
use crate::debian::{self, Archive, Need, need};
use crate::target::{Arch, Target};
use crate::{lab, shell, tools};

const SANDBOX_RUNTIME: &str = "0.0.84";
const SANDLOCK: &str = "0.9.0";
const NONO: &str = "0.81.0";
const NODE: u32 = 22;

const TOOLS: &[Need] = &[
    need("bubblewrap", "/usr/bin/bwrap"),
    need("curl", "/usr/bin/curl"),
    need("dnsmasq-base", "/usr/sbin/dnsmasq"),
    need("e2fsprogs", "/usr/sbin/mkfs.ext4"),
    need("git", "/usr/bin/git"),
    need("ripgrep", "/usr/bin/rg"),
    need("socat", "/usr/bin/socat"),
    need("time", "/usr/bin/time"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Measure only these rows: start, request, download, upload, memory, lookup, trees,
    /// repositories, copy, copy-job, diff, rules, many, idle, million, host, route, clone, job, history
    rows: Vec<String>,
    /// Measure this binary, and the fence-helper beside it, instead of a release build of the checkout
    #[arg(long, value_name = "PATH")]
    fence: Option<PathBuf>,
    /// In the rows trees and repositories, also measure this binary, and the fence-helper beside it
    #[arg(long, value_name = "PATH")]
    earlier: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    debian::install(lab::NEEDS)?;
    debian::install(TOOLS)?;
    let forge = tools::install_forge()?;
    let directory = shell::workspace().join("target/bench");
    let nginx = nginx(&directory.join("nginx"))?;
    let node = node(&directory.join("node"))?;
    let sandbox_runtime = directory.join(format!("sandbox-runtime-{SANDBOX_RUNTIME}"));
    install_sandbox_runtime(&node, &sandbox_runtime)?;
    let sandlock = install_crate(&directory, "sandlock", SANDLOCK)?;
    let nono = install_crate(&directory, "nono", NONO)?;
    let fence = match &args.fence {
        Some(path) => path
            .canonicalize()
            .with_context(|| format!("cannot find {}", path.display()))?,
        None => lab::release_fence(Target::HOST)?.fence,
    };

    // The client's own code is optimised, since a slow client would hide fence's cost. It calls
    // nothing but the standard library while the clock runs.
    let built = lab::Built::by(lab::cargo("build").args([
        "--bin=lab-bench",
        "--bin=lab-probe",
        "--config=profile.dev.package.fence-lab.opt-level=2",
        "--config=profile.dev.package.fence-lab.debug-assertions=false",
    ]))?;
    let mut bench = shell::as_root(
        &[("FENCE_LAB_TOOLS", forge.as_os_str())],
        built.program("lab-bench")?,
    );
    bench.arg("run").args(&args.rows).arg("--nginx").arg(nginx);
    bench.arg("--fence").arg(fence).arg("--node").arg(node);
    bench.arg("--scratch").arg(&directory);
    if let Some(earlier) = &args.earlier {
        bench.arg("--earlier").arg(std::path::absolute(earlier)?);
    }
    bench
        .arg("--sandlock")
        .arg(sandlock)
        .arg("--nono")
        .arg(nono);
    shell::run(bench.arg("--sandbox-runtime").arg(sandbox_runtime))
}

/// The directory that holds `nginx`. Installing the package would start a service on port 80.
fn nginx(files: &Path) -> Result<PathBuf> {
    if !files.exists() {
        Archive::open(Arch::HOST)?.unpack(&["nginx"], files)?;
    }
    Ok(files.join("usr/sbin"))
}

/// The directory that holds a `bin/node` which can run sandbox-runtime.
fn node(prefix: &Path) -> Result<PathBuf> {
    if prefix.join("bin/node").exists() {
        return Ok(prefix.into());
    }
    if conda::is_available() {
        conda::install(&format!("nodejs={NODE}"), Dependencies::Include, prefix)?;
        return Ok(prefix.into());
    }
    let advice = || format!("sandbox-runtime needs Node {NODE}: put it, or micromamba, on PATH");
    let ask = |what| shell::read(Command::new("node").args(["--print", what]));
    let major = ask("parseInt(process.versions.node)").with_context(advice)?;
    ensure!(major.trim().parse::<u32>()? >= NODE, advice());
    let installed = ask("path.resolve(process.execPath, '../..')")?;
    Ok(installed.trim().into())
}

/// Builds the crate `PROGRAM-cli`, and returns the directory that holds `bin/PROGRAM`.
fn install_crate(directory: &Path, program: &str, version: &str) -> Result<PathBuf> {
    let root = directory.join(format!("{program}-{version}"));
    if !root.join("bin").join(program).exists() {
        let package = format!("{program}-cli@{version}");
        shell::run(
            shell::cargo()
                .args(["install", &package, "--root"])
                .arg(&root),
        )?;
    }
    Ok(root)
}

fn install_sandbox_runtime(node: &Path, prefix: &Path) -> Result<()> {
    if prefix.join("node_modules/.bin/srt").exists() {
        return Ok(());
    }
    shell::run(
        Command::new("npm")
            .env("PATH", shell::path_with(&node.join("bin"))?)
            .args(["install", "--silent", "--ignore-scripts", "--prefix"])
            .arg(prefix)
            .arg(format!("@anthropic-ai/sandbox-runtime@{SANDBOX_RUNTIME}")),
    )
}
