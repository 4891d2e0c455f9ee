//! Which unit or container each cgroup belongs to.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fence_common::coverage::{CgroupId, NewCgroup};
use fence_common::engines::Engine;
use fence_core::firewall::BUILD_CGROUPS;
use fence_core::policy::UNIT_SUFFIXES;
use fence_core::receipt::Origin;
use fence_sys::cgroup;
use fence_wire::RunId;
use fence_wire::coverage::Coverage;
use fence_wire::inspector::ContainerId;
use wildmatch::WildMatch;

/// Events can arrive after their cgroup is gone, so this many of the newest are always kept.
const ALWAYS_KEPT: u64 = 1024;
/// The least time between two searches for a cgroup whose event was lost.
const SCAN_PAUSE: Duration = Duration::from_secs(1);
/// How many digits of its id name a container that has no other name.
const SHORT_ID: usize = 12;

pub struct Origins {
    /// Where cgroup2 is mounted.
    root: PathBuf,
    coverage: Coverage,
    cgroups: HashMap<CgroupId, Cgroup>,
    names: HashMap<ContainerId, Origin>,
    /// The covered containers that have appeared, with their cgroups, until the supervisor takes them.
    pub new_containers: Vec<(ContainerId, PathBuf)>,
    /// How many cgroups have been added in all.
    added: u64,
    /// How many cgroups there may be before the next sweep.
    sweep_at: usize,
    scanned: Instant,
}

struct Cgroup {
    directory: PathBuf,
    owner: Owner,
    is_covered: bool,
    /// How many were added before it.
    serial: u64,
}

#[derive(Debug, PartialEq)]
enum Owner {
    /// The path says all that there is to know.
    Known(Origin),
    /// Its engine has to be asked for its name.
    Container(ContainerId),
}

impl Origins {
    pub fn new(root: PathBuf, coverage: Coverage) -> Self {
        let mut origins = Self {
            root,
            coverage,
            cgroups: HashMap::new(),
            names: HashMap::new(),
            new_containers: Vec::new(),
            added: 0,
            sweep_at: 0,
            scanned: Instant::now(),
        };
        origins.scan();
        origins
    }

    pub fn created(&mut self, new: &NewCgroup) {
        let name = new.name.split(|&byte| byte == 0).next().unwrap_or_default();
        if let Some(parent) = self.cgroups.get(&new.parent) {
            self.add(new.id, parent.directory.join(OsStr::from_bytes(name)));
        }
    }

    /// Takes the engine's answer. Without one, the container goes by its id.
    pub fn name(&mut self, id: &ContainerId, origin: Option<Origin>) {
        let known = self.names.entry(id.clone()).or_insert_with(|| unnamed(id));
        if let Some(origin) = origin {
            *known = origin;
        }
    }

    pub fn container(&mut self, cgroup: CgroupId) -> Option<ContainerId> {
        match &self.find(cgroup)?.owner {
            Owner::Container(id) => Some(id.clone()),
            Owner::Known(_) => None,
        }
    }

    /// Whether `cgroup` is that of a container whose engine has yet to answer.
    pub fn is_pending(&mut self, cgroup: CgroupId) -> bool {
        let container = self.container(cgroup);
        container.is_some_and(|id| !self.names.contains_key(&id))
    }

    pub fn of(&mut self, cgroup: CgroupId) -> Option<Origin> {
        self.find(cgroup)?;
        Some(match &self.cgroups[&cgroup].owner {
            Owner::Known(origin) => origin.clone(),
            Owner::Container(id) => self.names.get(id).cloned().unwrap_or_else(|| unnamed(id)),
        })
    }

    /// The origin that decides the list of `cgroup`. `None` for a cgroup that is not known, and for
    /// a container that its engine has not named.
    pub fn identified(&mut self, cgroup: CgroupId) -> Option<Origin> {
        match self.container(cgroup) {
            Some(id) => self.of_container(&id),
            None => self.of(cgroup),
        }
    }

    /// What its engine has said of the container `id`.
    pub fn of_container(&self, id: &ContainerId) -> Option<Origin> {
        self.names.get(id).filter(|it| it.image.is_some()).cloned()
    }

    pub fn is_uncovered(&mut self, cgroup: CgroupId) -> bool {
        self.find(cgroup).is_some_and(|it| !it.is_covered)
    }

    /// The `fence run` or `fence start` whose job is in `cgroup`.
    pub fn job(&mut self, cgroup: CgroupId) -> Option<RunId> {
        RunId::of_cgroup(&self.find(cgroup)?.directory)
    }

    fn find(&mut self, id: CgroupId) -> Option<&Cgroup> {
        if !self.cgroups.contains_key(&id) && self.scanned.elapsed() > SCAN_PAUSE {
            self.scan();
        }
        self.cgroups.get(&id)
    }

