//! Turns a caller's command line and environment into those that the job gets.

use std::ffi::{OsStr, OsString};
use std::rc::Rc;

use fence_common::table::{PROXY_SLOT, ROUTE_SLOT};
use fence_core::credentials::VariableScreen;
pub use fence_core::credentials::Variables;
use fence_core::policy::Loaded;
use fence_core::receipt::Credentials;

use super::relays::Relays;
use crate::sandbox::outside::codex;

/// All that a run changes in a command.
pub struct CommandRewriter {
    pub loaded: Rc<Loaded>,
    pub relays: Relays,
    /// The resolver's first port. Those of the proxy and the routes follow it.
    pub first_port: u16,
    /// The variables that lead programs to the job's own directories.
    pub directories: Variables,
    pub screen: VariableScreen,
    pub wraps_codex: bool,
}

impl CommandRewriter {
    /// `command` with no credential of a route in it.
    pub fn redact(&self, command: Vec<OsString>) -> Vec<OsString> {
        match &self.relays.routes {
            Some(routes) => command.iter().map(|word| routes.redact(word)).collect(),
            None => command,
        }
    }

    /// What to execute for a redacted `command`.
    pub fn command(&self, command: &[OsString], environment: &Variables) -> Vec<OsString> {
        let mut executed = command.to_vec();
        codex::adapt_command(&mut executed, &self.loaded.policy, environment);
        executed
    }

    /// Also returns the names of the well-known credentials among the caller's variables.
    pub fn environment(&self, callers: Variables) -> (Variables, Credentials) {
        let loaded = &self.loaded;
        let mut variables = self
            .relays
            .proxy
            .environment(callers.clone(), self.first_port + PROXY_SLOT);
        variables.retain(|(name, _)| self.directories.iter().all(|(own, _)| own != name));
        variables.extend(self.directories.iter().cloned());
        if self.wraps_codex {
            for (_, path) in variables.iter_mut().filter(|(name, _)| name == "PATH") {
                *path = codex::wrap_path(path);
            }
        }
        let credentials = self.screen.apply(&mut variables);
        for withheld in loaded.withheld_routes().variables() {
            variables.retain(|(name, _)| name != withheld.as_str());
        }
        if let Some(routes) = &self.relays.routes {
            routes.adapt_environment(&mut variables, self.first_port + ROUTE_SLOT, loaded);
        }
        // What fence itself has set for the job, such as its proxy's address, is no secret of the caller's.
        variables.retain(|variable| {
            !(loaded.policy.hides_variable(&variable.0) && callers.contains(variable))
        });
        (variables, credentials)
    }
}

/// Gives `name` another value, if it is set.
pub fn replace(variables: &mut Variables, name: &str, value: &OsStr) {
    for (_, old) in variables.iter_mut().filter(|(set, _)| set == name) {
        *old = value.into();
    }
}
