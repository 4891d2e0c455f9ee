//! `cargo xtask vm`: the guard tests on other kernels, each in an emulated machine with no network.

mod image;
mod kernel;
mod userland;

use anyhow::{Result, ensure};

use crate::debian::{self, need};
use crate::qemu::{Boot, Machine};
use crate::target::{Arch, Libc, Target};
use crate::{lab, shell};
use kernel::Kernel;
use userland::Userland;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose name contains one of these
    #[arg(default_value = "guards::")]
    filter: Vec<String>,
    /// A series of Debian's kernels
    #[arg(long = "kernel", value_name = "SERIES", default_values = ["6.1", "6.12"])]
    kernels: Vec<String>,
    /// Whose security modules to boot with
    #[arg(long, value_name = "NAME", default_values = ["debian", "ubuntu"])]
    modules: Vec<SecurityModules>,
    /// The PID namespace in which the tests run
    #[arg(long, value_name = "NAME", default_values = ["host", "container"])]
    pids: Vec<PidNamespace>,
    /// The emulated machine's architecture
    #[arg(long, value_enum, default_value_t = Arch::HOST)]
    arch: Arch,
    /// The C library that fence is built with
    #[arg(long, value_enum, default_value_t = Libc::Glibc, conflicts_with = "debug")]
    libc: Libc,
    /// Test the debug build, which is ready sooner and runs more slowly
    #[arg(long)]
    debug: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum SecurityModules {
    /// With `bpf`
    Debian,
    /// Without `bpf`
    Ubuntu,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum PidNamespace {
    Host,
    Container,
}

impl SecurityModules {
    fn boot_argument(self) -> &'static str {
        match self {
            Self::Debian => "lsm=landlock,lockdown,yama,integrity,apparmor,bpf",
            Self::Ubuntu => "lsm=landlock,lockdown,yama,integrity,apparmor",
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (arch, libc) = (args.arch, args.libc);
    let userland = Userland::of(arch)?;
    debian::install(&[need("cpio", "/bin/cpio")])?;
    let mut programs = lab::build(
        "lab",
        Target {
            arch,
            ..Target::HOST
        },
    )?;
    if !args.debug {
        programs.fence = lab::release_fence(Target { arch, libc })?;
    }

    let mut images = Vec::new();
    for series in &args.kernels {
        let directory = shell::workspace().join(format!("target/vm/{series}-{}", arch.debian()));
        let kernel = Kernel::fetch(series, arch, &directory)?;
        let image = image::build(&directory, &kernel, &userland, &programs, &args.filter)?;
        images.push((kernel, image));
    }
    let mut failures = Vec::new();
    for &modules in &args.modules {
        for &pids in &args.pids {
            let boot = |(kernel, image): &(Kernel, std::path::PathBuf)| {
                let boot = Boot {
                    name: format!(
                        "Linux {}, {modules:?} modules, {pids:?} pids",
                        kernel.release
                    ),
                    arch,
                    kernel: &kernel.image(),
                    initramfs: image,
                    // The kernel passes what it does not know to init, as a variable.
                    arguments: format!("{} LAB_PIDS={pids:?}", modules.boot_argument()),
                    disks: &[],
                    processors: 1,
                    console: image.with_file_name(format!("console-{modules:?}-{pids:?}.log")),
                };
                boot.start()
            };
            // The kernels run side by side.
            let machines: Vec<_> = images.iter().map(boot).collect();
            let results = machines
                .into_iter()
                .map(|machine| machine.and_then(Machine::finish));
            failures.extend(results.filter_map(|result| Some(format!("{:#}", result.err()?))));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
