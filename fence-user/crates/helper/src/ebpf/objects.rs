//! One set of maps, programs and links in the kernel, by name.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use aya::maps::{Map, MapData};
use fence_sys::{bpf, bpf_map};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Map,
    Program,
    Link,
}

/// The keys are the names of their files in a BPF filesystem.
#[derive(Default)]
pub struct Objects(BTreeMap<String, Object>);

struct Object {
    fd: OwnedFd,
    has_file: bool,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Map, Self::Program, Self::Link];

    fn prefix(self) -> &'static str {
        match self {
            Self::Map => "map-",
            Self::Program => "program-",
            Self::Link => "link-",
        }
    }

    /// A BPF filesystem takes no dot in a name.
    fn file_name(self, name: &str) -> String {
        format!("{}{}", self.prefix(), name.replace('.', "_"))
    }
}

impl Objects {
    /// Opens what [`Self::persist`] has put in `directory`.
    pub fn open(directory: &Path) -> Result<Self> {
        let mut objects = BTreeMap::new();
        for file in fs::read_dir(directory)? {
            let name = file?.file_name().to_string_lossy().into_owned();
            if Kind::ALL.iter().any(|kind| name.starts_with(kind.prefix())) {
                let fd = bpf::open_persisted(&directory.join(&name))?;
                objects.insert(name, Object { fd, has_file: true });
            }
        }
        Ok(Self(objects))
    }

    /// Gives each object that has none a file in `directory`, so that it outlives this process.
    pub fn persist(&self, directory: &Path) -> Result<()> {
        for (name, object) in self.0.iter().filter(|(_, object)| !object.has_file) {
            bpf::persist(object.fd.as_fd(), &directory.join(name))?;
        }
        Ok(())
    }

    pub fn empty_maps(&self) -> Result<()> {
        for (name, object) in &self.0 {
            if name.starts_with(Kind::Map.prefix()) {
                bpf_map::empty(object.fd.as_fd())
                    .with_context(|| format!("cannot empty {name}"))?;
            }
        }
        Ok(())
    }

    pub(super) fn add(&mut self, kind: Kind, name: &str, fd: OwnedFd) {
        let object = Object {
            fd,
            has_file: false,
        };
        self.0.insert(kind.file_name(name), object);
    }

    pub(super) fn has(&self, kind: Kind, name: &str) -> bool {
        self.0.contains_key(&kind.file_name(name))
    }

    pub(super) fn get(&self, kind: Kind, name: &str) -> Result<BorrowedFd<'_>> {
        let name = kind.file_name(name);
        let object = self.0.get(&name).with_context(|| format!("no {name}"))?;
        Ok(object.fd.as_fd())
    }

    pub(super) fn copy(&self, kind: Kind, name: &str) -> Result<OwnedFd> {
        Ok(self.get(kind, name)?.try_clone_to_owned()?)
    }

    /// The map `name`, as one of aya's.
    pub(super) fn map<T>(&self, name: &str) -> Result<T>
    where
        T: TryFrom<Map, Error = aya::maps::MapError>,
    {
        let data = MapData::from_fd(self.copy(Kind::Map, name)?)?;
        Ok(Map::from_map_data(data)?.try_into()?)
    }
}
