//! Two network namespaces joined by a veth, with no route anywhere else.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};

use super::servers::{self, RequestLog};
use super::sites::{ALLOWED, BLOCKED, RESOLVER};

const NEAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// A private tmpfs is mounted here, which disappears when the demo ends.
pub const SCRATCH: &str = "/dev/shm";

/// Moves this process into one namespace, and starts the servers in the other.
pub fn build() -> Result<RequestLog> {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)?;
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?;
    let cover = |directory: &str| {
        mount(
            "none",
            directory,
            "tmpfs",
            MountFlags::NOSUID | MountFlags::NODEV,
            None,
        )
    };
    cover(SCRATCH)?;
    // Hide nscd, or the C library would use it to resolve names on the host's network.
    if Path::new("/run/nscd").exists() {
        cover("/run/nscd")?;
    }
    for (name, text) in [
        ("resolv.conf", format!("nameserver {RESOLVER}\n")),
        ("nsswitch.conf", "hosts: dns\n".into()),
    ] {
        replace_in_etc(name, text)?;
    }

    let far_side = || {
        unshare(CloneFlags::CLONE_NEWNET)?;
        ip(&format!(
            "link add far type veth peer name near netns {}",
            std::process::id()
        ))?;
        for address in [ALLOWED.address, BLOCKED.address, RESOLVER] {
            ip(&format!("address add {address}/24 dev far"))?;
        }
        ip("link set far up")?;
        servers::start()
    };
    let requests = std::thread::spawn(far_side)
        .join()
        .map_err(|_| anyhow!("a thread panicked"))??;
    ip(&format!("address add {NEAR}/24 dev near"))?;
    ip("link set near up")?;
    ip("link set lo up")?;
    Ok(requests)
}

/// Mounts a file with `text` over `/etc/NAME`. It keeps the lines that say where accounts come from.
fn replace_in_etc(name: &str, mut text: String) -> Result<()> {
    let original = Path::new("/etc").join(name);
    for line in fs::read_to_string(&original).unwrap_or_default().lines() {
        if line.starts_with("passwd:") || line.starts_with("group:") {
            text += &format!("{line}\n");
        }
    }
    let replacement = Path::new(SCRATCH).join(name);
    fs::write(&replacement, text)?;
    fs::set_permissions(
        &replacement,
        std::os::unix::fs::PermissionsExt::from_mode(0o644),
    )?;
    // Without `nsswitch.conf` the C library asks DNS anyway, but the demo needs its own resolver.
    if original.exists() || name == "resolv.conf" {
        mount_bind(&replacement, &original)
            .with_context(|| format!("cannot replace {}", original.display()))?;
    }
    Ok(())
}

/// Runs `ip` in this thread's network namespace.
fn ip(arguments: &str) -> Result<()> {
    let mut ip = fence_sys::program::command("ip").context("install iproute2")?;
    ip.args(arguments.split(' '));
    ensure!(
        ip.status().context("cannot run `ip`")?.success(),
        "`ip {arguments}` failed"
    );
    Ok(())
}
