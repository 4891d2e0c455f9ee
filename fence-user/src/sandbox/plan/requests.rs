//! What each part of the planner asks for at a path, and how the path then looks to the job. Does
//! no I/O.
//!
//! [`super::steps`] turns the requests into mounts.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use fence_wire::mount_plan::Action;

use super::mount_points::MountPoints;

/// Who asks for a restriction, or for an exception to one. An exception lifts only a restriction of
/// the same origin: a `write` rule cannot open a root job's `/etc`, and a listed socket cannot show
/// what the policy hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum By {
    /// The rules that every jail has, such as those for system files and the host's sockets.
    Jail,
    /// The policy's file mode and rules, with the protected list and the hidden credentials.
    Policy,
}

/// How a path and everything below it should appear to the job. If two requests for one path
/// disagree, the variant that is declared later wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MountRequest {
    /// An exception to [`Self::ReadOnly`].
    Writable(By),
    /// Read-only, except for [`Self::Writable`] paths below.
    ReadOnly(By),
    /// Read-only, with no exception.
    AlwaysReadOnly,
    /// Another file or directory is mounted here, except on the paths below that are
    /// [`Self::Visible`], or [`Self::Writable`] by the policy.
    Replaced(Action),
    /// Like [`Self::Replaced`], with a version of this directory that is yet to be made for the job.
    /// Until that is [supplied](MountRequests::supply), the job would see the user's, read-only.
    OwnVersion { read_only: bool },
    /// An empty, writable directory that lasts as long as the jail.
    Scratch,
    /// A read-only file with this text.
    Text(String),
    /// An empty, read-only directory or file, except for [`Self::Visible`] paths below.
    Hidden(By),
    /// An exception to [`Self::Hidden`]. The jail's is also one to [`Self::Scratch`].
    Visible(By),
    /// Like the jail's [`Self::Visible`], but shows a copy of this file that the supervisor keeps up
    /// to date. A bind mount would keep showing the old file after the host replaced it.
    CopyOf(&'static str),
    /// An exception to [`Self::Overlaid`], and to nothing else.
    Original,
    /// The job sees the host's files, and its changes to them go elsewhere. That ends at each path
    /// below that is [`Self::AlwaysReadOnly`], or for which something else is mounted. The mount is
    /// `None` until it is [supplied](MountRequests::supply_overlay).
    Overlaid(Option<Action>),
    /// The overlay shows this [`Self::Text`] already, and the job may change it there.
    InOverlay(String),
    /// The job may write in the empty directory that it gets for this [`Self::Hidden`] one.
    EmptyToWrite,
    /// The [`Self::OwnVersion`] here is a copy of the project, which no exception lifts.
    Copied,
}

/// Mount requests by path. Only the last component of a path may be a symlink.
#[derive(Clone, Debug, Default)]
pub struct MountRequests {
    pub(super) paths: BTreeMap<PathBuf, BTreeSet<MountRequest>>,
    /// Each directory that was considered, and whether the job must be kept from renaming it.
    rename_prevented: BTreeMap<OsString, bool>,
    /// The files in the job's own `/run/fence`.
    pub(super) provided: Vec<(PathBuf, Action)>,
    /// The paths that must be made before they can be mounted on.
    pub(in crate::sandbox) mount_points: MountPoints,
}

/// How a path looks to the job, after the requests for it and for the directories above it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct View {
    hidden_by_jail: bool,
    pub hidden_by_policy: bool,
    read_only_by_jail: bool,
    read_only_by_policy: bool,
    pub always_read_only: bool,
    pub replaced: bool,
    pub overlaid: bool,
}

impl MountRequests {
    pub fn add(&mut self, path: impl Into<PathBuf>, request: MountRequest) {
        self.paths.entry(path.into()).or_default().insert(request);
    }

    pub fn remove(&mut self, path: &Path, request: &MountRequest) {
        if let Some(requests) = self.paths.get_mut(path) {
            requests.remove(request);
        }
    }

    /// Has the directory `source` mounted for the [`MountRequest::OwnVersion`] at `path`.
    pub fn supply_directory(&mut self, path: &Path, source: &Path) {
        let action = Action::Bind {
            source: source.into(),
            read_only: self.has(path, &MountRequest::OwnVersion { read_only: true }),
        };
        self.supply(path, action);
    }

    /// Has `action` taken for the [`MountRequest::OwnVersion`] at `path`.
    pub fn supply(&mut self, path: &Path, action: Action) {
        self.withdraw_own_version(path);
        self.add(path, MountRequest::Replaced(action));
    }

    /// Has `action` taken for the [`MountRequest::Overlaid`] at `path`.
    pub fn supply_overlay(&mut self, path: &Path, action: Action) {
        self.remove(path, &MountRequest::Overlaid(None));
        self.add(path, MountRequest::Overlaid(Some(action)));
    }

