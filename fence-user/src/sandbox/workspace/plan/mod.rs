//! Turns mount requests into the jail's list of mounts. Does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use fence_wire::mount_plan::{Action, Plan};

/// The job gets a fresh `/proc`, which inherits no restriction from `/`.
const PROC: &str = "/proc";
const MANY_STEPS: usize = 100;

/// How a path and everything below it should appear to the job. If one path has several requests,
/// the variant declared last wins.
///
/// The jail's built-in rules and the policy's rules use separate pairs of restriction and
/// exception, so that an exception from one never undoes a restriction from the other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MountRequest {
    /// An exception to [`MountRequest::Closed`].
    Writable,
    /// Read-only, except for [`MountRequest::Writable`] paths below.
    Closed,
    /// An exception to [`MountRequest::Confined`].
    Open,
    /// Read-only because of the policy's file mode, except for [`MountRequest::Open`] paths below.
    Confined,
    /// Read-only, with no exception.
    Protected,
    /// Another file or directory is mounted here, except on [`MountRequest::Open`] and
    /// [`MountRequest::Visible`] paths below.
    Replaced(Action),
    /// An empty directory that is private to the job.
    Private,
    /// A read-only file with this text.
    Text(String),
    /// Replaced by an empty directory or file, except for [`MountRequest::Visible`] paths below.
    Hidden,
    /// An exception to [`MountRequest::Hidden`] and [`MountRequest::Private`].
    Visible,
    /// Like [`MountRequest::Visible`], but shows a copy of this file that the supervisor keeps up
    /// to date. A bind mount would keep showing the old file after the host replaced it.
    CopyOf(&'static str),
    /// Hidden by the policy, except for [`MountRequest::Revealed`] paths below.
    Secret,
    /// An exception to [`MountRequest::Secret`].
    Revealed,
}

/// Mount requests by path. Only the last component of a path may be a symlink.
#[derive(Clone, Debug, Default)]
pub struct MountRequests {
    paths: BTreeMap<PathBuf, BTreeSet<MountRequest>>,
    /// Whether each directory that was considered is pinned.
    pins: BTreeMap<OsString, bool>,
    provided: Vec<(PathBuf, Action)>,
}

/// How a path looks to the job.
#[derive(Clone, Copy, Default, PartialEq)]
struct View {
    hidden: bool,
    secret: bool,
    closed: bool,
    confined: bool,
    protected: bool,
    replaced: bool,
}

impl MountRequest {
    /// Whether it keeps the content of a file from the job.
    pub fn conceals(&self) -> bool {
        matches!(self, Self::Secret | Self::Text(_))
    }

    /// Whether it asks for the host's own file, inside a replaced directory too.
    fn shows_host(&self) -> bool {
        matches!(self, Self::Open | Self::Visible | Self::Revealed)
    }
}

