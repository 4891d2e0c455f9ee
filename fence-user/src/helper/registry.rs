//! Root's notes of what each run has put in the kernel, so that it can be undone after a kill.
//!
//! A helper holds a lock on its note. An unlocked note of a job is swept by the next run; one of an
//! attachment waits for `fence detach`.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::cgroup::{self, Hierarchy, JOB_PREFIX};
use crate::kernel::Attachment;
use crate::kernel::btf::{self, Facts};
use crate::receipt::RunId;

const FOLDER: &str = "/run/fence/helper";
const NOTES: &str = "/run/fence/helper/runs";
/// How long killed processes get to leave their cgroup. One that is stuck longer is left to a sweep.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Note {
    cgroup: PathBuf,
    /// Present if the cgroup is not fence's own.
    attachments: Option<Vec<Attachment>>,
}

/// A note, locked.
pub struct Entry {
    note: Note,
    path: PathBuf,
    _lock: File,
}

impl Entry {
    /// Sweeps what killed runs have left, and makes a cgroup for this one.
    pub fn for_job(id: &RunId) -> Result<Self> {
        let cgroup = parent_cgroup()?.join(format!("{JOB_PREFIX}{id}"));
        let entry = Self::create(
            id,
            Note {
                cgroup,
                attachments: None,
            },
        )?;
        if let Err(error) = fs::create_dir(entry.cgroup()) {
            fs::remove_file(&entry.path)?;
            let cgroup = entry.cgroup().display();
            return Err(error).context(format!(
                "cannot make the cgroup {cgroup}: is cgroup2 mounted read-write?"
            ));
        }
        Ok(entry)
    }

    pub fn for_attachment(id: &RunId, cgroup: &Path, attachments: Vec<Attachment>) -> Result<Self> {
        Self::create(
            id,
            Note {
                cgroup: cgroup.into(),
                attachments: Some(attachments),
            },
        )
    }

    fn create(id: &RunId, note: Note) -> Result<Self> {
        // Held until the new note is locked, or another helper would take it for abandoned.
        let folder = lock_folder()?;
        let stale: Vec<_> = abandoned()
            .filter(|entry| entry.note.attachments.is_none() || !entry.cgroup().exists())
            .collect();
        let path = Path::new(NOTES).join(id.to_string());
        let mut file =
            File::create_new(&path).with_context(|| format!("cannot write {}", path.display()))?;
        file.lock()?;
        drop(folder);
        file.write_all(&serde_json::to_vec(&note)?)?;
        for entry in stale {
            // What cannot be removed now is tried again by the next run.
            let _ = entry.remove();
        }
        Ok(Self {
            note,
            path,
            _lock: file,
        })
    }

    pub fn cgroup(&self) -> &Path {
        &self.note.cgroup
    }

    /// Undoes what the note describes, then removes it.
    pub fn remove(self) -> Result<()> {
        match (&self.note.attachments, File::open(self.cgroup())) {
            (_, Err(error)) if error.kind() == ErrorKind::NotFound => {}
            (None, _) => remove_cgroup(self.cgroup())?,
            (Some(attachments), cgroup) => {
                let cgroup = cgroup?;
                for attachment in attachments.iter().rev() {
                    match attachment.detach(cgroup.as_fd()) {
                        Err(error) if error.kind() == ErrorKind::NotFound => {}
                        result => result.context("cannot detach a program")?,
                    }
                }
            }
        }
        Ok(fs::remove_file(&self.path)?)
    }
}

/// A cgroup that programs are attached to.
pub struct Attached {
    pub id: RunId,
    pub cgroup: PathBuf,
}

/// Every attachment, whether or not its supervisor lives. Only root sees any.
pub fn attachments() -> Vec<Attached> {
    let attached = |found: fs::DirEntry| {
        let note: Note = serde_json::from_slice(&fs::read(found.path()).ok()?).ok()?;
        let id = found.file_name().to_str()?.parse().ok()?;
        (note.attachments.is_some() && note.cgroup.exists()).then_some(Attached {
            id,
            cgroup: note.cgroup,
        })
    };
    fs::read_dir(NOTES)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(attached)
        .collect()
}

/// Detaches what run `id` left attached, unless its helper still lives. Says whether it is gone.
pub fn detach(id: &RunId) -> Result<bool> {
    let (_folder, path) = (lock_folder()?, Path::new(NOTES).join(id.to_string()));
    abandoned()
        .find(|entry| entry.path == path)
        .map(Entry::remove)
        .transpose()?;
    Ok(!path.exists())
}

/// Kills every process in `folder` and below it.
pub fn kill(folder: &Path) -> Result<()> {
    fs::write(folder.join("cgroup.kill"), "1").context("cannot end the job's processes")
}

/// Those of the running kernel. Finding them takes milliseconds, so they are kept until reboot.
pub fn btf_facts() -> Result<Facts> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let cache =
        Path::new(FOLDER).join(format!("btf-{}-{}", env!("CARGO_PKG_VERSION"), boot.trim()));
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

fn lock_folder() -> Result<File> {
    if !Path::new(NOTES).exists() {
        let private = DirBuilder::new().recursive(true).mode(0o700).create(NOTES);
        private.with_context(|| format!("cannot make {NOTES}: is /run writable?"))?;
        // The jail mounts the job's own record over this one.
        fs::set_permissions(
            "/run/fence",
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )?;
    }
    let folder = File::open(NOTES)?;
    folder.lock()?;
    Ok(folder)
}

/// The notes that no helper holds. The folder must be locked.
fn abandoned() -> impl Iterator<Item = Entry> {
    fs::read_dir(NOTES)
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
            Some(Entry {
                note,
                path,
                _lock: file,
            })
        })
}

/// The deepest cgroup around the caller that only root controls. The job stays under its limits,
/// and no user can move a process out of the job's cgroup, which takes write access to an ancestor.
fn parent_cgroup() -> Result<PathBuf> {
    let hierarchy = Hierarchy::find()?;
    let own = hierarchy.folder(&cgroup::of_process(None)?);
    let is_roots = |folder: &Path| {
        [
            folder.to_owned(),
            folder.join("cgroup.procs"),
            folder.join("cgroup.threads"),
        ]
        .iter()
        .all(|path| {
            path.metadata()
                .is_ok_and(|file| file.uid() == 0 && file.mode() & 0o022 == 0)
        })
    };
    let mut parent = hierarchy.mount_point.clone();
    ensure!(
        is_roots(&parent),
        "{} is not root's alone, so a job could leave its cgroup",
        parent.display()
    );
    for name in own.strip_prefix(&hierarchy.mount_point)? {
        if name.as_encoded_bytes().starts_with(b"user@") || !is_roots(&parent.join(name)) {
            break;
        }
        parent.push(name);
    }
    Ok(parent)
}

fn remove_cgroup(folder: &Path) -> Result<()> {
    let deadline = Instant::now() + EXIT_PATIENCE;
    loop {
        match cgroup::subtree(folder).iter().try_for_each(fs::remove_dir) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && Instant::now() < deadline => {
                kill(folder)?;
                std::thread::sleep(Duration::from_millis(1));
            }
            result => return result.with_context(|| format!("cannot remove {}", folder.display())),
        }
    }
}
