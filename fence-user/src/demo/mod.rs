//! `fence demo`: runs a command under a real fence, in a private test network.

mod network;
mod servers;
mod sites;

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use network::SCRATCH;
use sites::{ALLOWED, BLOCKED};

const TIMEOUT: Duration = Duration::from_secs(5);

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
        seen.iter().for_each(|line| println!("  seen by {line}"));
        Ok(seen.join("\n"))
    };

    println!(
        "A private network has a resolver and two web servers, {} and {}.",
        ALLOWED.name, BLOCKED.name
    );
    let open = step("Without a fence", fence().args(&fetch))?;
    let mut run = fence();
    run.args(["run", "--allow", ALLOWED.name, "--receipt"])
        .arg(&receipt)
        .arg("--")
        .arg(&program)
        .args(&fetch);
    let fenced = step(
        &format!("fence run --allow {} -- …", ALLOWED.name),
        &mut run,
    )?;
    step("The receipt", fence().arg("report").arg(&receipt))?;

    let reached = |seen: &str, name: &str| seen.contains(&format!("{name}: GET"));
    ensure!(
        reached(&open, BLOCKED.name),
        "the demo's own network does not work"
    );
    ensure!(
        reached(&fenced, ALLOWED.name),
        "SELF-TEST FAILED: the allowed host was not reached"
    );
    ensure!(
        !fenced.contains(BLOCKED.name),
        "SELF-TEST FAILED: something got through the fence"
    );
    let denials = crate::record::read_receipt(&receipt)?.denials;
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

/// The command that is fenced: asks each of `hosts` for its front page.
pub fn fetch(hosts: &[String]) {
    let get = |host: &str| -> std::io::Result<String> {
        let address = (host, 80)
            .to_socket_addrs()?
            .next()
            .ok_or(std::io::ErrorKind::NotFound)?;
        let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.write_all(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        Ok(response.lines().next().unwrap_or("no response").to_owned())
    };
    for host in hosts {
        println!(
            "  http://{host}/: {}",
            get(host).unwrap_or_else(|error| error.to_string())
        );
    }
}
