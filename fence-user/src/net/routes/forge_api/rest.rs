//! Reads a REST call, and allows it by a list.

use hyper::Method;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use url::form_urlencoded;

use super::call::{Call, Claim, Path, Refusal, USER, is_among};
use super::dialect::Dialect;

/// The calls of one API, by their paths below the repository's. `#` stands for a number, and `*` for a name.
struct Calls {
    reads: &'static str,
    writes: &'static [Write],
}

struct Write {
    method: Method,
    /// Its number is that of the pull request that it changes.
    path: &'static str,
    fields: &'static str,
    /// For a new pull request, the field that names its branch.
    head: Option<&'static str>,
}

/// Gitea's API follows GitHub's.
static GITHUB: Calls = Calls {
    reads: "/pulls /pulls/# /pulls/#/comments /pulls/#/commits /pulls/#/files /pulls/#/reviews
        /issues/# /issues/#/comments /commits/*/check-runs /commits/*/status /check-runs/#/annotations
        /actions/runs /actions/runs/# /actions/runs/#/artifacts /actions/runs/#/jobs /actions/runs/#/logs
        /actions/runs/#/attempts/# /actions/runs/#/attempts/#/jobs /actions/runs/#/attempts/#/logs
        /actions/jobs/# /actions/jobs/#/logs /actions/workflows /actions/workflows/* /actions/workflows/*/runs",
    writes: &[
        Write {
            method: Method::POST,
            path: "/pulls",
            fields: "head base title body draft maintainer_can_modify assignee assignees labels milestone reviewers",
            head: Some("head"),
        },
        Write {
            method: Method::PATCH,
            path: "/pulls/#",
            fields: "base title body maintainer_can_modify assignee assignees labels milestone",
            head: None,
        },
        Write {
            method: Method::POST,
            path: "/issues/#/comments",
            fields: "body",
            head: None,
        },
    ],
};

static GITLAB: Calls = Calls {
    reads: "/merge_requests /merge_requests/# /merge_requests/#/approval_state /merge_requests/#/commits
        /merge_requests/#/diffs /merge_requests/#/discussions /merge_requests/#/notes /merge_requests/#/pipelines
        /issues/# /issues/#/notes",
    writes: &[
        Write {
            method: Method::POST,
            path: "/merge_requests",
            fields: "source_branch target_branch target_project_id title description labels assignee_id
                assignee_ids reviewer_ids milestone_id allow_collaboration remove_source_branch squash",
            head: Some("source_branch"),
        },
        Write {
            method: Method::PUT,
            path: "/merge_requests/#",
            fields: "target_branch title description labels add_labels remove_labels assignee_id assignee_ids
                reviewer_ids milestone_id remove_source_branch squash",
            head: None,
        },
        Write {
            method: Method::POST,
            path: "/merge_requests/#/notes",
            fields: "body",
            head: None,
        },
    ],
};

/// What a read may have in its query. Others can name another token or user, as `sudo` does.
const PARAMETERS: &str = "actor assignee_id author_id author_username base base_branch branch created direction
    event exclude_pull_requests filter head head_sha include_diverged_commits_count include_rebase_in_progress
    labels license limit milestone order_by page per_page poster render_html reviewer_id scope search since sort
    source_branch state status target_branch view wip with_custom_attributes";

