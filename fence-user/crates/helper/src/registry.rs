//! One root-owned state file for each run. It records the run's cgroup and attached programs, so
//! that they can be removed even if the helper is killed.
//!
//! A helper keeps its file locked, so an unlocked file means that its helper is gone. The next run
//! then cleans up after a job or an audit. An enforcing attachment stays until `fence detach`.
//!
//! A file that cannot be parsed is never deleted, since it may be all that names some programs.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use fence_sys::bpf::KERNEL_BTF;
use fence_sys::mount_table;
use fence_wire::RunId;
use fence_wire::coverage::Coverage;
use fence_wire::helper::{Attachment, Particulars};
use rustix::fs::CWD;
use rustix::mount::{OpenTreeFlags, open_tree};
use serde::{Deserialize, Serialize};

use crate::bpf_fs;
use crate::ebpf::btf::KernelLayout;
use crate::ebpf::{AttachedProgram, Handover, Hook, MapIds};
use crate::placement::{self, Placement};

/// The path of `/run/fence`. If `/run` is read-only, as under `ProtectSystem=strict`, the path goes
/// through a writable clone of that mount, which only this process holds.
static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let run = Path::new("/run");
    if mount_table::is_read_only(run)
        && let Ok(clone) = writable_clone(run)
    {
        return clone.join("fence");
    }
    run.join("fence")
});

/// Returns a path to the clone, which stays open for as long as this process runs.
fn writable_clone(mount: &Path) -> Result<PathBuf> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let clone = open_tree(CWD, mount, flags)?;
    fence_sys::mount::make_writable(&clone)?;
    Ok(fence_sys::fd::proc_link(clone.into_raw_fd()))
}

#[derive(Serialize, Deserialize)]
struct RunState {
    #[serde(flatten)]
    coverage: Coverage,
    /// The programs of a `fence attach`. `None` for a job, whose cgroup fence created.
    attachments: Option<Vec<AttachedProgram>>,
    /// The maps of a `fence attach`, for the one that takes over from it.
    maps: Option<MapIds>,
    particulars: Option<Particulars>,
    audit: bool,
    /// The programs attached to the cgroups that created a job's passed sockets.
    elsewhere: Vec<(PathBuf, Vec<AttachedProgram>)>,
}

/// A run's state file, locked by this process.
pub struct Entry {
    state: RunState,
    path: PathBuf,
    file: File,
}

impl Entry {
    /// Cleans up after killed runs, and creates the state file and the cgroup for this one.
    pub fn for_job(id: &RunId, placement: &Placement) -> Result<Self> {
        let cgroup = placement.job_cgroup(id);
        // The caller chooses the id. Whatever a state file names is killed in the end, so it must
        // never name a cgroup that is someone else's.
        ensure!(
            !cgroup.exists(),
            "the cgroup {} exists already: run fence again",
            cgroup.display()
        );
        let state = RunState {
            coverage: Coverage::of_cgroup(cgroup.clone()),
            attachments: None,
            maps: None,
            particulars: None,
            audit: false,
            elsewhere: Vec::new(),
        };
        let entry = Self::create(id, state)?;
        if let Err(error) = fs::create_dir(&cgroup) {
            let _ = fs::remove_file(&entry.path);
            return Err(error).context(format!("cannot make the cgroup {}", cgroup.display()));
        }
        if let Err(error) = placement.copy_limits(&cgroup) {
            let _ = entry.remove();
            return Err(error);
        }
        Ok(entry)
    }

    pub fn for_attachment(asked: &Attachment, hooks: &[Hook], maps: MapIds) -> Result<Self> {
        let state = RunState {
            coverage: asked.coverage.clone(),
            attachments: Some(identify_all(hooks)?),
            maps: Some(maps),
            particulars: Some(asked.particulars.clone()),
            audit: asked.options.audit,
            elsewhere: Vec::new(),
        };
        Self::create(&asked.id, state)
    }

    /// The attachments whose helper has gone, and that one with `coverage` takes over from, oldest first.
    pub fn replaced_by(coverage: &Coverage) -> Result<Vec<Self>> {
        let _directory = lock_directory()?;
        let is_replaced =
            |entry: &Self| entry.state.attachments.is_some() && coverage.replaces(entry.coverage());
        let mut entries = Vec::from_iter(abandoned().filter(is_replaced));
        entries.sort_by_key(|entry| entry.file.metadata().and_then(|it| it.modified()).ok());
        Ok(entries)
    }

