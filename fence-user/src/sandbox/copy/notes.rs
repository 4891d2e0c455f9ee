//! `copy.json` in a run's store: what a later run or command must know of how the copy was made.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_sys::fd::proc_link;
use fence_wire::overlay::{Listing, Marks, Overlay, Redirect};
use rustix::fs::{OFlags, fstat};
use serde::{Deserialize, Serialize};

use crate::held::{Held, Stamp, Tree, path_text};
use crate::sandbox::outside::Overlays;

const FILE: &str = "copy.json";
/// The overlay's scratch directory, in the store.
const WORK: &str = "work";

#[derive(Default, Serialize, Deserialize)]
pub struct Notes {
    stubs: Vec<Stub>,
    #[serde(rename = "stand_ins")]
    substitutes: Vec<StoredPath>,
    /// Those that settling has added, and that an overlay must not see.
    pub(super) whiteouts: Vec<StoredPath>,
    pub(super) is_settled: bool,
}

#[derive(Serialize, Deserialize)]
struct Stub {
    path: StoredPath,
    /// As it was before any job could change it.
    stamp: Stamp,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPath(#[serde(with = "path_text")] pub PathBuf);

impl Notes {
    pub fn read(held: &Held) -> io::Result<Self> {
        match fs::read(held.directory().join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            text => Ok(serde_json::from_slice(&text?)?),
        }
    }

    pub fn save(&self, held: &Held) -> io::Result<()> {
        let draft = held.directory().join(FILE).with_extension("new");
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, held.directory().join(FILE))
    }

    pub fn add_substitutes(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.substitutes.extend(paths.into_iter().map(StoredPath));
    }

    pub fn substitutes(&self) -> impl Iterator<Item = &Path> {
        self.substitutes.iter().map(|it| it.0.as_path())
    }

    pub fn stubs(&self) -> impl Iterator<Item = &Path> {
        self.stubs.iter().map(|it| it.path.0.as_path())
    }

    /// Has each of the empty directories `stubs` show the user's. Returns the job's view of the project.
    pub fn share(&mut self, held: &Held, stubs: &[PathBuf], overlays: Overlays) -> Result<OwnedFd> {
        let project = &held.about.project;
        let redirect = |stub: &PathBuf| {
            Ok(Redirect {
                directory: stub.strip_prefix("/")?.into(),
                target: stub.strip_prefix(project)?.into(),
            })
        };
        let marks = Marks::Renamable {
            opaque: vec![project.strip_prefix("/")?.into()],
            redirects: stubs.iter().map(redirect).collect::<Result<_>>()?,
        };
        let view = mount(held, marks, overlays)?;
        let seen = Tree::at(&proc_link(view.as_raw_fd()))?;
        for path in stubs {
            // The overlay marks a stub when it first looks it up, which changes the stamp.
            seen.directory(path.strip_prefix(project)?)?;
            self.stubs.push(Stub {
                stamp: stamp_if_empty(held, path)?.ok_or(io::Error::from(ErrorKind::NotFound))?,
                path: StoredPath(path.clone()),
            });
        }
        Ok(view)
    }

    /// The view that the last job had, unless nothing is shared. The marks are still on the
    /// directories, wherever that job has moved them.
    pub fn share_again(&self, held: &Held, overlays: Overlays) -> Result<Option<OwnedFd>> {
        let marks = Marks::Renamable {
            opaque: Vec::new(),
            redirects: Vec::new(),
        };
        let is_shared = !self.stubs.is_empty();
        is_shared.then(|| mount(held, marks, overlays)).transpose()
    }

    /// Whether a job has changed, moved or removed anything that is shared.
    pub(super) fn has_touched_stub(&self, held: &Held) -> bool {
        let is_untouched =
            |stub: &Stub| stamp_if_empty(held, &stub.path.0).is_ok_and(|it| it == Some(stub.stamp));
        !self.stubs.iter().all(is_untouched)
    }
}

/// The top of an overlay cannot be opaque, so all of `files/` is the upper layer.
fn mount(held: &Held, marks: Marks, overlays: Overlays) -> Result<OwnedFd> {
    let project = &held.about.project;
    overlays.mount(Overlay {
        lower: project.into(),
        upper: held.path_of(Path::new("/")).components().as_path().into(),
        work: held.directory().join(WORK).into(),
        top: project.strip_prefix("/")?.into(),
        marks,
        listing: Listing::default(),
    })
}

fn stamp_if_empty(held: &Held, directory: &Path) -> io::Result<Option<Stamp>> {
    let stat = fstat(held.files().open(directory, OFlags::DIRECTORY)?)?;
    let is_empty = held.files().list(directory)?.is_empty();
    Ok(is_empty.then(|| Stamp::of(&stat)))
}
