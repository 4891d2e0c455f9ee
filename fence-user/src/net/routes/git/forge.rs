//! A forge's listed repositories, and the check of a request to it.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;
use fence_core::credentials::Redactions;
use fence_core::policy::{Context, Loaded, Repo, Server};
use fence_core::reason::Reason;
use fence_core::receipt::Kind;
use fence_core::warning::Warning;
use hyper::HeaderMap;
use hyper::header;
use hyper::http::request::Parts;

use super::endpoint::{self, Endpoint};
use super::helpers::Helpers;
use super::login::Login;
use super::transfers::Transfers;
use crate::net::http::headers::retain;
use crate::net::routes::exchange::JobConnection;
use crate::net::routes::policy::Refused;

/// All that git and Git LFS need. A forge may give other headers a meaning, as GitLab does `Sudo`.
const HEADERS: [&str; 10] = [
    "accept",
    "accept-language",
    "cache-control",
    "content-encoding",
    "content-length",
    "content-type",
    "git-protocol",
    "pragma",
    "range",
    "user-agent",
];

pub struct Forge {
    pub server: Server,
    pub redactions: Rc<Redactions>,
    pub remotes: Vec<Rc<Remote>>,
    pub(super) transfers: Transfers,
}

/// A listed repository.
pub struct Remote {
    pub repo: Repo,
    pub login: Login,
    /// The listed path, unless the forge has redirected to it with or without `.git`.
    pub path: RefCell<String>,
}

/// A request that may go to the forge.
pub struct Allowed {
    pub(super) remote: Rc<Remote>,
    pub(super) endpoint: Endpoint,
    /// What follows the repository's path, with the query.
    pub(super) rest: String,
}

impl Forge {
    pub fn new(
        server: &Server,
        loaded: &Loaded,
        helpers: &Helpers,
        context: &Context,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self> {
        let mut remotes = Vec::new();
        let mut redactions = Redactions::default();
        let repos = loaded.policy.routes().repos.iter();
        for repo in repos.filter(|repo| repo.url.server == *server) {
            let login = Login::find(repo, helpers, context, &mut redactions)?;
            if login.header.is_none() && !repo.push.is_empty() {
                warnings.push(Warning::SetUp(format!(
                    "git's credential helper has no login for {}, so a push will be anonymous; sign in with git, or set `token_env`",
                    repo.url
                )));
            }
            remotes.push(Rc::new(Remote {
                repo: repo.clone(),
                login,
                path: repo.url.path.clone().into(),
            }));
        }
        Ok(Self {
            server: server.clone(),
            redactions: redactions.into(),
            remotes,
            transfers: Transfers::default(),
        })
    }

    pub fn check(&self, job: &JobConnection, head: &Parts) -> Result<Allowed, Refused> {
        let refused = |reason, path: &str, detail: Option<&str>| Refused {
            kind: Kind::Git,
            reason,
            path: path.into(),
            detail: detail.map(Into::into),
            quiet: false,
        };
        let outside = |reason| refused(reason, head.uri.path(), Some(head.method.as_str()));
        let path = job.path_of(head).map_err(outside)?.as_str();
        let (repo, rest) = endpoint::split(path).ok_or_else(|| outside(Reason::OutsideRoute))?;
        let endpoint = Endpoint::parse(&head.method, rest, head.uri.query())
            .ok_or_else(|| outside(Reason::OutsideRoute))?;
        let query = head.uri.query().map(|query| format!("?{query}"));
        let rest = rest.to_owned() + &query.unwrap_or_default();
        let Some(remote) = self.remotes.iter().find(|it| it.repo.has_path(repo)) else {
            return Err(refused(Reason::RepoNotListed, repo, None));
        };
        if endpoint.writes() {
            remote
                .repo
                .decide_push()
                .map_err(|reason| remote.refused(reason, "push"))?;
        }
        Ok(Allowed {
            remote: Rc::clone(remote),
            endpoint,
            rest,
        })
    }
}

impl Remote {
    /// The reason in words, for the job.
    pub fn why(&self, reason: &Reason) -> String {
        match reason {
            Reason::BranchNotListed => {
                format!("{}; those are {}", reason.why(), self.repo.push.join(", "))
            }
            _ => reason.why(),
        }
    }

    pub fn refused(&self, reason: Reason, what: &str) -> Refused {
        Refused {
            kind: Kind::Git,
            reason,
            path: self.repo.url.path.clone(),
            detail: Some(what.into()),
            quiet: false,
        }
    }

    /// The job's `headers` that may be sent on, with the login added.
    pub fn headers(&self, mut headers: HeaderMap) -> HeaderMap {
        retain(&mut headers, |name| HEADERS.contains(&name.as_str()));
        if let Some(login) = &self.login.header {
            headers.insert(header::AUTHORIZATION, login.clone());
        }
        headers
    }
}
