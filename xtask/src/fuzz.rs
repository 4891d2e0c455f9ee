//! `cargo xtask fuzz`: runs the targets in `fuzz/` under libFuzzer, on stable Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::debian::{self, need};
use crate::shell;

const CARGO_FUZZ: &str = "0.13.2";

#[derive(clap::Args)]
pub struct Args {
    /// first_bytes, host_rule, btf, helper_protocol, git_push, graphql or websocket [default: each in turn]
    target: Option<String>,
    /// How long to run each target
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Compile and lint the targets instead of running them
    #[arg(long, conflicts_with_all = ["target", "seconds"])]
    check: bool,
}

pub fn run(args: &Args) -> Result<()> {
    debian::install(&[need("g++", "/usr/bin/g++")])?;
    let directory = shell::workspace().join("fuzz");
    // With fence's lock file, the targets get the versions of crates that fence is built with.
    let lock = shell::workspace().join("Cargo.lock");
    fs::copy(lock, directory.join("Cargo.lock"))?;
    if args.check {
        return check(&directory);
    }

    let program = cargo_fuzz()?;
    let listed = shell::read(Command::new(&program).arg("list").current_dir(&directory))?;
    let is_wanted = |target: &&str| args.target.as_ref().is_none_or(|wanted| wanted == target);
    let targets = Vec::from_iter(listed.lines().filter(is_wanted));
    ensure!(!targets.is_empty(), "the targets are:\n{listed}");
    for target in targets {
        let corpus = directory.join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        // The parsers are safe Rust, and a sanitizer would need a nightly compiler.
        shell::run(
            Command::new(&program)
                .args(["run", "--sanitizer=none", "--codegen-units=16", target])
                .args([corpus, directory.join("seeds").join(target)])
                .args(["--", "-timeout=10", "-verbosity=0", "-print_funcs=0"])
                .arg("-print_final_stats=1")
                .arg(format!("-max_total_time={}", args.seconds))
                .current_dir(&directory),
        )?;
    }
    Ok(())
}

fn check(directory: &Path) -> Result<()> {
    shell::run(
        shell::cargo()
            .args(["fmt", "--check"])
            .current_dir(directory),
    )?;
    shell::run(
        shell::cargo()
            .args(["clippy", "--target-dir=../target", "--", "--deny=warnings"])
            .current_dir(directory),
    )
}

fn cargo_fuzz() -> Result<PathBuf> {
    let root = shell::workspace().join(format!("target/cargo-fuzz-{CARGO_FUZZ}"));
    let program = root.join("bin/cargo-fuzz");
    if !program.exists() {
        shell::run(
            shell::cargo()
                .args(["install", "cargo-fuzz", "--version", CARGO_FUZZ])
                .args(["--locked", "--debug", "--root"])
                .arg(root),
        )?;
    }
    Ok(program)
}
