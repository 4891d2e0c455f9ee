//! Chooses the private directories of one run, and holds what the keeper needs of them.

use std::ffi::OsString;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use fence_core::policy::{Context, FileMode, Loaded};
use fence_core::printable::{printable, shown};
use fence_core::receipt::{Limit, limits};
use sha2::{Digest, Sha256};

use super::agents;
use super::caches::{self, Caches};
use super::sessions::Sessions;
use super::sign_in::SignIn;
use super::spec::{self, Kind, Spec};
use crate::os::owner::create_dir_all;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::plan::protect::protect_path;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};

/// The directory in fence's state that holds every project's private directories.
const STORE: &str = "projects";

/// The user's directories that the job gets its own version of.
pub struct PrivateDirectories<'a> {
    loaded: &'a Loaded,
    context: &'a Context,
    agents: Vec<(PathBuf, Spec)>,
    caches: Vec<(PathBuf, Spec)>,
    empty: Vec<PathBuf>,
}

#[derive(Default)]
pub struct PrivateState {
    sign_ins: Vec<SignIn>,
    sessions: Vec<Sessions>,
    caches: Option<Caches>,
    /// Those in which the job's changes are not the user's.
    pub directories: Vec<PathBuf>,
    /// The detached mounts that the plan attaches.
    pub mounts: Vec<OwnedFd>,
    /// Variables to set for the job.
    pub environment: Vec<(OsString, OsString)>,
    pub notices: Vec<String>,
}

impl<'a> PrivateDirectories<'a> {
    /// Makes those that are missing, since only what exists can be mounted on. `is_open` says whether the
    /// policy lets the job write to the user's own directory at a path.
    pub fn find(
        loaded: &'a Loaded,
        context: &'a Context,
        is_open: impl Fn(&Path) -> bool,
    ) -> Result<Self> {
        let mut found = Self {
            loaded,
            context,
            agents: Vec::new(),
            caches: Vec::new(),
            empty: Vec::new(),
        };
        for name in loaded.policy.agents() {
            for spec in spec::of_agent(name)? {
                match spec.kind {
                    None => (found.add_state(spec))
                        .with_context(|| format!("cannot use the preset {name}"))?,
                    Some(Kind::ReadOnly) => found.add_incomplete(&spec),
                    Some(Kind::Empty) => found.add_empty(&spec),
                    Some(Kind::Cache) => found.add_cache(spec, &is_open),
                }
            }
        }
        if loaded.policy.files().mode == FileMode::Workspace {
            spec::caches()?
                .into_iter()
                .for_each(|spec| found.add_cache(spec, &is_open));
        }
        Ok(found)
    }

    fn add_state(&mut self, spec: Spec) -> Result<()> {
        let real = spec.path.resolve(self.context).context("HOME is not set")?;
        if !self.is_named(&real) {
            create_dir_all(&real).with_context(|| format!("cannot make {}", shown(&real)))?;
            self.agents.push((real, spec));
        }
        Ok(())
    }

    fn add_incomplete(&mut self, spec: &Spec) {
        for real in spec.path.resolve_up_to(&self.loaded.project, self.context) {
            let is_missing = |name| real.join(name).symlink_metadata().is_err();
            if real.is_dir() && !self.is_named(&real) && spec.adds.keys().any(is_missing) {
                self.agents.push((real, spec.clone()));
            }
        }
    }

    fn is_named(&self, real: &Path) -> bool {
        (self.loaded.policy.files().write.iter()).any(|named| ResolvedPath::of(named).end == real)
    }

    fn add_cache(&mut self, spec: Spec, is_open: impl Fn(&Path) -> bool) {
        let Some(real) = spec
            .path
            .resolve(self.context)
            .filter(|real| !is_open(real))
        else {
            return;
        };
        let overlaps =
            |(other, _): &(PathBuf, Spec)| real.starts_with(other) || other.starts_with(&real);
        let holds_state = (self.context.state_dir())
            .is_some_and(|state| ResolvedPath::of(&state).end.starts_with(&real));
        let is_wanted = real.is_dir()
            || spec.tools.is_empty()
            || caches::is_in_use(&spec, &self.loaded.project, self.context);
        if !is_wanted || holds_state || self.caches.iter().any(overlaps) {
            return;
        }
        if spec.kind == Some(Kind::Empty) {
            self.add_empty(&spec);
        } else if create_dir_all(&real).is_ok() && real.read_dir().is_ok() {
            self.caches.push((real, spec));
        }
    }

    fn add_empty(&mut self, spec: &Spec) {
        let path = spec.path.resolve_unless_link(self.context);
        self.empty
            .extend(path.filter(|path| create_dir_all(path).is_ok()));
    }

    /// The user's own settings of the agents. Any of them may be a symlink into the project.
    pub fn executed(&self) -> Vec<PathBuf> {
        (self.agents.iter())
            .flat_map(|(real, spec)| agents::executed(real, spec, self.context))
            .collect()
    }

