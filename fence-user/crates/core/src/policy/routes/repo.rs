//! An entry of `repos`: a git repository, and the branches that the job may push to.

use std::fmt;
use std::path::Path;

use url::Url;
use wildmatch::WildMatch;

use super::url::{RouteUrl, Server};
use super::variable::Variable;
use crate::policy::context::Context;
use crate::policy::document::{Node, Value};
use crate::policy::error::{PolicyError, policy_error, printable, quoted};
use crate::policy::table::{At, FromNode, Many, Table};
use crate::reason::Reason;

const BRANCHES: &str = "refs/heads/";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Repo {
    /// It has no final slash.
    pub url: RouteUrl,
    /// Patterns for branches, in which `*` matches any characters. If empty, the job only fetches.
    pub push: Vec<String>,
    pub token_env: Option<Variable>,
    pub pull_requests: bool,
    /// The name of the checkout's remote that `url` was taken from.
    pub remote: Option<String>,
}

/// What a push asks of one ref.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefUpdate {
    pub name: String,
    /// Object ids in hexadecimal. All zeros stands for none.
    pub old: String,
    pub new: String,
}

#[cfg_attr(test, derive(schemars::JsonSchema), schemars(untagged))]
pub enum RepoEntry {
    /// A repository that the job may fetch: its URL, or the name of a remote.
    Url(String),
    Detailed(DetailedRepo),
}

#[derive(Default)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
pub struct DetailedRepo {
    /// The repository's https:// URL, or the name of one of the checkout's remotes, such as `origin`.
    url: String,
    /// The branches that the job may push to, such as `agent/*`. The default is none.
    push: Option<Many<String>>,
    /// The variable that holds the token. By default, git's credential helper is asked.
    token_env: Option<String>,
    /// Lets the job read pull requests, issues and CI runs, and open pull requests from the branches in `push`.
    pull_requests: Option<bool>,
}

impl Repo {
    /// The path without `.git`.
    pub fn stem(&self) -> &str {
        stem(&self.url.path)
    }

    /// Whether `path` is one of the ways in which people write this repository's path.
    pub fn has_path(&self, path: &str) -> bool {
        stem(path).eq_ignore_ascii_case(self.stem())
    }

    pub fn decide_push(&self) -> Result<(), Reason> {
        if self.push.is_empty() {
            Err(Reason::FetchOnly)
        } else {
            Ok(())
        }
    }

    pub fn decide(&self, update: &RefUpdate) -> Result<(), Reason> {
        self.decide_push()?;
        let branch = update.name.strip_prefix(BRANCHES);
        if branch.is_some_and(is_branch) && update.new.bytes().all(|digit| digit == b'0') {
            return Err(Reason::RefDeletion);
        }
        self.decide_ref(&update.name)
    }

    /// Whether the job may write the ref with this full name.
    pub fn decide_ref(&self, name: &str) -> Result<(), Reason> {
        self.decide_push()?;
        self.decide_branch(name.strip_prefix(BRANCHES).ok_or(Reason::NotABranch)?)
    }

    pub fn decide_branch(&self, branch: &str) -> Result<(), Reason> {
        self.decide_push()?;
        // A forge's API may read `refs/heads/main` as the branch `main`.
        if !is_branch(branch) || branch.starts_with("refs/") {
            return Err(Reason::NotABranch);
        }
        let matches = |pattern: &String| WildMatch::new(pattern).matches(branch);
        if self.push.iter().any(matches) {
            Ok(())
        } else {
            Err(Reason::BranchNotListed)
        }
    }

    /// The servers that its route leads to.
    pub fn servers(&self) -> impl Iterator<Item = Server> + use<> {
        let forge = &self.url.server;
        let api = self.pull_requests.then(|| forge.api());
        std::iter::once(forge.clone()).chain(api)
    }

    pub(in crate::policy) fn is_at(&self, url: &RouteUrl) -> bool {
        self.url.server == url.server && self.has_path(&url.path)
    }

