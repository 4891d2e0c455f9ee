//! Takes a request for a forge's API from the job, and gives it the answer or a refusal.

use std::rc::Rc;

use fence_core::policy::{ADD_PULL_REQUESTS, Server};
use fence_core::printable::printable;
use fence_core::reason::Reason;
use fence_core::receipt::{Kind, PullRequest};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};
use tokio::task::spawn_local;

use super::call::{Call, Path, Refusal, USER};
use super::dialect::{Api, Dialect, GRAPHQL};
use super::graphql::{OPENED, OWN_ALIAS};
use super::upstream::{MAX_ANSWER, Upstream};
use super::{graphql, rest, verify};
use crate::net::http::Failure;
use crate::net::http::body::{self, Body};
use crate::net::http::headers::{lower_case_value, retain};
use crate::net::routes::exchange::{JobConnection, Reply, reply};
use crate::net::routes::git::Forge;
use crate::net::routes::json::each_object;
use crate::net::routes::pending::had_no_effect;
use crate::net::routes::policy::{ForgeNews, Refused};

const JSON: &str = "application/json; charset=utf-8";
const MAX_REQUEST: usize = 1 << 20;
/// All that clients need. A forge may give other headers a meaning, as GitLab does `Sudo`.
const HEADERS: [&str; 4] = [
    "accept",
    "graphql-features",
    "user-agent",
    "x-github-api-version",
];
/// Credentials that a forge puts in its description of a repository.
const TOKENS: [&str; 2] = ["runners_token", "temp_clone_token"];
/// Under these, it describes other repositories there.
const RELATED: [&str; 4] = [
    "forked_from_project",
    "parent",
    "source",
    "template_repository",
];
const USER_KEYS: [&str; 5] = ["id", "login", "message", "name", "username"];
/// The most of a forge's own text that goes in the receipt.
const MAX_RECORDED: usize = 500;

pub fn is_asked(forge: &Forge, job: &JobConnection, head: &Parts) -> bool {
    job.path_of(head)
        .is_ok_and(|path| Api::split(&forge.server, path.as_str()).is_some())
}

/// For gh's socket, where `Host` says which forge is meant.
pub async fn answer_by_host(
    forges: &[Rc<Forge>],
    job: &JobConnection,
    head: Parts,
    body: Body,
) -> Result<Reply, Failure> {
    let host = lower_case_value(&head.headers, header::HOST);
    let asked = Server::split(&format!("https://{host}"));
    let (asked, _) = asked.ok_or(Failure::Malformed("the request names no host"))?;
    match forges.iter().find(|it| it.server.api() == asked) {
        Some(forge) => answer(forge, job, head, body).await,
        None => Ok(refuse(
            job,
            &asked,
            &head,
            Refusal::new(Reason::OutsideRoute, &head.method),
        )),
    }
}

pub async fn answer(
    forge: &Rc<Forge>,
    job: &JobConnection,
    head: Parts,
    body: Body,
) -> Result<Reply, Failure> {
    let body = job.memory.collect(body, MAX_REQUEST).await?;
    let refuse = |refusal| refuse(job, &forge.server.api(), &head, refusal);
    let (api, call) = match read(forge, job, &head, body.as_deref()) {
        Ok(read) => read,
        Err(refusal) => return Ok(refuse(refusal)),
    };
    let candidates = forge.remotes.iter().map(|remote| Upstream {
        job: job.clone(),
        forge: Rc::clone(forge),
        remote: Rc::clone(remote),
        api: api.clone(),
    });
    let upstream = match verify::choose(candidates.collect(), &call.claims).await? {
        Ok(upstream) => upstream,
        Err(refusal) => return Ok(refuse(refusal)),
    };
    let mut headers = head.headers.clone();
    retain(&mut headers, |name| HEADERS.contains(&name.as_str()));
    let sent = if call.opens().is_some() {
        // On a task of its own, so that the job cannot keep a pull request off the record by hanging up.
        let task = spawn_local(async move { upstream.carry_out(&call, headers).await });
        task.await.map_err(std::io::Error::other)?
    } else {
        upstream.carry_out(&call, headers).await
    };
    let mut reply = match sent {
        Ok(reply) => reply,
        Err(Failure::Closed) => return Err(Failure::Closed),
        Err(failure) => {
            return Ok(message(
                job.failure(&failure).status(),
                &failure.to_string(),
            ));
        }
    };
    keep_pages_on_route(
        &mut reply,
        &(job.own_url(&forge.server.api()) + head.uri.path()),
    );
    Ok(reply)
}

fn read(
    forge: &Forge,
    job: &JobConnection,
    head: &Parts,
    body: Option<&[u8]>,
) -> Result<(Api, Call), Refusal> {
    let method = &head.method;
    let path = job
        .path_of(head)
        .map_err(|reason| Refusal::new(reason, method))?;
    let split = Api::split(&forge.server, path.as_str());
    let (api, path) = split.ok_or_else(|| Refusal::new(Reason::OutsideRoute, method))?;
    if !forge.remotes.iter().any(|it| it.repo.pull_requests) {
        return Err(Refusal::new(Reason::PullRequestsOff, method));
    }
    let body = body.ok_or_else(|| Refusal::not_listed("a body of over 1 MiB"))?;
    let call = if (api.dialect, method, path) == (Dialect::GitHub, &Method::POST, GRAPHQL) {
        graphql::read(body)?
    } else {
        rest::read(
            api.dialect,
            method,
            path,
            head.uri.query().unwrap_or_default(),
            body,
        )?
    };
    Ok((api, call))
}

