//! `cargo xtask test`: every test that runs on this machine's kernel.

use anyhow::Result;

use crate::debian::{self, Need, need};
use crate::{lab, shell};

/// The real clients and servers that the lab tests drive.
const CLIENTS: &[Need] = &[
    need("bind9-dnsutils", "/usr/bin/dig"),
    need("bubblewrap", "/usr/bin/bwrap"),
    need("chromium", "/usr/bin/chromium"),
    need("curl", "/usr/bin/curl"),
    need("default-jdk-headless", "/usr/bin/javac"),
    need("git", "/usr/bin/git"),
    need("make", "/usr/bin/make"),
    need("musl-tools", "/usr/bin/musl-gcc"),
    need("nodejs", "/usr/bin/node"),
    need("npm", "/usr/bin/npm"),
    need("nscd", "/usr/sbin/nscd"),
    need("openssh-client", "/usr/bin/ssh"),
    need("openssh-server", "/usr/sbin/sshd"),
    need("python3-pip", "/usr/bin/pip3"),
    need("socat", "/usr/bin/socat"),
    need("tinyproxy-bin", "/usr/bin/tinyproxy"),
    need("tmux", "/usr/bin/tmux"),
];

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
    let programs = lab::build()?;
    if !args.lab {
        shell::run(lab::cargo("test").arg("--").args(&args.filter))?;
    }
    shell::run(shell::as_root(&[], programs.suite).args(&args.filter))
}