    /// Call it once the policy's rules are in `requests`. `exposure` is the jail without the protected list.
    /// In its caches, the job will not see a file that the user makes at one of `absent`.
    pub fn mount(
        mut self,
        requests: &mut MountRequests,
        exposure: &MountRequests,
        absent: &[&Path],
    ) -> Result<PrivateState> {
        self.agents
            .retain(|(real, _)| !requests.is_restricted(real));
        self.caches
            .retain(|(real, _)| !requests.is_restricted(real));
        for directory in &self.empty {
            requests.add(directory, MountRequest::Scratch);
        }
        // The store has other projects' sessions and sign-ins, and copies of files that this run's rules may hide.
        let hides_files = (requests.restrictions().iter()).any(|(_, request)| request.conceals());
        let is_confined = self.loaded.policy.files().mode != FileMode::Host;
        if (hides_files || is_confined || !self.agents.is_empty())
            && let Ok(store) = self.store()
        {
            protect_path(requests, &store, MountRequest::Hidden(By::Policy));
        }
        let mut state = PrivateState::default();
        if !self.caches.is_empty() {
            match self
                .store()
                .and_then(|store| Caches::take(&store, &store.join(name(&self.loaded.project))))
            {
                Ok(caches) => {
                    state.mounts = caches.mount(requests, &self.caches, name, absent)?;
                    state.caches = Some(caches);
                    for (_, spec) in &self.caches {
                        state
                            .environment
                            .extend(spec.variables(&self.loaded.project, self.context));
                    }
                }
                Err(error) => state
                    .notices
                    .push(format!("package caches stay read-only: {error:#}")),
            }
        }
        // After the caches, one of which may be inside an agent's directory.
        for (real, spec) in &self.agents {
            let place = self
                .store()?
                .join(name(&self.loaded.project))
                .join("agents")
                .join(name(real));
            let run = (self.context, self.loaded);
            let copies = agents::mount(requests, exposure, real, &place, spec, run)
                .with_context(|| format!("cannot give the job its own {}", shown(real)))?;
            if !copies.sign_in.files.is_empty() {
                state.sign_ins.push(copies.sign_in);
            }
            for sessions in copies.sessions {
                state.notices.extend(sessions.sync());
                state.sessions.push(sessions);
            }
            state
                .environment
                .extend(spec.variables(&self.loaded.project, self.context));
        }
        let replaced = (self.agents.into_iter().chain(self.caches))
            .filter(|(real, spec)| spec.kind != Some(Kind::ReadOnly) && requests.is_replaced(real));
        state.directories = replaced.map(|(real, _)| real).collect();
        Ok(state)
    }

    fn store(&self) -> Result<PathBuf> {
        let store = (self.context.state_dir())
            .context("there is no state directory; set HOME or XDG_STATE_HOME")?
            .join(STORE);
        create_dir_all(&store).with_context(|| {
            format!(
                "cannot make {}; set XDG_STATE_HOME to a writable directory",
                shown(&store)
            )
        })?;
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
        self.sign_ins.is_empty() && self.sessions.is_empty() && self.caches.is_none()
    }

    pub fn limits(&self) -> Vec<Limit> {
        let mut found = Vec::new();
        if !self.sign_ins.is_empty() {
            found.push(limits::agent_state());
        }
        if self.caches.is_some() {
            found.push(limits::package_caches());
        }
        found
    }

    /// Where the project's caches hold a file that the job sees at `path`.
    pub fn version_in_caches(&self, path: &Path) -> Option<PathBuf> {
        let in_cache = |real: &PathBuf| {
            self.caches
                .as_ref()?
                .own_file(&name(real), path.strip_prefix(real).ok()?)
        };
        self.directories.iter().find_map(in_cache)
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.caches.as_ref().map(Caches::descriptor)
    }

    /// The files whose changes call for [`Self::sync`].
    pub fn watched(&self) -> impl Iterator<Item = PathBuf> {
        self.sign_ins
            .iter()
            .flat_map(|sign_in| &sign_in.files)
            .flat_map(|file| [file.real.clone(), file.copy.clone()])
    }

    /// A file may be half written. What still fails at the end is reported then.
    pub fn sync(&mut self) {
        for sign_in in &mut self.sign_ins {
            let _ = sign_in.sync();
        }
    }

    /// Call it once the job is gone. Returns lines for the user.
    pub fn finish(self) -> Vec<String> {
        let mut lines = Vec::new();
        for sign_in in self.sign_ins {
            let paths = Vec::from_iter(sign_in.files.iter().map(|it| shown(&it.real).to_string()));
            lines.extend(sign_in.finish().unwrap_or_else(|error| {
                vec![format!(
                    "a sign-in in the job may not have reached {}: {}",
                    paths.join(" and "),
                    printable(&format!("{error:#}"))
                )]
            }));
        }
        lines.extend(self.sessions.iter().flat_map(Sessions::sync));
        let trimmed = self.caches.map_or(Ok(None), Caches::finish);
        lines
            .extend(trimmed.unwrap_or_else(|error| {
                Some(format!("cannot trim the package caches: {error:#}"))
            }));
        lines
    }
}

/// A file name that stands for `path`: its last component, and a hash of all of it.
fn name(path: &Path) -> String {
    let last = path.file_name().unwrap_or_default().to_string_lossy();
    let plain = last
        .chars()
        .filter(|letter| letter.is_ascii_alphanumeric() || *letter == '-')
        .take(32);
    let hash = Sha256::digest(path.as_os_str().as_bytes());
    let hash = hash[..12].iter().map(|byte| format!("{byte:02x}"));
    format!("{}-{}", String::from_iter(plain), String::from_iter(hash))
}