    /// An attachment's maps, if another can use them.
    pub fn handover(&self) -> Option<Handover> {
        self.state.maps.as_ref()?.open()
    }

    pub fn programs(&self) -> &[AttachedProgram] {
        self.state.attachments.as_deref().unwrap_or_default()
    }

    fn create(id: &RunId, state: RunState) -> Result<Self> {
        // Hold the directory's lock until the new file is locked, or another helper would treat the
        // file as abandoned.
        let directory = lock_directory()?;
        let stale: Vec<_> = abandoned()
            .filter(|entry| {
                entry.state.attachments.is_none() || entry.state.audit || !entry.cgroup().exists()
            })
            .collect();
        let path = runs_directory().join(id.to_string());
        let file =
            File::create_new(&path).with_context(|| format!("cannot write {}", path.display()))?;
        file.lock()?;
        drop(directory);
        let entry = Self { state, path, file };
        if let Err(error) = entry.save() {
            let _ = fs::remove_file(&entry.path);
            return Err(error);
        }
        for entry in stale {
            // What cannot be removed now is tried again by the next run.
            let _ = entry.remove();
        }
        Ok(entry)
    }

    pub fn cgroup(&self) -> &Path {
        &self.state.coverage.cgroup
    }

    pub fn coverage(&self) -> &Coverage {
        &self.state.coverage
    }