    pub fn withdraw_own_version(&mut self, path: &Path) {
        if let Some(requests) = self.paths.get_mut(path) {
            requests.retain(|request| !matches!(request, MountRequest::OwnVersion { .. }));
        }
    }

    /// Puts a file in the job's own `/run/fence`.
    pub fn provide(&mut self, path: impl Into<PathBuf>, action: Action) {
        self.provided.push((path.into(), action));
    }

    /// Keeps the job from renaming or removing `directory`.
    pub fn prevent_rename(&mut self, directory: PathBuf) {
        self.rename_prevented.insert(directory.into(), true);
    }

    /// Like [`Self::prevent_rename`], if `is_needed`. That is called only once for each directory.
    pub fn prevent_rename_if(&mut self, directory: PathBuf, is_needed: impl FnOnce(&Path) -> bool) {
        if !self.rename_prevented.contains_key(directory.as_os_str()) {
            let is_needed = is_needed(&directory);
            self.rename_prevented.insert(directory.into(), is_needed);
        }
    }

    /// The directories that the job can neither rename nor remove.
    pub fn unrenamable(&self) -> Vec<OsString> {
        let considered = self.rename_prevented.iter();
        considered
            .filter(|(_, is_prevented)| **is_prevented)
            .map(|(directory, _)| directory.clone())
            .collect()
    }

    /// Whether the job sees what the host has at `path`.
    pub fn shows_host(&self, path: &Path) -> bool {
        self.view(path).shows_host()
    }

    /// Whether the job could write to what the host has at `path`.
    pub fn is_writable(&self, path: &Path) -> bool {
        let view = self.view(path);
        view.shows_host() && !view.is_read_only()
    }

    /// Whether the job sees what the host has at `path`, and cannot write to it.
    pub fn is_hosts_read_only(&self, path: &Path) -> bool {
        let view = self.view(path);
        view.shows_host() && view.is_read_only()
    }

    /// Whether a `write` rule for `path` would take effect.
    pub fn can_be_made_writable(&self, path: &Path) -> bool {
        self.view(path).can_be_made_writable()
    }

    /// Whether `path` is hidden, or read-only with no exception.
    pub fn is_restricted(&self, path: &Path) -> bool {
        let view = self.view(path);
        view.always_read_only || view.is_hidden()
    }

    pub fn is_hidden_by_policy(&self, path: &Path) -> bool {
        self.view(path).hidden_by_policy
    }

    /// Whether something else is to be mounted at `path`, or above it.
    pub fn is_replaced(&self, path: &Path) -> bool {
        self.view(path).replaced
    }

    /// The top of the overlay through which the job sees `path`.
    pub fn overlay_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_top = |above: &&Path| {
            let mut requests = self.paths.get(*above).into_iter().flatten();
            requests.any(|request| matches!(request, MountRequest::Overlaid(_)))
        };
        let view = self.view(path);
        let is_shown = view.overlaid && !view.is_hidden();
        is_shown.then(|| path.ancestors().find(is_top)).flatten()
    }

    /// The paths inside `directory` that have a request.
    pub fn paths_below<'a>(&'a self, directory: &'a Path) -> impl Iterator<Item = &'a Path> {
        let after = (Bound::Excluded(directory), Bound::Unbounded);
        let paths = self.paths.range::<Path, _>(after);
        let paths = paths.map(|(path, _)| path.as_path());
        paths.take_while(move |path| path.starts_with(directory))
    }

    /// Whether something else is to be mounted at `path` itself.
    pub fn has_replacement_at(&self, path: &Path) -> bool {
        let mut requests = self.paths.get(path).into_iter().flatten();
        requests.any(|request| {
            matches!(
                request,
                MountRequest::Replaced(_) | MountRequest::OwnVersion { .. }
            )
        })
    }

    /// Whether only the file mode makes `path` read-only, so that a `write` rule is the right fix.
    pub fn is_read_only_by_mode_alone(&self, path: &Path, project: &Path) -> bool {
        // The mode's own requests are for the project and the directories above it.
        let is_on_protected_list = |at: &Path| {
            !project.starts_with(at) && self.has(at, &MountRequest::ReadOnly(By::Policy))
        };
        let view = self.view(path);
        view.read_only_by_policy
            && view.can_be_made_writable()
            && !path.ancestors().any(is_on_protected_list)
    }

    /// The request that replaces the text of the file at `path`, if there is one.
    pub fn text_at(&self, path: &Path) -> Option<MountRequest> {
        let mut requests = self.paths.get(path)?.iter();
        requests
            .find(|request| matches!(request, MountRequest::Text(_)))
            .cloned()
    }

    /// The entries of `directory` that hold a path at which the job must find the host's own file.
    pub fn shown_in(&self, directory: &Path) -> BTreeSet<OsString> {
        let entry = |path: &Path| Some(path.strip_prefix(directory).ok()?.iter().next()?.into());
        self.paths_with(|it| it.asks_for_host() || *it == MountRequest::Original)
            .filter_map(entry)
            .collect()
    }

    /// The directories that hold something hidden or replaced.
    pub fn directories_with_concealed(&self) -> BTreeSet<&Path> {
        self.paths_with(MountRequest::conceals)
            .filter_map(Path::parent)
            .collect()
    }

    /// The requests that restrict a file or directory itself, and so must also apply to any other
    /// path that reaches it.
    pub fn restrictions(&self) -> Vec<(PathBuf, MountRequest)> {
        let mut restrictions = Vec::new();
        for (path, requests) in &self.paths {
            if path.parent().is_none() || path.starts_with("/proc") || path.starts_with("/sys") {
                continue;
            }
            for request in requests.iter().filter(|it| it.restricts_the_file()) {
                restrictions.push((path.clone(), request.clone()));
            }
        }
        restrictions
    }

    pub(super) fn has(&self, path: &Path, request: &MountRequest) -> bool {
        self.paths
            .get(path)
            .is_some_and(|requests| requests.contains(request))
    }

    fn paths_with(&self, is_wanted: fn(&MountRequest) -> bool) -> impl Iterator<Item = &Path> {
        self.paths
            .iter()
            .filter(move |(_, requests)| requests.iter().any(is_wanted))
            .map(|(path, _)| path.as_path())
    }

    fn view(&self, path: &Path) -> View {
        let innermost_first = Vec::from_iter(path.ancestors().filter_map(|at| self.paths.get(at)));
        let requests = innermost_first.into_iter().rev().flatten();
        requests.fold(View::default(), View::with)
    }
}

