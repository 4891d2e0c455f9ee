//! What `policies/state/agents.toml` says of an agent's sign-in. Its comments explain the fields.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fence_core::policy::Context;
use serde::Deserialize;

use super::account::Role;
use crate::sandbox::agents::json::KeyPath;
use crate::sandbox::agents::location::Location;

/// A file may hold a sign-in for each of several providers, under its name. If not, this is `None`.
pub type Provider = Option<String>;

/// A JSON file of which some keys go back to the user's copy.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignInSpec {
    /// The user's copy, if that is not in the same directory.
    path: Option<Location>,
    /// The keys that may go back to the user.
    pub keys: Keys,
    /// Those of `keys` that have each [`Role`].
    #[serde(default)]
    account: Keys,
    #[serde(default)]
    tokens: Keys,
    #[serde(default)]
    refresh_token: Keys,
    #[serde(default)]
    fixed: Keys,
    /// The key under which each project has its settings, by its directory.
    pub by_project: Option<String>,
    /// For a route's variable, a key that is set to true in the job's copy.
    #[serde(default)]
    pub with_route: BTreeMap<String, String>,
}

/// Dotted paths in a JSON file, each with all that is below it. `*` matches one plain key.
#[derive(Clone, Default, Deserialize)]
pub struct Keys(pub Vec<String>);

/// Where a vendor exchanges a refresh token for new tokens, as in OAuth 2.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenEndpoint {
    pub provider: Provider,
    pub host: String,
    pub path: String,
    pub client_id: String,
    /// The dotted path at which a sign-in may name another client.
    pub client_id_key: Option<String>,
    /// By its dotted path in the sign-in, each value of the answer, as a JSON pointer.
    pub answer: BTreeMap<String, String>,
}

impl SignInSpec {
    pub fn role(&self, path: &[String]) -> Option<Role> {
        let roles = [
            (&self.account, Role::Account),
            (&self.tokens, Role::Token),
            (&self.refresh_token, Role::RefreshToken),
            (&self.fixed, Role::Fixed),
        ];
        let (_, role) = roles.into_iter().find(|(keys, _)| keys.matches(path))?;
        Some(role)
    }

    /// Whose sign-in the key at `path` is part of.
    pub fn provider(&self, path: &[String]) -> Provider {
        let has_providers = self.keys.0.iter().any(|listed| listed.starts_with("*."));
        path.first().filter(|_| has_providers).cloned()
    }

    /// Where the user has the file `name` of the directory `real`.
    pub fn user_copy(&self, real: &Path, name: &str, context: &Context) -> Option<PathBuf> {
        match &self.path {
            Some(path) => path.spelled(context),
            None => Some(real.join(name)),
        }
    }
}

impl Keys {
    pub fn matches(&self, path: &[String]) -> bool {
        let is_plain = |key: &str| {
            key.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        self.0.iter().any(|listed| {
            let mut keys = path.iter();
            listed.split('.').all(|part| {
                keys.next()
                    .is_some_and(|key| key == part || part == "*" && is_plain(key))
            })
        })
    }
}

pub fn key_path(dotted: &str) -> KeyPath {
    dotted.split('.').map(String::from).collect()
}