impl Upstream {
    async fn carry_out(&self, call: &Call, headers: HeaderMap) -> Result<Reply, Failure> {
        let Self {
            job, forge, api, ..
        } = self;
        let repo = &self.remote.repo;
        let mut target = match &call.path {
            Path::GraphQl => api.graphql(),
            Path::InRepository(rest) => api.path_of(repo).unwrap_or_default() + rest,
            Path::General(path) => api.rest(path),
        };
        let is_log = target.ends_with("/logs");
        if !call.query.is_empty() {
            target = format!("{target}?{}", call.query);
        }
        let what = call
            .opens()
            .map(|head| format!("a pull request from {head:.200}"));
        let pending = what.map(|what| job.under_way.add(&job.policy, repo, what));
        let sent = self
            .send(call.method.clone(), target, headers, call.body.as_ref())
            .await;
        if let Some(pending) = pending.as_ref().filter(|_| had_no_effect(&sent)) {
            pending.settle();
        }
        let reply = sent?;
        if is_log {
            return job
                .follow_to_storage(reply, &forge.server.api(), None, &forge.redactions)
                .await;
        }
        if !lower_case_value(reply.headers(), header::CONTENT_TYPE).contains("json") {
            return Ok(reply);
        }

        let (mut head, body) = reply.into_parts();
        let text = job.memory.collect_reply(body, MAX_ANSWER).await?;
        let Ok(mut answer) = serde_json::from_slice(&text) else {
            return Ok(Reply::from_parts(head, body::full(text)));
        };
        if let Some(pending) = pending.filter(|_| head.status.is_success()) {
            if let Some(opened) = opened(&mut answer) {
                job.policy.record(ForgeNews::Opened(opened));
            }
            pending.settle();
        }
        if let (Path::General(USER), Value::Object(user)) = (&call.path, &mut answer) {
            user.retain(|key, _| USER_KEYS.contains(&&**key));
        }
        each_object(&mut answer, &mut |object| {
            object.retain(|key, value| {
                let is_related = RELATED.contains(&&**key) && value.is_object();
                !(is_related || TOKENS.contains(&&**key) || key.starts_with(OWN_ALIAS))
            });
        });
        head.headers.remove(header::CONTENT_LENGTH);
        let text = job.memory.hold(answer.to_string().into())?;
        Ok(Reply::from_parts(head, body::full(text)))
    }
}

/// The pull request that a forge says it has opened.
fn opened(answer: &mut Value) -> Option<PullRequest> {
    let mut of_graphql = None;
    each_object(answer, &mut |object| {
        of_graphql = of_graphql.take().or_else(|| object.get(OPENED).cloned());
    });
    let answer = of_graphql.as_ref().unwrap_or(answer);
    // As GitLab, the other REST APIs and GraphQL have it.
    let text = |pointers: [&str; 3]| {
        let text = pointers
            .iter()
            .find_map(|it| answer.pointer(it)?.as_str())?;
        Some(text.chars().take(MAX_RECORDED).collect())
    };
    Some(PullRequest {
        url: text(["/web_url", "/html_url", "/url"])?,
        head: text(["/source_branch", "/head/ref", "/headRefName"])?,
        base: text(["/target_branch", "/base/ref", "/baseRefName"])?,
    })
}

/// A forge names a list's other pages by URLs of its own. Only their queries differ from `url`.
fn keep_pages_on_route(reply: &mut Reply, url: &str) {
    let Some(links) = reply.headers_mut().remove(header::LINK) else {
        return;
    };
    let links = links.to_str().unwrap_or_default().split('<');
    let links = links.filter_map(|link| Some(format!("<{url}?{}", link.split_once('?')?.1)));
    if let Ok(links) = HeaderValue::try_from(String::from_iter(links)) {
        reply.headers_mut().insert(header::LINK, links);
    }
}

fn refuse(job: &JobConnection, server: &Server, head: &Parts, refusal: Refusal) -> Reply {
    let Refusal { reason, what } = refusal;
    let denied = format!("denied {} ({what}): {}", head.uri.path(), reason.why());
    let text = match reason {
        Reason::PullRequestsOff => format!("{}; {ADD_PULL_REQUESTS}", reason.why()),
        // Among several remotes, gh prefers `upstream`.
        Reason::RepoNotListed => format!("{denied}; name a listed one, as with `gh --repo`"),
        _ => denied,
    };
    let refused = Refused {
        kind: Kind::Request,
        reason,
        path: head.uri.path().into(),
        detail: Some(what),
        quiet: false,
    };
    job.refuse(server, refused);
    message(StatusCode::FORBIDDEN, &printable(&text))
}

/// In the form that the forges' clients show.
fn message(status: StatusCode, text: &str) -> Reply {
    reply(
        status,
        JSON,
        json!({"message": format!("fence: {text}")}).to_string(),
    )
}
