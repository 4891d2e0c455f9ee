//! Finds the cgroup that a target of `fence attach` names.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use fence_sys::cgroup::{self, Hierarchy};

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
    let asked = fence_sys::program::command("systemctl").and_then(|mut systemctl| {
        systemctl.args(["show", "--property=ControlGroup", "--value", "--", unit]);
        systemctl.output()
    });
    let name = asked
        .ok()
        .and_then(|output| String::from_utf8(output.stdout).ok())
        .unwrap_or_default();
    if name.starts_with('/') {
        return Ok(hierarchy.directory(Path::new(name.trim_end())));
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
