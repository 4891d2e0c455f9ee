//! Lets git change a file that is mounted, as a protected one is.
//!
//! git would unlink the file, which the kernel refuses. But it leaves a file alone that has the new
//! content already, and is staged so. So fence writes the content in place, and stages it, before git starts.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::changes::Source;
use super::command_line::CommandLine;
use super::repository::{IndexFile, Repository};

pub struct Rewrite {
    path: PathBuf,
    /// Relative to the top of the working tree.
    inside: PathBuf,
    old: Version,
    new: Version,
    source: Source,
    /// Its mode and object in the index, as `--cacheinfo` takes them.
    staged: OsString,
    /// Whether the command itself would leave the index as it is.
    keeps_index: bool,
    head: Option<OsString>,
}

struct Version {
    bytes: Vec<u8>,
    mode: u32,
}

impl Rewrite {
    /// `None` if the file is read-only, if it would not stay a regular file, or if git would have to merge it.
    pub fn plan(
        line: &CommandLine,
        git: &Repository,
        top: &Path,
        inside: &Path,
        source: &Source,
    ) -> Option<Self> {
        let path = top.join(inside);
        let file = path.symlink_metadata().ok().filter(|it| it.is_file())?;
        rustix::fs::access(&path, rustix::fs::Access::WRITE_OK).ok()?;
        let old = Version {
            bytes: fs::read(&path).ok()?,
            mode: file.permissions().mode() & 0o777,
        };
        let pathspec = pathspec(inside);
        let is_clean = || {
            git.ask("status --porcelain --", &[&pathspec])
                .is_some_and(|it| it.is_empty())
        };
        let new = match source {
            Source::Forced(commit) => old.replaced_from(git, commit.as_deref(), inside),
            Source::LaterReset => old.replaced_from(git, Some("HEAD".as_ref()), inside),
            Source::Target(commit) if is_clean() => old.replaced_from(git, Some(commit), inside),
            Source::Stash(stash) if is_clean() => {
                let base = [stash, OsStr::new("^")].join(OsStr::new(""));
                git.ask("diff --quiet HEAD", &[&base, "--".as_ref(), &pathspec])?;
                old.replaced_from(git, Some(stash), inside)
            }
            Source::Patch => {
                let scratch = tempfile::tempdir().ok()?;
                let git = Repository {
                    index: IndexFile::At(scratch.path().join("index")),
                    ..*git
                };
                git.ask("update-index --add --", &[path.as_ref()])?;
                let only = option("--include=", inside);
                let rest = line.rest.iter().map(OsString::as_os_str);
                git.ask(
                    "apply --cached",
                    &Vec::from_iter([&*only].into_iter().chain(rest)),
                )?;
                old.replaced_from(&git, None, inside)
            }
            Source::Target(_) | Source::Stash(_) => None,
        };
        let row = git.ask("ls-files --stage --", &[&pathspec])?;
        let [mode, object, "0"] =
            Vec::from_iter(row.split_str("\t").next()?.to_str().ok()?.split(' '))[..]
        else {
            return None;
        };
        let is_unstaged_restore =
            line.name == "restore" && !line.arguments("-s --source").has("-S --staged");
        Some(Self {
            staged: option(&format!("{mode},{object},"), inside),
            keeps_index: is_unstaged_restore || matches!(source, Source::Stash(_)),
            new: new?,
            old,
            path,
            inside: inside.into(),
            source: source.clone(),
            head: head(git),
        })
    }

    /// What the command must be given as well.
    pub fn option(&self) -> Option<OsString> {
        (self.source == Source::Patch).then(|| option("--exclude=", &self.inside))
    }

    pub fn write(&self, git: &Repository) -> io::Result<()> {
        self.set(&self.new)?;
        if self.source != Source::Patch {
            // If this fails, git itself reports that it cannot replace the file.
            git.ask("update-index --", &[self.path.as_ref()]);
        }
        Ok(())
    }

    /// Call it when the command has ended.
    pub fn finish(&self, git: &Repository, has_succeeded: bool) -> io::Result<()> {
        // A command that fails and has moved `HEAD` has done its work, and only a hook has failed. A stash
        // that leaves conflicts in other files has been applied too.
        let has_conflicts = || !git.list("ls-files --unmerged -z :/", &[]).is_empty();
        let is_stash = matches!(self.source, Source::Stash(_));
        let is_done = has_succeeded || head(git) != self.head || is_stash && has_conflicts();
        if !is_done {
            self.set(&self.old)?;
        }
        if !is_done || self.keeps_index {
            git.ask("update-index --cacheinfo", &[&self.staged]);
        }
        Ok(())
    }

    fn set(&self, version: &Version) -> io::Result<()> {
        fs::write(&self.path, &version.bytes)?;
        fs::set_permissions(&self.path, Permissions::from_mode(version.mode))
    }
}

impl Version {
    /// The version in `commit`, or with none in the index.
    fn replaced_from(
        &self,
        git: &Repository,
        commit: Option<&OsStr>,
        inside: &Path,
    ) -> Option<Self> {
        let row = match commit {
            Some(commit) => git.ask(
                "ls-tree --full-tree",
                &[commit, "--".as_ref(), inside.as_ref()],
            ),
            None => git.ask("ls-files --stage --", &[&pathspec(inside)]),
        };
        let mode = match row?.get(..6)? {
            b"100644" => self.mode & 0o666,
            b"100755" => self.mode | (self.mode & 0o444) >> 2,
            _ => return None,
        };
        let object = [commit.unwrap_or(":0".as_ref()), inside.as_ref()].join(OsStr::new(":"));
        let bytes = git.ask("cat-file --filters", &[&object])?;
        Some(Self { bytes, mode })
    }
}

fn pathspec(inside: &Path) -> OsString {
    option(":(top,literal)", inside)
}

fn option(start: &str, inside: &Path) -> OsString {
    [start.as_ref(), inside.as_os_str()].join(OsStr::new(""))
}

fn head(git: &Repository) -> Option<OsString> {
    git.line("rev-parse --quiet --verify HEAD", &[])
}
