//! The mount plan: every mask and protected path of the jail, worked out without touching a file.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The job gets a new one, which inherits nothing from `/`.
const PROC: &str = "/proc";

/// What is wanted for a path and all below it. Where several meet on one path, the last one wins.
///
/// The jail's wishes and the policy's come in separate pairs, so that an exception of the one never
/// undoes a restriction of the other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wish {
    /// An exception to [`Wish::Closed`].
    Writable,
    /// Read-only, but for [`Wish::Writable`] paths below.
    Closed,
    /// An exception to [`Wish::Confined`].
    Open,
    /// Read-only by the policy's mode, but for [`Wish::Open`] paths below.
    Confined,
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
    /// Likewise, as a copy of this file that the supervisor keeps current. A bind mount would go on
    /// showing the old file once the host had replaced it.
    CopyOf(&'static str),
    /// Hidden by the policy, but for [`Wish::Revealed`] paths below.
    Secret,
    /// An exception to [`Wish::Secret`].
    Revealed,
}

/// Wishes by path. No path has a symlink in it, except as its last part.
#[derive(Clone, Debug, Default)]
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
    CopyOf(String),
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
    secret: bool,
    closed: bool,
    confined: bool,
    protected: bool,
}

impl View {
    fn with(mut self, wish: &Wish) -> Self {
        match wish {
            Wish::Writable | Wish::Closed => self.closed = *wish == Wish::Closed,
            Wish::Open | Wish::Confined => self.confined = *wish == Wish::Confined,
            Wish::Protected => self.protected = true,
            Wish::Private | Wish::Text(_) | Wish::Hidden => self.hidden = true,
            Wish::Visible => self.hidden = false,
            // The job cannot write to a copy, nor to the host's file behind it.
            Wish::CopyOf(_) => (self.hidden, self.protected) = (false, true),
            Wish::Secret | Wish::Revealed => self.secret = *wish == Wish::Secret,
        }
        self
    }

    fn is_read_only(self) -> bool {
        self.closed || self.confined || self.protected
    }

    fn is_masked(self) -> bool {
        self.hidden || self.secret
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

    /// Whether the job could write to what the host has at `path`.
    pub fn leave_writable(&self, path: &Path) -> bool {
        let view = self.view(path);
        !view.is_read_only() && !view.is_masked()
    }

    /// Whether the policy hides `path`.
    pub fn is_secret(&self, path: &Path) -> bool {
        self.view(path).secret
    }

    fn view(&self, path: &Path) -> View {
        let above: Vec<_> = path
            .ancestors()
            .filter_map(|at| self.paths.get(at))
            .collect();
        let wishes = above.into_iter().rev().flatten();
        wishes.fold(View::default(), View::with)
    }

    /// The wishes that are about a file or folder itself, by whatever path it is reached.
    pub fn restrictions(&self) -> Vec<(PathBuf, Wish)> {
        let is_of_files = |path: &Path| {
            path.parent().is_some() && !path.starts_with(PROC) && !path.starts_with("/sys")
        };
        (self.paths.iter())
            .filter(|(path, _)| is_of_files(path))
            .flat_map(|(path, wishes)| wishes.iter().map(|wish| (path.clone(), wish.clone())))
            .filter(|(_, wish)| {
                matches!(
                    wish,
                    Wish::Confined | Wish::Protected | Wish::Text(_) | Wish::Secret
                )
            })
            .collect()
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
            let outer = above
                .last()
                .filter(|(parent, _)| parent.starts_with(PROC) == path.starts_with(PROC))
                .map_or_else(View::default, |parent| parent.1);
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
    let view = wishes.iter().fold(outer, View::with);
    let mask = match wishes.iter().rfind(|wish| **wish <= Wish::Visible) {
        _ if view.secret => Action::Hide,
        Some(Wish::Private) if !view.protected => Action::Private,
        Some(Wish::Text(text)) => Action::Text(text.clone()),
        _ => Action::Hide,
    };
    let copy = wishes.iter().find_map(|wish| match wish {
        Wish::CopyOf(original) => Some(Action::CopyOf((*original).into())),
        _ => None,
    });
    let read_only = view.is_read_only();
    let action = match (outer.is_masked(), view.is_masked()) {
        (true, true) => Some(mask).filter(|mask| *mask == Action::Private),
        (false, true) => Some(mask),
        (true, false) => Some(copy.unwrap_or(Action::Restore { read_only })),
        (false, false) if read_only == outer.is_read_only() => None,
        (false, false) if read_only => Some(Action::ReadOnly),
        (false, false) => Some(Action::Restore { read_only }),
    };
    (view, action)
}

impl Plan {
    /// The original of each [`Action::CopyOf`], in order.
    pub fn originals(&self) -> Vec<PathBuf> {
        let original = |(_, action): &(OsString, Action)| match action {
            Action::CopyOf(original) => Some(original.into()),
            _ => None,
        };
        self.steps.iter().filter_map(original).collect()
    }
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
                Action::ReadOnly | Action::Restore { read_only: true } | Action::CopyOf(_) => {
                    "read-only"
                }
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

    #[test]
    fn no_exception_of_the_jail_undoes_a_rule_of_the_policy_nor_the_reverse() {
        let wishes = [
            ("/", Wish::Confined),
            ("/a", Wish::Secret),
            ("/a/listed.sock", Wish::Visible),
            ("/a/tmux", Wish::Private),
            ("/b", Wish::Hidden),
            ("/b/daemon.sock", Wish::Revealed),
            ("/c", Wish::Writable),
            ("/d", Wish::Protected),
            ("/d/tmux", Wish::Private),
            ("/e", Wish::Closed),
            ("/e/f", Wish::Open),
        ];
        assert_eq!(
            plan(&wishes),
            "read-only / hidden /a hidden /b hidden /d/tmux"
        );
    }

    #[test]
    fn the_new_proc_gets_its_own_mounts_under_a_read_only_root() {
        let wishes = [("/", Wish::Confined), ("/proc/sys", Wish::Protected)];
        assert_eq!(plan(&wishes), "read-only / read-only /proc/sys");
    }
}