    /// Adds what another entry for the same repository allows.
    pub(super) fn absorb(&mut self, other: &Self) {
        self.push.retain(|pattern| !other.push.contains(pattern));
        self.push.extend_from_slice(&other.push);
        self.token_env = self.token_env.take().or(other.token_env.clone());
        self.pull_requests |= other.pull_requests;
    }
}

fn stem(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    path.strip_suffix(".git").unwrap_or(path)
}

/// The rules of `git check-ref-format`. Another name might reach a different ref on a lax server.
fn is_branch(name: &str) -> bool {
    let is_component =
        |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.split('/').all(is_component)
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && !(name.contains("..") || name.contains("@{") || name.ends_with('.'))
}

impl RepoEntry {
    /// The name of the remote that it gives in place of a URL.
    fn remote(&self) -> Option<&str> {
        let (Self::Url(url) | Self::Detailed(DetailedRepo { url, .. })) = self;
        Some(url.trim()).filter(|it| !it.is_empty() && !it.contains(['/', ':']))
    }

    /// The URL of the remote that it names, if it names one, in the repository around `directory`.
    pub fn look_up_remote(
        &self,
        directory: &Path,
        context: &Context,
    ) -> Result<Option<RouteUrl>, PolicyError> {
        self.remote()
            .map(|name| url_of_remote(name, directory, context))
            .transpose()
    }

    /// `of_remote` is what [`Self::look_up_remote`] has found.
    pub fn into_repo(self, of_remote: Option<RouteUrl>) -> Result<Repo, PolicyError> {
        let remote = self.remote().map(String::from);
        let entry = match self {
            Self::Detailed(entry) => entry,
            Self::Url(url) => DetailedRepo {
                url,
                ..DetailedRepo::default()
            },
        };
        let mut url = match of_remote {
            Some(url) => url,
            None => RouteUrl::parse("a repository's `url`", &as_https(entry.url.trim()))?,
        };
        url.path.truncate(url.base().len());
        if url.path.is_empty() {
            return Err(policy_error!(
                "{url} has no path; name one repository by its URL, as in https://HOST/team/app"
            ));
        }
        let pattern = |At { line, value }: At<String>| {
            let pattern = value.strip_prefix(BRANCHES).unwrap_or(&value);
            let is_valid = is_branch(&pattern.replace('*', "x"))
                && !pattern.starts_with("refs/")
                && !pattern.contains([',', '!']);
            if is_valid {
                return Ok(pattern.to_owned());
            }
            let error = policy_error!(
                "{} is not a branch; give each name or pattern an entry of its own, as in [\"agent/*\", fix]",
                quoted(&value)
            );
            Err(error.at(line))
        };
        let token_env = entry.token_env.as_ref();
        Ok(Repo {
            url,
            push: entry
                .push
                .into_iter()
                .flatten()
                .map(pattern)
                .collect::<Result<_, _>>()?,
            token_env: token_env
                .map(|name| Variable::parse("`token_env`", name))
                .transpose()?,
            pull_requests: entry.pull_requests.unwrap_or(false),
            remote,
        })
    }
}

fn url_of_remote(name: &str, directory: &Path, context: &Context) -> Result<RouteUrl, PolicyError> {
    let remote = quoted(name);
    let Some(text) = (context.remote_url)(context, directory, name) else {
        return Err(policy_error!(
            "the project has no remote {remote}; add it, or name the repository by its URL, as in https://HOST/team/app"
        ));
    };
    if !text.contains(':') || text.starts_with(['/', '.']) || text.starts_with("file:") {
        return Err(policy_error!(
            "the remote {remote} is a directory on this machine; name the repository by its URL"
        ));
    }
    let text = as_https(&text);
    let text = Url::parse(&text).map_or(text, |mut url| {
        // Ignore an error: a URL that can have no user has none.
        let _ = url.set_password(None).and(url.set_username(""));
        url.into()
    });
    RouteUrl::parse(&format!("the URL of the remote {remote}"), &text)
}

