//! The formats of files that mix settings with credentials, or hold those of several hosts.

mod agent_settings;
mod documents;
mod gradle;
mod lines;
mod maven;
mod netrc;
mod sections;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use agent_settings::HIDDEN;

use super::location::read_text;
use super::reach::Reach;
use super::sieve::{Sieve, Sifted};
use super::table::Format;
use crate::policy::{Context, decode};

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
            Self::AgentSettings => {
                let left = agent_settings::agent_settings(text, &mut sieve);
                return Some(sieve.finish(left));
            }
            Self::AwsConfig => lines::aws_config(text, &mut sieve),
            Self::Bundler => lines::bundler(text, &mut sieve),
            Self::Cargo => lines::cargo(text, &cargo_config(file, context), &mut sieve),
            Self::GitConfig => lines::git_config(text, &mut sieve),
            Self::GitCredentials => lines::git_credentials(text, &mut sieve),
            Self::Gradle => gradle::properties(text, &mut sieve),
            Self::KeyedByHost => documents::keyed_by_host(text, &mut sieve)?,
            Self::Kubeconfig => documents::kubeconfig(text, &mut sieve)?,
            Self::Maven => maven::settings(text, &mut sieve)?,
            Self::Netrc => netrc::netrc(text, &mut sieve),
            Self::Npmrc => lines::npmrc(text, &mut sieve),
            Self::Pgpass => lines::pgpass(text, &mut sieve),
            Self::Pypirc => lines::pypirc(text, &mut sieve),
            Self::Sections => sections::sections(text, &mut sieve),
            Self::Terraformrc => lines::terraformrc(text, &mut sieve),
            Self::Urls => text.clone(),
        };
        // Any of these can also have logins in URLs.
        let left = sieve.sift_logins(&left);
        Some(sieve.finish(left))
    }
}

/// The text of the file beside `credentials` that gives each registry's URL.
fn cargo_config(credentials: &Path, context: &Context) -> String {
    let texts =
        ["config", "config.toml"].map(|name| read_text(&credentials.with_file_name(name), context));
    texts
        .into_iter()
        .find(|text| !text.is_empty())
        .unwrap_or_default()
}
