//! Fills the job's version of an agent's directory: settings, sign-in and this project's sessions.

use std::rc::Rc;

use anyhow::Result;
use fence_core::warning::Warning;

use super::shadow;
use crate::os::directory::Directory;
use crate::os::owner::create_dir_all;
use crate::sandbox::agents::sign_in::{Renewals, SignIn, Transport};
use crate::sandbox::plan::FilePlan;
use crate::sandbox::plan::private::Agent;
use crate::sandbox::review::PrivateState;

/// Adds to `state` the copies that the keeper must keep in step with the user's files.
pub fn fill(
    agent: Agent,
    plan: &mut FilePlan,
    vendors: &Rc<dyn Transport>,
    state: &mut PrivateState,
) -> Result<()> {
    let shadow = shadow::make(&agent.place)?;

    let endpoints = agent.contents.spec.token_endpoints.clone();
    let renewals = Renewals::new(endpoints, Rc::clone(vendors));
    let sign_in = SignIn::start(agent.sign_in, renewals)?;
    for (user_file, key) in &agent.turned_on {
        for file in sign_in.files.iter().filter(|file| file.real == *user_file) {
            file.turn_on(key)?;
        }
    }
    if sign_in.files.iter().any(|file| !file.is_covered) {
        state.sign_ins.push(sign_in);
    }

    let mut copied_sessions = Vec::new();
    for (name, sessions) in agent.sessions {
        // This makes the user's directory of sessions. Behind a symlink, the job has the user's own.
        if Directory::open(&agent.real)?.subdirectory(&name).is_ok() {
            shadow::make_directory(&shadow, name.as_ref())?;
            create_dir_all(&sessions.records)?;
            copied_sessions.push(sessions);
        }
    }

    shadow::fill(&shadow, &agent.contents)?;
    plan.requests.supply_directory(&agent.real, &shadow.files);
    for sessions in copied_sessions {
        plan.warnings
            .extend(sessions.sync().into_iter().map(Warning::Notice));
        state.sessions.push(sessions);
    }
    Ok(())
}
