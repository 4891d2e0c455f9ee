//! The cgroups that a run covers: its job's, or the targets of `fence attach`.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fence_common::coverage::{MAX_DEPTH, MAX_NAME, MAX_NODES, Node, NodeKey};
use fence_common::table::padded;
use fence_sys::cgroup;
use serde::{Deserialize, Serialize};

/// Each path is a cgroup's directory, and stands for the cgroups below it too. It keeps its meaning
/// if the cgroup is removed and made again, as long as `cgroup` remains.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// Where the programs are attached: at or above every target.
    pub cgroup: PathBuf,
    targets: Vec<PathBuf>,
    except: Vec<PathBuf>,
    pub is_host: bool,
}

impl Coverage {
    /// All of `cgroup`, as for a job.
    pub fn of_cgroup(cgroup: PathBuf) -> Self {
        Self::of_targets(cgroup.clone(), vec![cgroup])
    }

    pub fn of_targets(cgroup: PathBuf, targets: Vec<PathBuf>) -> Self {
        Self {
            cgroup,
            targets,
            except: Vec::new(),
            is_host: false,
        }
    }

    pub fn of_host(root: PathBuf, except: Vec<PathBuf>) -> Self {
        Self {
            targets: vec![root.clone()],
            cgroup: root,
            except,
            is_host: true,
        }
    }

    pub fn targets(&self) -> &[PathBuf] {
        &self.targets
    }

    pub fn except(&self) -> &[PathBuf] {
        &self.except
    }

    /// Covers `directory` too, even if it is below an exception.
    pub fn with_target(mut self, directory: PathBuf) -> Self {
        self.targets.push(directory);
        self
    }

    /// The nearest target or exception at or above `directory` decides.
    pub fn covers(&self, directory: &Path) -> bool {
        let nearest = |tops: &[PathBuf]| {
            let above = tops.iter().filter(|top| directory.starts_with(top));
            above.map(|top| top.iter().count()).max()
        };
        nearest(self.targets()) > nearest(&self.except)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let mut targets = self.targets().iter().chain(other.targets());
        targets.any(|target| self.covers(target) && other.covers(target))
    }

    /// Whether an attachment with this coverage takes over from an ended one with `other`.
    pub fn replaces(&self, other: &Self) -> bool {
        other.targets.iter().all(|it| self.targets.contains(it))
    }

    pub fn cgroups(&self) -> impl Iterator<Item = PathBuf> {
        let cgroups = self.targets().iter().flat_map(|top| cgroup::subtree(top));
        cgroups.filter(|directory| self.covers(directory))
    }

    pub fn processes(&self) -> Vec<i32> {
        self.cgroups().flat_map(|it| cgroup::members(&it)).collect()
    }

    /// Whether the programs see processes that they must leave alone.
    pub fn is_selective(&self) -> bool {
        self.is_host || !self.targets().contains(&self.cgroup)
    }

    /// The entries of the kernel's tree of names.
    pub fn nodes(&self) -> Result<Vec<(NodeKey, Node)>> {
        let mut ids = HashMap::new();
        let mut nodes = Vec::new();
        for path in self.targets().iter().chain(&self.except) {
            let below = path
                .strip_prefix(&self.cgroup)
                .context("a target is not below the cgroup that gets the programs")?;
            ensure!(
                below.iter().count() <= MAX_DEPTH as usize
                    && below.iter().all(|name| name.len() <= MAX_NAME),
                "{} is more than {MAX_DEPTH} levels below {}, or has a name of more than {MAX_NAME} \
                 bytes: name a cgroup above it",
                path.display(),
                self.cgroup.display()
            );
            let mut directory = self.cgroup.clone();
            let mut parent = 0;
            for name in below {
                directory.push(name);
                let key = NodeKey {
                    parent: u64::from(parent),
                    name: padded(name.as_bytes()),
                };
                parent = *ids.entry(directory.clone()).or_insert_with(|| {
                    let id = nodes.len() as u32 + 1;
                    let is_covered = self.covers(&directory).into();
                    nodes.push((key, Node { id, is_covered }));
                    id
                });
            }
        }
        ensure!(
            nodes.len() <= MAX_NODES as usize,
            "that is more than {MAX_NODES} cgroups: name a slice that holds them"
        );
        Ok(nodes)
    }
}
