//! Asks the jail's first process for overlays, which take a privilege that the supervisor lacks.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use fence_wire::channel::{self, Channel, Fd};
use fence_wire::jail::build::{Built, InitRequest};
use fence_wire::outcome::Outcome;
use fence_wire::overlay::Overlay;

use crate::os::directory::Directory;

/// Usable until the jail is sent its mount plan.
#[derive(Clone, Copy)]
pub struct Overlays<'a>(pub &'a Channel<InitRequest, Outcome<Built>>);

impl Overlays<'_> {
    /// Returns a detached mount, and makes the work directory if that is missing. The kernel refuses
    /// an upper directory on NFS or overlayfs.
    pub fn mount(self, overlay: Overlay) -> Result<OwnedFd> {
        let (place, work) = Directory::around(Path::new(&overlay.work))?;
        // What the last mount left there would make the kernel refuse this one.
        place.subdirectory(work)?.remove("work")?;

        let (answer, made) = channel::one_way()?;
        let request = InitRequest::Overlay { overlay, answer };
        self.0.send(&request)?;
        drop(request);
        let made = made
            .receive()
            .context("the jail's first process has ended")?;
        made.map(|Fd(mount)| mount).map_err(|why| anyhow!(why))
    }
}
