//! `secrets` and `repos`: the servers that a job reaches only through fence, which adds the
//! credential.

mod known;
mod repo;
mod request;
mod secret;
mod url;
mod variable;

pub(super) use repo::RepoEntry;
pub use repo::{RefUpdate, Repo};
pub use request::RequestPath;
pub use secret::Secret;
pub(super) use secret::SecretEntry;
pub use variable::Variable;

pub use self::url::{RouteUrl, Server};

/// The routes of a policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    pub secrets: Vec<Secret>,
    /// Each repository once.
    pub repos: Vec<Repo>,
    /// The variables of the secrets that only files ask for, and that the user has not set.
    pub(super) unset: Vec<Variable>,
}

impl Routes {
    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty() && self.repos.is_empty()
    }

    /// The distinct URLs of the secrets.
    pub fn apis(&self) -> Vec<&RouteUrl> {
        distinct(self.secrets.iter().map(|secret| &secret.url))
    }

    /// The distinct servers of the repositories.
    pub fn forges(&self) -> Vec<&Server> {
        distinct(self.repos.iter().map(|repo| &repo.url.server))
    }

    /// The distinct servers of both, and of the forges' APIs that a route leads to.
    pub fn servers(&self) -> Vec<Server> {
        let of_secrets = self.secrets.iter().map(|secret| secret.url.server.clone());
        distinct(of_secrets.chain(self.repos.iter().flat_map(Repo::servers)))
    }

    /// Such a secret has no route, and its server is closed all the same.
    pub fn is_skipped(&self, secret: &Secret) -> bool {
        self.unset.contains(&secret.env)
    }

    /// The secrets that are not skipped.
    pub fn secrets_in_use(&self) -> impl Iterator<Item = &Secret> {
        self.secrets.iter().filter(|it| !self.is_skipped(it))
    }

    /// The variables that hold the credentials.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        let tokens = self.repos.iter().filter_map(|repo| repo.token_env.as_ref());
        self.secrets.iter().map(|secret| &secret.env).chain(tokens)
    }

    /// Whether the job gets a route's URL in `variable`.
    pub fn has_url_in(&self, variable: &str) -> bool {
        let mut names = self.secrets_in_use().flat_map(|secret| &secret.url_env);
        names.any(|name| name.as_str() == variable)
    }

    pub(super) fn add_repo(&mut self, repo: &Repo) {
        match self.repos.iter_mut().find(|known| known.is_at(&repo.url)) {
            Some(known) => known.absorb(repo),
            None => self.repos.push(repo.clone()),
        }
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut all = Vec::new();
    for item in items {
        if !all.contains(&item) {
            all.push(item);
        }
    }
    all
}
