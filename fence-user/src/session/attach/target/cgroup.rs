//! Finds the cgroup that a target of `fence attach` names.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use fence_sys::cgroup::{self, Hierarchy};

use crate::os::service;

#[derive(Clone)]
pub enum Target {
    Cgroup(PathBuf),
    Unit(String),
    Process(i32),
}

impl Target {
    /// The UNIT or PATH of `--except`.
    pub fn unit_or_path(text: String) -> Self {
        if text.contains('/') {
            Self::Cgroup(text.into())
        } else {
            Self::Unit(text)
        }
    }

    /// Like [`Self::directory`], but the cgroup need not exist yet, as at boot. The kernel knows it by name.
    pub fn exception(&self, hierarchy: &Hierarchy) -> Result<PathBuf> {
        self.directory(hierarchy).or_else(|error| {
            let name = match self {
                Self::Unit(unit) => future_cgroup(unit),
                Self::Cgroup(path) if service::is_booting() => Some(
                    path.strip_prefix(&hierarchy.mount_point)
                        .unwrap_or(path)
                        .into(),
                ),
                _ => None,
            };
            let name = name
                .filter(|name| name.file_name().is_some())
                .ok_or(error)?;
            Ok(hierarchy
                .mount_point
                .join(name.strip_prefix("/").unwrap_or(&name)))
        })
    }

    pub fn directory(&self, hierarchy: &Hierarchy) -> Result<PathBuf> {
        let directory = match self {
            Self::Cgroup(path)
                if path.starts_with(&hierarchy.mount_point)
                    || path.join("cgroup.controllers").exists() =>
            {
                path.clone()
            }
            Self::Cgroup(name) => hierarchy
                .mount_point
                .join(name.strip_prefix("/").unwrap_or(name)),
            Self::Unit(unit) => unit_directory(hierarchy, unit)?,
            Self::Process(pid) => hierarchy.directory(
                &cgroup::of_process(Some(*pid))
                    .with_context(|| format!("there is no process {pid}"))?,
            ),
        };
        let found = directory
            .canonicalize()
            .ok()
            .filter(|directory| directory.join("cgroup.controllers").exists());
        let directory = found.with_context(|| {
            format!(
                "{} is not a cgroup of the v2 hierarchy: see `systemd-cgls`",
                directory.display()
            )
        })?;
        ensure!(
            directory != hierarchy.mount_point && directory.join("cgroup.type").exists(),
            "that is the root cgroup, which holds the whole system: name a service's or a container's own (only --host covers it all)"
        );
        Ok(directory)
    }
}

/// Asks systemd, or where it cannot be asked, looks for a cgroup with the unit's name.
fn unit_directory(hierarchy: &Hierarchy, unit: &str) -> Result<PathBuf> {
    let name = property(unit, "ControlGroup").unwrap_or_default();
    if name.starts_with('/') {
        return Ok(hierarchy.directory(Path::new(&name)));
    }
    let is_unit = |directory: &PathBuf| {
        directory.ends_with(unit) || directory.ends_with(format!("{unit}.service"))
    };
    let found: Vec<_> = cgroup::subtree(&hierarchy.mount_point)
        .into_iter()
        .filter(is_unit)
        .collect();
    match <[_; 1]>::try_from(found) {
        Ok([directory]) => Ok(directory),
        Err(found) if found.is_empty() => {
            bail!("the unit {unit} is not running: see `systemctl status {unit}`")
        }
        Err(_) => bail!("several cgroups are named after {unit}: choose one with --cgroup"),
    }
}

/// Where systemd will make the cgroup of a unit that it knows.
fn future_cgroup(unit: &str) -> Option<PathBuf> {
    const ROOT_SLICE: &str = "-.slice";
    property(unit, "LoadState").filter(|state| state == "loaded")?;
    let mut names = vec![property(unit, "Id")?];
    while let Some(slice) = property(names.last()?, "Slice").filter(|it| it != ROOT_SLICE) {
        names.push(slice);
    }
    Some(names.iter().rev().collect())
}

/// `None` if it is empty.
fn property(unit: &str, name: &str) -> Option<String> {
    let mut systemctl = fence_sys::program::command("systemctl").ok()?;
    systemctl.args(["show", "--value", "--property", name, "--", unit]);
    let value = String::from_utf8(systemctl.output().ok()?.stdout).ok()?;
    Some(value.trim_end().into()).filter(|value: &String| !value.is_empty())
}
