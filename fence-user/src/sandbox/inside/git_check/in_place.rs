//! Lets git check out a file that is mounted, as a protected one is.
//!
//! git would unlink the file, which the kernel refuses. But it leaves a file alone that has the new
//! content already. So the content is written in place before git starts.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::changes::{LocalChanges, Source};
use super::repository::Repository;

pub struct Rewrite {
    path: PathBuf,
    old: Version,
    new: Version,
    /// A command that keeps local changes would take the new content for one, unless it is staged.
    is_staged: bool,
    head: Option<OsString>,
}

struct Version {
    bytes: Vec<u8>,
    mode: u32,
}

impl Rewrite {
    /// `None` if the file is read-only, if `source` has no regular file there, or if git would have to
    /// keep a local change. `inside` is relative to `top`.
    pub fn plan(git: &Repository, top: &Path, inside: &Path, source: &Source) -> Option<Self> {
        let path = top.join(inside);
        let file = path.symlink_metadata().ok().filter(|it| it.is_file())?;
        rustix::fs::access(&path, rustix::fs::Access::WRITE_OK).ok()?;
        let mut pathspec = OsString::from(":(top,literal)");
        pathspec.push(inside);
        let is_staged = source.local_changes == LocalChanges::Kept;
        if is_staged && !git.ask("status --porcelain --", &[&pathspec])?.is_empty() {
            return None;
        }
        let row = match &source.commit {
            Some(commit) => git.ask(
                "ls-tree --full-tree",
                &[commit, "--".as_ref(), inside.as_ref()],
            ),
            None => git.ask("ls-files --stage --", &[&pathspec]),
        };
        let old_mode = file.permissions().mode() & 0o777;
        let mode = match row?.get(..6)? {
            b"100644" => old_mode & 0o666,
            b"100755" => old_mode | (old_mode & 0o444) >> 2,
            _ => return None,
        };
        let commit = source.commit.as_deref().unwrap_or(":0".as_ref());
        let object = [commit, inside.as_ref()].join(OsStr::new(":"));
        Some(Self {
            new: Version {
                bytes: git.ask("cat-file --filters", &[&object])?,
                mode,
            },
            old: Version {
                bytes: fs::read(&path).ok()?,
                mode: old_mode,
            },
            path,
            is_staged,
            head: head(git),
        })
    }

    pub fn write(&self, git: &Repository) -> io::Result<()> {
        self.set(git, &self.new)
    }

    /// For a command that failed. If it has moved `HEAD` all the same, only a hook did.
    pub fn undo(&self, git: &Repository) -> io::Result<()> {
        if head(git) == self.head {
            self.set(git, &self.old)?;
        }
        Ok(())
    }

    fn set(&self, git: &Repository, version: &Version) -> io::Result<()> {
        fs::write(&self.path, &version.bytes)?;
        fs::set_permissions(&self.path, Permissions::from_mode(version.mode))?;
        if self.is_staged {
            // If this fails, git itself will refuse to overwrite the file.
            git.ask("update-index --", &[self.path.as_ref()]);
        }
        Ok(())
    }
}

fn head(git: &Repository) -> Option<OsString> {
    git.line("rev-parse --quiet --verify HEAD", &[])
}
