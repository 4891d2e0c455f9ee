//! The files that would undo a route: stores of logins, and files that hold a route's credential.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fence_core::policy::{Context, Loaded, Routes};
use fence_core::printable::shown;

use super::plan::{MountRequest, MountRequests};
use super::private::agent_directories;
use super::protect::protect_path;
use crate::gateway::{Redactions, Setup};

/// Where git and the forges' own tools keep logins, in the user's configuration directory.
const FORGE_STORES: [&str; 5] = ["gh", "git/credentials", "glab-cli", "hub", "tea"];
/// Where systemd, fish and git keep their settings, in the same directory.
const SETTINGS: [&str; 4] = ["environment.d", "fish", "fish/conf.d", "git"];
/// A larger file is not searched.
const MAX_FILE: u64 = 16 << 20;
/// The most that is read in one directory, smallest file first.
const MAX_DIRECTORY: u64 = 32 << 20;
/// A larger file is hidden, and not replaced.
const MAX_COPY: usize = 1 << 20;

#[derive(Default)]
pub struct CredentialFiles {
    pub hidden: Vec<PathBuf>,
    /// Each with the text that the job sees.
    replaced: Vec<(PathBuf, String)>,
    pub notices: Vec<String>,
}

impl CredentialFiles {
    pub fn find(loaded: &Loaded, context: &Context, setup: &Setup) -> Result<Self> {
        let (routes, mut found) = (loaded.policy.routes(), Self::default());
        let stores = forge_stores(context);
        if !routes.repos.is_empty() {
            found
                .hidden
                .extend(stores.iter().filter(|it| it.exists()).cloned());
        }
        let netrc = (context.variable("NETRC").map(PathBuf::from).into_iter())
            .chain(context.home.iter().map(|home| home.join(".netrc")));
        found
            .hidden
            .extend(netrc.filter(|file| has_login(file, routes)));

        let mut places = [
            stores,
            in_config(context, &SETTINGS),
            agent_directories(context)?,
        ]
        .concat();
        places.extend(context.home.iter().chain(&setup.helper_files).cloned());
        places.extend([&loaded.project, &context.cwd].map(PathBuf::clone));
        places.extend([loaded.project.join(".claude"), "/etc/environment".into()]);
        places.sort();
        places.dedup();
        for file in places.iter().flat_map(|place| files_at(place)) {
            found.search(file, &loaded.project, &setup.redactions);
        }
        Ok(found)
    }

    /// Call it once the policy's own rules are in `requests`.
    pub fn replace(self, requests: &mut MountRequests) {
        for (file, text) in self.replaced {
            protect_path(requests, &file, MountRequest::Text(text));
        }
    }

    fn search(&mut self, file: PathBuf, project: &Path, redactions: &Redactions) {
        if self.hidden.iter().any(|it| file.starts_with(it)) {
            return;
        }
        let content = fs::read(&file).unwrap_or_default();
        if !redactions.occurs_in(&content) {
            return;
        }
        let copy = String::from_utf8(redactions.apply(&content)).ok();
        let copy = copy.filter(|text| text.len() <= MAX_COPY);
        if file.starts_with(project) {
            let seen = match copy {
                Some(_) => "a read-only copy without it",
                None => "it empty",
            };
            self.notices.push(format!(
                "{} holds a route's credential, so the job sees {seen}",
                shown(&file)
            ));
        }
        match copy {
            Some(text) => self.replaced.push((file, text)),
            None => self.hidden.push(file),
        }
    }
}

fn forge_stores(context: &Context) -> Vec<PathBuf> {
    let named = ["GH_CONFIG_DIR", "GLAB_CONFIG_DIR"].map(|name| context.variable(name));
    let mut stores = in_config(context, &FORGE_STORES);
    stores.extend(named.into_iter().flatten().map(|it| context.cwd.join(it)));
    stores.extend(
        context
            .home
            .iter()
            .map(|home| home.join(".git-credentials")),
    );
    stores
}

/// Each of `names`, under `$XDG_CONFIG_HOME` and under its default.
fn in_config(context: &Context, names: &[&str]) -> Vec<PathBuf> {
    let tops = (context
        .variable("XDG_CONFIG_HOME")
        .map(|it| context.cwd.join(it))
        .into_iter())
    .chain(context.home.iter().map(|home| home.join(".config")));
    tops.flat_map(|top| names.iter().map(move |name| top.join(name)))
        .collect()
}

/// Whether a `.netrc` has a login for a route's server. If not, pip and others may need the file.
fn has_login(netrc: &Path, routes: &Routes) -> bool {
    let hosts = Vec::from_iter(routes.servers().iter().map(|it| it.host.to_string()));
    let text = String::from_utf8_lossy(&fs::read(netrc).unwrap_or_default()).to_lowercase();
    text.split_whitespace().any(|word| word == "default")
        || hosts.iter().any(|it| text.contains(it))
}

/// The file at `place`, or the files directly in it.
fn files_at(place: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(place).into_iter().flatten().flatten();
    let sized = |path: PathBuf| {
        let file = path.metadata().ok()?;
        (file.is_file() && (1..=MAX_FILE).contains(&file.len())).then_some((file.len(), path))
    };
    let paths = entries.map(|entry| entry.path()).chain([place.into()]);
    let mut files = Vec::from_iter(paths.filter_map(sized));
    files.sort();
    let mut total = 0;
    files.retain(|(size, _)| {
        total += size;
        total <= MAX_DIRECTORY
    });
    files.into_iter().map(|(_, path)| path).collect()
}
