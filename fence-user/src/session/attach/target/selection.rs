//! Turns the command line of `fence attach` into the cgroups to cover.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fence_core::receipt::Mode;
use fence_core::warning::Warning;
use fence_sys::cgroup::{self, Hierarchy};
use fence_wire::coverage::Coverage;

use super::cgroup::Target;
use super::overlap;

pub enum Selection {
    Targets(Vec<Target>),
    Host {
        except: Vec<Target>,
    },
    /// The host, with its exceptions already found.
    Resolved(Coverage),
}

pub struct Selected {
    pub coverage: Coverage,
    /// The targets that end when their cgroup does. The others are services, which may start again.
    pub transient: Vec<PathBuf>,
}

impl Selection {
    /// Fails if a target does not exist, or if another fence is in the way.
    pub fn resolve(
        &self,
        hierarchy: &Hierarchy,
        mode: Mode,
        warnings: &mut Vec<Warning>,
    ) -> Result<Selected> {
        let selected = match self {
            Self::Targets(targets) => of_targets(targets, hierarchy, mode, warnings)?,
            Self::Resolved(coverage) => Selected {
                coverage: coverage.clone(),
                transient: Vec::new(),
            },
            Self::Host { except } => {
                let directory = |target: &Target| target.exception(hierarchy).context("--except");
                let except = except.iter().map(directory).collect::<Result<_>>()?;
                Selected {
                    coverage: Coverage::of_host(hierarchy.mount_point.clone(), except),
                    transient: Vec::new(),
                }
            }
        };
        overlap::ensure_no_other_fence(&selected.coverage, mode, warnings)?;
        Ok(selected)
    }
}

fn of_targets(
    targets: &[Target],
    hierarchy: &Hierarchy,
    mode: Mode,
    warnings: &mut Vec<Warning>,
) -> Result<Selected> {
    let mut directories = Vec::new();
    let mut services = Vec::new();
    for target in targets {
        let directory = target.directory(hierarchy)?;
        ensure!(
            !cgroup::processes(&directory).contains(&nix::unistd::getpid().as_raw()),
            "fence itself is in {}, and would fence its own resolver: start it from outside that cgroup, as with `systemd-run --slice=fence`, or use `fence run`",
            directory.display()
        );
        if matches!(target, Target::Unit(_))
            && directory.extension().is_some_and(|it| it == "service")
        {
            services.push(directory.clone());
        }
        if !directories.contains(&directory) {
            directories.push(directory);
        }
    }
    // A service's cgroup is recreated at each start, so the programs go on the slice above it.
    let select = |services: &[PathBuf]| {
        let parents = services.iter().filter_map(|service| service.parent());
        let top = common_ancestor(directories.iter().map(PathBuf::as_path).chain(parents));
        Selected {
            coverage: Coverage::of_targets(top, directories.clone()),
            transient: directories
                .iter()
                .filter(|it| !services.contains(it))
                .cloned()
                .collect(),
        }
    };
    let lasting = select(&services);
    let direct = select(&[]);
    let conflict = |selected: &Selected| overlap::conflict(&selected.coverage, mode);
    if let Some(other) = conflict(&lasting)
        && conflict(&direct).is_none()
    {
        warnings.push(Warning::SetUp(format!(
            "run {0} is attached to the slice above, so a restart of the unit will end this fence; to cover restarts, `fence detach {0}` first",
            other.id
        )));
        return Ok(direct);
    }
    Ok(lasting)
}

fn common_ancestor<'a>(paths: impl Iterator<Item = &'a Path>) -> PathBuf {
    let common = paths.reduce(|common, path| {
        common
            .ancestors()
            .find(|ancestor| path.starts_with(ancestor))
            .unwrap_or(common)
    });
    common.map(Into::into).unwrap_or_default()
}
