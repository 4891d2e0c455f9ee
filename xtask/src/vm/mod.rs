//! `cargo xtask vm`: the guard tests on other kernels, each in an emulated machine with no network.

mod image;
mod kernel;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::debian::{self, Need, need};
use crate::{lab, shell};
use kernel::Kernel;

const NEEDS: &[Need] = &[
    need("cpio", "/bin/cpio"),
    need("qemu-system-x86", "/usr/bin/qemu-system-x86_64"),
];

/// A machine that is still running after this long is stopped, and has failed.
const TIME_LIMIT: &str = "25m";

/// QEMU keeps translated code by address, so with `norandmaps` a program is translated once and not at every start.
const BOOT_ARGUMENTS: &str =
    "console=ttyS0 loglevel=3 panic=-1 mitigations=off norandmaps init_on_alloc=0";

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose name contains one of these
    #[arg(default_value = "guards::")]
    filter: Vec<String>,
    /// A series of Debian's kernels
    #[arg(long = "kernel", value_name = "SERIES", default_values = ["6.1", "6.12"])]
    kernels: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    debian::install(lab::NEEDS)?;
    debian::install(NEEDS)?;
    let programs = lab::build()?;

    let mut images = Vec::new();
    for series in &args.kernels {
        let directory = shell::workspace().join("target/vm").join(series);
        let kernel = Kernel::fetch(series, &directory)?;
        let image = image::build(&directory, &kernel, &programs, &args.filter)?;
        images.push((kernel, image));
    }
    let machines: Vec<_> = images
        .iter()
        .map(|(kernel, image)| Machine::boot(kernel, image))
        .collect();

    let mut failures = 0;
    for machine in machines {
        if let Err(error) = machine.and_then(Machine::finish) {
            eprintln!("xtask: {error:#}");
            failures += 1;
        }
    }
    ensure!(
        failures == 0,
        "the tests failed on {failures} of {} kernels",
        images.len()
    );
    Ok(())
}

struct Machine {
    qemu: Child,
    release: String,
    console: PathBuf,
}

impl Machine {
    fn boot(kernel: &Kernel, image: &Path) -> Result<Self> {
        let console = image.with_file_name("console.log");
        eprintln!(
            "xtask: booting {}; its console is {}",
            kernel.release,
            console.display()
        );
        let qemu = Command::new("timeout")
            .args(["--foreground", TIME_LIMIT, "qemu-system-x86_64"])
            .args(["-accel", "tcg", "-m", "2G", "-nic", "none"])
            .args([
                "-nodefaults",
                "-no-reboot",
                "-display",
                "none",
                "-serial",
                "stdio",
            ])
            .args(["-append", BOOT_ARGUMENTS])
            .arg("-kernel")
            .arg(kernel.image())
            .arg("-initrd")
            .arg(image)
            .stdin(Stdio::null())
            .stdout(File::create(&console)?)
            .spawn()
            .context("cannot start QEMU")?;
        let release = kernel.release.clone();
        Ok(Self {
            qemu,
            release,
            console,
        })
    }

    fn finish(mut self) -> Result<()> {
        let status = self.qemu.wait()?;
        let console = String::from_utf8_lossy(&fs::read(&self.console)?).replace('\r', "");
        println!("== Linux {}\n{console}", self.release);
        ensure!(
            passed(&console),
            "Linux {} did not report that its tests passed (QEMU: {status})",
            self.release
        );
        Ok(())
    }
}

/// Only an explicit verdict over at least one test is a pass.
fn passed(console: &str) -> bool {
    console.lines().any(|line| line == "suite exited with 0") && !console.contains("ok. 0 passed")
}

#[cfg(test)]
mod tests {
    use super::passed;

    #[test]
    fn a_machine_passes_only_by_saying_so_of_some_tests() {
        assert!(passed("test result: ok. 10 passed\nsuite exited with 0\n"));
        assert!(!passed("test result: ok. 0 passed\nsuite exited with 0\n"));
        assert!(!passed(
            "test result: FAILED. 9 passed\nsuite exited with 101\n"
        ));
        assert!(!passed("running 10 tests\nKernel panic\n"));
    }
}
