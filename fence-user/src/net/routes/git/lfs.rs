//! Git LFS. The forge answers a batch with URLs and headers, which are credentials too. fence keeps
//! them, and gives the job URLs on the route instead.

use std::collections::BTreeMap;

use fence_core::decision::NamedBy;
use fence_core::policy::Server;
use hyper::header::{self, HeaderName};
use hyper::{HeaderMap, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::forge::{Forge, Remote};
use super::transfers::Transfer;
use crate::net::http::Failure;
use crate::net::http::body;
use crate::net::routes::exchange::{JobConnection, Outgoing, Reply, local_url, reply};
use crate::net::routes::headers;

const JSON: &str = "application/vnd.git-lfs+json";
/// A batch has 100 objects by default.
const MAX_BATCH: usize = 4 << 20;
const MAX_REDIRECTS: usize = 3;

/// Only these fields are sent on, so the forge cannot read another operation than fence did.
#[derive(Serialize, Deserialize)]
struct Batch {
    operation: Operation,
    objects: Vec<Object>,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    reference: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hash_algo: Option<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Operation {
    Download,
    Upload,
}

#[derive(Serialize, Deserialize)]
struct Object {
    oid: String,
    size: u64,
}

#[derive(Serialize, Deserialize)]
struct Reference {
    name: String,
}

#[derive(Deserialize)]
struct Action {
    href: String,
    header: Option<BTreeMap<String, String>>,
}

pub async fn batch(
    forge: &Forge,
    job: &JobConnection,
    remote: &Remote,
    mut outgoing: Outgoing<'_>,
) -> Result<Reply, Failure> {
    let malformed = || Failure::Malformed("this is not a Git LFS batch of at most 4 MiB");
    let text = body::collect(outgoing.body, MAX_BATCH)
        .await
        .map_err(|_| malformed())?;
    let batch: Batch = serde_json::from_slice(&text).map_err(|_| malformed())?;
    if batch.operation == Operation::Upload
        && let Err(reason) = remote.repo.decide_push()
    {
        let message = json!({ "message": format!("fence: {}", reason.why()) });
        let refused = remote.refused(reason, "Git LFS upload");
        job.policy.refused(&job.caller, &forge.server, refused);
        return Ok(reply(StatusCode::FORBIDDEN, JSON, message.to_string()));
    }
    outgoing.headers.remove(header::CONTENT_ENCODING);
    outgoing.body = body::full(serde_json::to_vec(&batch).map_err(std::io::Error::other)?);

    let (head, body) = job.send_unredacted(outgoing).await?.into_parts();
    let mut text = body::collect(body, MAX_BATCH).await?;
    if head.status.is_success() {
        let local = format!("{}{}.git", local_url(job.port), remote.repo.stem());
        text = keep_actions(forge, remote, &text, &local).ok_or_else(|| {
            Failure::Upstream(format!(
                "{} answered a Git LFS batch with something other than JSON and https:// URLs",
                forge.server
            ))
        })?;
    }
    Ok(reply(head.status, JSON, forge.redactions.apply(&text)))
}

/// Stores each action of a batch's answer, and puts a URL under `local` in its place.
fn keep_actions(forge: &Forge, remote: &Remote, answer: &[u8], local: &str) -> Option<Vec<u8>> {
    let mut answer: Value = serde_json::from_slice(answer).ok()?;
    for object in answer.get_mut("objects")?.as_array_mut()? {
        let object = object.as_object_mut()?;
        // The name that `actions` had in the first version of the protocol.
        let old = object.remove("_links");
        let Some(Value::Object(mut actions)) = object.remove("actions").or(old) else {
            continue;
        };
        for (name, action) in &mut actions {
            let transfer = Transfer::new(name, Action::deserialize(&*action).ok()?, forge, remote)?;
            let number = forge.transfers.add(transfer);
            // Git LFS acts on these, and asks again before an action expires.
            let action = action.as_object_mut()?;
            action.retain(|key, _| key.starts_with("expires_"));
            action.insert(
                "href".into(),
                format!("{local}/info/lfs/transfers/{number}").into(),
            );
        }
        object.insert("actions".into(), actions.into());
        object.insert("authenticated".into(), true.into());
    }
    serde_json::to_vec(&answer).ok()
}

impl Transfer {
    fn new(name: &str, action: Action, forge: &Forge, remote: &Remote) -> Option<Self> {
        let (server, target) =
            Server::split(&action.href).filter(|(it, _)| it.is_tls || *it == forge.server)?;
        let mut headers = HeaderMap::new();
        // Only the forge itself gets the token, and not the storage that it names.
        if server == forge.server
            && let Some(login) = &remote.login.header
        {
            headers.insert(header::AUTHORIZATION, login.clone());
        }
        for (name, value) in action.header.unwrap_or_default() {
            headers.insert(name.parse::<HeaderName>().ok()?, value.parse().ok()?);
        }
        headers::clean_request(&mut headers);
        let method = match name {
            "upload" => Method::PUT,
            "verify" => Method::POST,
            _ => Method::GET,
        };
        Some(Self {
            method,
            server,
            target,
            headers,
        })
    }
}

pub async fn transfer(
    forge: &Forge,
    job: &JobConnection,
    number: u64,
    mut outgoing: Outgoing<'_>,
) -> Result<Reply, Failure> {
    let known = forge.transfers.get(number);
    let Some(transfer) = known.filter(|known| known.method == outgoing.method) else {
        let message = json!({ "message": "fence: the forge has offered no such transfer" });
        return Ok(reply(StatusCode::NOT_FOUND, JSON, message.to_string()));
    };
    outgoing.headers.remove(header::AUTHORIZATION);
    outgoing.headers.extend(transfer.headers.clone());
    let range = outgoing.headers.get(header::RANGE).cloned();
    let outgoing = Outgoing {
        server: &transfer.server,
        named_by: named_by(&transfer.server, forge),
        target: transfer.target.clone(),
        ..outgoing
    };
    let mut reply = job.send(outgoing, &forge.redactions).await?;
    // A forge may send a download on to its storage, which the job cannot reach. No token goes along.
    for _ in 0..MAX_REDIRECTS {
        let Some((server, target)) = location(&reply).filter(|_| transfer.method == Method::GET)
        else {
            break;
        };
        let outgoing = Outgoing {
            named_by: named_by(&server, forge),
            server: &server,
            method: Method::GET,
            target,
            headers: range.iter().map(|it| (header::RANGE, it.clone())).collect(),
            body: body::full(""),
        };
        reply = job.send(outgoing, &forge.redactions).await?;
    }
    Ok(reply)
}

fn named_by(server: &Server, forge: &Forge) -> NamedBy {
    if *server == forge.server {
        NamedBy::Policy
    } else {
        NamedBy::Forge
    }
}

/// Where a redirect leads, if that is an `https://` URL.
fn location(reply: &Reply) -> Option<(Server, String)> {
    let location = reply.headers().get(header::LOCATION)?.to_str().ok()?;
    Server::split(location).filter(|(server, _)| server.is_tls && reply.status().is_redirection())
}
