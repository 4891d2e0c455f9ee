//! `cargo xtask system`: the Debian package on a whole Debian 13 system, with systemd and containers.

mod disk;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use disk::Disk;

use crate::conda::{self, Dependencies};
use crate::qemu::Boot;
use crate::target::{Arch, Target};
use crate::{dist, lab, shell};

const ACT: &str = "act=0.2.87";

/// The tests of `--smoke`: the package, a unit, resolved and a whole host.
const SMOKE: [&str; 6] = [
    "a_restart_of_the_unit",
    "doctor_passes",
    "the_example_service_serves",
    "with_nss_resolve",
    "the_readmes_audit_of_a_host",
    "the_package_has_every_example",
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose name contains one of these
    filter: Vec<String>,
    /// Package the debug build, which is ready sooner
    #[arg(long)]
    debug: bool,
    /// Run a few quick tests, on the debug build
    #[arg(long, conflicts_with_all = ["filter", "bench"])]
    smoke: bool,
    /// Run no test, and measure a container's start under `fence attach --host`
    #[arg(long, conflicts_with = "filter")]
    bench: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let directory = shell::workspace().join("target/system");
    let disk = Disk::build(&directory)?;
    let tests = pack_tests(&directory, args)?;
    let boot = Boot {
        name: "Debian 13".into(),
        arch: Arch::Amd64,
        kernel: &disk.kernel,
        initramfs: &disk.initramfs,
        // The tests change the whole machine, so they refuse to run on one booted without `fence.system_lab`.
        arguments: "fence.system_lab rw systemd.show_status=false".into(),
        disks: &[&disk.image, &tests],
        processors: 2,
        may_reboot: true,
        console: directory.join("console.log"),
    };
    boot.start()?.finish()
}

/// Returns the path of act, which runs GitHub workflows. Debian does not package it.
fn fetch_act(prefix: &Path) -> Result<PathBuf> {
    let act = prefix.join("bin/act");
    if !act.exists() {
        conda::install(ACT, Dependencies::Include, prefix)
            .with_context(|| format!("there is no act at {}", act.display()))?;
    }
    Ok(act)
}

/// The package, the tests and the script that starts them, as a tar file.
fn pack_tests(directory: &Path, args: &Args) -> Result<PathBuf> {
    let programs = lab::build("system", Target::HOST)?;
    let fence = if args.debug || args.smoke {
        programs.fence
    } else {
        lab::release_fence(Target::HOST)?
    };
    let out = tempfile::tempdir_in(directory)?;
    let package = dist::debian_package(&fence, out.path())?;

    let files = tempfile::tempdir_in(directory)?;
    for (file, name) in [
        (&package, "fence.deb"),
        (&programs.suite, "suite"),
        (&programs.probe, "lab-probe"),
    ] {
        fs::copy(file, files.path().join(name))?;
    }
    let filter = if args.smoke {
        SMOKE.join("\n")
    } else {
        fs::copy(fetch_act(&directory.join("act"))?, files.path().join("act"))?;
        args.filter.join("\n")
    };
    if args.bench {
        let built = lab::Built::by(lab::cargo("build").arg("--bin=lab-bench"))?;
        fs::copy(built.program("lab-bench")?, files.path().join("bench"))?;
    }
    fs::write(files.path().join("run.sh"), include_str!("run.sh"))?;
    fs::write(files.path().join("filter"), filter)?;
    let archive = directory.join("tests.tar");
    shell::run(
        Command::new("tar")
            .args(["--create", "--mode=go=u-w", "--file"])
            .args([&archive, Path::new(".")])
            .current_dir(&files),
    )?;
    Ok(archive)
}
