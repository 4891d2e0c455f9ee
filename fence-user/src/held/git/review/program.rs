//! Runs the system's git, so that it starts no other program.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use fence_core::printable::{Length, printable, shorten};
use fence_sys::program;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::held::git::refs::Id;

const SETTINGS: [&str; 6] = [
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.safecrlf=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.allow=never",
];
/// Who the user is to git, and where their settings are.
const USERS_VARIABLES: [&str; 5] = [
    "EMAIL",
    "GIT_AUTHOR_*",
    "GIT_COMMITTER_*",
    "GIT_CONFIG_GLOBAL",
    "XDG_CONFIG_HOME",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    /// git reads no settings but those that fence wrote.
    Fence,
    User,
}

#[derive(Clone)]
pub struct Git {
    pub git_dir: PathBuf,
    pub tree: PathBuf,
    pub owner: Owner,
}

pub struct Call {
    verb: String,
    command: std::io::Result<Command>,
}

impl Git {
    /// For another worktree of the same repository.
    pub fn in_worktree(&self, worktree: &Path) -> Self {
        Self {
            git_dir: self.git_dir.join(worktree),
            ..self.clone()
        }
    }

    /// `words` are separated by spaces.
    pub fn call(&self, words: &str) -> Call {
        let command = program::command("git").map(|mut command| {
            command.current_dir(&self.tree).stdin(Stdio::null());
            command.env("GIT_DIR", &self.git_dir);
            command.env("GIT_WORK_TREE", &self.tree);
            command.envs(["GIT_NO_LAZY_FETCH", "GIT_NO_REPLACE_OBJECTS"].map(|it| (it, "1")));
            if self.owner == Owner::User {
                let variables = std::env::vars_os();
                command
                    .envs(variables.filter(|(name, _)| program::is_among(name, &USERS_VARIABLES)));
                // A signal to fence's process group must not stop git while it holds a lock.
                command.process_group(0);
            } else {
                command.env_remove("HOME");
                command.envs(["GIT_ATTR_NOSYSTEM", "GIT_CONFIG_NOSYSTEM"].map(|it| (it, "1")));
            }
            command.args(SETTINGS.iter().flat_map(|it| ["-c", it]));
            command.args(words.split_whitespace());
            command
        });
        Call {
            verb: words.split(' ').next().unwrap_or_default().into(),
            command,
        }
    }

    /// Makes a commit, with the identity that `users` knows, or else fence's.
    pub fn commit(&self, users: &Git, tree: &Id, parent: Option<&Id>, message: &str) -> Result<Id> {
        let mut call = self
            .call("commit-tree --no-gpg-sign -m")
            .arg(message)
            .arg(tree.as_str());
        if let Some(parent) = parent {
            call = call.arg("-p").arg(parent.as_str());
        }
        for role in ["AUTHOR", "COMMITTER"] {
            let ident = users.call(&format!("var GIT_{role}_IDENT")).output();
            let ident = ident.unwrap_or_else(|_| b"fence <fence@localhost>".into());
            let mut parts = ident.split(|byte| b"<>".contains(byte));
            for part in ["NAME", "EMAIL"] {
                let value = OsStr::from_bytes(parts.next().unwrap_or_default());
                call = call.env(&format!("GIT_{role}_{part}"), value);
            }
        }
        call.id()
    }

