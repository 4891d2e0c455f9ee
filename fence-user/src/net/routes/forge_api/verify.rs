//! Finds the listed repository for which all that a call claims is true.

use fence_core::reason::Reason;
use serde_json::{Value, json};

use super::call::{Claim, Refusal};
use super::dialect::Dialect;
use super::upstream::Upstream;
use crate::net::http::Failure;

const NODE: &str = "query($id:ID!){node(id:$id){__typename ...on Repository{nameWithOwner}
    ...on Issue{repository{nameWithOwner}}
    ...on PullRequest{headRefName isCrossRepository repository{nameWithOwner}}}}";

type Verdict = Result<(), Refusal>;

/// `candidates` has each listed repository of the forge.
pub async fn choose(
    candidates: Vec<Upstream>,
    claims: &[Claim],
) -> Result<Result<Upstream, Refusal>, Failure> {
    let mut refusal = Refusal::new(Reason::RepoNotListed, "another repository");
    for candidate in candidates {
        match candidate.verify_all(claims).await? {
            Ok(()) => return Ok(Ok(candidate)),
            // The repository that the call is for gives the reason.
            Err(own) if refusal.reason == Reason::RepoNotListed => refusal = own,
            Err(_) => {}
        }
    }
    Ok(Err(refusal))
}

impl Upstream {
    async fn verify_all(&self, claims: &[Claim]) -> Result<Verdict, Failure> {
        for claim in claims {
            if let Err(refusal) = self.verify(claim).await? {
                return Ok(Err(refusal));
            }
        }
        let repo = &self.remote.repo;
        Ok(repo
            .pull_requests
            .then_some(())
            .ok_or_else(|| Refusal::new(Reason::PullRequestsOff, &repo.url)))
    }

    async fn verify(&self, claim: &Claim) -> Result<Verdict, Failure> {
        let repo = &self.remote.repo;
        let (Some(name), Some(path)) = (self.api.name_of(repo), self.api.path_of(repo)) else {
            return Ok(is_this_repository(false, "another repository"));
        };
        let is_named = |found: &Value| {
            found["nameWithOwner"]
                .as_str()
                .is_some_and(|it| it.eq_ignore_ascii_case(name))
        };
        Ok(match claim {
            Claim::Repository(claimed) => {
                is_this_repository(claimed.eq_ignore_ascii_case(name), claimed)
            }
            Claim::Owner(claimed) => {
                let owner = name.split('/').next().unwrap_or_default();
                is_this_repository(
                    claimed.eq_ignore_ascii_case(owner),
                    &format!("a branch of {claimed}"),
                )
            }
            Claim::RepositoryNode(id) => is_this_repository(is_named(&self.node(id).await?), id),
            Claim::ProjectId(id) => {
                let project = self.ask(path, None).await?;
                is_this_repository(project["id"] == *id, &format!("project {id}"))
            }
            Claim::ItemNode(id) => {
                is_this_repository(is_named(&self.node(id).await?["repository"]), id)
            }
            Claim::OwnPullRequestNode(id) => {
                let node = self.node(id).await?;
                is_this_repository(is_named(&node["repository"]), id).and_then(|()| {
                    self.is_jobs(&node["headRefName"], node["isCrossRepository"] == false)
                })
            }
            Claim::OwnPullRequest(number) if self.api.dialect == Dialect::GitLab => {
                let found = self
                    .ask(format!("{path}/merge_requests/{number}"), None)
                    .await?;
                self.is_jobs(
                    &found["source_branch"],
                    are_same(&found["source_project_id"], &found["target_project_id"]),
                )
            }
            Claim::OwnPullRequest(number) => {
                let found = self.ask(format!("{path}/pulls/{number}"), None).await?;
                self.is_jobs(
                    &found["head"]["ref"],
                    are_same(&found["head"]["repo"]["id"], &found["base"]["repo"]["id"]),
                )
            }
            Claim::Opens(head) => self.is_jobs(&head.as_str().into(), true),
        })
    }

    async fn node(&self, id: &str) -> Result<Value, Failure> {
        let request = json!({"query": NODE, "variables": {"id": id}});
        let answer = self.ask(self.api.graphql(), Some(&request)).await?;
        Ok(answer["data"]["node"].clone())
    }

    /// Whether a pull request from the branch `head` counts as the job's. Anyone can give a fork's branch
    /// such a name.
    fn is_jobs(&self, head: &Value, is_in_repository: bool) -> Verdict {
        let Some(head) = head.as_str() else {
            return Err(Refusal::not_listed("a change to what is no pull request"));
        };
        if !is_in_repository {
            return Err(Refusal::not_listed(
                "a change to a pull request from a fork",
            ));
        }
        let decision = self.remote.repo.decide_branch(head);
        decision.map_err(|reason| Refusal::new(reason, format!("a pull request from {head}")))
    }
}

fn is_this_repository(is_true: bool, named: &str) -> Verdict {
    is_true
        .then_some(())
        .ok_or_else(|| Refusal::new(Reason::RepoNotListed, named))
}

fn are_same(id: &Value, other: &Value) -> bool {
    id.is_number() && id == other
}
