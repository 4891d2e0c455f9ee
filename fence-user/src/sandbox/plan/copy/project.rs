//! Works out what the other rules mean inside the copy of the project.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use fence_core::policy::Files;
use fence_core::printable::shown;
use fence_wire::mount_plan::{Action, Plan};

use super::hard_links;
use super::temporary::OwnTemporary;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::copy::substitute::Substitute;
use crate::sandbox::plan::credentials::Concealment;
use crate::sandbox::plan::inputs::Inputs;
use crate::sandbox::plan::protect::protect_path;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};

pub struct ProjectCopy {
    /// The project first, and then its repository where that is elsewhere.
    pub roots: Vec<PathBuf>,
    /// What is not copied, with what takes its place.
    pub withheld: BTreeMap<PathBuf, Substitute>,
    /// What is copied although it is in a hidden directory.
    pub revealed: Vec<PathBuf>,
    /// Paths that are applied only when named, each with the reason.
    pub protected: Vec<(PathBuf, &'static str)>,
    pub temporary: OwnTemporary,
    /// The withheld paths that need no mount, since the copy does not have the user's file.
    pub unmounted: BTreeSet<PathBuf>,
}

/// Has the job's copy mounted at `root`. Any other way to the user's own stays read-only, even inside a
/// `write` path.
pub fn request_copy(requests: &mut MountRequests, root: &Path) {
    protect_path(requests, root, MountRequest::ReadOnly(By::Policy));
    requests.add(root, MountRequest::OwnVersion { read_only: false });
    requests.add(root, MountRequest::Copied);
}

/// Leaves the job with the user's own `root`, read-only.
pub fn withdraw_copy(requests: &mut MountRequests, root: &Path) {
    requests.withdraw_own_version(root);
    requests.remove(root, &MountRequest::Copied);
}

impl ProjectCopy {
    /// Call it once every rule is in `requests`. `writable` are the user's paths that the job can write.
    /// `None` unless [`request_copy`] was called for the project.
    pub fn plan(
        requests: &mut MountRequests,
        inputs: &Inputs,
        files: &Files,
        writable: &[&Path],
        credentials: &Concealment,
    ) -> Result<Option<Self>> {
        let project = &inputs.loaded.project;
        if !requests.has(project, &MountRequest::Copied) {
            return Ok(None);
        }
        let state = inputs.context.state_dir();
        let state = state.context("there is no place for a copy; set HOME or XDG_STATE_HOME")?;
        let state = ResolvedPath::of(&state).end;
        ensure!(
            !project.starts_with(&state) && !requests.is_hidden_by_policy(project),
            "cannot copy {}, which is hidden or in fence's state directory",
            shown(project)
        );
        let others = requests.paths.keys();
        let others = others.filter(|it| *it != project && requests.has(it, &MountRequest::Copied));
        let mut copy = Self {
            roots: [project].into_iter().chain(others).cloned().collect(),
            withheld: BTreeMap::new(),
            revealed: Vec::new(),
            protected: Vec::new(),
            temporary: OwnTemporary::choose(requests, inputs.context, files),
            unmounted: BTreeSet::new(),
        };
        if state.starts_with(project) {
            requests.add(&state, MountRequest::Visible(By::Jail));
        }
        copy.withhold(requests, inputs, credentials);
        copy.lift_restrictions(requests, inputs, files, &state);
        hard_links::guard(requests, &copy.roots, writable);
        Ok(Some(copy))
    }

    /// Whether `path` is below the top of a copy.
    pub fn holds(&self, path: &Path) -> bool {
        !self.roots.iter().any(|root| path == root)
            && self.roots.iter().any(|root| path.starts_with(root))
    }

