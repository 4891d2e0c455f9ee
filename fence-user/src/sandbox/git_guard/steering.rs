//! The files of a repository, other than its configuration and hooks, that tell the user's git what to do.
//!
//! git must be able to replace or remove them, so they have no mount. The job's version is held when the
//! run ends, and the user's comes back.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;
use fence_wire::warden::Actor;
use serde::{Deserialize, Serialize};

use crate::git::{self, Placeholder};
use crate::held::{Held, Record, path_text};
use crate::os::directory::Directory;
use crate::os::path_map;
use crate::os::resolved_path::ResolvedPath;

pub const TODO: &str = "rebase-merge/git-rebase-todo";
const IN_COMMON_DIR: [(&str, Kind); 8] = [
    ("branches", Kind::Remotes),
    ("commondir", Kind::Pointer),
    ("info/attributes", Kind::Rules),
    ("info/grafts", Kind::Rules),
    ("info/sparse-checkout", Kind::Rules),
    ("objects/info/alternates", Kind::Rules),
    ("remotes", Kind::Remotes),
    (TODO, Kind::Todo),
];
const IN_WORKTREES_DIR: [(&str, Kind); 4] = [
    ("commondir", Kind::Pointer),
    ("config.worktree", Kind::Pointer),
    ("gitdir", Kind::BackPointer),
    (TODO, Kind::Todo),
];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Kind {
    /// It leads git to programs, so the user's version comes back at once.
    Pointer,
    /// The `gitdir` of a linked worktree, which changes when that is moved.
    BackPointer,
    Rules,
    /// A directory with one file for each remote, in an old format that git still reads.
    Remotes,
    /// The steps of a rebase that has stopped.
    Todo,
}

#[derive(Serialize, Deserialize)]
pub struct SteeringFile {
    #[serde(with = "path_text")]
    pub path: PathBuf,
    kind: Kind,
    /// What the user had at the start.
    users: Option<Vec<u8>>,
    writer: Writer,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Writer {
    /// With no proof, a change is the job's.
    Unknown,
    OnlyTheUser,
    Job,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Steering(Vec<SteeringFile>);

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    DuringTheRun,
    /// With the time of the job's death, if the run was killed.
    AtTheEnd(Option<SystemTime>),
}

impl Steering {
    /// Reads those of the repository `common_dir`, and of its linked worktrees.
    pub fn add_repository(&mut self, common_dir: &Path) {
        for (name, kind) in IN_COMMON_DIR {
            self.add(common_dir, name, kind);
        }
        for git_dir in entries(&common_dir.join("worktrees")) {
            for (name, kind) in IN_WORKTREES_DIR {
                self.add(&git_dir, name, kind);
            }
            if let Some(tree) = git::claimed_tree(&git_dir, &git::Config::default())
                && tree.join(".git").is_file()
            {
                self.add(&tree, ".git", Kind::Pointer);
            }
        }
    }

    fn add(&mut self, directory: &Path, name: impl AsRef<Path>, kind: Kind) {
        // What the user has linked to another place is not in the repository.
        let mut steps = name.as_ref().ancestors();
        if steps.any(|step| step != Path::new("") && directory.join(step).is_symlink()) {
            return;
        }
        let path = directory.join(name);
        if kind == Kind::Remotes {
            for file in entries(&path) {
                self.add(&path, file.file_name().unwrap_or_default(), Kind::Rules);
            }
        }
        self.0.push(SteeringFile {
            users: git::read(&path),
            path,
            kind,
            writer: Writer::Unknown,
        });
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|file| &*file.path)
    }

    /// Notes who has made or written `path`. Returns whether that is news.
    pub fn saw(&mut self, path: &Path, by: Actor) -> bool {
        let directory = path.parent().unwrap_or(path);
        let is_remotes = |it: &SteeringFile| it.kind == Kind::Remotes && it.path == directory;
        if self.0.iter().any(is_remotes) {
            self.expect(path.into(), Kind::Rules);
        } else if path.ends_with(TODO) {
            self.expect(path.into(), Kind::Todo);
        }
        let mut is_news = false;
        for file in self.0.iter_mut().filter(|file| file.path == path) {
            let writer = match (by, file.writer) {
                (Actor::Job, _) | (_, Writer::Job) => Writer::Job,
                (Actor::Outside, _) => Writer::OnlyTheUser,
            };
            is_news |= writer != file.writer || by == Actor::Job && file.kind == Kind::Pointer;
            file.writer = writer;
        }
        is_news
    }

    /// Follows a directory that the user has renamed.
    pub fn moved(&mut self, from: &Path, to: &Path) {
        for file in &mut self.0 {
            file.path = path_map::moved(&file.path, from, to);
        }
    }

    /// Adds a file that was not there at the start.
    fn expect(&mut self, path: PathBuf, kind: Kind) {
        if !self.paths().any(|known| known == path) {
            self.0.push(SteeringFile {
                path,
                kind,
                users: None,
                writer: Writer::Unknown,
            });
        }
    }

