//! Keeps the index of each large tree for the next run, in fence's state, which no job can write.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use sha2::{Digest, Sha256};

use super::changed::ALWAYS_CHECKED;
use super::index::{Link, Links, Node, Scan, TreeIndex};
use super::marks::NAMES;
use crate::os::owner;

/// Change it with the layout of a [`Node`], or with which directories have one.
const FORMAT: &str = "2";
const KEEP_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// The saved index of one tree.
pub struct IndexStore {
    file: PathBuf,
}

/// What a file starts with.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    nodes: u32,
    links: u32,
    /// Of all that follows.
    checksum: u32,
}

impl IndexStore {
    /// An index is good only for the user who could list it, and for what it was searched for.
    pub fn new(state_dir: &Path, root: &Path, links: Links) -> Self {
        let user = nix::unistd::getuid();
        let has_links = links != Links::Ignored;
        let hash = Sha256::new()
            .chain_update(format!("{FORMAT} {user} {has_links} {} ", NAMES.join("/")))
            .chain_update(root.as_os_str().as_bytes())
            .finalize();
        let name = String::from_iter(hash[..16].iter().map(|byte| format!("{byte:02x}")));
        Self {
            file: state_dir.join("trees").join(name),
        }
    }

    /// Empty if there is no index, or it is damaged.
    pub fn load(&self) -> TreeIndex {
        let parse = |bytes: Vec<u8>| {
            let (header, body) = bytes.split_at_checked(size_of::<Header>())?;
            let header: Header = bytemuck::pod_read_unaligned(header);
            let (nodes, rest) = body.split_at_checked(header.nodes as usize * size_of::<Node>())?;
            let (links, text) = rest.split_at_checked(header.links as usize * size_of::<Link>())?;
            (checksum(&[body]) == header.checksum).then(|| TreeIndex {
                nodes: records(nodes),
                links: records(links),
                text: text.into(),
            })
        };
        let bytes = fs::read(&self.file);
        bytes.ok().and_then(parse).unwrap_or_default()
    }

    /// Saves the index if that would spare the next run work. A failure only leaves that work to it.
    pub fn save(&self, scan: &mut Scan) {
        if scan.unsaved > ALWAYS_CHECKED && scan.unfinished.is_empty() {
            scan.unsaved = 0;
            let _ = self.write(&scan.index);
        }
    }

    fn write(&self, index: &TreeIndex) -> io::Result<()> {
        let parts = [
            bytemuck::cast_slice(&index.nodes),
            bytemuck::cast_slice(&index.links),
            &index.text[..],
        ];
        let header = Header {
            nodes: index.nodes.len() as u32,
            links: index.links.len() as u32,
            checksum: checksum(&parts),
        };
        let directory = self.file.with_file_name("");
        remove_old(&directory);
        owner::create_dir_all(&directory)?;
        // A reader ignores a file that is not whole yet, as its checksum is wrong.
        let _ = fs::remove_file(&self.file);
        let mut file = owner::create_new(&self.file)?;
        file.write_all(bytemuck::bytes_of(&header))?;
        for part in parts {
            file.write_all(part)?;
        }
        Ok(())
    }
}

fn remove_old(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|file| file.modified())
            .map(|time| time.elapsed());
        if matches!(age, Ok(Ok(age)) if age > KEEP_FOR) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn records<T: Pod>(bytes: &[u8]) -> Vec<T> {
    let chunks = bytes.chunks_exact(size_of::<T>());
    chunks.map(bytemuck::pod_read_unaligned).collect()
}

fn checksum(parts: &[&[u8]]) -> u32 {
    let mut sum = flate2::Crc::new();
    for part in parts {
        sum.update(part);
    }
    sum.sum()
}