    /// Whether `id` is one of `tips`, or an ancestor of one.
    pub fn reaches<'a>(&self, tips: impl IntoIterator<Item = &'a Id>, id: &Id) -> Result<bool> {
        let call = self.call("rev-list --max-count=1 --ignore-missing --stdin");
        Ok(call.input(&range([id], tips)).output()?.is_empty())
    }

    /// The type of each object, such as `commit`, or else `missing`.
    pub fn types_of(&self, ids: &[&Id]) -> Result<Vec<String>> {
        let call = self.call("cat-file --batch-check=%(objecttype)");
        let output = call.input(&range(ids.iter().copied(), [])).output()?;
        let last_word = |line: &[u8]| line.fields_with(|it| it == ' ').last().map(<[u8]>::to_vec);
        let types = output.lines().filter_map(last_word);
        Ok(types.map(|it| it.to_str_lossy().into()).collect())
    }

    /// Those of `ids` that it has.
    pub fn existing<'a>(&self, ids: impl Iterator<Item = &'a Id>) -> Result<Vec<Id>> {
        let ids = Vec::from_iter(std::collections::BTreeSet::from_iter(ids));
        let all = self.types_of(&ids)?.into_iter().zip(ids);
        let found = all.filter(|(kind, _)| kind != "missing");
        Ok(found.map(|(_, id)| id.clone()).collect())
    }
}

impl Call {
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.with(|command| Ok(command.arg(argument)))
    }

    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.with(|command| Ok(command.env(name, value)))
    }

    /// git reads it from a file, so it has all of it even if fence is killed.
    pub fn input(self, bytes: &[u8]) -> Self {
        self.with(|command| {
            let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
            file.write_all(bytes)?;
            file.rewind()?;
            Ok(command.stdin(file))
        })
    }

    pub fn reading(self, mut file: &File) -> Self {
        self.with(|command| {
            file.rewind()?;
            Ok(command.stdin(file.try_clone()?))
        })
    }

    pub fn writing(self, file: &File) -> Self {
        self.with(|command| Ok(command.stdout(file.try_clone()?)))
    }

    pub fn run(self) -> Result<()> {
        self.output().map(drop)
    }

    pub fn id(self) -> Result<Id> {
        Id::parse(&self.output()?).context("git printed no object id")
    }

    pub fn output(self) -> Result<Vec<u8>> {
        let output = self.command.and_then(|mut command| command.output());
        let output = output.context("cannot run git")?;
        if !output.status.success() {
            let said = output
                .stderr
                .trim_ascii()
                .to_str_lossy()
                .replace('\n', "; ");
            let said = shorten(&said, Length::Chars(400));
            bail!("git {} failed: {}", self.verb, printable(&said));
        }
        Ok(output.stdout)
    }

    fn with(mut self, change: impl FnOnce(&mut Command) -> std::io::Result<&mut Command>) -> Self {
        if let Ok(command) = &mut self.command
            && let Err(error) = change(command)
        {
            self.command = Err(error);
        }
        self
    }
}

/// Input for `--stdin` that selects what `tips` reach and `known` do not.
pub fn range<'a, 'b>(
    tips: impl IntoIterator<Item = &'a Id>,
    known: impl IntoIterator<Item = &'b Id>,
) -> Vec<u8> {
    let tips = tips.into_iter().map(|id| format!("{id}\n"));
    let known = known.into_iter().map(|id| format!("^{id}\n"));
    String::from_iter(tips.chain(known)).into()
}

/// One path in the output of `--raw -z`.
pub struct RawChange<'a> {
    /// The commit that `diff-tree --stdin` named last.
    pub commit: Option<Id>,
    pub path: &'a [u8],
    /// As it is after the change.
    pub mode: u32,
    /// `None` if it is removed or not merged.
    pub id: Option<Id>,
}

pub fn raw_changes(output: &[u8]) -> Vec<RawChange<'_>> {
    let mut changes = Vec::new();
    let mut commit = None;
    let mut fields = output.split(|byte| *byte == 0);
    while let Some(field) = fields.next() {
        if !field.starts_with(b":") {
            commit = Id::parse(field);
            continue;
        }
        let words = Vec::from_iter(field.split_str(" "));
        if let ([_, mode, _, id, ..], Some(path)) = (&words[..], fields.next()) {
            changes.push(RawChange {
                commit: commit.clone(),
                path,
                mode: u32::from_str_radix(&mode.to_str_lossy(), 8).unwrap_or_default(),
                id: Id::parse(id),
            });
        }
    }
    changes
}
