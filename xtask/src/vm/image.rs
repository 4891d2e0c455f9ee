//! The emulated machine's only filesystem: the lab's programs, the few tools that they call, and an init.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::kernel::Kernel;
use super::userland::Userland;
use crate::lab::Programs;
use crate::{elf, shell};

/// Debian's programs and plug-ins. Their libraries come with them, and busybox is all the rest.
const BORROWED: &[&str] = &[
    "/bin/busybox",
    "/bin/ip",
    "/bin/sh",
    "/usr/bin/sudo",
    "/usr/libexec/sudo/sudoers.so",
];
const PAM_MODULES: [&str; 2] = ["pam_permit.so", "pam_unix.so"];

/// What an installed system would load on demand, each after those that it needs.
const MODULES: &[&str] = &[
    "veth",
    "inet_diag",
    "tcp_diag",
    "udp_diag",
    "unix_diag",
    "crc32c_generic",
    "libcrc32c",
    "udp_tunnel",
    "ip6_udp_tunnel",
    "sctp",
    "vsock",
    "overlay",
];

/// Builds the initramfs in `directory`, and returns its path.
pub fn build(
    directory: &Path,
    kernel: &Kernel,
    userland: &Userland,
    programs: &Programs,
    filter: &[String],
) -> Result<PathBuf> {
    let root = Root::create(directory.join("root"))?;
    let pam = PAM_MODULES.map(|name| format!("{}/security/{name}", userland.libraries));
    for path in BORROWED
        .iter()
        .copied()
        .chain(pam.iter().map(String::as_str))
    {
        let file = userland.file(path);
        let file = file.with_context(|| format!("no package provided {path}"))?;
        root.add_program(&file, path, userland)?;
    }
    for (file, path) in [
        (&programs.fence.fence, "/lab/fence"),
        (&programs.fence.helper, "/lab/fence-helper"),
        (&programs.probe, "/lab/lab-probe"),
        (&programs.suite, "/lab/suite"),
    ] {
        root.add_program(file, path, userland)?;
    }
    for (order, name) in MODULES.iter().enumerate() {
        if let Some(module) = kernel.module(name)? {
            root.add(&module, &format!("/modules/{order:02}-{name}"))?;
        }
    }
    fs::write(root.path("/lab/filter"), filter.join("\n"))?;
    fs::write(root.path("/init"), include_str!("init.sh"))?;
    fs::set_permissions(root.path("/init"), Permissions::from_mode(0o755))?;

    let image = directory.join("initramfs.cpio");
    shell::run(
        Command::new("sh")
            .args([
                "-c",
                "chmod -R go=u-w . && find . | cpio --quiet --create --format=newc --owner=0:0",
            ])
            .current_dir(&root.0)
            .stdout(File::create(&image)?),
    )?;
    fs::remove_dir_all(root.0)?;
    Ok(image)
}

struct Root(PathBuf);

impl Root {
    fn create(path: PathBuf) -> Result<Self> {
        if path.exists() {
            fs::remove_dir_all(&path)?;
        }
        for name in ["bin", "lib", "lib64", "sbin"] {
            fs::create_dir_all(path.join("usr").join(name))?;
            symlink(format!("usr/{name}"), path.join(name))?;
        }
        Ok(Self(path))
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.0.join(inside.trim_start_matches('/'))
    }

    fn add(&self, source: &Path, inside: &str) -> Result<()> {
        shell::run(
            Command::new("install")
                .arg("-D")
                .arg(source)
                .arg(self.path(inside)),
        )
    }

    fn add_program(&self, source: &Path, inside: &str, userland: &Userland) -> Result<()> {
        self.add(source, inside)?;
        for name in elf::dependencies(source)? {
            let (path, file) = userland.library(&name)?;
            if !self.path(&path).exists() {
                self.add_program(&file, &path, userland)?;
            }
        }
        Ok(())
    }
}
