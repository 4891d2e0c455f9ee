//! A repository's refs, stashes and heads as values. Whatever git would not accept is left out.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use fence_core::printable::printable;

use super::state::{HEAD, PACKED_REFS, STASH_LOG, State, TABLES};

pub const BRANCHES: &str = "refs/heads/";
pub const NOTES: &str = "refs/notes/";
pub const REMOTES: &str = "refs/remotes/";
pub const STASH: &str = "refs/stash";
pub const TAGS: &str = "refs/tags/";

/// The id of an object, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(String);

/// The full name of a ref. It displays as git abbreviates it, safe to print.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(BString);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Head {
    /// `None` if it is detached.
    pub branch: Option<Name>,
    /// `None` if the branch has no commit yet.
    pub commit: Option<Id>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stash {
    pub id: Id,
    /// Safe to print.
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct Refs {
    /// Without the symbolic ones.
    pub named: BTreeMap<Name, Id>,
    /// Oldest first.
    pub stashes: Vec<Stash>,
    /// By worktree.
    pub heads: BTreeMap<PathBuf, Head>,
}

impl Refs {
    /// `None` if they are in a reftable, which only git reads.
    pub fn parse(state: &State) -> Option<Self> {
        if state.get(TABLES).is_some() {
            return None;
        }
        let mut refs = Self::default();
        for line in state.get(PACKED_REFS).unwrap_or_default().lines() {
            refs.add_line(line);
        }
        for (path, text) in &state.0 {
            match (Name::parse(path.as_os_str().as_bytes()), Id::parse(text)) {
                (Some(name), Some(id)) => drop(refs.named.insert(name, id)),
                (Some(name), None) => drop(refs.named.remove(&name)),
                (None, _) => {}
            }
        }
        let stash = |line: &[u8]| {
            let (ids, message) = line.split_once_str("\t").unwrap_or((line, b""));
            Stash::new(ids.split_str(" ").nth(1)?, message)
        };
        let log = state.get(STASH_LOG).unwrap_or_default();
        refs.stashes = log.lines().filter_map(stash).collect();
        for worktree in state.worktrees() {
            let text = state.get(worktree.join(HEAD)).unwrap_or_default();
            refs.add_head(&worktree, text);
        }
        Some(refs)
    }

    /// Adds the ref in a line of the form `ID NAME`.
    pub fn add_line(&mut self, line: &[u8]) {
        if let Some((id, name)) = line.split_once_str(" ") {
            self.named.extend(Name::parse(name).zip(Id::parse(id)));
        }
    }

    /// Adds a head, from text as in the file `HEAD`. Its branch must have been added.
    pub fn add_head(&mut self, worktree: &Path, text: &[u8]) {
        let target = text.strip_prefix(b"ref:").map(<[u8]>::trim_ascii);
        let branch = target.and_then(Name::parse).filter(|it| it.is_in(BRANCHES));
        let commit = match &branch {
            Some(branch) => self.named.get(branch).cloned(),
            None => Id::parse(text),
        };
        if branch.is_some() || commit.is_some() {
            self.heads.insert(worktree.into(), Head { branch, commit });
        }
    }

    /// All that these refs keep alive.
    pub fn tips(&self) -> impl Iterator<Item = &Id> {
        let heads = self.heads.values().filter_map(|head| head.commit.as_ref());
        let stashes = self.stashes.iter().map(|stash| &stash.id);
        self.named.values().chain(heads).chain(stashes)
    }

    /// The branches, tags and notes.
    pub fn work(&self) -> impl Iterator<Item = (&Name, &Id)> {
        self.named.iter().filter(|(name, _)| name.is_work())
    }

    /// Whether a branch, tag, note, stash or head differs from `start`.
    pub fn differs_from(&self, start: &Self) -> bool {
        let is_moved = |(worktree, head): (&PathBuf, &Head)| match start.heads.get(worktree) {
            Some(old) => old != head,
            None => head.branch.is_none(),
        };
        !self.work().eq(start.work())
            || self.stashes != start.stashes
            || self.heads.iter().any(is_moved)
    }

    /// Whether git could not make `name`, since it would be both a ref and a directory of refs.
    pub fn is_in_the_way_of(&self, name: &Name) -> bool {
        let directory = Name([&name.0[..], b"/"].concat().into());
        let next = self.named.range(&directory..).next();
        let mut above = name.0.find_iter("/").map(|at| Name(name.0[..at].into()));
        next.is_some_and(|(it, _)| it.0.starts_with(&directory.0))
            || above.any(|it| self.named.contains_key(&it))
    }
}

impl Id {
    /// Takes a line too.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = text.trim_ascii_end();
        let is_id = [40, 64].contains(&text.len())
            && text.iter().all(u8::is_ascii_hexdigit)
            && text.iter().any(|digit| *digit != b'0');
        is_id.then(|| Self(text.to_str_lossy().to_ascii_lowercase()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn short(&self) -> &str {
        &self.0[..12]
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Name {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let is_valid = text.starts_with(b"refs/")
            && gix_index::validate::reference::name(BStr::new(text)).is_ok();
        is_valid.then(|| Self(text.into()))
    }

    pub fn within(namespace: &str, short: &[u8]) -> Option<Self> {
        Self::parse(&[namespace.as_bytes(), short].concat())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_in(&self, namespace: &str) -> bool {
        self.0.starts_with(namespace.as_bytes())
    }

    /// Whether it is a branch, a tag or a ref of notes.
    pub fn is_work(&self) -> bool {
        [BRANCHES, NOTES, TAGS].iter().any(|it| self.is_in(it))
    }

    /// The name without a start such as `refs/heads/`.
    pub fn short(&self) -> &[u8] {
        self.0.splitn_str(3, "/").last().unwrap_or_default()
    }

    /// The same name, in `directory` of its namespace.
    pub fn below(&self, directory: &str) -> Self {
        let namespace = &self.0[..self.0.len() - self.short().len()];
        let parts = [namespace, directory.as_bytes(), b"/", self.short()];
        Self(parts.concat().into())
    }

    /// As in "branch main".
    pub fn described(&self) -> String {
        match self {
            _ if self.is_in(BRANCHES) => format!("branch {self}"),
            _ if self.is_in(TAGS) => format!("tag {self}"),
            _ => printable(&self.0.to_str_lossy()).into(),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.short().to_str_lossy()))
    }
}

impl Stash {
    pub fn new(id: &[u8], message: &[u8]) -> Option<Self> {
        Some(Self {
            id: Id::parse(id)?,
            message: printable(&message.to_str_lossy()).into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refs_of(files: &[(&str, String)]) -> Refs {
        let files = files
            .iter()
            .map(|(path, text)| (path.into(), text.clone().into()));
        Refs::parse(&State(files.collect())).unwrap()
    }

    #[test]
    fn a_loose_ref_wins_and_what_git_refuses_is_left_out() {
        let old = "a".repeat(40);
        let new = "b".repeat(40);
        let packed = format!("# sorted\n{old} refs/heads/main\n^{old}\n{old} refs/heads/../../x\n");
        let refs = refs_of(&[
            ("HEAD", "ref: refs/heads/main\n".into()),
            ("packed-refs", packed),
            ("refs/heads/main", format!("{new}\n")),
            ("refs/heads/\x1b[2J", new.clone()),
            ("refs/heads/link", "ref: refs/heads/main".into()),
            ("worktrees/w/HEAD", "ref: refs/stash".into()),
        ]);

        assert_eq!(Vec::from_iter(refs.named.values().map(Id::as_str)), [&new]);
        assert_eq!(refs.heads.len(), 1);
        assert_eq!(refs.heads[Path::new("")].commit, Id::parse(new.as_bytes()));
    }

    #[test]
    fn a_ref_is_in_the_way_of_those_above_and_below_it() {
        let id = "a".repeat(40);
        let refs = refs_of(&[("refs/heads/a/b", id.clone()), ("refs/heads/a-b", id)]);
        let is_blocked =
            |short: &str| refs.is_in_the_way_of(&Name::within(BRANCHES, short.as_bytes()).unwrap());
        assert!(is_blocked("a") && is_blocked("a/b/c"));
        assert!(!is_blocked("a/c") && !is_blocked("ab"));
    }
}
