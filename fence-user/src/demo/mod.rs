//! `fence demo`: runs a command under a real fence, in a private test network.
//!
//! This runs as root, to make the namespaces, but for [`client`], which is the fenced command.

pub mod client;
mod network;
mod servers;
mod sites;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use network::SCRATCH;
use servers::Request;
use sites::{ALLOWED, BLOCKED};

/// Runs the demonstration, as root, and fails unless the fence held.
pub fn show() -> Result<()> {
    let program = std::env::current_exe().context("cannot find fence's own program")?;
    let requests = network::build().context("cannot make the demo's private network")?;
    let receipt = Path::new(SCRATCH).join("receipt.json");
    let targets = [ALLOWED.name, BLOCKED.name, &BLOCKED.address.to_string()];
    let fetch =
        std::iter::once("demo".to_owned()).chain(targets.map(|target| format!("--fetch={target}")));
    let fetch: Vec<_> = fetch.collect();
    // Each child drops root and runs as sudo's caller, if there is one.
    let fence = || {
        let mut fence = fence_sys::program::command_at(&program);
        let kept = std::env::vars_os().filter(|(name, _)| {
            ["HOME", "SUDO_UID", "SUDO_GID", "TERM", "NO_COLOR"]
                .iter()
                .any(|kept| name == kept)
        });
        fence.env_clear().envs(kept).current_dir(SCRATCH);
        fence
    };
    let step = |title: &str, command: &mut Command| {
        println!("\n== {title}");
        ensure!(
            command.status()?.success(),
            "the demo failed; `fence doctor` says what this host lacks"
        );
        let seen = requests.take();
        for request in &seen {
            println!("  seen by {request}");
        }
        Ok(seen)
    };

    println!(
        "A private network has a resolver and two web servers, {} and {}.",
        ALLOWED.name, BLOCKED.name
    );
    let unfenced = step("Without a fence", fence().args(&fetch))?;
    let mut run = fence();
    run.args(["run", "--unlisted", "--allow", ALLOWED.name, "--receipt"])
        .arg(&receipt)
        .arg("--")
        .arg(&program)
        .args(&fetch);
    let fenced = step(
        &format!("fence run --allow {} -- …", ALLOWED.name),
        &mut run,
    )?;
    step("The receipt", fence().arg("report").arg(&receipt))?;

    let reached =
        |seen: &[Request], name: &str| seen.iter().any(|request| request.is_a_visit_to(name));
    ensure!(
        reached(&unfenced, BLOCKED.name),
        "the demo's own network does not work"
    );
    ensure!(
        reached(&fenced, ALLOWED.name),
        "SELF-TEST FAILED: the allowed host was not reached"
    );
    ensure!(
        !fenced
            .iter()
            .any(|request| request.to_string().contains(BLOCKED.name)),
        "SELF-TEST FAILED: something got through the fence"
    );
    let denials = crate::report::read_receipt(&receipt)?.denials;
    ensure!(
        denials.len() >= 2,
        "SELF-TEST FAILED: the receipt lacks a denial"
    );
    println!(
        "\nThe fence held: only {} was reached, and the receipt names the rest.",
        ALLOWED.name
    );
    Ok(())
}