impl View {
    fn with(mut self, request: &MountRequest) -> Self {
        self.replaced &= !request.shows_host();
        match request {
            MountRequest::Replaced(_) => self.replaced = true,
            MountRequest::Writable | MountRequest::Closed => {
                self.closed = *request == MountRequest::Closed
            }
            MountRequest::Open | MountRequest::Confined => {
                self.confined = *request == MountRequest::Confined
            }
            MountRequest::Protected => self.protected = true,
            MountRequest::Private | MountRequest::Text(_) | MountRequest::Hidden => {
                self.hidden = true
            }
            MountRequest::Visible => self.hidden = false,
            // The job cannot write to a copy, nor to the host's file behind it.
            MountRequest::CopyOf(_) => (self.hidden, self.protected) = (false, true),
            MountRequest::Secret | MountRequest::Revealed => {
                self.secret = *request == MountRequest::Secret
            }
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

impl MountRequests {
    pub fn add(&mut self, path: impl Into<PathBuf>, request: MountRequest) {
        self.paths.entry(path.into()).or_default().insert(request);
    }

    /// Keeps the directory `path` from being renamed or removed.
    pub fn pin(&mut self, path: impl Into<PathBuf>) {
        self.pins.insert(path.into().into(), true);
    }

    /// Calls `is_needed` only the first time for each `path`.
    pub fn pin_if(&mut self, path: PathBuf, is_needed: impl FnOnce(&PathBuf) -> bool) {
        if !self.pins.contains_key(path.as_os_str()) {
            let is_needed = is_needed(&path);
            self.pins.insert(path.into(), is_needed);
        }
    }

    /// Whether the job could write to what the host has at `path`.
    pub fn is_writable(&self, path: &Path) -> bool {
        let view = self.view(path);
        !view.is_read_only() && !view.is_masked() && !view.replaced
    }

    /// Whether a `write` rule for `path` would take effect.
    pub fn can_be_opened(&self, path: &Path) -> bool {
        let view = self.view(path);
        !view.closed && !view.protected && !view.is_masked()
    }

    /// Whether `path` is hidden, or read-only with no exception.
    pub fn is_restricted(&self, path: &Path) -> bool {
        let view = self.view(path);
        view.protected || view.is_masked()
    }

    pub fn remove(&mut self, path: &Path, request: &MountRequest) {
        self.paths
            .get_mut(path)
            .map(|requests| requests.remove(request));
    }

    /// Whether something else is to be mounted at `path`, or above it.
    pub fn is_replaced(&self, path: &Path) -> bool {
        self.view(path).replaced
    }

    /// The entries of `directory` that hold a path at which the job must find the host's own file.
    pub fn shown_in(&self, directory: &Path) -> BTreeSet<OsString> {
        let shown = (self.paths.iter())
            .filter(|(_, requests)| requests.iter().any(MountRequest::shows_host));
        let entry = |path: &Path| Some(path.strip_prefix(directory).ok()?.iter().next()?.into());
        shown.filter_map(|(path, _)| entry(path)).collect()
    }

    /// Puts a file in the job's own `/run/fence`.
    pub fn provide(&mut self, path: impl Into<PathBuf>, action: Action) {
        self.provided.push((path.into(), action));
    }

    /// The request that replaces the text of the file at `path`, if there is one.
    pub fn text_at(&self, path: &Path) -> Option<MountRequest> {
        let mut requests = self.paths.get(path)?.iter();
        requests
            .find(|it| matches!(it, MountRequest::Text(_)))
            .cloned()
    }

    /// Whether the policy hides `path`.
    pub fn is_secret(&self, path: &Path) -> bool {
        self.view(path).secret
    }

    /// Whether only the file mode makes `path` read-only, so that a `write` rule is the right fix.
    pub fn is_closed_only_by_mode(&self, path: &Path, project: &Path) -> bool {
        let is_singled_out = |at: &Path| {
            let requests = self.paths.get(at).filter(|_| !project.starts_with(at));
            requests.is_some_and(|requests| requests.contains(&MountRequest::Confined))
        };
        let view = self.view(path);
        view.confined
            && !(view.closed || view.protected || view.is_masked())
            && !path.ancestors().any(is_singled_out)
    }

    fn view(&self, path: &Path) -> View {
        let above: Vec<_> = path
            .ancestors()
            .filter_map(|at| self.paths.get(at))
            .collect();
        let requests = above.into_iter().rev().flatten();
        requests.fold(View::default(), View::with)
    }

    /// The requests that restrict a file or directory itself, and so must also apply to any other
    /// path that reaches it.
    pub fn restrictions(&self) -> Vec<(PathBuf, MountRequest)> {
        let is_of_files = |path: &Path| {
            path.parent().is_some() && !path.starts_with(PROC) && !path.starts_with("/sys")
        };
        (self.paths.iter())
            .filter(|(path, _)| is_of_files(path))
            .flat_map(|(path, requests)| {
                requests
                    .iter()
                    .map(|request| (path.clone(), request.clone()))
            })
            .filter(|(_, request)| {
                matches!(
                    request,
                    MountRequest::Confined
                        | MountRequest::Protected
                        | MountRequest::Text(_)
                        | MountRequest::Secret
                )
            })
            .collect()
    }

    /// The directories that hold something hidden or replaced.
    pub fn directories_with_concealed(&self) -> BTreeSet<&Path> {
        let concealed =
            (self.paths.iter()).filter(|(_, requests)| requests.iter().any(MountRequest::conceals));
        concealed.filter_map(|(path, _)| path.parent()).collect()
    }

    /// Whether the job sees what the host has at `path`, and cannot write to it.
    pub fn is_hosts_read_only(&self, path: &Path) -> bool {
        let view = self.view(path);
        view.is_read_only() && !view.is_masked() && !view.replaced
    }

    pub fn plan(&self) -> Plan {
        self.plan_with(0)
    }

    /// Like [`Self::plan`], but a long plan may use `early_copies` more descriptors to be quicker.
    pub fn plan_with(&self, mut early_copies: u64) -> Plan {
        let mut plan = Plan {
            pins: (self
                .pins
                .iter()
                .filter(|pin| *pin.1)
                .map(|pin| pin.0.clone()))
            .collect(),
            provided: (self.provided.iter())
                .map(|(path, action)| (path.into(), action.clone()))
                .collect(),
            ..Plan::default()
        };
        // Paths sort with each parent directly before its subtree.
        let mut above: Vec<(&Path, View)> = Vec::new();
        for (path, requests) in &self.paths {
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
            let (view, mut action) = step(outer, requests);
            // The kernel copies a tree in time that grows with the mounts beside it. `Restore` copies
            // before any are made, and holds a descriptor until its turn.
            let is_hosts = !outer.replaced && !path.starts_with(PROC);
            if action == Some(Action::ReadOnly)
                && is_hosts
                && plan.steps.len() > MANY_STEPS
                && early_copies > 0
            {
                (action, early_copies) =
                    (Some(Action::Restore { read_only: true }), early_copies - 1);
            }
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

/// Applies `requests` to a path whose parent has the view `outer`. Returns the path's view, and the
/// mount that it needs, if any.
fn step(outer: View, requests: &BTreeSet<MountRequest>) -> (View, Option<Action>) {
    let view = requests.iter().fold(outer, View::with);
    let mask = match requests
        .iter()
        .rfind(|request| **request <= MountRequest::Visible)
    {
        _ if view.secret => Action::Hide,
        Some(MountRequest::Private) if !view.protected => Action::Private,
        Some(MountRequest::Text(text)) => Action::Text(text.clone()),
        _ => Action::Hide,
    };
    let copy = requests.iter().find_map(|request| match request {
        MountRequest::CopyOf(original) => Some(Action::CopyOf((*original).into())),
        _ => None,
    });
    let replacement = requests.iter().find_map(|request| match request {
        MountRequest::Replaced(action) if view.replaced => Some(action.clone()),
        _ => None,
    });
    let read_only = view.is_read_only();
    let action = match (outer.is_masked(), view.is_masked()) {
        (_, false) if replacement.is_some() => replacement,
        (false, false) if outer.replaced && view.replaced => {
            (view.protected && !outer.protected).then_some(Action::ReadOnly)
        }
        (false, false) if outer.replaced => Some(Action::Restore { read_only }),
        (true, true) => Some(mask).filter(|mask| *mask == Action::Private),
        (false, true) => Some(mask),
        (true, false) => Some(copy.unwrap_or(Action::Restore { read_only })),
        (false, false) if read_only == outer.is_read_only() => None,
        (false, false) if read_only => Some(Action::ReadOnly),
        (false, false) => Some(Action::Restore { read_only }),
    };
    (view, action)
}

/// The source file of each [`Action::CopyOf`], in order.
pub fn originals(plan: &Plan) -> Vec<PathBuf> {
    let original = |(_, action): &(_, Action)| match action {
        Action::CopyOf(original) => Some(original.into()),
        _ => None,
    };
    plan.steps.iter().filter_map(original).collect()
}

/// One line for each mount.
pub fn describe(plan: &Plan) -> String {
    let root = if plan.closed { "read-only" } else { "writable" };
    let line = |(path, action): &(std::ffi::OsString, Action)| {
        let word = match action {
            Action::ReadOnly | Action::Restore { read_only: true } | Action::CopyOf(_) => {
                "read-only"
            }
            Action::Restore { read_only: false } => "writable",
            Action::Hide => "hidden",
            Action::Private
            | Action::Attach(_)
            | Action::Bind {
                read_only: false, ..
            } => "private",
            Action::Text(_)
            | Action::Bind {
                read_only: true, ..
            } => "replaced",
        };
        format!("{word:9} {}\n", path.display())
    };
    format!(
        "{root:9} /\n{}",
        String::from_iter(plan.steps.iter().map(line))
    )
}

#[cfg(test)]
mod tests;