/// The HTTPS URL of a repository that is written as `ssh://USER@HOST:PORT/PATH` or `USER@HOST:PATH`.
fn as_https(text: &str) -> String {
    let ssh = text
        .strip_prefix("ssh://")
        .and_then(|it| it.split_once('/'));
    let scp = text.split_once(':').filter(|(login, path)| {
        let is_port = path
            .split('/')
            .next()
            .is_some_and(|it| it.parse::<u16>().is_ok());
        !path.starts_with("//") && !path.contains('@') && (login.contains('@') || !is_port)
    });
    match ssh.or(scp) {
        Some((login, path)) => {
            let host = login.rsplit('@').next().and_then(|it| it.split(':').next());
            let host = host.unwrap_or_default();
            let path = path.trim_start_matches('/');
            format!("https://{host}/{path}")
        }
        None => text.into(),
    }
}

impl FromNode for RepoEntry {
    fn from_node(node: &Node) -> Result<Self, PolicyError> {
        if !matches!(node.value, Value::Map(_)) {
            return node.read().map(Self::Url);
        }
        let mut table = Table::any_case(node)?;
        let url = table.take("url")?;
        let push = table.take_node("push");
        let token_env = table.take("token_env")?;
        let pull_requests = table.take("pull_requests")?;
        table.finish()?;
        if let Some(push) = push.as_ref().filter(|push| push.read::<bool>().is_ok()) {
            return Err(policy_error!(
                "`push` is no switch; list branches, as in [\"agent/*\"], or remove the key to fetch only"
            )
            .at(push.line));
        }
        Ok(Self::Detailed(DetailedRepo {
            url: url.ok_or_else(|| policy_error!("the repository has no `url`; add one"))?,
            push: push.map(|push| push.read()).transpose()?,
            token_env,
            pull_requests,
        }))
    }
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.push[..] {
            [] => write!(f, "{} (fetch only, ", self.url)?,
            push => write!(f, "{} (push to {}, ", self.url, printable(&push.join(" ")))?,
        }
        if self.pull_requests {
            f.write_str("pull requests, ")?;
        }
        match &self.token_env {
            Some(name) => write!(f, "with {name})"),
            None => f.write_str("with git's credential helper)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repo_at(url: &str) -> Repo {
        RepoEntry::Url(url.into()).into_repo(None).unwrap()
    }

    #[test]
    fn only_an_update_of_a_matching_branch_is_allowed() {
        let mut repo = repo_at("example.com/a");
        let decide = |repo: &Repo, name: &str, digit: &str| {
            let name = name.into();
            let old = "1".repeat(40);
            let new = digit.repeat(40);
            repo.decide(&RefUpdate { name, old, new }).err()
        };
        assert_eq!(decide(&repo, "refs/heads/a", "2"), Some(Reason::FetchOnly));
        repo.push = vec!["agent/*".into()];
        for (name, digit, expected) in [
            ("refs/heads/agent/a/b", "2", None),
            ("refs/heads/agent/a", "0", Some(Reason::RefDeletion)),
            ("refs/heads/agent", "2", Some(Reason::BranchNotListed)),
            ("refs/heads/Agent/a", "2", Some(Reason::BranchNotListed)),
            ("refs/heads/agent/../main", "2", Some(Reason::NotABranch)),
            ("refs/heads/agent/a b", "2", Some(Reason::NotABranch)),
            ("refs/tags/agent/a", "2", Some(Reason::NotABranch)),
            ("refs/for/agent/a", "2", Some(Reason::NotABranch)),
            ("agent/a", "2", Some(Reason::NotABranch)),
        ] {
            assert_eq!(decide(&repo, name, digit), expected, "{name}");
        }
    }

    #[test]
    fn each_form_of_a_remote_names_one_repository() {
        let forms = "https://Example.com:443/team/app/ example.com/team/app git@example.com:team/app \
            example.com:team/app ssh://git@example.com:2222/team/app git@example.com:/team/app";
        for form in forms.split(' ') {
            let repo = repo_at(form);
            assert_eq!(repo.url.to_string(), "https://example.com/team/app");
        }
    }
}
