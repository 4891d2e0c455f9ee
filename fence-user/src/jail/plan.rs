//! The mount plan: every mask and protected path of the jail, worked out without touching a file.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// What is wanted for a path and all below it. Where several meet on one path, the last one wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wish {
    /// An exception to [`Wish::Closed`].
    Writable,
    /// Read-only, but for [`Wish::Writable`] paths below.
    Closed,
    /// Read-only, with no exception.
    Protected,
    /// An empty folder that the job has to itself.
    Private,
    /// A read-only file with this text.
    Text(String),
    /// An empty folder or file, but for [`Wish::Visible`] paths below.
    Hidden,
    /// An exception to [`Wish::Hidden`] and [`Wish::Private`].
    Visible,
}

/// Wishes by path. No path has a symlink in it, except as its last part.
#[derive(Debug, Default)]
pub struct Wishes {
    paths: BTreeMap<PathBuf, BTreeSet<Wish>>,
    pins: BTreeSet<PathBuf>,
}

/// One mount.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// What is there now, read-only.
    ReadOnly,
    /// What the host has there.
    Restore {
        read_only: bool,
    },
    Hide,
    Private,
    Text(String),
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Whether everything starts read-only.
    pub closed: bool,
    /// Folders that can be neither renamed nor removed.
    pub pins: Vec<OsString>,
    /// Parents before their children.
    pub steps: Vec<(OsString, Action)>,
}

/// How a path looks to the job.
#[derive(Clone, Copy, Default, PartialEq)]
struct View {
    hidden: bool,
    closed: bool,
    protected: bool,
}

impl View {
    fn is_read_only(self) -> bool {
        self.closed || self.protected
    }
}

impl Wishes {
    pub fn add(&mut self, path: impl Into<PathBuf>, wish: Wish) {
        self.paths.entry(path.into()).or_default().insert(wish);
    }

    /// Keeps the folder `path` where it is.
    pub fn pin(&mut self, path: impl Into<PathBuf>) {
        self.pins.insert(path.into());
    }

    pub fn plan(&self) -> Plan {
        let mut plan = Plan {
            pins: self.pins.iter().map(Into::into).collect(),
            ..Plan::default()
        };
        // Paths sort with each parent directly before its subtree.
        let mut above: Vec<(&Path, View)> = Vec::new();
        for (path, wishes) in &self.paths {
            while above
                .last()
                .is_some_and(|(parent, _)| !path.starts_with(parent))
            {
                above.pop();
            }
            let outer = above.last().map_or_else(View::default, |parent| parent.1);
            let (view, action) = step(outer, wishes);
            above.push((path, view));
            if path.parent().is_none() {
                plan.closed = view.is_read_only();
            } else {
                plan.steps
                    .extend(action.map(|action| (path.into(), action)));
            }
        }
        plan
    }
}

/// The view that `wishes` make of a path whose parent has the view `outer`, and the mount for it.
fn step(outer: View, wishes: &BTreeSet<Wish>) -> (View, Option<Action>) {
    let (mut view, mut mask) = (outer, None);
    for wish in wishes {
        match wish {
            Wish::Writable => view.closed = false,
            Wish::Closed => view.closed = true,
            Wish::Protected => view.protected = true,
            Wish::Private => (view.hidden, mask) = (true, Some(Action::Private)),
            Wish::Text(text) => (view.hidden, mask) = (true, Some(Action::Text(text.clone()))),
            Wish::Hidden => (view.hidden, mask) = (true, Some(Action::Hide)),
            Wish::Visible => (view.hidden, mask) = (false, None),
        }
    }
    let read_only = view.is_read_only();
    let action = match (outer.hidden, view.hidden) {
        (true, true) => mask.filter(|mask| *mask == Action::Private),
        (false, true) => mask,
        (true, false) => Some(Action::Restore { read_only }),
        (false, false) if read_only == outer.is_read_only() => None,
        (false, false) if read_only => Some(Action::ReadOnly),
        (false, false) => Some(Action::Restore { read_only }),
    };
    (view, action)
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:9} /",
            if self.closed { "read-only" } else { "writable" }
        )?;
        for (path, action) in &self.steps {
            let word = match action {
                Action::ReadOnly | Action::Restore { read_only: true } => "read-only",
                Action::Restore { read_only: false } => "writable",
                Action::Hide => "hidden",
                Action::Private => "private",
                Action::Text(_) => "replaced",
            };
            writeln!(f, "{word:9} {}", path.display())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(wishes: &[(&str, Wish)]) -> String {
        let mut all = Wishes::default();
        wishes
            .iter()
            .for_each(|(path, wish)| all.add(path, wish.clone()));
        all.plan()
            .to_string()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn a_writable_path_opens_a_closed_one_but_never_a_protected_one() {
        let wishes = [
            ("/", Wish::Closed),
            ("/p", Wish::Writable),
            ("/p/hooks", Wish::Protected),
            ("/p/hooks/x", Wish::Writable),
            ("/p-other/conf", Wish::Protected),
        ];
        assert_eq!(plan(&wishes), "read-only / writable /p read-only /p/hooks");
    }

    #[test]
    fn a_path_revealed_in_a_hidden_folder_is_as_writable_as_it_would_have_been() {
        let wishes = [
            ("/", Wish::Closed),
            ("/h", Wish::Hidden),
            ("/h/a", Wish::Visible),
            ("/h/a/key", Wish::Hidden),
            ("/h/b", Wish::Writable),
            ("/h/b/c", Wish::Visible),
            ("/h/d", Wish::Protected),
        ];
        assert_eq!(
            plan(&wishes),
            "read-only / hidden /h read-only /h/a hidden /h/a/key writable /h/b/c"
        );
    }
}
