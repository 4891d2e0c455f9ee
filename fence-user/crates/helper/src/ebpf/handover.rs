//! The maps that pass from an ended attachment to the one that takes its place.
//!
//! Both sets of programs then work on the same sockets' state, so they can be swapped one hook at a
//! time, and no connection notices. The rules are not shared: each attachment fills its own tables.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_common::table::LAYOUT;
use fence_sys::bpf;
use fence_wire::channel::Fd;
use fence_wire::helper::PredecessorMaps;
use rustix::mount::{MountFlags, mount};
use serde::{Deserialize, Serialize};

/// What the programs have seen and said: the next attachment uses these very maps.
pub(super) const SHARED: [&str; 8] = [
    "SOCKETS", "PEERS", "NAMES", "FLOWS", "CALLERS", "EVENTS", "DENIALS", "RESETS",
];
/// Those of [`PredecessorMaps`].
pub(super) const READ_ONCE: [&str; 4] = ["PINS", "SERVER_NAMES", ".data.control", ".data.counters"];
/// Any directory will do, since the mount is private.
const MOUNT_POINT: &str = "/sys/kernel/btf";

/// How another process can find an attachment's maps, for as long as its programs are attached.
#[derive(Serialize, Deserialize)]
pub struct MapIds {
    layout: u32,
    ids: BTreeMap<String, u32>,
}

pub struct Handover {
    shared: Vec<(&'static str, OwnedFd)>,
    /// The ids of [`READ_ONCE`]. This process does not keep them open, so that they go with their programs.
    read_once: [u32; 4],
}

impl MapIds {
    pub(super) fn new(ids: BTreeMap<String, u32>) -> Self {
        Self {
            layout: LAYOUT,
            ids,
        }
    }

    /// `None` if the maps are gone, or are from a release that lays them out in another way.
    pub fn open(&self) -> Option<Handover> {
        if self.layout != LAYOUT {
            return None;
        }
        let id = |name| self.ids.get(name).copied();
        let open = |name| Some((name, bpf::open_map(id(name)?).ok()?));
        let [pins, server_names, control, counters] = READ_ONCE.map(id);
        Some(Handover {
            shared: SHARED.into_iter().map(open).collect::<Option<_>>()?,
            read_once: [pins?, server_names?, control?, counters?],
        })
    }
}

impl Handover {
    /// Gives each shared map a path, which is the only way in which aya takes a map that exists.
    /// Call it on a thread that has private mounts.
    pub(super) fn pin_shared(&self) -> Result<Vec<(&'static str, PathBuf)>> {
        mount("bpf", MOUNT_POINT, "bpf", MountFlags::empty(), None)
            .context("cannot mount a BPF filesystem")?;
        let mut paths = Vec::new();
        for &(name, ref map) in &self.shared {
            let path = Path::new(MOUNT_POINT).join(name);
            bpf::persist(map.as_fd(), &path)?;
            paths.push((name, path));
        }
        Ok(paths)
    }

    pub fn read_once(&self) -> Result<PredecessorMaps> {
        let [pins, server_names, control, counters] =
            self.read_once.map(|id| bpf::open_map(id).map(Fd));
        Ok(PredecessorMaps {
            pins: pins?,
            server_names: server_names?,
            control: control?,
            counters: counters?,
        })
    }
}
