//! The settings that make the job's git send a forge's URLs to its route. They are passed in the
//! environment, so no file changes.

use std::collections::BTreeSet;

use fence_core::credentials::without_logins;
use fence_core::policy::{Context, Loaded, Policy, Server};

use crate::git::routes::GitRoutes;
use crate::os::tool;

/// The user's and the checkout's settings, as keys and values.
pub struct GitConfig(Vec<(String, String)>);

impl GitConfig {
    /// `git config` runs nothing that a configuration names, so the checkout's is safe to read.
    pub fn read(loaded: &Loaded, context: &Context) -> Self {
        let git = tool::command("git", &[], &loaded.project, context);
        let output = git.and_then(|mut git| {
            git.args(["config", "--null", "--list"]);
            git.current_dir(&loaded.project).output()
        });
        let output = output.map(|output| output.stdout).unwrap_or_default();
        // The job sees a forge's URLs without their logins, and must not find one here.
        let text = without_logins(&String::from_utf8_lossy(&output), |_| false);
        let entries = text.split('\0').filter_map(|entry| entry.split_once('\n'));
        Self(
            entries
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }

    /// `forges` has each with the URL of its route.
    pub fn routes(&self, forges: &[(&Server, String)], policy: &Policy) -> GitRoutes {
        let settings = forges
            .iter()
            .flat_map(|(forge, local)| self.settings(forge, local, policy));
        // An empty value turns the proxy off.
        let without_proxy = forges
            .iter()
            .map(|(_, local)| (format!("http.{local}/.proxy"), String::new()));
        GitRoutes::new(settings, without_proxy)
    }

    /// The keys and values that send `forge`'s URLs to the route at `local`.
    fn settings(&self, forge: &Server, local: &str, policy: &Policy) -> Vec<(String, String)> {
        let repos = policy
            .routes()
            .repos
            .iter()
            .filter(|repo| repo.url.server == *forge);
        // git takes the longest match, so a repository's whole path beats the user's own rewriting.
        let mut paths = Vec::from_iter(repos.map(|repo| repo.stem().trim_start_matches('/')));
        let mut rewrites = BTreeSet::new();
        // Other repositories come to the route too, to be refused with a reason.
        paths.push("");
        rewrites.insert((format!("ssh://git@{}:", forge.host), format!("{local}/:")));
        for start in self.starts(forge) {
            let rewrite = |path| (format!("{start}{path}"), format!("{local}/{path}"));
            rewrites.extend(paths.iter().map(rewrite));
        }
        // git rewrites a URL only once, so each of the user's abbreviations needs a rule of its own.
        for (long, short) in self.abbreviations() {
            let shortened = |(from, to): &(String, String)| match from.strip_prefix(long) {
                Some(rest) => Some((format!("{short}{rest}"), to.clone())),
                None => Some((short.into(), format!("{to}{}", long.strip_prefix(from)?))),
            };
            rewrites.extend(Vec::from_iter(rewrites.iter().filter_map(shortened)));
        }
        // An empty value turns off the helpers, which might hand the job a token.
        let mut settings = vec![(format!("credential.{forge}.helper"), String::new())];
        for (from, to) in rewrites {
            let keys = ["insteadOf", "pushInsteadOf"].map(|name| format!("url.{to}.{name}"));
            settings.extend(keys.map(|key| (key, from.clone())));
        }
        settings
    }

    /// The ways in which a URL of `forge` starts, up to the repository's path.
    fn starts(&self, forge: &Server) -> BTreeSet<String> {
        let host = forge.host.to_string();
        let port = forge.port;
        let scheme = if forge.is_tls { "https" } else { "http" };
        let mut starts = BTreeSet::from([
            format!("{forge}/"),
            format!("{scheme}://{host}:{port}/"),
            format!("git@{host}:"),
            format!("git@{host}:/"),
            format!("ssh://{host}/"),
            format!("ssh://git@{host}/"),
        ]);
        // The checkout's remotes may have another user or port, as in `gitea@HOST:`.
        let abbreviated = self.abbreviations().map(|(long, _)| long);
        for url in self.values("remote.", "url").chain(abbreviated) {
            let Some((start, authority)) = start_of(url) else {
                continue;
            };
            let is_forge = match Server::split(&start) {
                Some((server, _)) => server == *forge,
                None => {
                    let host_and_port = authority.rsplit('@').next().unwrap_or(authority);
                    host_and_port.split(':').next() == Some(&host)
                }
            };
            if is_forge {
                starts.insert(start);
            }
        }
        starts
    }

    /// Each `url.LONG.insteadOf = SHORT`.
    fn abbreviations(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(key, short)| {
            let (long, _) = key.strip_prefix("url.")?.rsplit_once('.')?;
            Some((long, &**short))
        })
    }

    /// The values of the keys with this start and end.
    fn values(&self, start: &str, end: &str) -> impl Iterator<Item = &str> {
        let matches =
            move |(key, _): &&(String, String)| key.starts_with(start) && key.ends_with(end);
        self.0.iter().filter(matches).map(|(_, value)| &**value)
    }
}

/// The part of a remote's `url` before the repository's path, and the `[USER@]HOST[:PORT]` in it.
fn start_of(url: &str) -> Option<(String, &str)> {
    if let Some((scheme, rest)) = url.split_once("://") {
        let (authority, _) = rest.split_once('/')?;
        return Some((format!("{scheme}://{authority}/"), authority));
    }
    let (authority, _) = url.split_once(':')?;
    Some((format!("{authority}:"), authority))
}
