//! Chooses the private directories of one run, and holds what the keeper needs of them.

use std::ffi::OsString;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use fence_core::policy::{Context, FileMode, Loaded};
use fence_core::printable::{printable, shown};
use sha2::{Digest, Sha256};

use super::caches::{self, Caches};
use super::sign_in::SignIn;
use super::spec::{self, Spec};
use super::agents;
use crate::os::owner::create_dir_all;
use crate::os::resolved_path::ResolvedPath;
use crate::workspace::plan::MountRequests;

/// The directory in fence's state that holds every project's private directories.
pub const STORE: &str = "projects";

/// The user's directories that the job gets its own version of.
pub struct PrivateDirectories<'a> {
    loaded: &'a Loaded,
    context: &'a Context,
    agents: Vec<(PathBuf, Spec)>,
    caches: Vec<(PathBuf, Spec)>,
}

#[derive(Default)]
pub struct PrivateState {
    sign_ins: Vec<SignIn>,
    caches: Option<Caches>,
    /// The detached mounts that the plan attaches.
    pub mounts: Vec<OwnedFd>,
    /// Variables to set for the job.
    pub environment: Vec<(OsString, OsString)>,
    pub notices: Vec<String>,
}

impl<'a> PrivateDirectories<'a> {
    /// Makes those that are missing, since only what exists can be mounted on. `is_open` says whether the
    /// policy lets the job write to the user's own directory at a path.
    pub fn find(loaded: &'a Loaded, context: &'a Context, is_open: impl Fn(&Path) -> bool) -> Result<Self> {
        let (mut agents, mut caches) = (Vec::new(), Vec::<(PathBuf, Spec)>::new());
        let files = loaded.policy.files();
        for name in loaded.policy.agents() {
            for spec in spec::of_agent(name)? {
                let real = (spec.path.resolve(context)).with_context(|| format!("the preset {name} needs HOME to be set"))?;
                if !files.write.iter().any(|named| ResolvedPath::of(named).end == real) {
                    create_dir_all(&real).with_context(|| format!("cannot make {} for the preset {name}", shown(&real)))?;
                    agents.push((real, spec));
                }
            }
        }
        if files.mode == FileMode::Workspace {
            for spec in spec::caches()? {
                let Some(real) = spec.path.resolve(context) else {
                    continue;
                };
                let overlaps = |other: &(PathBuf, Spec)| real.starts_with(&other.0) || other.0.starts_with(&real);
                let holds_state = context.state_dir().is_some_and(|state| ResolvedPath::of(&state).end.starts_with(&real));
                let is_there = || real.is_dir() || caches::is_in_use(&spec, &loaded.project, context) && create_dir_all(&real).is_ok();
                if !is_open(&real) && !holds_state && !caches.iter().any(overlaps) && is_there() {
                    caches.push((real, spec));
                }
            }
        }
        Ok(Self { loaded, context, agents, caches })
    }

    /// Call it once the policy's rules are in `requests`.
    pub fn mount(mut self, requests: &mut MountRequests) -> Result<PrivateState> {
        self.agents.retain(|(real, _)| !requests.is_restricted(real));
        self.caches.retain(|(real, _)| !requests.is_restricted(real));
        let mut state = PrivateState::default();
        for (real, spec) in &self.agents {
            let place = self.store()?.join(name(&self.loaded.project)).join("agents").join(name(real));
            let files = agents::mount(requests, real, &place, spec, self.context)
                .with_context(|| format!("cannot give the job its own {}", shown(real)))?;
            state.sign_ins.extend(files);
            let spelled = spec.path.spelled(self.context).map(OsString::from);
            state.environment.extend(spec.export.as_ref().map(OsString::from).zip(spelled));
        }
        if !self.caches.is_empty() {
            match self.store().and_then(|store| Caches::take(&store, &store.join(name(&self.loaded.project)))) {
                Ok(caches) => {
                    state.mounts = caches.mount(requests, &self.caches, name)?;
                    state.caches = Some(caches);
                }
                Err(error) => state.notices.push(format!("package caches stay read-only: {error:#}")),
            }
        }
        Ok(state)
    }

    fn store(&self) -> Result<PathBuf> {
        let store = (self.context.state_dir()).context("there is no state directory; set HOME or XDG_STATE_HOME")?.join(STORE);
        create_dir_all(&store).with_context(|| format!("cannot make {}; set XDG_STATE_HOME to a writable directory", shown(&store)))?;
        // A job that runs as root has no right to another user's files.
        ensure!(
            store.metadata()?.uid() == self.context.uid,
            "{} belongs to another user; set HOME to that of the job's user, or pass --user",
            shown(&store)
        );
        Ok(store.canonicalize()?)
    }
}

impl PrivateState {
    pub fn is_empty(&self) -> bool {
        self.sign_ins.is_empty() && self.caches.is_none()
    }

    pub fn has_sign_ins(&self) -> bool {
        !self.sign_ins.is_empty()
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.caches.as_ref().map(Caches::descriptor)
    }

    /// The files whose changes call for [`Self::sync`].
    pub fn watched(&self) -> impl Iterator<Item = PathBuf> {
        self.sign_ins.iter().flat_map(|file| [file.real.clone(), file.copy.clone()])
    }

    /// Returns a line for each file that could not be brought in step.
    pub fn sync(&self) -> Vec<String> {
        let failure = |file: &SignIn| {
            let error = format!("{:#}", file.sync().err()?);
            Some(format!("a sign-in in the job may not have reached {}: {}", shown(&file.real), printable(&error)))
        };
        self.sign_ins.iter().filter_map(failure).collect()
    }

    /// Call it once the job is gone. Returns lines for the user.
    pub fn finish(self) -> Vec<String> {
        let mut lines = self.sync();
        let trimmed = self.caches.map_or(Ok(None), Caches::finish);
        lines.extend(trimmed.unwrap_or_else(|error| Some(format!("cannot trim the package caches: {error:#}"))));
        lines
    }
}

/// A file name that stands for `path`: its last component, and a hash of all of it.
fn name(path: &Path) -> String {
    let last = path.file_name().unwrap_or_default().to_string_lossy();
    let plain = last.chars().filter(|letter| letter.is_ascii_alphanumeric() || *letter == '-').take(32);
    let hash = Sha256::digest(path.as_os_str().as_bytes());
    let hash = hash[..12].iter().map(|byte| format!("{byte:02x}"));
    format!("{}-{}", String::from_iter(plain), String::from_iter(hash))
}
