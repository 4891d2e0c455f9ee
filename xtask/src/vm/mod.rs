//! `cargo xtask vm`: the guard tests on other kernels, each in an emulated machine with no network.

mod image;
mod kernel;
mod userland;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use kernel::Kernel;
use userland::Userland;

use crate::debian::{self, need};
use crate::qemu::{Boot, Machine};
use crate::target::{Arch, Libc, Target};
use crate::{lab, shell};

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
    /// Boot only 6.1 without the `bpf` module and 6.12 with it, and run a few tests on the debug build
    #[arg(long, conflicts_with_all = ["filter", "kernels", "modules", "pids", "arch", "libc"])]
    quick: bool,
}

/// One boot.
#[derive(Clone, Copy)]
struct Setting<'a> {
    series: &'a str,
    modules: SecurityModules,
    pids: PidNamespace,
}

/// The tests of `--quick`: one or more for each hook that differs between kernels or their modules.
const QUICK_TESTS: [&str; 18] = [
    "guards::reuse::the_next_job_gets_the_programs",
    "guards::addresses::a_rule_opens_only_its_ports_and_protocol",
    "guards::addresses::an_unlisted_address_fails_with_eperm",
    "guards::attached::a_covered_process_cannot_use_or_change",
    "guards::attached::a_lookup_daemon_is_closed",
    "guards::attached::origins_and_looked_up_addresses",
    "guards::escape::the_job_cannot_leave_its_cgroup",
    "guards::files::a_workspace_is_writable",
    "guards::local::the_hosts_services_are_refused",
    "guards::overlays::what_a_mount_hides",
    "guards::sandboxes::a_sandbox_without_the_jails_mounts",
    "guards::server_name::an_upgrade_ends_the_check",
    "guards::sockets::ping_and_raw_sockets",
    "guards::unix::a_host_abstract_socket_is_refused",
    "guards::unix::a_socket_made_after_the_start",
    "guards::unix::the_hosts_path_sockets_are_refused",
    "guards::variants::",
    "guards::warden::each_cover_follows_its_name",
];

/// Between them, these have each kernel, each set of modules and each kind of PID namespace.
const QUICK: [Setting; 2] = [
    Setting {
        series: "6.1",
        modules: SecurityModules::Ubuntu,
        pids: PidNamespace::Host,
    },
    Setting {
        series: "6.12",
        modules: SecurityModules::Debian,
        pids: PidNamespace::Container,
    },
];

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

impl Args {
    /// The boots, in groups that run side by side.
    fn settings(&self) -> Vec<Vec<Setting<'_>>> {
        if self.quick {
            return vec![QUICK.into()];
        }
        let mut groups = Vec::new();
        for &modules in &self.modules {
            for &pids in &self.pids {
                let on_each_kernel = self.kernels.iter().map(|series| Setting {
                    series,
                    modules,
                    pids,
                });
                groups.push(on_each_kernel.collect());
            }
        }
        groups
    }
}

pub fn run(args: &Args) -> Result<()> {
    let Args { arch, libc, .. } = *args;
    let userland = Userland::of(arch)?;
    debian::install(&[need("cpio", "/bin/cpio")])?;
    let mut programs = lab::build(
        "lab",
        Target {
            arch,
            ..Target::HOST
        },
    )?;
    if !args.debug && !args.quick {
        programs.fence = lab::release_fence(Target { arch, libc })?;
    }
    let filter = if args.quick {
        QUICK_TESTS.map(String::from).into()
    } else {
        args.filter.clone()
    };

    let mut images = BTreeMap::new();
    for series in &args.kernels {
        let directory = shell::workspace().join(format!("target/vm/{series}-{}", arch.debian()));
        let kernel = Kernel::fetch(series, arch, &directory)?;
        let image = image::build(&directory, &kernel, &userland, &programs, &filter)?;
        images.insert(series.as_str(), (kernel, image));
    }
    let mut failures = Vec::new();
    for group in args.settings() {
        let mut machines = Vec::new();
        for setting in group {
            let (kernel, image) = &images[setting.series];
            machines.push(boot(setting, arch, kernel, image));
        }
        for machine in machines {
            if let Err(error) = machine.and_then(Machine::finish) {
                failures.push(format!("{error:#}"));
            }
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn boot(setting: Setting, arch: Arch, kernel: &Kernel, image: &Path) -> Result<Machine> {
    let Setting { modules, pids, .. } = setting;
    let release = &kernel.release;
    let boot = Boot {
        name: format!("Linux {release}, {modules:?} modules, {pids:?} pids"),
        arch,
        kernel: &kernel.image(),
        initramfs: image,
        // The kernel passes what it does not know to init, as a variable.
        arguments: format!("{} LAB_PIDS={pids:?}", modules.boot_argument()),
        disks: &[],
        may_reboot: false,
        processors: 1,
        console: image.with_file_name(format!("console-{modules:?}-{pids:?}.log")),
    };
    boot.start()
}
