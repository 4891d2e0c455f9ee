//! Adds rules to a policy file.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use fence_core::policy::{
    Additions, Context, Policy, parse_alone_as, user_policy_path, with_rules_added,
};
use fence_core::printable::shown;

use crate::os::owner;

pub struct PolicyFile<'a> {
    pub path: PathBuf,
    context: &'a Context,
}

impl<'a> PolicyFile<'a> {
    pub fn of_user(context: &'a Context) -> Result<Self> {
        let path = user_policy_path(context)
            .context("there is nowhere to save a policy; set HOME or XDG_CONFIG_HOME")?;
        Ok(Self { path, context })
    }

    pub fn at(path: &Path, context: &'a Context) -> Self {
        let path = context.cwd.join(path);
        Self { path, context }
    }

    /// The policy in this file alone. A missing file gives an empty policy.
    pub fn policy(&self) -> Result<Policy> {
        let bytes = self
            .bytes()
            .with_context(|| format!("cannot read {}", shown(&self.path)))?;
        parse_alone_as(&self.path, &bytes, self.context)
    }

    /// Fails if [`Self::add`] could not edit the file's text.
    pub fn check(&self, rules: &Additions) -> Result<()> {
        self.edited(rules)
            .map(drop)
            .with_context(|| self.cannot_save())
    }

    pub fn add(&self, rules: &Additions) -> Result<()> {
        let add = || -> Result<()> {
            let directory = self.path.parent().context("it has no directory")?;
            owner::create_dir_all(directory)?;
            // Without the lock, two commands that save at once could each drop the other's rule.
            let lock = File::open(directory)?;
            lock.lock()?;
            Ok(self.write(&self.edited(rules)?)?)
        };
        add().with_context(|| self.cannot_save())
    }

    fn edited(&self, rules: &Additions) -> Result<Vec<u8>> {
        with_rules_added(&self.bytes()?, rules, self.context)
    }

    fn bytes(&self) -> io::Result<Vec<u8>> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.path.is_symlink() => {
                Ok(Vec::new())
            }
            read => read,
        }
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let old = self.path.symlink_metadata().ok();
        // Running jails protect a linked file by a mount on it, which a rename would remove.
        if old
            .as_ref()
            .is_some_and(|old| old.is_symlink() || old.nlink() > 1)
        {
            let file = File::options().write(true).open(&self.path)?;
            file.write_all_at(bytes, 0)?;
            file.set_len(bytes.len() as u64)?;
            return file.sync_all();
        }
        owner::replace(&self.path, bytes, old.map(|old| old.permissions()))
    }

    fn cannot_save(&self) -> String {
        format!("cannot save in {}", shown(&self.path))
    }
}