    fn withhold(&mut self, requests: &mut MountRequests, inputs: &Inputs, found: &Concealment) {
        let records = inputs.records.iter();
        let records = records.map(|file| (ResolvedPath::of(file).end, Substitute::Empty));
        let git_files = found.git_files.iter().cloned();
        let git_files = git_files.map(|(file, text)| (file, Substitute::Text(text)));
        let mut withheld = BTreeMap::from_iter(git_files.chain(records));
        let mut shown_anyway = Vec::new();
        for (path, at_path) in requests.paths.iter().filter(|(it, _)| self.holds(it)) {
            let has = |request| at_path.contains(&request);
            let substitute = if has(MountRequest::Visible(By::Policy)) {
                shown_anyway.push(path.clone());
                continue;
            } else if has(MountRequest::Hidden(By::Policy)) {
                Substitute::Empty
            } else if has(MountRequest::Visible(By::Jail)) {
                Substitute::MountPoint
            } else if has(MountRequest::Hidden(By::Jail)) {
                Substitute::Empty
            } else if let Some(MountRequest::Text(text)) = requests.text_at(path) {
                Substitute::Text(text)
            } else {
                continue;
            };
            withheld.insert(path.clone(), substitute);
        }
        // Below a mount point are the user's own files, which only their mounts can hide.
        let mut mount_points = withheld.clone();
        mount_points.retain(|_, substitute| *substitute == Substitute::MountPoint);
        let is_mounted = |path: &Path| mount_points.contains_key(path);
        withheld.retain(|path, _| self.holds(path) && !path.ancestors().skip(1).any(is_mounted));
        self.withheld = withheld;
        for path in shown_anyway {
            if path
                .parent()
                .is_some_and(|it| requests.is_hidden_by_policy(it))
            {
                self.revealed.push(path);
            } else {
                // It would show the user's own file, and there is nothing to lift.
                requests.remove(&path, &MountRequest::Visible(By::Policy));
                requests.remove(&path, &MountRequest::Hidden(By::Policy));
            }
        }
    }

    /// Leaves nothing read-only in the copy but what a `read_only` rule names.
    fn lift_restrictions(
        &mut self,
        requests: &mut MountRequests,
        inputs: &Inputs,
        files: &Files,
        state: &Path,
    ) {
        let with_links = |path: &PathBuf| {
            let ResolvedPath { links, end, .. } = ResolvedPath::of(path);
            links.into_iter().chain([end])
        };
        let by_rule = BTreeSet::from_iter(files.read_only.iter().flat_map(with_links));
        let mut lifted = Vec::from_iter(requests.paths.keys().cloned());
        lifted.retain(|it| self.holds(it) && !by_rule.contains(it) && !it.starts_with(state));
        for path in lifted {
            requests.remove(&path, &MountRequest::AlwaysReadOnly);
        }

        let loaded = inputs.loaded;
        let sources = loaded.sources.iter().flat_map(|source| &source.path);
        let policies = sources.chain(&loaded.guarded_files);
        let policies = policies.chain(&loaded.guarded_dirs).flat_map(with_links);
        let asked = inputs.ask_files.iter().flat_map(with_links);
        let mut protected = Vec::from_iter(policies.map(|it| (it, "fence reads a policy from it")));
        protected.extend(asked.map(|it| (it, "fence runs it for --ask")));
        protected.extend(
            by_rule
                .into_iter()
                .map(|it| (it, "a rule makes it read-only")),
        );
        protected.retain(|(path, _)| self.holds(path));
        self.protected = protected;
    }

    /// Drops the mounts that the copy makes needless, and makes the `read_only` rules hold in it.
    pub fn adjust(&self, plan: &mut Plan, requests: &MountRequests) {
        let mut steps = Vec::new();
        let mut in_place = BTreeSet::new();
        for (path, action) in plan.steps.drain(..) {
            let at = Path::new(&path);
            if at.ancestors().any(|above| self.unmounted.contains(above)) {
                continue;
            }
            if action == Action::ReadOnly {
                let above = at.ancestors().skip(1).filter(|it| self.holds(it));
                in_place.extend(above.map(PathBuf::from));
            }
            let is_root = self.roots.iter().any(|root| root == at);
            let needs_rule = is_root && action.is_writable() && requests.is_restricted(at);
            steps.push((path.clone(), action));
            if needs_rule {
                steps.push((path, Action::ReadOnly));
            }
        }
        plan.steps = steps;
        plan.unrenamable.retain(|it| !self.holds(it.as_ref()));
        plan.unrenamable_after_steps = in_place.into_iter().map(Into::into).collect();
    }
}
