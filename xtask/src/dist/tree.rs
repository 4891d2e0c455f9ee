//! The files that are shipped, laid out as below `/usr`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::notices;
use crate::lab::{self, Binaries};
use crate::target::{Libc, Target};
use crate::{cross, shell};

/// What goes to `share/doc/fence`, as git pathspecs. Each file keeps its relative path, so that
/// links between pages work.
const DOCUMENTS: &[&str] = &[
    ":(glob)*.md",
    "LICENSE-*",
    "docs",
    "examples",
    "fence-user/tests/samples",
    "policies",
    "schema",
    "tests/README.md",
];

/// A temporary directory with `usr` in it.
pub struct Tree {
    root: TempDir,
    pub target: Target,
}

impl Tree {
    pub fn lay_out(programs: &Binaries, target: Target) -> Result<Self> {
        let root = tempfile::tempdir()?;
        let prefix = root.path().join("usr");
        copy(&programs.fence, &prefix.join("bin/fence"))?;
        copy(&programs.helper, &prefix.join("bin/fence-helper"))?;
        let share = prefix.join("share");
        add_manuals(&share)?;
        add_documents(&share.join("doc/fence"))?;
        if target.libc == Libc::Musl {
            copy(
                &cross::musl_licence()?,
                &share.join("doc/fence/LICENSE-MUSL"),
            )?;
        }
        // The modes must not depend on the caller's umask.
        shell::run(
            Command::new("chmod")
                .args(["-R", "u=rwX,go=rX"])
                .arg(prefix),
        )?;
        Ok(Self { root, target })
    }

    pub fn duplicate(&self) -> Result<Self> {
        let root = tempfile::tempdir()?;
        let mut cp = Command::new("cp");
        cp.arg("--archive").arg(self.root().join("usr"));
        shell::run(cp.arg(root.path()))?;
        Ok(Self {
            root,
            target: self.target,
        })
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }
}

fn add_manuals(share: &Path) -> Result<()> {
    let flags = ["--features=fence-user/manuals", "--example=manuals"];
    let built = lab::Built::by(lab::cargo("build").args(flags))?;
    shell::run(Command::new(built.program("manuals")?).arg(share))?;
    shell::run(Command::new("gzip").arg("-9nr").arg(share.join("man")))
}

/// The paths of [`DOCUMENTS`], from the top of the checkout.
pub(super) fn documents() -> Result<Vec<PathBuf>> {
    let mut git = Command::new("git");
    git.args(["ls-files", "-z", "--"]).args(DOCUMENTS);
    let tracked = shell::read(git.current_dir(shell::workspace()))?;
    Ok(tracked.split_terminator('\0').map(PathBuf::from).collect())
}

fn add_documents(directory: &Path) -> Result<()> {
    for path in documents()? {
        copy(&shell::workspace().join(&path), &directory.join(&path))?;
    }
    Ok(fs::write(
        directory.join("LICENSE-CRATES"),
        notices::text()?,
    )?)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a file has no directory")?)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(())
}
