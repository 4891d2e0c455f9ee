//! One run's store: the directory `STATE/held/RUN`.
//!
//! | Name | Holds |
//! |---|---|
//! | `about.json` | [`About`], with the version of this format |
//! | `live` | nothing; the run's processes hold a lock on it |
//! | `closed` and others | see [`Mark`] |
//! | `files/` | the job's version of `/a/b`, as `files/a/b` |
//! | `tmp/` | the temporary directories of a job in a copy, while it runs |
//! | `base.log`, `base.data` | what the user had |
//! | `shared.json` | the inodes of the directories that a copy shares with the project |

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fence_core::printable::shown;
use fence_wire::RunId;
use jiff::Timestamp;
use nix::fcntl::{FcntlArg, fcntl};
use serde::{Deserialize, Serialize};

use super::base::{self, Base};
use super::marks::{Mark, Marks};
use super::recorder::Recorder;
use super::tree::Tree;
use crate::os::owner;
use crate::os::resolved_path::location;

const VERSION: u32 = 1;
const ABOUT: &str = "about.json";
const SHARED: &str = "shared.json";
const LIVE: &str = "live";
const REMOVED: &str = "removed";
const FILES: &str = "files";
const TEMPORARY: &str = "tmp";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// The whole project is held.
    Copy,
    /// Only protected paths are held.
    Workspace,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    version: u32,
    /// A real path.
    #[serde(with = "base::path_text")]
    pub project: PathBuf,
    pub mode: Mode,
    /// When the first of the runs that worked here started.
    pub started: Timestamp,
    /// The earlier runs that worked here, oldest first.
    #[serde(default)]
    pub resumes: Vec<RunId>,
}

impl About {
    pub fn new(project: &Path, mode: Mode) -> Self {
        Self {
            version: VERSION,
            project: project.into(),
            mode,
            started: Timestamp::now(),
            resumes: Vec::new(),
        }
    }
}

pub struct Held {
    pub id: RunId,
    pub about: About,
    directory: PathBuf,
    files: Tree,
    live: Option<File>,
}

impl Held {
    /// The directory of all stores.
    pub fn directory_in(state_dir: &Path) -> PathBuf {
        state_dir.join("held")
    }

    /// Makes an empty store, which is live until this value and its forked copies are gone.
    pub fn create(state_dir: &Path, id: &RunId, about: About) -> Result<Self> {
        let directory = Self::directory_in(state_dir).join(id.to_string());
        let create = || -> io::Result<Self> {
            owner::create_dir_all(&directory)?;
            DirBuilder::new()
                .mode(0o700)
                .create(directory.join(FILES))?;
            let mut held = Self::at(directory.canonicalize()?, id, about)?;
            held.keep_live()?;
            // Last, so that nobody finds the store before it is locked.
            held.save_about()?;
            Ok(held)
        };
        create().with_context(|| {
            format!(
                "cannot make {}; set XDG_STATE_HOME to a writable directory with free space",
                shown(&directory)
            )
        })
    }

    /// `None` if the run holds nothing.
    pub fn open(state_dir: &Path, id: &RunId) -> Result<Option<Self>> {
        let directory = Self::directory_in(state_dir).join(id.to_string());
        let cannot_read = || format!("cannot read {}", shown(&directory));
        let text = match fs::read(directory.join(ABOUT)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.with_context(cannot_read)?,
        };
        let about: About = serde_json::from_slice(&text).with_context(cannot_read)?;
        ensure!(
            about.version == VERSION,
            "a newer release of fence wrote {}; use that release",
            shown(&directory)
        );
        let held = directory
            .canonicalize()
            .and_then(|it| Self::at(it, id, about));
        held.map(Some).with_context(cannot_read)
    }

    /// The runs that have a store, newest first.
    pub fn ids(state_dir: &Path) -> Vec<RunId> {
        let entries = fs::read_dir(Self::directory_in(state_dir));
        let entries = entries.into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut ids: Vec<RunId> = ids.collect();
        ids.sort_by(|a, b| b.cmp(a));
        ids
    }

    /// The stores that can be opened, newest first.
    pub fn all(state_dir: &Path) -> impl Iterator<Item = Self> {
        let ids = Self::ids(state_dir).into_iter();
        ids.filter_map(|id| Self::open(state_dir, &id).ok().flatten())
    }

    fn at(directory: PathBuf, id: &RunId, about: About) -> io::Result<Self> {
        Ok(Self {
            id: id.clone(),
            about,
            files: Tree::at(&directory.join(FILES))?,
            directory,
            live: None,
        })
    }

    fn save_about(&self) -> io::Result<()> {
        let draft = self.directory.join("about.new");
        fs::write(&draft, serde_json::to_vec(&self.about)?)?;
        fs::rename(draft, self.directory.join(ABOUT))
    }

    /// The store's real path. Other modules keep files of their own in it.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Where the job's own temporary directories are.
    pub fn temporary(&self) -> PathBuf {
        self.directory.join(TEMPORARY)
    }

