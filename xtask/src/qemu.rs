//! Emulated machines with no network card. Each reports its verdict on its console.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::debian::{self, need};
use crate::target::Arch;

/// A machine that is still running after this long is stopped, and has failed.
const TIME_LIMIT: &str = "60m";

/// QEMU keeps translated code by address, so with `norandmaps` a program is translated once and not at every start.
const BOOT_ARGUMENTS: &str = "loglevel=3 panic=-1 mitigations=off norandmaps init_on_alloc=0";

pub struct Machine {
    qemu: Child,
    name: String,
    console: PathBuf,
}

/// What to boot.
pub struct Boot<'a> {
    pub name: String,
    pub arch: Arch,
    pub kernel: &'a Path,
    pub initramfs: &'a Path,
    /// Added to the kernel's command line.
    pub arguments: String,
    /// Raw images. Writes to them are discarded.
    pub disks: &'a [&'a Path],
    pub processors: u8,
    /// Otherwise a reboot, or a panic of the kernel, ends it.
    pub may_reboot: bool,
    pub console: PathBuf,
}

impl Boot<'_> {
    pub fn start(self) -> Result<Machine> {
        let Self { name, console, .. } = self;
        let (package, board, serial): (_, &[_], _) = match self.arch {
            Arch::Amd64 => (
                need("qemu-system-x86", "/usr/bin/qemu-system-x86_64"),
                &[],
                "ttyS0",
            ),
            // This processor also runs 32-bit programs, and has no pointer authentication, which is slow to emulate.
            Arch::Arm64 => (
                need("qemu-system-arm", "/usr/bin/qemu-system-aarch64"),
                &["-machine", "virt", "-cpu", "neoverse-n1"],
                "ttyAMA0",
            ),
        };
        debian::install(&[package])?;
        let arguments = format!("console={serial} {BOOT_ARGUMENTS} {}", self.arguments);
        eprintln!(
            "xtask: booting {name}; its console is {}",
            console.display()
        );
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", TIME_LIMIT])
            .arg(format!("qemu-system-{}", self.arch.machine()))
            .args(board)
            .args(["-accel", "tcg", "-m", "3G", "-nic", "none"])
            .args(["-smp", &self.processors.to_string()])
            .args(["-nodefaults", "-display", "none"])
            .args((!self.may_reboot).then_some("-no-reboot"))
            .args(["-serial", "stdio"])
            .args(["-append", &arguments])
            .arg("-kernel")
            .arg(self.kernel)
            .arg("-initrd")
            .arg(self.initramfs);
        for disk in self.disks {
            let file = disk.display().to_string().replace(',', ",,");
            let drive = format!("file={file},format=raw,if=virtio,snapshot=on");
            qemu.args(["-drive", &drive]);
        }
        let qemu = qemu
            .stdin(Stdio::null())
            .stdout(File::create(&console)?)
            .spawn()
            .context("cannot start QEMU")?;
        Ok(Machine {
            qemu,
            name,
            console,
        })
    }
}

impl Machine {
    /// Waits for the machine to power off, and prints its console.
    pub fn finish(mut self) -> Result<()> {
        let status = self.qemu.wait()?;
        let console = String::from_utf8_lossy(&fs::read(&self.console)?).replace('\r', "");
        println!("== {}\n{console}", self.name);
        ensure!(
            passed(&console),
            "{} did not report that its tests passed (QEMU: {status})",
            self.name
        );
        Ok(())
    }
}

/// A machine has passed only if it says so, and has run at least one test.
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
