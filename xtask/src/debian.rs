//! Installing Debian packages.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

/// A package, and a file whose presence makes it unnecessary.
pub struct Need {
    package: &'static str,
    file: &'static str,
}

pub const fn need(package: &'static str, file: &'static str) -> Need {
    Need { package, file }
}

/// Installs the packages whose file is missing. With none missing, it needs neither apt nor root.
pub fn install(needs: &[Need]) -> Result<()> {
    let missing: Vec<_> = needs
        .iter()
        .filter(|need| !Path::new(need.file).exists())
        .map(|need| need.package)
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let list = missing.join(" ");
    eprintln!("xtask: installing {list}");
    update()
        .and_then(|()| {
            shell::run(
                apt_get()
                    .args(["install", "--yes", "--no-install-recommends"])
                    .args(&missing),
            )
        })
        .with_context(|| format!("install these Debian packages, or their like: {list}"))
}

/// Puts a package's files in the new directory `files`, and installs nothing. Call [`update`] first.
pub fn unpack(package: &str, files: &Path) -> Result<()> {
    eprintln!("xtask: fetching {package}");
    let scratch = files.with_file_name("download");
    fs::create_dir_all(&scratch)?;
    let script = r#"rm -f ./*.deb && apt-get -qq -o APT::Sandbox::User=root download "$1" && dpkg-deb -x ./*.deb files"#;
    shell::run(
        Command::new("sh")
            .args(["-c", script, "sh", package])
            .current_dir(&scratch),
    )?;
    fs::rename(scratch.join("files"), files)?;
    Ok(fs::remove_dir_all(scratch)?)
}

/// Refreshes apt's lists.
pub fn update() -> Result<()> {
    shell::run(apt_get().arg("update"))
}

fn apt_get() -> Command {
    let unattended = [("DEBIAN_FRONTEND", OsStr::new("noninteractive"))];
    let mut command = shell::as_root(&unattended, "apt-get");
    command.args(["-qq", "-o", "DPkg::Lock::Timeout=300"]);
    command
}
