//! The fields that a query or a mutation may start with, and what their arguments claim.

use serde_json::{Map, Value};

use super::super::call::{Claim, Refusal, is_among};
use super::views::{ACTOR, ITEM, PAYLOAD, REPOSITORY, SEARCH, TYPE, View};

/// With the values of their variables filled in.
pub type Arguments = Map<String, Value>;

pub struct Root {
    pub view: &'static View,
    pub claims: Vec<Claim>,
    /// What to send as the `query` of a search.
    pub search: Option<String>,
}

pub const CREATE: &str = "createPullRequest";
const CREATE_INPUT: &str =
    "repositoryId headRefName baseRefName title body draft maintainerCanModify";

/// Each mutation that changes a pull request, the key of its input that names that, and the other keys.
const EDITS: [(&str, &str, &str); 7] = [
    ("addComment", "subjectId", "body"),
    ("addLabelsToLabelable", "labelableId", "labelIds"),
    ("removeLabelsFromLabelable", "labelableId", "labelIds"),
    (
        "replaceActorsForAssignable",
        "assignableId",
        "actorIds actorLogins",
    ),
    (
        "requestReviews",
        "pullRequestId",
        "userIds botIds teamIds union",
    ),
    (
        "requestReviewsByLogin",
        "pullRequestId",
        "userLogins botLogins teamSlugs union",
    ),
    (
        "updatePullRequest",
        "pullRequestId",
        "title body baseRefName assigneeIds labelIds milestoneId maintainerCanModify",
    ),
];

pub fn of_query(name: &str, arguments: &Arguments) -> Result<Root, Refusal> {
    let text = |key| text(name, arguments, key);
    let root = |view, claims| Root {
        view,
        claims,
        search: None,
    };
    Ok(match name {
        "repository" => {
            let path = format!("{}/{}", text("owner")?, text("name")?);
            root(&REPOSITORY, vec![Claim::Repository(path)])
        }
        "node" => root(&ITEM, vec![Claim::ItemNode(text("id")?.into())]),
        "search" => {
            let (repository, search) = confined_search(text("query")?)?;
            Root {
                search: Some(search),
                ..root(&SEARCH, vec![Claim::Repository(repository)])
            }
        }
        "viewer" => root(&ACTOR, Vec::new()),
        "__type" => root(&TYPE, Vec::new()),
        _ => return Err(Refusal::not_listed(name)),
    })
}

pub fn of_mutation(name: &str, arguments: &Arguments) -> Result<Root, Refusal> {
    let input = arguments.get("input").and_then(Value::as_object);
    let input = input.ok_or_else(|| Refusal::not_listed(name))?;
    let only = |keys: &[&str]| {
        let is_listed =
            |key: &str| key == "clientMutationId" || keys.iter().any(|it| is_among(key, it));
        match input.keys().find(|key| !is_listed(key)) {
            Some(key) => Err(Refusal::not_listed(format!("{name} with `{key}`"))),
            None => Ok(()),
        }
    };
    let mut claims = Vec::new();
    if name == CREATE {
        only(&[CREATE_INPUT])?;
        claims.push(Claim::RepositoryNode(
            text(name, input, "repositoryId")?.into(),
        ));
        claims.extend(Claim::of_head(text(name, input, "headRefName")?));
    } else {
        let edit = EDITS.iter().find(|(listed, ..)| *listed == name);
        let (_, subject, keys) = edit.ok_or_else(|| Refusal::not_listed(name))?;
        only(&[subject, keys])?;
        claims.push(Claim::OwnPullRequestNode(
            text(name, input, subject)?.into(),
        ));
    }
    Ok(Root {
        view: &PAYLOAD,
        claims,
        search: None,
    })
}

fn text<'a>(field: &str, values: &'a Arguments, key: &str) -> Result<&'a str, Refusal> {
    let text = values.get(key).and_then(Value::as_str);
    text.ok_or_else(|| Refusal::not_listed(format!("{field} with no text for `{key}`")))
}

/// The one repository that a search names, and the search with that name first, where no quote or
/// parenthesis can take its meaning away.
fn confined_search(search: &str) -> Result<(String, String), Refusal> {
    const WIDENING: [&str; 4] = ["repo:", "org:", "owner:", "user:"];
    let mut words = Vec::from_iter(search.split_whitespace());
    let at = words.iter().position(|word| word.starts_with("repo:"));
    let named = at.map(|at| words.remove(at));
    let rest = words.join(" ");
    let is_wider = WIDENING.iter().any(|it| rest.to_lowercase().contains(it))
        || rest
            .split(|it: char| !it.is_alphanumeric())
            .any(|word| word == "OR");
    match named.and_then(|word| word.strip_prefix("repo:")) {
        Some(repository) if !is_wider => {
            Ok((repository.into(), format!("repo:{repository} {rest}")))
        }
        _ => Err(Refusal::not_listed(
            "a search that has OR, or is not of one repository",
        )),
    }
}
