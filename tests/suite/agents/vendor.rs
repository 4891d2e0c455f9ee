//! A mock token endpoint, as strict as a vendor's. It takes each refresh token once, and only from the
//! client that got it. A renewal also revokes the access token before it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fence_lab::servers::{Request, Response};
use serde_json::{Value, json};

use super::api::as_json;

#[derive(Clone, Default)]
pub struct Vendor(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// By refresh token.
    grants: BTreeMap<String, Grant>,
    revoked: BTreeSet<String>,
    issued: u64,
    /// How many of the next requests for a token fail.
    outages: usize,
}

#[derive(Clone)]
struct Grant {
    account: String,
    access_token: Option<String>,
    /// The endpoint's URL and the client's id, once a client has used it.
    client: Option<String>,
}

/// A token in the form that OpenAI's clients read their account from.
pub fn jwt(account: &str, expires: u64) -> String {
    let account = json!({"chatgpt_account_id": account, "chatgpt_plan_type": "plus"});
    let claims = json!({"exp": expires, "email": "test@example.com", "https://api.openai.com/auth": account});
    let [header, claims] =
        [json!({"alg": "none"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{header}.{claims}.made-up")
}

pub fn is_for_a_token(request: &Request) -> bool {
    request.path.ends_with("/token")
}

impl Vendor {
    pub fn issue(&self, refresh_token: &str, account: &str) {
        let mut state = self.0.lock().unwrap();
        state
            .grants
            .insert(refresh_token.into(), Grant::of(account));
    }

    pub fn fail_next(&self, requests: usize) {
        self.0.lock().unwrap().outages = requests;
    }

    /// The account of each valid refresh token in the JSON `text`.
    pub fn accounts_in(&self, text: &str) -> Vec<String> {
        let state = self.0.lock().unwrap();
        let grants = state.grants.iter();
        let present = grants.filter(|(token, _)| text.contains(&format!("\"{token}\"")));
        present.map(|(_, grant)| grant.account.clone()).collect()
    }

    /// `None` unless the request is for a token, or has a revoked one.
    pub fn answer(&self, request: &Request) -> Option<Response> {
        let mut state = self.0.lock().unwrap();
        if is_for_a_token(request) {
            return Some(state.exchange(request));
        }
        let token = request.header("Authorization")?.strip_prefix("Bearer ")?;
        let error =
            json!({"type": "authentication_error", "message": "OAuth token has been revoked"});
        state.revoked.contains(token).then(|| refusal(401, error))
    }
}

impl State {
    fn exchange(&mut self, request: &Request) -> Response {
        if self.outages > 0 {
            self.outages -= 1;
            return refusal(503, "unavailable".into());
        }
        let host = request.header("Host").unwrap_or_default();
        let client = format!("{host}{} {}", request.path, parameter(request, "client_id"));
        let token = parameter(request, "refresh_token");
        let old = if parameter(request, "grant_type") == "refresh_token" {
            self.grants.get(&token).cloned()
        } else {
            Some(Grant::of("1"))
        };
        let Some(old) = old.filter(|old| old.client.as_ref().is_none_or(|it| *it == client)) else {
            return refusal(400, "invalid_grant".into());
        };
        self.issued += 1;
        let id_token = jwt(&old.account, 4_000_000_000 + self.issued);
        let mut answer = json!({"access_token": id_token, "id_token": id_token, "token_type": "Bearer",
            "expires_in": 36_000, "scope": "user:inference user:profile"});
        // Google's refresh token lasts.
        if host == "oauth2.googleapis.com" {
            return as_json(answer);
        }
        // Anthropic's tokens are opaque, and its answer names the account.
        if host == "platform.claude.com" {
            answer["access_token"] = format!("new-access-{}", self.issued).into();
            answer["account"] = json!({"uuid": old.account, "email_address": "test@example.com"});
            answer["organization"] = json!({"uuid": "2"});
        }
        let new = Grant {
            account: old.account,
            access_token: answer["access_token"].as_str().map(String::from),
            client: Some(client),
        };
        let new_token = format!("new-refresh-{}", self.issued);
        answer["refresh_token"] = new_token.as_str().into();
        self.grants.remove(&token);
        self.grants.insert(new_token, new);
        if let Some(access_token) = old.access_token {
            self.revoked.insert(access_token);
        }
        as_json(answer)
    }
}

impl Grant {
    fn of(account: &str) -> Self {
        Self {
            account: account.into(),
            access_token: None,
            client: None,
        }
    }
}

/// From a body in JSON, or from a form whose values need no escapes.
fn parameter(request: &Request, name: &str) -> String {
    if let Ok(body) = serde_json::from_slice::<Value>(&request.body) {
        return body[name].as_str().unwrap_or_default().into();
    }
    let form = String::from_utf8_lossy(&request.body);
    let mut pairs = form.split('&').filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.find(|(key, _)| *key == name).unwrap_or_default();
    value.into()
}

fn refusal(status: u16, error: Value) -> Response {
    Response {
        status,
        ..as_json(json!({"error": error}))
    }
}