    /// Keeps `link`, of the program `name`, attached after this process exits, until [`Self::remove`].
    pub fn keep_link(&self, name: &str, link: BorrowedFd) -> Result<()> {
        let path = Path::new(bpf_fs::PATH).join(format!("{}-{name}", self.link_prefix()));
        fence_sys::bpf::persist(link, &path)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn link_prefix(&self) -> String {
        let id = self.path.file_name().unwrap_or_default();
        format!("fence-{}", id.display())
    }

    fn remove_links(&self) -> Result<()> {
        let prefix = self.link_prefix();
        for file in fs::read_dir(bpf_fs::PATH).into_iter().flatten().flatten() {
            if is_link_of(&file.file_name().to_string_lossy(), &prefix) {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }

    /// Attaches `hooks` to a cgroup other than the job's. [`Self::remove`] detaches them.
    pub fn attach_elsewhere(&mut self, cgroup: &Path, hooks: &[Hook]) -> Result<()> {
        // Record the programs before attaching them, so that they can be detached if this process
        // dies.
        self.state
            .elsewhere
            .push((cgroup.into(), identify_all(hooks)?));
        self.save()?;
        let cgroup = File::open(cgroup)?;
        hooks
            .iter()
            .try_for_each(|hook| hook.attach(cgroup.as_fd()))
    }

    /// Removes the cgroup or detaches the programs, then deletes the state file.
    pub fn remove(self) -> Result<()> {
        match &self.state.attachments {
            None => placement::remove(self.cgroup())?,
            Some(attachments) => detach_all(self.cgroup(), attachments)?,
        }
        self.remove_links()?;
        for (cgroup, attachments) in &self.state.elsewhere {
            detach_all(cgroup, attachments)?;
        }
        Ok(fs::remove_file(&self.path)?)
    }

    /// Overwrites the file. The contents only ever grow, so there is no need to truncate it.
    fn save(&self) -> Result<()> {
        Ok(self
            .file
            .write_all_at(&serde_json::to_vec(&self.state)?, 0)?)
    }
}

/// One run's id may be the start of another's. Every program's name has an underscore, which no id has.
fn is_link_of(file_name: &str, prefix: &str) -> bool {
    let parts = file_name.rsplit_once('-');
    parts.is_some_and(|(run, program)| run == prefix && program.contains('_'))
}

/// Fails if [`Entry::keep_link`] would.
pub fn prepare_bpf_fs() -> Result<()> {
    bpf_fs::prepare(lock_directory)
}

fn identify_all(hooks: &[Hook]) -> Result<Vec<AttachedProgram>> {
    hooks.iter().map(Hook::identify).collect()
}

fn detach_all(cgroup: &Path, attachments: &[AttachedProgram]) -> Result<()> {
    let cgroup = match File::open(cgroup) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    for attachment in attachments.iter().rev() {
        attachment.detach(cgroup.as_fd())?;
    }
    Ok(())
}

/// A run of `fence attach` whose programs are attached.
pub struct Attached {
    pub id: RunId,
    pub coverage: Coverage,
    pub particulars: Particulars,
    pub audit: bool,
    /// Whether its helper still runs.
    pub is_live: bool,
}

impl Attached {
    /// Whether `typed` is its name, or its whole id.
    pub fn is_called(&self, typed: &str) -> bool {
        self.particulars.name.as_deref() == Some(typed) || self.id.to_string() == typed
    }
}

/// Lists every attachment, whether or not its supervisor is running. Empty unless called by root.
pub fn attachments() -> Vec<Attached> {
    // Testing a file's lock holds it briefly. Lock the directory, so that no other helper mistakes
    // that for a live run.
    if !runs_directory().exists() {
        return Vec::new();
    }
    let _directory = lock_directory();
    let attached = |path: PathBuf| {
        let state: RunState = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        let id = path.file_name()?.to_str()?.parse().ok()?;
        let is_live = File::open(&path).ok()?.try_lock().is_err();
        // An audit's programs detach when its helper exits.
        let is_attached = state.attachments.is_some() && (is_live || !state.audit);
        (is_attached && state.coverage.cgroup.exists()).then_some(Attached {
            id,
            coverage: state.coverage,
            particulars: state.particulars.unwrap_or_default(),
            audit: state.audit,
            is_live,
        })
    };
    state_files().filter_map(attached).collect()
}

/// The state files that this release cannot parse. Their programs may still be attached, so the
/// files stay for the release that wrote them. Empty unless called by root.
pub fn unreadable_states() -> Vec<PathBuf> {
    let is_unreadable = |path: &PathBuf| {
        fs::read(path).is_ok_and(|bytes| {
            !bytes.is_empty() && serde_json::from_slice::<RunState>(&bytes).is_err()
        })
    };
    state_files().filter(is_unreadable).collect()
}

/// Detaches what run `id` left attached, unless its helper is still running. Returns whether the
/// run's state file is gone.
pub fn detach(id: &RunId) -> Result<bool> {
    let _directory = lock_directory()?;
    let path = runs_directory().join(id.to_string());
    if let Some(entry) = abandoned().find(|entry| entry.path == path) {
        entry.remove()?;
    }
    Ok(!path.exists())
}

/// The offsets and hook ids of the running kernel. Scanning its BTF takes milliseconds, so they are
/// cached until reboot.
pub fn kernel_layout() -> Result<KernelLayout> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let cache = DIRECTORY.join(format!(
        "helper/btf-{}-{}",
        env!("CARGO_PKG_VERSION"),
        boot.trim()
    ));
    if let Some(layout) = fs::read(&cache)
        .ok()
        .and_then(|bytes| bytemuck::try_pod_read_unaligned(&bytes).ok())
    {
        return Ok(layout);
    }
    let file = fs::read(KERNEL_BTF).with_context(|| {
        format!(
            "cannot read {}: use a kernel built with CONFIG_DEBUG_INFO_BTF",
            KERNEL_BTF
        )
    })?;
    let layout = KernelLayout::scan(&file)?;
    // No lock is needed: a partly written cache has the wrong size, and readers ignore it.
    let _ = fs::write(cache, bytemuck::bytes_of(&layout));
    Ok(layout)
}

fn state_files() -> impl Iterator<Item = PathBuf> {
    let files = fs::read_dir(runs_directory()).into_iter().flatten();
    files.flatten().map(|file| file.path())
}

fn runs_directory() -> PathBuf {
    DIRECTORY.join("helper/runs")
}

fn lock_directory() -> Result<File> {
    if !runs_directory().exists() {
        let private = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(runs_directory());
        private.context("cannot make /run/fence: mount a writable tmpfs at /run")?;
        // Users must be able to traverse `/run/fence`, because the jail mounts over it as the user.
        fs::set_permissions(&*DIRECTORY, Permissions::from_mode(0o755))?;
    }
    let directory = File::open(runs_directory())?;
    directory.lock()?;
    Ok(directory)
}

/// Locks and yields the state files that no helper holds. The caller must hold the directory's
/// lock.
fn abandoned() -> impl Iterator<Item = Entry> {
    state_files().filter_map(|path| {
        let file = File::open(&path).ok()?;
        file.try_lock().ok()?;
        let bytes = fs::read(&path).ok()?;
        if bytes.is_empty() {
            // Its helper was killed before writing the file, and so before creating anything.
            fs::remove_file(&path).ok()?;
            return None;
        }
        let state = serde_json::from_slice(&bytes).ok()?;
        Some(Entry { state, path, file })
    })
}
