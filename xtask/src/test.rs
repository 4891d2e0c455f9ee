//! `cargo xtask test`: every test that runs on this machine's kernel.

use std::path::PathBuf;

use anyhow::Result;

use crate::debian::{self, Archive, Need, need};
use crate::target::{Arch, Target};
use crate::{lab, shell, tools};

/// The real clients and servers that the lab tests drive.
const CLIENTS: &[Need] = &[
    need("bind9-dnsutils", "/usr/bin/dig"),
    need("bubblewrap", "/usr/bin/bwrap"),
    need("chromium", "/usr/bin/chromium"),
    need("curl", "/usr/bin/curl"),
    need("default-jdk-headless", "/usr/bin/javac"),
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
];

/// Packages that would start a service if installed. The lab runs their programs from `target`.
const DAEMONS: [&str; 3] = ["nftables", "nscd", "openssh-server"];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose name contains one of these
    filter: Vec<String>,
    /// Leave out the unit tests
    #[arg(long)]
    lab: bool,
}

pub fn run(args: &Args) -> Result<()> {
    debian::install(lab::NEEDS)?;
    debian::install(CLIENTS)?;
    let daemons = unpack_daemons()?;
    let (tools, rust) = (tools::install()?, tools::rust()?);
    let programs = lab::build("lab", Target::HOST)?;
    if !args.lab {
        shell::run(lab::cargo("test").arg("--").args(&args.filter))?;
    }
    let variables = [
        ("FENCE_LAB_DAEMONS", daemons.as_os_str()),
        ("FENCE_LAB_TOOLS", tools.as_os_str()),
        ("FENCE_LAB_RUST", rust.as_os_str()),
    ];
    shell::run(shell::as_root(&variables, programs.suite).args(&args.filter))
}

/// Returns a directory with the files of each package in a subdirectory.
fn unpack_daemons() -> Result<PathBuf> {
    let directory = shell::workspace().join("target/daemons");
    let is_missing = |package: &&&str| !directory.join(package).exists();
    if DAEMONS.iter().any(|package| is_missing(&package)) {
        let archive = Archive::open(Arch::HOST)?;
        for package in DAEMONS.iter().filter(is_missing) {
            archive.unpack(&[package], &directory.join(package))?;
        }
    }
    Ok(directory)
}
