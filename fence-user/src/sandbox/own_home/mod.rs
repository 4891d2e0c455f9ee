//! Looks after the job's own version of the home. Caches and state stay in it for the project's next
//! run. Any other change is named when the run ends, and moved to the run's held store.
//!
//! The supervisor runs [`OwnHome::drop_changes`] before the job starts, and the keeper runs
//! [`OwnHome::finish`]. Both have only the user's rights.

mod holding;
mod layer;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fence_core::printable::shown;
use fence_wire::warden::{Cover, Request, Watch};
use layer::{Change, Sweep};
pub use layer::{Layer, clear_opaque};
use rustix::time::{ClockId, clock_gettime};

use crate::held::Held;
use crate::sandbox::plan::private::Roles;

/// How many paths a line names.
const MAX_NAMED: usize = 8;

pub struct OwnHome {
    /// Outer ones first.
    pub layers: Vec<Layer>,
    /// What the job was shown in place of the user's file, and can change.
    pub texts: BTreeMap<PathBuf, String>,
    /// The user's files of which the job is to see the newest version, read-only.
    pub followed: Vec<PathBuf>,
    roles: Roles,
    /// By the clock that stamps files.
    started: SystemTime,
}

impl OwnHome {
    pub fn new(roles: Roles) -> Self {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Self {
            layers: Vec::new(),
            texts: BTreeMap::new(),
            followed: Vec::new(),
            roles,
            started: SystemTime::UNIX_EPOCH + Duration::try_from(now).unwrap_or_default(),
        }
    }

    /// Adds what the warden must do for it.
    pub fn ask(&self, request: &mut Request) {
        for path in &self.followed {
            let cover = Cover::Bind {
                source: path.into(),
                read_only: true,
            };
            request.watches.push(Watch {
                path: path.into(),
                cover: Some(cover),
            });
        }
    }

    /// Where the job's version of `path` is, if it has one.
    pub fn version_of(&self, path: &Path) -> Option<PathBuf> {
        let mut inner_first = self.layers.iter().rev();
        let layer = inner_first.find(|layer| path.starts_with(&layer.top))?;
        Some(layer.version_of(path))
    }

    /// Leaves only caches and state in `layer`. Returns the paths at which the job had another version.
    pub fn drop_changes(&self, layer: &Layer) -> io::Result<Vec<PathBuf>> {
        let mut dropped = Vec::new();
        for change in self.changes_in(layer)? {
            if change.remove()? {
                dropped.push(change.path);
            }
        }
        Ok(dropped)
    }

    /// Call it once the job is gone. Returns lines for the user.
    pub fn finish(self, held: Option<&Held>) -> Vec<String> {
        let mut lines = Vec::new();
        let mut changes = Vec::new();
        for layer in &self.layers {
            match self.changes_in(layer) {
                Ok(more) => changes.extend(more),
                Err(error) => lines.push(format!(
                    "cannot tell what the job changed in its own version of {}: {error}",
                    shown(&layer.top)
                )),
            }
        }
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        let dropped = self.hold(changes, held);
        if !dropped.is_empty() {
            lines.push(format!(
                "the job changed its own version of {}, and not yours; that is not kept; to give it yours: --write PATH",
                list_of(&dropped)
            ));
        }
        lines
    }

    fn changes_in(&self, layer: &Layer) -> io::Result<Vec<Change>> {
        let sweep = Sweep {
            layer,
            roles: &self.roles,
            texts: &self.texts,
            started: self.started,
        };
        sweep.run()
    }

    /// Returns the paths of the changes that could not be held. The run's closing lines name the others.
    fn hold(&self, changes: Vec<Change>, held: Option<&Held>) -> Vec<PathBuf> {
        let mut dropped = Vec::new();
        for change in changes {
            let text = self.texts.get(&change.path).map(String::as_str);
            let hold = |held| holding::hold(held, &change, text, self.started);
            let is_held = held.is_some_and(|held| hold(held).unwrap_or(false));
            // Ignore an error: the next run does not start until it has removed what is left.
            let _ = change.remove();
            if !is_held {
                dropped.push(change.path);
            }
        }
        dropped
    }
}

/// The first few of `paths`, for a line of text.
pub fn list_of(paths: &[PathBuf]) -> String {
    let named = Vec::from_iter(paths.iter().take(MAX_NAMED).map(|path| shown(path)));
    match paths.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
