//! Keeps the index of each large tree for the next run, in fence's state, which no job can write.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::index::{Node, Scan, TreeIndex};
use super::marks::NAMES;
use crate::os::owner;

/// Change it with the layout of a [`Node`], or with which directories have one.
const FORMAT: &str = "1";
/// Listing fewer directories than this takes no longer than saving an index.
const WORTH_SAVING: usize = 200;
const KEEP_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct IndexStore(PathBuf);

/// What a file starts with: how many nodes follow, and a checksum of the rest.
type Header = [u32; 2];

impl IndexStore {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("trees"))
    }

    /// Empty if there is no index, or it is damaged.
    pub fn load(&self, root: &Path) -> TreeIndex {
        let parse = |bytes: Vec<u8>| {
            let (header, rest) = bytes.split_at_checked(size_of::<Header>())?;
            let [count, sum]: Header = bytemuck::pod_read_unaligned(header);
            let (nodes, paths) = rest.split_at_checked(count as usize * size_of::<Node>())?;
            (checksum(&[rest]) == sum).then(|| TreeIndex {
                nodes: Vec::from_iter(
                    nodes
                        .chunks_exact(size_of::<Node>())
                        .map(bytemuck::pod_read_unaligned),
                ),
                paths: paths.into(),
            })
        };
        fs::read(self.file(root))
            .ok()
            .and_then(parse)
            .unwrap_or_default()
    }

    /// Saves the index if that would spare the next run work. A failure only leaves that work to it.
    pub fn save(&self, root: &Path, scan: &Scan) {
        if scan.listed >= WORTH_SAVING {
            self.remove_old();
            let _ = self.write(&self.file(root), &scan.index);
        }
    }

    fn write(&self, file: &Path, index: &TreeIndex) -> io::Result<()> {
        let parts = [bytemuck::cast_slice(&index.nodes), &index.paths[..]];
        let header: Header = [index.nodes.len() as u32, checksum(&parts)];
        owner::create_dir_all(&self.0)?;
        // A reader ignores a file that is not whole yet, as its checksum is wrong.
        let _ = fs::remove_file(file);
        let mut file = owner::create_new(file)?;
        file.write_all(bytemuck::bytes_of(&header))?;
        for part in parts {
            file.write_all(part)?;
        }
        Ok(())
    }

    fn remove_old(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let age = entry
                .metadata()
                .and_then(|file| file.modified())
                .map(|time| time.elapsed());
            if matches!(age, Ok(Ok(age)) if age > KEEP_FOR) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// An index is good only for the user who could list it, and the names that it was searched for.
    fn file(&self, root: &Path) -> PathBuf {
        let searched = format!("{FORMAT} {} {} ", nix::unistd::getuid(), NAMES.join("/"));
        let hash = Sha256::new()
            .chain_update(searched)
            .chain_update(root.as_os_str().as_bytes());
        let hash = hash.finalize();
        self.0.join(String::from_iter(
            hash[..16].iter().map(|byte| format!("{byte:02x}")),
        ))
    }
}

fn checksum(parts: &[&[u8]]) -> u32 {
    let mut sum = flate2::Crc::new();
    for part in parts {
        sum.update(part);
    }
    sum.sum()
}
