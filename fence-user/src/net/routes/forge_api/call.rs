//! A call of a forge's API that has the form of an allowed one.

use fence_core::reason::Reason;
use hyper::Method;
use serde_json::Value;

/// Of the answer to this, the job gets only the names of the token's user.
pub const USER: &str = "/user";

#[derive(Debug)]
pub struct Call {
    pub method: Method,
    pub path: Path,
    /// Encoded, and without the `?`.
    pub query: String,
    pub body: Option<Value>,
    /// All of these must hold, for one listed repository.
    pub claims: Vec<Claim>,
}

#[derive(Debug, PartialEq)]
pub enum Path {
    GraphQl,
    /// What follows the repository's own path in the API: nothing, or a slash and more.
    InRepository(String),
    /// What clients ask to learn whether they are signed in, and to which version of the forge.
    General(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    /// The repository has this path, as in `team/app`.
    Repository(String),
    /// Its owner has this name.
    Owner(String),
    /// It has this node id on GitHub.
    RepositoryNode(String),
    /// It has this id on GitLab.
    ProjectId(u64),
    /// This is the node id of one of its issues or pull requests.
    ItemNode(String),
    /// This is the node id of one of its pull requests, from a branch in `push`.
    OwnPullRequestNode(String),
    /// The same, by its number.
    OwnPullRequest(u64),
    /// The call opens a pull request from this branch, which is in `push`.
    Opens(String),
}

/// Why a call is not sent on.
#[derive(Debug)]
pub struct Refusal {
    pub reason: Reason,
    /// The part of the call that is at fault. The job chose it.
    pub what: String,
}

impl Call {
    /// The branch from which it opens a pull request.
    pub fn opens(&self) -> Option<&str> {
        self.claims.iter().find_map(|claim| match claim {
            Claim::Opens(head) => Some(&**head),
            _ => None,
        })
    }
}

impl Claim {
    /// Those for a new pull request's head, which is `BRANCH` or `OWNER:BRANCH`.
    pub fn of_head(head: &str) -> Vec<Self> {
        match head.split_once(':') {
            Some((owner, branch)) => vec![Self::Owner(owner.into()), Self::Opens(branch.into())],
            None => vec![Self::Opens(head.into())],
        }
    }
}

impl Refusal {
    pub fn new(reason: Reason, what: impl std::fmt::Display) -> Self {
        Self {
            reason,
            what: format!("{:.200}", what.to_string()),
        }
    }

    pub fn not_listed(what: impl std::fmt::Display) -> Self {
        Self::new(Reason::ApiCallNotListed, what)
    }
}

/// Whether `word` is among `words`, which are separated by white space.
pub fn is_among(word: &str, words: &str) -> bool {
    words.split_whitespace().any(|it| it == word)
}
