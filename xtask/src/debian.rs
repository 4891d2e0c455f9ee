//! Installing and unpacking Debian packages.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;
use crate::target::Arch;

/// A package, and a file whose presence makes it unnecessary.
pub struct Need {
    pub package: &'static str,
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
    let advice = || format!("install these Debian packages, or their like: {list}");
    update().with_context(advice)?;
    let mut apt = apt_get();
    apt.args(["install", "--yes", "--no-install-recommends"]);
    shell::run(apt.args(&missing)).with_context(advice)
}

/// The packages of one architecture, to be unpacked and not installed.
pub struct Archive {
    /// For another architecture, these give apt lists of its own, and the machine's stay as they are.
    options: Vec<String>,
}

impl Archive {
    /// Refreshes the lists, since a stale one names packages that the archive has dropped.
    pub fn open(arch: Arch) -> Result<Self> {
        if arch == Arch::HOST {
            update()?;
            return Ok(Self { options: vec![] });
        }
        let state = shell::workspace().join("target/apt").join(arch.debian());
        fs::create_dir_all(state.join("lists/partial"))?;
        let arch = arch.debian();
        let state = state.display();
        let archive = Self {
            options: vec![
                format!("-oAPT::Architecture={arch}"),
                format!("-oAPT::Architectures={arch}"),
                format!("-oDir::State={state}"),
                format!("-oDir::Cache={state}"),
                "-oDir::State::status=/dev/null".into(),
            ],
        };
        shell::run(archive.apt("apt-get").args(["-qq", "update"]))?;
        Ok(archive)
    }

    /// The packages whose names match a regular expression.
    pub fn search(&self, pattern: &str) -> Result<Vec<String>> {
        let found = shell::read(
            self.apt("apt-cache")
                .args(["search", "--names-only", pattern]),
        )?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        Ok(names.map(str::to_owned).collect())
    }

    /// `packages`, and their dependencies that are not installed. For another architecture none is.
    pub fn with_dependencies(&self, packages: &[&str]) -> Result<Vec<String>> {
        let mut apt = self.apt("apt-get");
        apt.args(["--simulate", "--no-install-recommends", "install"]);
        let plan = shell::read(apt.args(packages))?;
        let name = |line: &str| Some(line.strip_prefix("Inst ")?.split(' ').next()?.to_owned());
        Ok(plan.lines().filter_map(name).collect())
    }

    /// Puts the packages' files in the new directory `files`.
    pub fn unpack(&self, packages: &[impl AsRef<str>], files: &Path) -> Result<()> {
        let packages = Vec::from_iter(packages.iter().map(AsRef::as_ref));
        eprintln!("xtask: fetching {}", packages.join(" "));
        let parent = files.parent().context("no directory to unpack in")?;
        fs::create_dir_all(parent)?;
        let scratch = tempfile::tempdir_in(parent)?;
        let mut download = self.apt("apt-get");
        download.args(["-qq", "download"]).args(packages);
        shell::run(download.current_dir(&scratch))?;
        let script = r#"for package in ./*.deb; do dpkg-deb -x "$package" files; done"#;
        shell::run(
            Command::new("sh")
                .args(["-ec", script])
                .current_dir(&scratch),
        )?;
        Ok(fs::rename(scratch.path().join("files"), files)?)
    }

    fn apt(&self, program: &str) -> Command {
        let mut apt = Command::new(program);
        apt.arg("-oAPT::Sandbox::User=root").args(&self.options);
        apt
    }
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