    /// Holds what the job wrote, and puts the user's versions back. Returns each such path with the outcome.
    pub fn settle(&mut self, when: When, held: Option<&Held>) -> Vec<(PathBuf, io::Result<()>)> {
        let remotes = self.0.iter().filter(|it| it.kind == Kind::Remotes);
        for path in Vec::from_iter(remotes.flat_map(|it| entries(&it.path))) {
            self.expect(path, Kind::Rules);
        }
        let mut settled = Vec::new();
        for file in self.0.iter().filter(|file| file.is_due(when)) {
            if let Some(jobs) = git::read(&file.path)
                && let Verdict::Replace(users) = file.judge(&jobs, when)
            {
                let outcome = replace(&file.path, &jobs, users.as_deref(), held);
                settled.push((file.path.clone(), outcome));
            }
        }
        settled
    }
}

enum Verdict {
    Leave,
    /// With this text, or with nothing.
    Replace(Option<Vec<u8>>),
}

impl SteeringFile {
    fn is_due(&self, when: When) -> bool {
        match when {
            When::DuringTheRun => self.kind == Kind::Pointer && self.writer == Writer::Job,
            When::AtTheEnd(Some(died)) if has_changed_since(&self.path, died) => false,
            When::AtTheEnd(_) => self.writer != Writer::OnlyTheUser,
        }
    }

    fn judge(&self, jobs: &[u8], when: When) -> Verdict {
        let users = self.users.as_deref();
        let is_placeholder = Placeholder::ALL.iter().any(|it| it.is_at(&self.path));
        // An empty file says no more than a missing one, and a sandbox in the job leaves such files.
        if users.unwrap_or_default() == jobs && !self.path.ends_with("commondir")
            || users == Some(jobs)
            || is_placeholder
        {
            return Verdict::Leave;
        }
        let directory = self.path.with_file_name("");
        match self.kind {
            Kind::Todo => {
                let disarmed = without_new_commands(jobs, users.unwrap_or_default());
                if disarmed == jobs {
                    return Verdict::Leave;
                }
                Verdict::Replace(Some(disarmed))
            }
            Kind::BackPointer if !users.is_some_and(|it| named_by(it, &directory).exists()) => {
                Verdict::Leave
            }
            // git empties the file before it writes it.
            Kind::Pointer if jobs.is_empty() && when == When::DuringTheRun => Verdict::Leave,
            Kind::Pointer if self.path.ends_with(".git") => self.judge_git_file(jobs, &directory),
            _ => Verdict::Replace(self.users.clone()),
        }
    }

    /// The job may have removed the worktree, and made another in its place.
    fn judge_git_file(&self, jobs: &[u8], tree: &Path) -> Verdict {
        let target = |text: &[u8]| {
            Some(ResolvedPath::of(&named_by(text.strip_prefix(b"gitdir: ")?, tree)).end)
        };
        let old = self.users.as_deref().and_then(target);
        match (old, target(jobs)) {
            (Some(old), Some(new)) if old == new => Verdict::Leave,
            (Some(old), _) if old.exists() => Verdict::Replace(self.users.clone()),
            (Some(old), Some(new)) if old.parent() == new.parent() => Verdict::Leave,
            _ => Verdict::Replace(None),
        }
    }
}

/// `todo` with each `exec` line made a comment, unless the user's list had it.
fn without_new_commands(todo: &[u8], users: &[u8]) -> Vec<u8> {
    let known = BTreeSet::from_iter(users.lines());
    let mut text = Vec::new();
    for line in todo.lines_with_terminator() {
        let mut words = line.split(u8::is_ascii_whitespace);
        let command = words.find(|word| !word.is_empty()).unwrap_or_default();
        if matches!(command, b"exec" | b"x") && !known.contains(line.trim_ascii_end()) {
            text.extend(b"# ");
        }
        text.extend(line);
    }
    text
}

fn replace(path: &Path, jobs: &[u8], users: Option<&[u8]>, held: Option<&Held>) -> io::Result<()> {
    // The user's version must come back even if the store is full.
    let kept = held.map_or(Ok(()), |held| hold(path, jobs, users, held));
    // The job may have replaced a directory on the way with a link to another place.
    if let Some(link) = ResolvedPath::of(path).links.first() {
        match held {
            Some(held) if link != path => held.take(link)?,
            _ => fs::remove_file(link)?,
        }
        fs::create_dir_all(path.with_file_name(""))?;
    }
    let (directory, name) = Directory::around(path)?;
    match users {
        Some(text) => directory.replace(name, text)?,
        None => directory.remove(name)?,
    }
    kept
}

fn hold(path: &Path, jobs: &[u8], users: Option<&[u8]>, held: &Held) -> io::Result<()> {
    let mode = path.metadata()?.mode() & 0o777;
    let mut recorder = held.recorder();
    recorder.hold_as(path, jobs, mode)?;
    match users {
        Some(text) => recorder.record_bytes(path, text, mode)?,
        None => recorder.record(path, Record::Absent),
    }
    recorder.protect(path, "git obeys it");
    recorder.finish()
}

pub fn has_changed_since(path: &Path, time: SystemTime) -> bool {
    path.symlink_metadata().is_ok_and(|file| {
        let changed = Duration::new(file.ctime() as u64, file.ctime_nsec() as u32);
        SystemTime::UNIX_EPOCH + changed > time
    })
}

fn named_by(text: &[u8], directory: &Path) -> PathBuf {
    directory.join(text.trim_ascii_end().to_path_lossy())
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}
