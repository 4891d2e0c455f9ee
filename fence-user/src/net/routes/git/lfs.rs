//! Git LFS. The forge answers a batch with URLs and headers, which are credentials too. fence keeps
//! them, and gives the job URLs on the route instead.

use std::collections::BTreeMap;

use fence_core::policy::Server;
use fence_core::reason::Reason;
use hyper::header::{self, HeaderName};
use hyper::{HeaderMap, Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::forge::{Forge, Remote};
use super::transfers::Transfer;
use crate::net::http::Failure;
use crate::net::http::body::{self, Body};
use crate::net::routes::exchange::{JobConnection, Outgoing, Reply, named_by, reply};
use crate::net::routes::headers;

const JSON: &str = "application/vnd.git-lfs+json";
/// A batch has 100 objects by default.
const MAX_BATCH: usize = 4 << 20;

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

#[derive(Serialize, Deserialize)]
struct Unlock {
    #[serde(default)]
    force: bool,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    reference: Option<Reference>,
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
    let malformed = "this is not a Git LFS batch of at most 4 MiB";
    let batch: Batch = read_json(job, outgoing.body, malformed).await?;
    if batch.operation == Operation::Upload {
        // The objects are uploaded before the push, and would stay on the forge if that were refused.
        let (decision, what) = match &batch.reference {
            Some(Reference { name }) => (
                remote.repo.decide_ref(name),
                format!("Git LFS upload for {name}"),
            ),
            None => (remote.repo.decide_push(), "Git LFS upload".into()),
        };
        if let Err(reason) = decision {
            return Ok(refuse(job, remote, reason, &what));
        }
    }
    outgoing.headers.remove(header::CONTENT_ENCODING);
    let text = serde_json::to_vec(&batch).map_err(std::io::Error::other)?;
    drop(batch);
    outgoing.body = body::full(job.memory.hold(text)?);

    let (head, body) = job.send_unredacted(outgoing).await?.into_parts();
    let mut text = job.memory.collect_reply(body, MAX_BATCH).await?.to_vec();
    if head.status.is_success() {
        let local = format!("{}{}.git", job.own_url(&forge.server), remote.repo.stem());
        text = keep_actions(forge, remote, &text, &local).ok_or_else(|| {
            Failure::Upstream(format!(
                "{} answered a Git LFS batch with something other than JSON and https:// URLs",
                forge.server
            ))
        })?;
    }
    let text = job.memory.hold(forge.redactions.apply(&text))?;
    Ok(reply(head.status, JSON, text))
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
        named_by: named_by(&transfer.server, &forge.server),
        target: transfer.target.clone(),
        ..outgoing
    };
    let reply = job.send(outgoing, &forge.redactions).await?;
    if transfer.method != Method::GET {
        return Ok(reply);
    }
    job.follow_to_storage(reply, &forge.server, range, &forge.redactions)
        .await
}

/// Gives up one of the user's locks. `force` would break another's, so only `ref` is sent on.
pub async fn unlock(
    forge: &Forge,
    job: &JobConnection,
    remote: &Remote,
    mut outgoing: Outgoing<'_>,
) -> Result<Reply, Failure> {
    let malformed = "this is no request to unlock a Git LFS file";
    let unlock: Unlock = read_json(job, outgoing.body, malformed).await?;
    if unlock.force {
        return Ok(refuse(job, remote, Reason::ForcedUnlock, "Git LFS unlock"));
    }
    outgoing.headers.remove(header::CONTENT_ENCODING);
    outgoing.body = body::full(serde_json::to_vec(&unlock).map_err(std::io::Error::other)?);
    job.send(outgoing, &forge.redactions).await
}

/// `malformed` is what the job is told if `body` is no such JSON.
async fn read_json<T: DeserializeOwned>(
    job: &JobConnection,
    body: Body,
    malformed: &'static str,
) -> Result<T, Failure> {
    let text = job.memory.collect(body, MAX_BATCH).await?;
    let parsed = text.and_then(|text| serde_json::from_slice(&text).ok());
    parsed.ok_or(Failure::Malformed(malformed))
}

fn refuse(job: &JobConnection, remote: &Remote, reason: Reason, what: &str) -> Reply {
    let message = json!({ "message": format!("fence: {}", remote.why(&reason)) });
    job.refuse(&remote.repo.url.server, remote.refused(reason, what));
    reply(StatusCode::FORBIDDEN, JSON, message.to_string())
}
