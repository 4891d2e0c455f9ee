//! The formats of files that mix settings with credentials, or hold those of several hosts.

mod documents;
mod lines;
mod maven;
mod netrc;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde::Deserialize;

use super::reach::Reach;
use super::sieve::{Sieve, Sifted};
use crate::policy::{Context, Open, decode};

/// The most that is read of cargo's configuration.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    AwsConfig,
    Bundler,
    Cargo,
    GitConfig,
    GitCredentials,
    /// JSON or YAML in which each credential is under its host's name, or beside its URL.
    KeyedByHost,
    Kubeconfig,
    Maven,
    Netrc,
    Npmrc,
    Pgpass,
    Pypirc,
    Terraformrc,
    /// Any text whose only credentials are logins in URLs.
    Urls,
}

impl Format {
    /// What the job may see of `bytes`, the content of `file`. `None` if it is not in this format.
    pub fn sift(
        self,
        file: &Path,
        bytes: &[u8],
        reach: &Reach,
        context: &Context,
    ) -> Option<Sifted> {
        let text = &decode(bytes).ok()?;
        let mut sieve = Sieve::new(reach, context);
        let left = match self {
            Self::AwsConfig => lines::aws_config(text, &mut sieve),
            Self::Bundler => lines::bundler(text, &mut sieve),
            Self::Cargo => lines::cargo(text, &cargo_config(file, context), &mut sieve),
            Self::GitConfig => lines::git_config(text, &mut sieve),
            Self::GitCredentials => lines::git_credentials(text, &mut sieve),
            Self::KeyedByHost => documents::keyed_by_host(text, &mut sieve)?,
            Self::Kubeconfig => documents::kubeconfig(text, &mut sieve)?,
            Self::Maven => maven::settings(text, &mut sieve)?,
            Self::Netrc => netrc::netrc(text, &mut sieve),
            Self::Npmrc => lines::npmrc(text, &mut sieve),
            Self::Pgpass => lines::pgpass(text, &mut sieve),
            Self::Pypirc => lines::pypirc(text, &mut sieve),
            Self::Terraformrc => lines::terraformrc(text, &mut sieve),
            Self::Urls => text.clone(),
        };
        Some(sieve.finish(&left))
    }
}

/// The file beside `credentials` that gives each registry's URL.
fn cargo_config(credentials: &Path, context: &Context) -> String {
    let file = credentials.with_file_name("config.toml");
    let (_, bytes) = match context.files.read(&file, Open::Regular, MAX_BYTES) {
        Ok(read) => read,
        Err(_) => return String::new(),
    };
    decode(&bytes).unwrap_or_default()
}
