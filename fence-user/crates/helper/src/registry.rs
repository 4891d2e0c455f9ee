//! Root's notes of what each run has put in the kernel, so that it can be undone after a kill.
//!
//! A helper holds a lock on its note. An unlocked note of a job is swept by the next run; one of an
//! attachment waits for `fence detach`.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use rustix::fs::CWD;
use rustix::mount::{OpenTreeFlags, open_tree};
use serde::{Deserialize, Serialize};

use crate::cgroup::JOB_PREFIX;
use crate::cgroup::placement::{self, Placement};
use crate::ebpf::btf::{self, Facts};
use crate::ebpf::{Attachment, Hook};
use crate::mount_table;
use crate::protocol::RunId;

/// `/run/fence`. `ProtectSystem=strict` mounts `/run` read-only, and the way there is then through
/// a writable copy of that mount, which only this process holds.
static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let run = Path::new("/run");
    let writable_copy = || {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let copy = open_tree(CWD, run, flags).ok()?;
        fence_sys::mount::set_flags(&copy, 0, libc::MOUNT_ATTR_RDONLY, false).ok()?;
        Some(PathBuf::from(format!(
            "/proc/self/fd/{}",
            copy.into_raw_fd()
        )))
    };
    let copy = mount_table::is_read_only(run).then(writable_copy).flatten();
    copy.as_deref().unwrap_or(run).join("fence")
});

#[derive(Serialize, Deserialize)]
struct Note {
    cgroup: PathBuf,
    /// Present if the cgroup is not fence's own.
    attachments: Option<Vec<Attachment>>,
    #[serde(default)]
    audit: bool,
    /// The programs on the cgroups that made a job's passed sockets.
    #[serde(default)]
    elsewhere: Vec<(PathBuf, Vec<Attachment>)>,
}

/// A note, locked.
pub struct Entry {
    note: Note,
    path: PathBuf,
    file: File,
}

impl Entry {
    /// Sweeps what killed runs have left, and makes a cgroup for this one.
    pub fn for_job(id: &RunId, placement: &Placement) -> Result<Self> {
        let cgroup = placement.parent.join(format!("{JOB_PREFIX}{id}"));
        let entry = Self::create(id, &cgroup, None, false)?;
        let made = fs::create_dir(&cgroup)
            .with_context(|| format!("cannot make the cgroup {}", cgroup.display()))
            .and_then(|()| placement.copy_limits(&cgroup));
        match made {
            Ok(()) => Ok(entry),
            Err(error) => {
                let _ = entry.remove();
                Err(error)
            }
        }
    }

    pub fn for_attachment(id: &RunId, cgroup: &Path, hooks: &[Hook], audit: bool) -> Result<Self> {
        Self::create(id, cgroup, Some(attachments_of(hooks)?), audit)
    }

    /// The attachments on `cgroup` whose helper has gone.
    pub fn abandoned_on(cgroup: &Path) -> Result<Vec<Self>> {
        let _directory = lock_directory()?;
        let is_there = |entry: &Self| entry.note.attachments.is_some() && entry.cgroup() == cgroup;
        Ok(abandoned().filter(is_there).collect())
    }

    fn create(
        id: &RunId,
        cgroup: &Path,
        attachments: Option<Vec<Attachment>>,
        audit: bool,
    ) -> Result<Self> {
        // Held until the new note is locked, or another helper would take it for abandoned.
        let directory = lock_directory()?;
        let stale: Vec<_> = abandoned()
            .filter(|entry| {
                entry.note.attachments.is_none() || entry.note.audit || !entry.cgroup().exists()
            })
            .collect();
        let path = notes().join(id.to_string());
        let file =
            File::create_new(&path).with_context(|| format!("cannot write {}", path.display()))?;
        file.lock()?;
        drop(directory);
        let note = Note {
            cgroup: cgroup.into(),
            attachments,
            audit,
            elsewhere: Vec::new(),
        };
        let entry = Self { note, path, file };
        entry.save()?;
        for entry in stale {
            // What cannot be removed now is tried again by the next run.
            let _ = entry.remove();
        }
        Ok(entry)
    }

    pub fn cgroup(&self) -> &Path {
        &self.note.cgroup
    }

    /// Attaches `hooks` to another cgroup than the job's, until the job is gone.
    pub fn attach_elsewhere(&mut self, cgroup: &Path, hooks: &[Hook]) -> Result<()> {
        // Written first, so that whatever gets attached can be detached.
        self.note
            .elsewhere
            .push((cgroup.into(), attachments_of(hooks)?));
        self.save()?;
        let cgroup = File::open(cgroup)?;
        hooks
            .iter()
            .try_for_each(|hook| hook.attach(cgroup.as_fd()))
    }