    /// What cannot be removed goes with the store.
    pub fn remove_temporary(&self) {
        let _ = Tree::real().and_then(|tree| tree.remove(&self.temporary()));
    }

    /// The job's versions, by the paths that they stand for.
    pub fn files(&self) -> &Tree {
        &self.files
    }

    /// Where the job's version of `path` is, as the source of a mount. Read it through [`Self::files`].
    pub fn path_of(&self, path: &Path) -> PathBuf {
        let files = self.directory.join(FILES);
        files.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn base(&self) -> io::Result<Base> {
        Base::read(&self.directory)
    }

    /// Each thread that copies files in takes its own.
    pub fn recorder(&self) -> Recorder<'_> {
        Recorder::new(&self.directory, &self.files)
    }

    /// Counts this process among the run's, for as long as it has this value.
    pub fn keep_live(&mut self) -> io::Result<()> {
        let mut options = File::options();
        options.read(true).append(true).create(true);
        let file = options.open(self.directory.join(LIVE))?;
        fcntl(&file, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_RDLCK)))?;
        self.live = Some(file);
        Ok(())
    }

    /// What a forked process must keep open to go on using the store.
    pub fn descriptors(&self) -> Vec<RawFd> {
        let live = self.live.iter().map(AsRawFd::as_raw_fd);
        live.chain([self.files.descriptor()]).collect()
    }

    /// Whether a process of the run is left, this one included, and may still change the store.
    pub fn is_live(&self) -> bool {
        if self.marks().has(Mark::Closed) {
            return false;
        }
        let mut lock = whole_file(libc::F_WRLCK);
        File::open(self.directory.join(LIVE)).is_ok_and(|file| {
            fcntl(&file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
                && i32::from(lock.l_type) != libc::F_UNLCK
        })
    }

    /// Keeps other commands from changing the store, until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        let directory = File::open(&self.directory)?;
        match directory.try_lock() {
            Ok(()) => Ok(directory),
            Err(TryLockError::WouldBlock) => bail!(
                "another fence command is working on run {}; try again when it has ended",
                self.id
            ),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Until [`Self::end_filling`], the store counts as having no change, so a start that is killed
    /// halfway leaves nothing to review.
    pub fn begin_filling(&self) -> io::Result<()> {
        self.marks().set(Mark::Unfilled, "")
    }

    pub fn end_filling(&self) -> io::Result<()> {
        self.marks().clear(Mark::Unfilled)
    }

    pub fn is_filled(&self) -> bool {
        !self.marks().has(Mark::Unfilled)
    }

    /// Whether something must still be undone in the user's tree.
    pub fn has_journal(&self) -> bool {
        self.marks().has(Mark::Journal)
    }

    pub(super) fn marks(&self) -> Marks<'_> {
        Marks(&self.directory)
    }

    /// Gives the store to the new run `id`, and makes it live.
    pub fn hand_over(mut self, id: &RunId) -> io::Result<Self> {
        self.keep_live()?;
        for mark in Mark::OF_AN_ENDED_RUN {
            self.marks().clear(mark)?;
        }
        let earlier = std::mem::replace(&mut self.id, id.clone());
        self.about.resumes.push(earlier);
        self.save_about()?;
        let directory = self.directory.with_file_name(id.to_string());
        fs::rename(&self.directory, &directory)?;
        self.directory = directory;
        Ok(self)
    }

    /// Undoes [`Self::hand_over`], for a run that did not start.
    pub fn hand_back(mut self) -> io::Result<()> {
        let earlier = self.about.resumes.pop().ok_or(ErrorKind::NotFound)?;
        let directory = self.directory.with_file_name(earlier.to_string());
        fs::rename(&self.directory, &directory)?;
        self.directory = directory;
        self.save_about()
    }

    pub fn note_shared_inodes(&self, inodes: &BTreeSet<u64>) -> io::Result<()> {
        fs::write(self.directory.join(SHARED), serde_json::to_vec(inodes)?)
    }

    /// Empty for a store that is no copy.
    pub fn shared_inodes(&self) -> BTreeSet<u64> {
        let text = fs::read(self.directory.join(SHARED)).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    /// Notes that the user has renamed the project, and that the held paths have followed it.
    pub fn follow_project(&mut self, project: &Path) -> io::Result<()> {
        self.about.project = project.into();
        self.save_about()
    }

    /// Deletes the store. It is renamed first, so that a kill leaves no half of it to review.
    pub fn remove(self) -> io::Result<()> {
        let removed = self.directory.with_extension(REMOVED);
        fs::rename(&self.directory, &removed)?;
        Tree::real()?.remove(&removed)
    }

    /// Deletes what is left of the stores whose removal was killed.
    pub(super) fn finish_removals(state_dir: &Path) -> io::Result<()> {
        for entry in fs::read_dir(Self::directory_in(state_dir))? {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == REMOVED) {
                Tree::real()?.remove(&location(&path))?;
            }
        }
        Ok(())
    }
}

fn whole_file(kind: i32) -> libc::flock {
    libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}