/// `path` follows the API's start.
pub fn read(
    dialect: Dialect,
    method: &Method,
    path: &str,
    query: &str,
    body: &[u8],
) -> Result<Call, Refusal> {
    let not_listed = || Refusal::not_listed(method);
    let mut call = Call {
        method: method.clone(),
        path: Path::General("/"),
        query: String::new(),
        body: None,
        claims: Vec::new(),
    };
    if method == Method::GET
        && let Some(general) = ["/", "/meta", USER].into_iter().find(|it| *it == path)
    {
        call.path = Path::General(general);
        return Ok(call);
    }
    let (repository, rest) = split(dialect, path).ok_or_else(not_listed)?;
    call.claims.push(repository);
    call.path = Path::InRepository(rest.into());
    let calls = match dialect {
        Dialect::GitHub | Dialect::Gitea => &GITHUB,
        Dialect::GitLab => &GITLAB,
    };
    if method == Method::GET {
        if !rest.is_empty() && !calls.reads.split_whitespace().any(|it| matches(it, rest)) {
            return Err(not_listed());
        }
        call.query = checked_query(query)?;
        return Ok(call);
    }

    let is_asked = |write: &&Write| write.method == method && matches(write.path, rest);
    let write = calls.writes.iter().find(is_asked).ok_or_else(not_listed)?;
    let fields = fields(query, body)?;
    for (name, value) in &fields {
        if !is_among(name, write.fields) {
            return Err(Refusal::not_listed(format!("{method} with `{name}`")));
        }
        if dialect == Dialect::GitLab {
            call.claims.extend(check_for_gitlab(name, value)?);
        }
    }
    match write.head {
        Some(field) => {
            let head = fields.get(field).and_then(Value::as_str);
            let head =
                head.ok_or_else(|| Refusal::not_listed(format!("{method} with no `{field}`")))?;
            call.claims.extend(Claim::of_head(head));
        }
        None => {
            let number = rest.split('/').find_map(number).ok_or_else(not_listed)?;
            call.claims.push(Claim::OwnPullRequest(number));
        }
    }
    call.body = Some(fields.into());
    Ok(call)
}

/// The repository that `path` names, and the rest of it.
fn split(dialect: Dialect, path: &str) -> Option<(Claim, &str)> {
    let (start, segments) = match dialect {
        Dialect::GitHub | Dialect::Gitea => ("/repos/", 2),
        Dialect::GitLab => ("/projects/", 1),
    };
    let path = path.strip_prefix(start)?;
    let end = path.match_indices('/').nth(segments - 1);
    let (name, rest) = path.split_at(end.map_or(path.len(), |(at, _)| at));
    let claim = match number(name) {
        Some(id) if dialect == Dialect::GitLab => Claim::ProjectId(id),
        _ => Claim::Repository(percent_decode_str(name).decode_utf8().ok()?.into()),
    };
    Some((claim, rest))
}

fn matches(pattern: &str, path: &str) -> bool {
    let is_name = |text: &str| {
        text.starts_with(|it: char| it.is_ascii_alphanumeric())
            && text
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
    };
    let segment_matches = |(wanted, found): (&str, &str)| match wanted {
        "#" => number(found).is_some(),
        "*" => is_name(found),
        _ => wanted == found,
    };
    pattern.split('/').count() == path.split('/').count()
        && pattern.split('/').zip(path.split('/')).all(segment_matches)
}

/// Only in its one spelling, since a server might read `010` as octal.
fn number(text: &str) -> Option<u64> {
    text.parse()
        .ok()
        .filter(|number: &u64| number.to_string() == text)
}

fn checked_query(query: &str) -> Result<String, Refusal> {
    let mut checked = form_urlencoded::Serializer::new(String::new());
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        if !is_among(&name, PARAMETERS) {
            return Err(Refusal::not_listed(format!("GET with `{name}`")));
        }
        checked.append_pair(&name, &value);
    }
    Ok(checked.finish())
}

/// What a write sets, whether in JSON, in a form or in its query. `curl -d` calls JSON a form, so the body's
/// own first character decides.
fn fields(query: &str, body: &[u8]) -> Result<Map<String, Value>, Refusal> {
    let of_form = |form| {
        let pairs = form_urlencoded::parse(form);
        Map::from_iter(pairs.map(|(name, value)| (name.into(), value.into())))
    };
    let mut fields = of_form(query.as_bytes());
    fields.extend(if body.trim_ascii_start().starts_with(b"{") {
        serde_json::from_slice(body)
            .map_err(|_| Refusal::not_listed("a body that is not valid JSON"))?
    } else {
        of_form(body)
    });
    Ok(fields)
}

