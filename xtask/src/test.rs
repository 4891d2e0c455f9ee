//! `cargo xtask test` and `test-tools`: the tests that run on this machine's kernel.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::debian::{self, Archive, Need, need};
use crate::target::{Arch, Target};
use crate::{lab, shell, toolchain, tools};

/// The real clients and servers that the lab tests drive.
const CLIENTS: &[Need] = &[
    need("bind9-dnsutils", "/usr/bin/dig"),
    need("btrfs-progs", "/sbin/mkfs.btrfs"),
    need("bubblewrap", "/usr/bin/bwrap"),
    need("chromium", "/usr/bin/chromium"),
    need("curl", "/usr/bin/curl"),
    need("default-jdk-headless", "/usr/bin/javac"),
    need("e2fsprogs", "/sbin/mkfs.ext4"),
    need("gcc-multilib", "/usr/include/asm"),
    need("git", "/usr/bin/git"),
    need("golang-go", "/usr/bin/go"),
    need("iputils-ping", "/bin/ping"),
    need("jq", "/usr/bin/jq"),
    need("libnftables1", "/usr/lib/x86_64-linux-gnu/libnftables.so.1"),
    need("libwrap0", "/usr/lib/x86_64-linux-gnu/libwrap.so.0"),
    need("make", "/usr/bin/make"),
    need("maven", "/usr/bin/mvn"),
    need("musl-tools", "/usr/bin/musl-gcc"),
    need("nodejs", "/usr/bin/node"),
    need("npm", "/usr/bin/npm"),
    need("openssh-client", "/usr/bin/ssh"),
    need("python3-grpcio", "/usr/lib/python3/dist-packages/grpc"),
    need("python3-httpx", "/usr/lib/python3/dist-packages/httpx"),
    need("python3-pip", "/usr/bin/pip3"),
    need("socat", "/usr/bin/socat"),
    need("tinyproxy-bin", "/usr/bin/tinyproxy"),
    need("tmux", "/usr/bin/tmux"),
    need("xfsprogs", "/sbin/mkfs.xfs"),
];

/// Packages that would start a service if installed. The lab runs their programs from `target`.
const DAEMONS: [&str; 3] = ["nftables", "nscd", "openssh-server"];

/// The lab's tests are in sets, by the names of their modules.
#[derive(Clone, Copy, PartialEq)]
enum Set {
    /// Those that need only Debian's packages.
    Main,
    /// Those under `agents`, `gitea` or `tools`, which run programs from npm, PyPI and conda-forge.
    Tools,
    /// Those under `timers`, which wait out one of fence's own timeouts.
    Timers,
}

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose name contains one of these
    filter: Vec<String>,
    /// Leave out the unit tests
    #[arg(long)]
    lab: bool,
    /// Run the tests that wait out a real timer, and no others
    #[arg(long)]
    timers: bool,
}

#[derive(clap::Args)]
pub struct ToolsArgs {
    /// Run only the tests whose name contains one of these
    filter: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let suite = prepare()?;
    if args.timers {
        return run_set(&suite, Set::Timers, &args.filter);
    }
    if !args.lab {
        shell::run(lab::cargo("test").arg("--").args(&args.filter))?;
    }
    run_set(&suite, Set::Main, &args.filter)
}

pub fn run_with_tools(args: &ToolsArgs) -> Result<()> {
    run_set(&prepare()?, Set::Tools, &args.filter)
}

/// Installs Debian's clients, and returns the path of the built suite.
fn prepare() -> Result<PathBuf> {
    debian::install(lab::NEEDS)?;
    debian::install(CLIENTS)?;
    Ok(lab::build("lab", Target::HOST)?.suite)
}

fn run_set(suite: &Path, set: Set, filter: &[String]) -> Result<()> {
    let listed = shell::read(Command::new(suite).arg("--list").args(filter))?;
    let matching = Vec::from_iter(listed.lines().filter_map(|it| it.strip_suffix(": test")));
    let (names, others): (Vec<&str>, Vec<&str>) =
        matching.iter().partition(|name| Set::of(name) == set);
    if names.is_empty() {
        ensure!(
            others.is_empty(),
            "those tests are run by another command: see tests/README.md"
        );
        return Ok(());
    }
    let mut directories = vec![
        ("FENCE_LAB_DAEMONS", unpack_daemons()?),
        ("FENCE_LAB_RUST", toolchain::sysroot()?),
    ];
    if set == Set::Tools {
        directories.push(("FENCE_LAB_TOOLS", tools::install()?));
    }
    let variables = Vec::from_iter(directories.iter().map(|(name, it)| (*name, it.as_os_str())));
    let mut tests = shell::as_root(&variables, suite);
    let status = tests.arg("--exact").args(names).status()?;
    ensure!(status.success(), "the lab's tests failed: {status}");
    Ok(())
}

impl Set {
    fn of(test: &str) -> Self {
        let is_under = |module: &str| test.split("::").any(|part| part == module);
        if is_under("agents") || is_under("gitea") || is_under("tools") {
            Self::Tools
        } else if is_under("timers") {
            Self::Timers
        } else {
            Self::Main
        }
    }
}

/// Returns a directory with the files of each package in a subdirectory.
fn unpack_daemons() -> Result<PathBuf> {
    let directory = shell::workspace().join("target/daemons");
    let mut missing = DAEMONS.to_vec();
    missing.retain(|package| !directory.join(package).exists());
    if !missing.is_empty() {
        let archive = Archive::open(Arch::HOST)?;
        for package in missing {
            archive.unpack(&[package], &directory.join(package))?;
        }
    }
    Ok(directory)
}