    fn scan(&mut self) {
        for directory in cgroup::subtree(&self.coverage.cgroup) {
            if let Some(id) = id_of(&directory) {
                self.add(id, directory);
            }
        }
        self.scanned = Instant::now();
    }

    fn add(&mut self, id: CgroupId, directory: PathBuf) {
        if self.cgroups.contains_key(&id) {
            return;
        }
        if self.cgroups.len() > self.sweep_at.max(2 * ALWAYS_KEPT as usize) {
            self.sweep();
        }
        let owner = Owner::of(directory.strip_prefix(&self.root).unwrap_or(&directory));
        let is_covered = self.coverage.covers(&directory);
        if let Owner::Container(container) = &owner
            && directory.file_name().and_then(container_id).as_ref() == Some(container)
            && is_covered
        {
            self.new_containers
                .push((container.clone(), directory.clone()));
        }
        let serial = self.added;
        self.added += 1;
        self.cgroups.insert(
            id,
            Cgroup {
                directory,
                owner,
                is_covered,
                serial,
            },
        );
    }

    /// Forgets the cgroups that are gone, but for the newest, and the names of their containers.
    fn sweep(&mut self) {
        let recent = self.added.saturating_sub(ALWAYS_KEPT);
        self.cgroups
            .retain(|&id, cgroup| cgroup.serial >= recent || id_of(&cgroup.directory) == Some(id));
        let in_use: HashSet<_> = self
            .cgroups
            .values()
            .filter_map(|cgroup| match &cgroup.owner {
                Owner::Container(id) => Some(id),
                Owner::Known(_) => None,
            })
            .collect();
        self.names.retain(|id, _| in_use.contains(id));
        self.sweep_at = 2 * self.cgroups.len();
    }
}

/// Whether `directory` is the cgroup that an engine made for a container.
pub fn is_container(directory: &Path) -> bool {
    directory.file_name().and_then(container_id).is_some()
}

impl Owner {
    /// The outermost unit or container decides, since it may name the cgroups below it as it likes.
    fn of(path: &Path) -> Self {
        let mut units = Vec::new();
        for name in path {
            let text = name.to_string_lossy();
            let is_build = BUILD_CGROUPS
                .iter()
                .any(|it| WildMatch::new(it).matches(&text));
            match container_id(name) {
                Some(id) if units.is_empty() => return Self::Container(id),
                _ if is_build && units.is_empty() => return Self::Known(Origin::of_build()),
                _ if UNIT_SUFFIXES.iter().any(|suffix| text.ends_with(suffix)) => units.push(text),
                _ => {}
            }
        }
        // A user's manager, and one of its units.
        units.truncate(2);
        let mut origin = Origin::default();
        if units.is_empty() {
            origin.cgroup = Some(format!("/{}", path.display()));
        } else {
            origin.unit = Some(units.join("/"));
        }
        Self::Known(origin)
    }
}

fn container_id(name: &OsStr) -> Option<ContainerId> {
    let name = name.to_str()?;
    let name = name.strip_suffix(".scope").unwrap_or(name);
    for engine in Engine::ALL {
        let prefixes = engine.facts().cgroup_prefixes.iter();
        for digits in prefixes.filter_map(|prefix| name.strip_prefix(prefix)) {
            let digits = digits.into();
            let id = ContainerId { engine, digits };
            if id.is_valid() {
                return Some(id);
            }
        }
    }
    None
}

fn unnamed(id: &ContainerId) -> Origin {
    Origin {
        container: Some(id.digits[..SHORT_ID].into()),
        ..Origin::default()
    }
}

pub fn id_of(directory: &Path) -> Option<CgroupId> {
    cgroup::id(directory).map(|id| CgroupId(id as u32))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(path: &str) -> String {
        match Owner::of(Path::new(&path.replace("ID", &"ab".repeat(32)))) {
            Owner::Known(origin) => origin.to_string().replace(&"ab".repeat(32), "ID"),
            Owner::Container(id) => format!("{:?}", id.engine),
        }
    }

    #[test]
    fn a_cgroup_belongs_to_its_outermost_unit_or_container() {
        for (path, expected) in [
            ("system.slice/app.service/worker", "app.service"),
            ("system.slice/docker-ID.scope/init.scope", "Docker"),
            ("docker/ID", "Docker"),
            ("machine.slice/libpod-ID.scope/container", "Podman"),
            (
                "machine.slice/libpod-conmon-ID.scope",
                "libpod-conmon-ID.scope",
            ),
            (
                "system.slice/system.slice:docker:x1",
                "container docker build",
            ),
            (
                "user.slice/user@7.service/app.slice/docker-ID.scope",
                "user@7.service/docker-ID.scope",
            ),
            ("jobs/seven", "cgroup /jobs/seven"),
        ] {
            assert_eq!(owner(path), expected, "{path}");
        }
    }
}