impl MountRequest {
    /// Whether it keeps the content of a file from the job.
    pub fn conceals(&self) -> bool {
        matches!(self, Self::Hidden(By::Policy) | Self::Text(_))
    }

    fn restricts_the_file(&self) -> bool {
        self.conceals() || matches!(self, Self::ReadOnly(By::Policy) | Self::AlwaysReadOnly)
    }

    /// Whether it asks for the host's own file, inside a replaced directory too.
    fn asks_for_host(&self) -> bool {
        matches!(self, Self::Writable(By::Policy) | Self::Visible(_))
    }
}

impl View {
    pub fn with(mut self, request: &MountRequest) -> Self {
        if request.asks_for_host() {
            self.replaced = false;
            self.overlaid = false;
        }
        match request {
            MountRequest::Writable(By::Jail) => self.read_only_by_jail = false,
            MountRequest::Writable(By::Policy) => self.read_only_by_policy = false,
            MountRequest::ReadOnly(By::Jail) => self.read_only_by_jail = true,
            MountRequest::ReadOnly(By::Policy) => self.read_only_by_policy = true,
            MountRequest::AlwaysReadOnly => {
                self.always_read_only = true;
                self.overlaid = false;
            }
            MountRequest::Replaced(_) | MountRequest::OwnVersion { .. } => {
                self.replaced = true;
                self.overlaid = false;
            }
            MountRequest::Original => self.overlaid = false,
            MountRequest::Overlaid(_) => self.overlaid = !self.replaced && !self.always_read_only,
            MountRequest::InOverlay(_) | MountRequest::EmptyToWrite => {}
            MountRequest::Scratch | MountRequest::Text(_) => self.hidden_by_jail = true,
            MountRequest::Hidden(By::Jail) => self.hidden_by_jail = true,
            MountRequest::Hidden(By::Policy) => self.hidden_by_policy = true,
            MountRequest::Visible(By::Jail) => self.hidden_by_jail = false,
            MountRequest::Visible(By::Policy) => self.hidden_by_policy = false,
            MountRequest::Copied => {
                self.replaced = true;
                self.overlaid = false;
            }
            MountRequest::CopyOf(_) => {
                self.hidden_by_jail = false;
                // The job cannot write to a copy, nor to the host's file behind it.
                self.always_read_only = true;
            }
        }
        self
    }

    pub fn is_read_only(self) -> bool {
        self.read_only_by_jail || self.read_only_by_policy || self.always_read_only
    }

    pub fn is_hidden(self) -> bool {
        self.hidden_by_jail || self.hidden_by_policy
    }

    fn shows_host(self) -> bool {
        !self.is_hidden() && !self.replaced
    }

    fn can_be_made_writable(self) -> bool {
        !self.read_only_by_jail && !self.always_read_only && !self.is_hidden()
    }
}
