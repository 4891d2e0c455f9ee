//! Exchanges a refresh token for new tokens at the vendor's token endpoint.

use std::collections::BTreeMap;

use anyhow::Result;
use fence_core::printable::printable;
use serde_json::{Value, json};

use super::spec::{TokenEndpoint, key_path};
use crate::sandbox::agents::json::KeyPath;

/// The job chooses the token and the client's id, so neither may be of any length.
const MAX_REQUEST_BYTES: usize = 8 << 10;

/// The way to the vendors' servers.
pub trait Transport {
    /// Whether the policy lets the job reach `host`. fence sends the job's text to no other.
    fn is_listed(&self, host: &str) -> bool;

    /// Sends `body` over HTTPS, and waits for the reply.
    fn post_json(&self, host: &str, path: &str, body: String) -> Result<Reply>;
}

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
}

/// The tokens and the account's ids in a vendor's answer, by their keys in the sign-in.
pub type Answer = BTreeMap<KeyPath, Value>;

/// Why it is not known whose a refresh token is.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The vendor says that the token is spent, or was never one of its own.
    InvalidToken,
    /// Asking again may help.
    Temporary(String),
    Lasting(String),
}

/// On success, `refresh_token` may be spent, so the caller must save the answer.
pub fn exchange(
    transport: &dyn Transport,
    endpoint: &TokenEndpoint,
    client_id: &str,
    refresh_token: &Value,
) -> Result<Answer, Failure> {
    let host = &endpoint.host;
    if !transport.is_listed(host) {
        return Err(Failure::Lasting(format!("{host} is not on the list")));
    }
    let request = json!({
        "grant_type": "refresh_token",
        "client_id": client_id,
        "refresh_token": refresh_token,
    });
    let request = request.to_string();
    if !refresh_token.is_string() || request.len() > MAX_REQUEST_BYTES {
        return Err(Failure::InvalidToken);
    }
    let reply = match transport.post_json(host, &endpoint.path, request) {
        Ok(reply) => reply,
        Err(error) => {
            let cause = format!("cannot reach {host}: {error:#}");
            return Err(Failure::Temporary(printable(&cause).to_string()));
        }
    };
    let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    match reply.status {
        200 if body["access_token"].is_string() => Ok(read_answer(endpoint, body, refresh_token)),
        400 | 401 if blames_the_token(&body) => Err(Failure::InvalidToken),
        status => Err(Failure::Temporary(format!(
            "{host} gave no token, with status {status}"
        ))),
    }
}

fn read_answer(endpoint: &TokenEndpoint, mut body: Value, exchanged: &Value) -> Answer {
    // If the vendor gives no new refresh token, the one that was exchanged stays valid.
    if !body["refresh_token"].is_string() {
        body["refresh_token"] = exchanged.clone();
    }
    let mut answer = Answer::new();
    for (key, pointer) in &endpoint.answer {
        if let Some(value) = body.pointer(pointer).filter(|value| value.is_string()) {
            answer.insert(key_path(key), value.clone());
        }
    }
    answer
}

/// OAuth 2 has one code for that. OpenAI has its own, such as `refresh_token_reused`.
fn blames_the_token(body: &Value) -> bool {
    let code = body["error"]["code"].as_str().unwrap_or_default();
    body["error"] == "invalid_grant" || code.starts_with("refresh_token_")
}
