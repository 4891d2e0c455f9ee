//! The guard's changes to the machine, each written down before it is made.
//!
//! If a guard is killed, the next one finds the list and undoes it. Otherwise it would take the changed
//! state for the original. The list is under `/run`, and no change outlasts a reboot either.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustix::mount::{UnmountFlags, unmount};
use serde::{Deserialize, Serialize};

const LIST: &str = "/run/fence-guard";

#[derive(Serialize, Deserialize)]
pub(super) enum Change {
    Created(PathBuf),
    Mode { path: PathBuf, before: u32 },
    Contents { path: PathBuf, before: String },
    Mounted(PathBuf),
}

/// Undone when dropped.
pub(super) struct Changes {
    list: File,
    made: Vec<Change>,
}

impl Changes {
    /// Also returns whether the last guard was killed.
    pub fn begin() -> Result<(Self, bool)> {
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(0o600);
        let list = options
            .open(LIST)
            .with_context(|| format!("cannot write {LIST}"))?;
        ensure!(
            list.try_lock().is_ok(),
            "another job is fenced on this machine: give each job a machine to itself"
        );
        let was_killed = list.metadata()?.len() > 0;
        let lines = BufReader::new(&list).lines().map_while(Result::ok);
        let made = lines
            .filter_map(|line| serde_json::from_str(&line).ok())
            .collect();
        let mut changes = Self { list, made };
        changes.undo();
        changes.list.set_len(0)?;
        // So that the list is not empty, even if no change is needed.
        writeln!(changes.list)?;
        Ok((changes, was_killed))
    }

    /// Call it before making `change`.
    pub fn note(&mut self, change: Change) -> Result<()> {
        writeln!(self.list, "{}", serde_json::to_string(&change)?)?;
        self.made.push(change);
        Ok(())
    }

    /// What fails was never made, or cannot be helped.
    fn undo(&mut self) {
        while let Some(change) = self.made.pop() {
            let _ = match change {
                Change::Created(path) => fs::remove_file(path),
                Change::Mode { path, before } => {
                    fs::set_permissions(path, Permissions::from_mode(before))
                }
                Change::Contents { path, before } => fs::write(path, before),
                Change::Mounted(path) if fence_sys::mount_table::is_read_only(&path) => {
                    unmount(path, UnmountFlags::DETACH).map_err(Into::into)
                }
                Change::Mounted(_) => Ok(()),
            };
        }
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        self.undo();
        let _ = fs::remove_file(LIST);
    }
}
