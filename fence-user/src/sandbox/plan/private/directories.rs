//! Asks for the mounts of the chosen directories, and lists what `prepare` must put in them.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use fence_core::policy::Context;
use fence_core::printable::shown;
use fence_core::receipt::{Limit, limits};
use fence_core::warning::Warning;

use super::agent::{Agent, cannot_replace};
use super::choice::Choice;
use super::home::{Home, HomeRules};
use super::places::Cache;
use crate::held::Held;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::agents::spec::{Kind, Spec};
use crate::sandbox::agents::store::{self, STORE};
use crate::sandbox::plan::mount_points::{MadeFor, MountPoints};
use crate::sandbox::plan::protect::protect_path;
use crate::sandbox::plan::requests::{By, MountRequest, MountRequests};
use crate::sandbox::plan::scrubber::Scrubber;

#[derive(Default)]
pub struct PrivateDirectories {
    /// The real path of the directory that holds every project's versions. It is set if there is an
    /// overlay or an agent.
    pub store: Option<PathBuf>,
    pub home: Home,
    pub agents: Vec<Agent>,
    /// The directories that each run gets empty.
    pub scratch: Vec<PathBuf>,
    /// The agents' directories in which the job can write its own changes.
    pub directories: Vec<PathBuf>,
    agents_caches: Vec<Cache>,
    agent_variables: Vec<(OsString, OsString)>,
    shares_sign_in: bool,
}

impl PrivateDirectories {
    /// Call it once the policy's rules are in `requests`. `exposure` is the jail without the protected
    /// list.
    pub fn request(
        requests: &mut MountRequests,
        mut choice: Choice,
        exposure: &MountRequests,
        scrubber: &Scrubber,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self> {
        let Choice {
            loaded, context, ..
        } = choice;
        let is_allowed = |(real, _): &(PathBuf, Spec)| !requests.is_restricted(real);
        choice.agents.retain(is_allowed);
        for directory in &choice.scratch {
            requests.add(directory, MountRequest::Scratch);
        }
        let mut private = Self {
            scratch: choice.scratch,
            agents_caches: choice.caches,
            ..Self::default()
        };

        let hides_files = requests.restrictions().iter().any(|(_, it)| it.conceals());
        let is_confined = loaded.policy.files().mode.is_confined();
        if !hides_files && !is_confined && choice.agents.is_empty() {
            return Ok(private);
        }
        let store = match find_store(context, &mut requests.mount_points) {
            Ok(store) => store,
            Err(error) if !choice.agents.is_empty() => return Err(error),
            Err(error) => {
                if loaded.policy.files().mode.is_for_project_work() {
                    warnings.push(Warning::Notice(home_stays_read_only(&error)));
                }
                return Ok(private);
            }
        };
        // The store has other projects' sessions and sign-ins, and copies of files that this run's
        // rules may hide.
        protect_path(requests, &store, MountRequest::Hidden(By::Policy));
        hide_held(requests, context);

        for (real, spec) in choice.agents {
            let place = store::agent_place(&store, &loaded.project, &real);
            let agent = Agent::request(requests, exposure, &real, place, &spec, loaded, scrubber);
            let agent = agent.with_context(|| cannot_replace(&real))?;
            private.shares_sign_in |= agent.shares_sign_in();
            private.agents.push(agent);
            let variables = spec.variables(&loaded.project, context);
            private.agent_variables.extend(variables);
            if spec.kind != Some(Kind::ReadOnly) {
                private.directories.push(real);
            }
        }
        private.directories.sort();
        private.directories.retain(|it| requests.is_replaced(it));
        private.store = Some(store);
        Ok(private)
    }

    /// Asks for the overlays. Call it last, since they leave out what any other request covers.
    pub fn request_home(&mut self, requests: &mut MountRequests, rules: &HomeRules) -> Result<()> {
        if self.store.is_some() {
            let agents_caches = std::mem::take(&mut self.agents_caches);
            self.home = Home::request(requests, agents_caches, rules)?;
        }
        Ok(())
    }

    /// The variables to set for the job.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let of_caches = self.home.variables.iter();
        of_caches.chain(&self.agent_variables).cloned().collect()
    }

    pub fn limits(&self) -> Vec<Limit> {
        let mut found = Vec::new();
        if self.shares_sign_in {
            found.push(limits::agent_state());
        }
        found
    }
}

pub fn home_stays_read_only(error: &anyhow::Error) -> String {
    format!("package caches and the rest of the home stay read-only: {error:#}")
}

/// Other runs' copies have files of other projects, and some that this run's rules may hide.
fn hide_held(requests: &mut MountRequests, context: &Context) {
    let Some(held) = context.state_dir().map(|it| Held::directory_in(&it)) else {
        return;
    };
    let real = ResolvedPath::of(&held).end;
    // Ignore an error: where it cannot be made, no run can hold anything.
    let _ = requests
        .mount_points
        .add_directory(&real, MadeFor::Optional);
    protect_path(requests, &held, MountRequest::Hidden(By::Policy));
}

fn find_store(context: &Context, mount_points: &mut MountPoints) -> Result<PathBuf> {
    let state = context
        .state_dir()
        .context("there is no state directory; set HOME or XDG_STATE_HOME")?;
    let store = state.join(STORE);
    let real = ResolvedPath::of(&store).end;
    mount_points
        .add_directory(&real, MadeFor::Optional)
        .with_context(|| {
            format!(
                "cannot make {}; set XDG_STATE_HOME to a writable directory",
                shown(&store)
            )
        })?;
    // A job that runs as root has no right to another user's files.
    ensure!(
        mount_points.will_be_made(&real) || real.metadata()?.uid() == context.uid,
        "{} belongs to another user; set HOME to that of the job's user, or pass --user",
        shown(&store)
    );
    Ok(real)
}
