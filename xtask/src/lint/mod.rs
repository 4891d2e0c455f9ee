//! `cargo xtask lint`: the linters and type checkers of the source that is not Rust.

use std::process::Command;

use anyhow::Result;

use crate::debian::{self, Need, need};
use crate::shell;

const NEEDS: &[Need] = &[
    need("default-jdk-headless", "/usr/bin/javac"),
    need("npm", "/usr/bin/npm"),
    need("python3-venv", "/usr/share/doc/python3-venv"),
    need("shellcheck", "/usr/bin/shellcheck"),
];

pub fn run() -> Result<()> {
    debian::install(NEEDS)?;
    shell::run(
        Command::new("sh")
            .arg("xtask/src/lint/run.sh")
            .current_dir(shell::workspace()),
    )
}
