//! Tells by a request's path which forge's API it is meant for. A policy need not say what its forge runs.

use fence_core::policy::{Repo, Server};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    GitHub,
    Gitea,
    GitLab,
}

/// Where an API starts on its server.
#[derive(Clone, Debug)]
pub struct Api {
    pub dialect: Dialect,
    /// What comes before every path of a forge that is served below one, as in `/git`.
    prefix: String,
    /// What follows that for REST, as in `/api/v1`.
    start: &'static str,
}

const STARTS: [(&str, Dialect); 3] = [
    ("/api/v1", Dialect::Gitea),
    ("/api/v3", Dialect::GitHub),
    ("/api/v4", Dialect::GitLab),
];
pub const GRAPHQL: &str = "/graphql";

impl Api {
    /// The API of `forge` that `path` is in, and the rest of the path.
    pub fn split<'a>(forge: &Server, path: &'a str) -> Option<(Self, &'a str)> {
        let api = |dialect, prefix: &str, start| Self {
            dialect,
            prefix: prefix.into(),
            start,
        };
        if forge.api() != *forge {
            return Some((api(Dialect::GitHub, "", ""), path));
        }
        if path == "/api/graphql" {
            return Some((api(Dialect::GitHub, "", "/api/v3"), GRAPHQL));
        }
        STARTS.into_iter().find_map(|(start, dialect)| {
            let (prefix, rest) = path.split_once(start)?;
            rest.starts_with('/')
                .then(|| (api(dialect, prefix, start), rest))
        })
    }

    /// The repository's name in this API, as in `team/app`. `None` if it is not below the prefix.
    pub fn name_of<'a>(&self, repo: &'a Repo) -> Option<&'a str> {
        repo.stem().strip_prefix(&self.prefix)?.strip_prefix('/')
    }

    /// The repository's own path in this API. It comes from the policy, and not from the job.
    pub fn path_of(&self, repo: &Repo) -> Option<String> {
        let name = self.name_of(repo)?;
        Some(match self.dialect {
            Dialect::GitLab => self.rest(&format!("/projects/{}", name.replace('/', "%2F"))),
            Dialect::GitHub | Dialect::Gitea => self.rest(&format!("/repos/{name}")),
        })
    }

    pub fn rest(&self, path: &str) -> String {
        [&self.prefix, self.start, path].concat()
    }

    pub fn graphql(&self) -> String {
        [self.start.trim_end_matches("/v3"), GRAPHQL].concat()
    }
}
