//! Questions to the real git about the repository that a command is for.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Absolute, or relative to the top of the working tree.
pub type Paths = BTreeSet<PathBuf>;

pub struct Repository<'a> {
    pub program: &'a Path,
    /// The command's options that say where the repository is, and how it is configured.
    pub global: &'a [OsString],
    pub index: IndexFile,
}

/// What becomes of `GIT_INDEX_FILE`.
pub enum IndexFile {
    Inherited,
    Unset,
    At(PathBuf),
}

pub const INDEX_VARIABLE: &str = "GIT_INDEX_FILE";

impl Repository<'_> {
    /// The real git, with no argument yet.
    pub fn command(&self) -> Command {
        let mut git = Command::new(self.program);
        match &self.index {
            IndexFile::Inherited => &mut git,
            IndexFile::Unset => git.env_remove(INDEX_VARIABLE),
            IndexFile::At(file) => git.env(INDEX_VARIABLE, file),
        };
        git
    }

    /// What git prints for `words`, which are separated by spaces, and then `more`. `None` if it fails:
    /// the real command will then say what is wrong.
    pub fn ask(&self, words: &str, more: &[&OsStr]) -> Option<Vec<u8>> {
        let mut git = self.command();
        git.args(self.global).args([
            "--no-pager",
            "-c",
            "diff.relative=false",
            "-c",
            "diff.autoRefreshIndex=true",
        ]);
        git.args(words.split(' '))
            .args(more)
            .stdin(Stdio::null())
            .stderr(Stdio::null());
        let output = git.output().ok()?;
        output.status.success().then_some(output.stdout)
    }

    /// Like [`Self::ask`], for an answer of one line.
    pub fn line(&self, words: &str, more: &[&OsStr]) -> Option<OsString> {
        let text = self.ask(words, more)?;
        Some(OsStr::from_bytes(text.strip_suffix(b"\n")?).into())
    }

    /// Where the git directory has `name`.
    pub fn path_of(&self, name: &str) -> Option<PathBuf> {
        let path = self.line(
            "rev-parse --path-format=absolute --git-path",
            &[name.as_ref()],
        );
        path.map(PathBuf::from)
    }

    /// The paths that git prints, each ended by a NUL.
    pub fn list(&self, words: &str, more: &[&OsStr]) -> Paths {
        let text = self.ask(words, more).unwrap_or_default();
        let paths = text
            .split(|&byte| byte == 0)
            .filter(|path| !path.is_empty());
        paths.map(|path| OsStr::from_bytes(path).into()).collect()
    }

    /// The files below `paths` that differ between two commits; with one, between it and the working
    /// tree; with none, between the index and the working tree.
    pub fn diff(&self, commits: &[&OsStr], paths: &[&OsStr]) -> Paths {
        let words = "diff --name-only --no-renames --ignore-submodules -z";
        self.list(words, &[commits, &["--".as_ref()], paths].concat())
    }

    /// The files that `commits` change, each of which may be a range.
    pub fn changed_by(&self, commits: &[&OsStr]) -> Paths {
        let words = "log --no-walk --no-show-signature --format= --name-only --no-renames --diff-merges=first-parent -z";
        self.list(words, &[commits, &["--".as_ref()]].concat())
    }

    /// The commit that `name` stands for, as a command that switches branches reads it.
    pub fn commit(&self, name: &OsStr) -> Option<OsString> {
        let name = if name == "-" { "@{-1}".as_ref() } else { name };
        let mut object = self
            .line("rev-parse --quiet --verify --end-of-options", &[name])
            .or_else(|| {
                // A branch that only a remote has.
                let mut pattern = OsString::from("refs/remotes/*/");
                pattern.push(name);
                self.line("for-each-ref --count=1 --format=%(objectname)", &[&pattern])
            })?;
        object.push("^{commit}");
        self.line("rev-parse --quiet --verify", &[&object])
    }

    pub fn is_ancestor(&self, older: &OsStr, newer: &OsStr) -> bool {
        self.ask("merge-base --is-ancestor", &[older, newer])
            .is_some()
    }
}