    /// Undoes what the note describes, then removes it.
    pub fn remove(self) -> Result<()> {
        match &self.note.attachments {
            None => placement::remove(self.cgroup())?,
            Some(attachments) => detach_all(self.cgroup(), attachments)?,
        }
        for (cgroup, attachments) in &self.note.elsewhere {
            detach_all(cgroup, attachments)?;
        }
        Ok(fs::remove_file(&self.path)?)
    }

    /// A note only grows.
    fn save(&self) -> Result<()> {
        Ok(self
            .file
            .write_all_at(&serde_json::to_vec(&self.note)?, 0)?)
    }
}

fn attachments_of(hooks: &[Hook]) -> Result<Vec<Attachment>> {
    hooks.iter().map(Hook::attachment).collect()
}

fn detach_all(cgroup: &Path, attachments: &[Attachment]) -> Result<()> {
    let cgroup = match File::open(cgroup) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let mut last_first = attachments.iter().rev();
    last_first.try_for_each(|attachment| attachment.detach(cgroup.as_fd()))
}

/// A cgroup that programs are attached to.
pub struct Attached {
    pub id: RunId,
    pub cgroup: PathBuf,
    pub audit: bool,
    /// Whether its helper still runs.
    pub is_live: bool,
}

/// Every attachment, whether or not its supervisor lives. Only root sees any.
pub fn attachments() -> Vec<Attached> {
    // While a note's lock is tried, no other helper must take it for that of a live run.
    let _directory = notes().exists().then(lock_directory);
    let attached = |found: fs::DirEntry| {
        let note: Note = serde_json::from_slice(&fs::read(found.path()).ok()?).ok()?;
        let id = found.file_name().to_str()?.parse().ok()?;
        let is_live = File::open(found.path()).ok()?.try_lock().is_err();
        // An audit's programs go with its helper.
        let is_attached = note.attachments.is_some() && (is_live || !note.audit);
        (is_attached && note.cgroup.exists()).then_some(Attached {
            id,
            cgroup: note.cgroup,
            audit: note.audit,
            is_live,
        })
    };
    fs::read_dir(notes())
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(attached)
        .collect()
}

/// Detaches what run `id` left attached, unless its helper still lives. Says whether it is gone.
pub fn detach(id: &RunId) -> Result<bool> {
    let (_directory, path) = (lock_directory()?, notes().join(id.to_string()));
    abandoned()
        .find(|entry| entry.path == path)
        .map(Entry::remove)
        .transpose()?;
    Ok(!path.exists())
}

/// Those of the running kernel. Finding them takes milliseconds, so they are kept until reboot.
pub fn btf_facts() -> Result<Facts> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let cache = DIRECTORY.join(format!(
        "helper/btf-{}-{}",
        env!("CARGO_PKG_VERSION"),
        boot.trim()
    ));
    if let Some(facts) = fs::read(&cache)
        .ok()
        .and_then(|bytes| bytemuck::try_pod_read_unaligned(&bytes).ok())
    {
        return Ok(facts);
    }
    let file = fs::read(btf::VMLINUX).with_context(|| {
        format!(
            "cannot read {}: use a kernel built with CONFIG_DEBUG_INFO_BTF",
            btf::VMLINUX
        )
    })?;
    let facts = Facts::scan(&file)?;
    // A reader that meets a part-written cache finds its size wrong, and does without.
    let _ = fs::write(cache, bytemuck::bytes_of(&facts));
    Ok(facts)
}

fn notes() -> PathBuf {
    DIRECTORY.join("helper/runs")
}

fn lock_directory() -> Result<File> {
    if !notes().exists() {
        let private = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(notes());
        private.context("cannot make /run/fence: mount a writable tmpfs at /run")?;
        // The jail mounts the job's own record over this one.
        fs::set_permissions(&*DIRECTORY, Permissions::from_mode(0o755))?;
    }
    let directory = File::open(notes())?;
    directory.lock()?;
    Ok(directory)
}

/// The notes that no helper holds. The directory must be locked.
fn abandoned() -> impl Iterator<Item = Entry> {
    fs::read_dir(notes())
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|found| {
            let (path, file) = (found.path(), File::open(found.path()).ok()?);
            file.try_lock().ok()?;
            let Ok(note) = serde_json::from_slice(&fs::read(&path).ok()?) else {
                // Its helper was killed before it had written anything, or made anything.
                fs::remove_file(&path).ok()?;
                return None;
            };
            Some(Entry { note, path, file })
        })
}
