//! Builds the layer that keeps directories of an overlay as they are now.
//!
//! Such a directory is opaque, so a name that the user adds later is not found. It has a copy of each
//! small file. Each subdirectory and large file is an empty one that redirects to its own path in the
//! layers beneath, which the overlay still reads with the user's rights.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry, File, FileTimes, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use fence_sys::identity::with_capabilities;
use fence_wire::overlay::{Listing, Substitute};
use rustix::fs::{XattrFlags, lsetxattr};
use rustix::thread::CapabilitySet;

use super::directories::{open_below, path_of};

/// The top of a layer cannot be opaque, so a fixed top goes in this subdirectory.
const FIXED_TOP: &str = "top";
/// Each entry takes time at the start, so a directory with more is left as it is.
const MAX_ENTRIES: usize = 2_000;
const MAX_COPIED: u64 = 64 << 10;

/// Fills the empty tmpfs directory `layer` from `lower`. Returns the directory of the layer that
/// stands for the top of `lower`. It reads the user's files, so call it with no capability enabled.
pub fn build(listing: &Listing, lower: &OwnedFd, layer: &Path) -> Result<&'static Path> {
    let fixed = BTreeSet::from_iter(listing.fixed.iter().map(Path::new));
    let is_plain = |path: &&Path| {
        path.components()
            .all(|it| matches!(it, Component::Normal(_)))
    };
    ensure!(fixed.iter().all(is_plain), "a path leaves the layer");
    let directories = BTreeSet::from_iter(fixed.iter().flat_map(|path| path.ancestors()));
    let entries_of = |inside: &Path, original: &OwnedFd| {
        fixed.contains(inside).then(|| list(original)).flatten()
    };
    let mut top_entries = entries_of("".as_ref(), lower);
    let top = Path::new(if top_entries.is_some() { FIXED_TOP } else { "" });

    // All of them first, so that no later step can go through a symlink.
    for inside in &directories {
        fs::create_dir_all(layer.join(top).join(inside))?;
    }
    // Inner ones first, since a directory's mode may close it.
    for &inside in directories.iter().rev() {
        let own = layer.join(top).join(inside);
        // The user may have just removed it, and could make it again.
        let Ok(original) = open_below(lower, inside) else {
            mark(&own, "opaque", b"y")?;
            continue;
        };
        let is_top = inside.as_os_str().is_empty();
        let entries = if is_top {
            top_entries.take()
        } else {
            entries_of(inside, &original)
        };
        match entries {
            Some(_) => mark(&own, "opaque", b"y")?,
            None if is_top => {}
            None => redirect(&own, inside)?,
        }
        let directory = Directory {
            inside,
            original: path_of(&original),
            own,
        };
        directory.fill(&listing.substitutes, &entries.unwrap_or_default())?;
    }
    Ok(top)
}

/// `None` if the directory cannot be fixed.
fn list(directory: &OwnedFd) -> Option<Vec<DirEntry>> {
    let entries = fs::read_dir(path_of(directory)).ok()?.take(MAX_ENTRIES + 1);
    let entries = entries.collect::<io::Result<Vec<_>>>().ok()?;
    (entries.len() <= MAX_ENTRIES).then_some(entries)
}

/// One directory of the layer.
struct Directory<'a> {
    inside: &'a Path,
    original: PathBuf,
    own: PathBuf,
}

impl Directory<'_> {
    fn fill(&self, substitutes: &[(OsString, Substitute)], entries: &[DirEntry]) -> io::Result<()> {
        let mut replaced = BTreeSet::new();
        for (path, substitute) in substitutes {
            let path = Path::new(path);
            if path.parent() == Some(self.inside)
                && let Some(name) = path.file_name()
            {
                self.add_substitute(name, substitute)?;
                replaced.insert(name);
            }
        }
        let is_kept = |entry: &&DirEntry| !replaced.contains(&*entry.file_name());
        for entry in entries.iter().filter(is_kept) {
            match self.add(entry) {
                // It is a directory of the layer already, or the user has just removed it.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EEXIST | libc::ENOENT)) => {
                }
                added => added?,
            }
        }
        fs::set_permissions(&self.own, self.original.metadata()?.permissions())
    }

    fn add_substitute(&self, name: &OsStr, substitute: &Substitute) -> io::Result<()> {
        let own = self.own.join(name);
        let Substitute::File(text) = substitute else {
            return fs::create_dir(own);
        };
        // Some tools refuse a file of passwords that others could read.
        let mut options = File::options();
        options.write(true).create_new(true).mode(0o600);
        options.open(own)?.write_all(text.as_bytes())
    }

    /// Leaves out what an overlay cannot show, such as a socket or a dead FUSE mount.
    fn add(&self, entry: &DirEntry) -> io::Result<()> {
        let Ok(real) = entry.metadata() else {
            return Ok(());
        };
        let name = entry.file_name();
        let own = self.own.join(&name);
        if real.is_dir() {
            fs::create_dir(&own)?;
            redirect(&own, &self.inside.join(name))?;
            fs::set_permissions(own, real.permissions())
        } else if real.is_symlink() {
            symlink(fs::read_link(self.original.join(name))?, own)
        } else if real.is_file() {
            self.add_file(&name, &real)
        } else {
            Ok(())
        }
    }

    fn add_file(&self, name: &OsStr, real: &Metadata) -> io::Result<()> {
        let own = self.own.join(name);
        let mut file = File::create_new(&own)?;
        match read_small(&self.original.join(name), real) {
            Some(bytes) => file.write_all(&bytes)?,
            None => {
                file.set_len(real.len())?;
                mark(&own, "metacopy", b"")?;
                redirect(&own, &self.inside.join(name))?;
            }
        }
        file.set_permissions(Permissions::from_mode(real.permissions().mode() & 0o777))?;
        file.set_times(FileTimes::new().set_modified(real.modified()?))
    }
}

fn read_small(path: &Path, real: &Metadata) -> Option<Vec<u8>> {
    if real.len() > MAX_COPIED {
        return None;
    }
    let mut options = File::options();
    options.read(true);
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY);
    let mut bytes = Vec::with_capacity(real.len() as usize + 1);
    let mut file = options.open(path).ok()?.take(2 * MAX_COPIED);
    file.read_to_end(&mut bytes).ok()?;
    (file.limit() > 0).then_some(bytes)
}

/// Has `own` show what the layers beneath have at `inside`.
fn redirect(own: &Path, inside: &Path) -> io::Result<()> {
    let target = Path::new("/").join(inside);
    mark(own, "redirect", target.as_os_str().as_bytes())
}

fn mark(own: &Path, name: &str, value: &[u8]) -> io::Result<()> {
    let name = format!("trusted.overlay.{name}");
    let set = || lsetxattr(own, name, value, XattrFlags::empty());
    Ok(with_capabilities(CapabilitySet::SYS_ADMIN, set).map_err(io::Error::other)??)
}