fn check_for_gitlab(name: &str, value: &Value) -> Result<Option<Claim>, Refusal> {
    let malformed = || Refusal::not_listed(format!("`{name}` of this type"));
    match (name, value) {
        (_, Value::Null) => Ok(None),
        ("target_project_id", _) => {
            let id = value.as_u64().or_else(|| number(value.as_str()?));
            Ok(Some(Claim::ProjectId(id.ok_or_else(malformed)?)))
        }
        ("description" | "body", _) => match quick_action(value.as_str().ok_or_else(malformed)?) {
            Some(action) => Err(Refusal::not_listed(format!(
                "a line that starts with /{action}, which GitLab may run as a quick action"
            ))),
            None => Ok(None),
        },
        _ => Ok(None),
    }
}

/// GitLab obeys a line such as `/merge` or `/approve` in a description or a comment.
fn quick_action(text: &str) -> Option<String> {
    let is_word =
        |word: &&str| !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || it == '_');
    let action = |line: &str| {
        let word = line.split_whitespace().next()?.strip_prefix('/');
        word.filter(is_word).map(String::from)
    };
    // GitLab removes these first.
    text.replace('\r', "").lines().find_map(action)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(dialect: Dialect, line: &str, body: &str) -> Result<Call, Refusal> {
        let (method, target) = line.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        read(
            dialect,
            &method.parse().unwrap(),
            path,
            query,
            body.as_bytes(),
        )
    }

    #[test]
    fn a_new_pull_request_claims_its_repository_and_its_head_however_it_is_sent() {
        let expected = [
            Claim::Repository("team/app".into()),
            Claim::Opens("agent/a".into()),
        ];
        for (dialect, line, body) in [
            (
                Dialect::GitHub,
                "POST /repos/team/app/pulls",
                r#"{"head": "main", "head": "agent/a"}"#,
            ),
            (
                Dialect::Gitea,
                "POST /repos/team/app/pulls?head=main",
                "head=agent%2Fa",
            ),
            (
                Dialect::GitLab,
                "POST /projects/team%2Fapp/merge_requests?source_branch=agent/a",
                "",
            ),
        ] {
            let call = call(dialect, line, body).unwrap();
            assert_eq!(call.claims, expected);
            assert!(call.query.is_empty() && !call.body.unwrap().to_string().contains("main"));
        }
    }

    #[test]
    fn a_near_miss_of_an_allowed_call_is_refused() {
        for (line, body) in [
            ("PUT /repos/a/b/pulls/1/merge", ""),
            ("POST /repos/a/b/pulls/1/reviews", "{}"),
            ("PATCH /repos/a/b/pulls/1", r#"{"state": "closed"}"#),
            ("PATCH /repos/a/b/pulls/01", "{}"),
            ("POST /repos/a/b/pulls", r#"{"head": "a", "HEAD": "main"}"#),
            (
                "POST /repos/a/b/pulls",
                r#"{"head": "a", "head_repo": "other"}"#,
            ),
            ("POST /repos/a/b/pulls", r#"{"head": ["a"]}"#),
            ("POST /repos/a/b/pulls?_method=DELETE", r#"{"head": "a"}"#),
            ("GET /repos/a/b/pulls?sudo=root", ""),
            ("GET /repos/a/b/actions/workflows/..", ""),
            ("GET /repos/a/b/actions/secrets", ""),
            ("DELETE /repos/a/b", ""),
            ("GET /gists", ""),
        ] {
            assert!(call(Dialect::GitHub, line, body).is_err(), "{line} {body}");
        }
    }

    #[test]
    fn only_a_line_that_gitlab_could_obey_is_a_quick_action() {
        for text in [
            "/merge",
            "a\r\n /Approve \n",
            "/mer\rge",
            "/target_branch main",
        ] {
            assert!(quick_action(text).is_some(), "{text:?}");
        }
        for text in ["see /merge", "/usr/bin/git fails", "/ 2", "// a comment"] {
            assert_eq!(quick_action(text), None);
        }
    }
}
