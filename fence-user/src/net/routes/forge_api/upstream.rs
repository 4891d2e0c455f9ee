//! Sends one call to a forge's API, with a repository's token.

use std::rc::Rc;

use fence_core::decision::NamedBy;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, StatusCode};
use serde_json::Value;

use super::dialect::{Api, Dialect};
use crate::net::http::Failure;
use crate::net::http::body;
use crate::net::routes::exchange::{JobConnection, Outgoing, Reply};
use crate::net::routes::git::{Forge, Remote};

/// The longest answer in JSON.
pub const MAX_ANSWER: usize = 16 << 20;

#[derive(Clone)]
pub struct Upstream {
    pub job: JobConnection,
    pub forge: Rc<Forge>,
    pub remote: Rc<Remote>,
    pub api: Api,
}

impl Upstream {
    pub async fn send(
        &self,
        method: Method,
        target: String,
        mut headers: HeaderMap,
        json: Option<&Value>,
    ) -> Result<Reply, Failure> {
        let login = &self.remote.login;
        let authorization = match self.api.dialect {
            Dialect::Gitea => &login.header,
            Dialect::GitHub | Dialect::GitLab => &login.bearer,
        };
        headers.extend(authorization.clone().map(|it| (header::AUTHORIZATION, it)));
        // GitHub refuses a request with none.
        headers
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static("fence"));
        if json.is_some() {
            headers.insert(
                header::CONTENT_TYPE,
                HeaderValue::from_static("application/json"),
            );
        }
        let text = json.map(Value::to_string).unwrap_or_default();
        let outgoing = Outgoing {
            server: &self.forge.server.api(),
            named_by: NamedBy::Policy,
            method,
            target,
            headers,
            body: body::full(self.job.memory.hold(text.into())?),
        };
        let reply = self.job.send(outgoing, &self.forge.redactions).await?;
        if reply.status() == StatusCode::UNAUTHORIZED {
            let text = login.rejection(&self.remote.repo);
            self.job.policy.warn(&text);
            return Err(Failure::Refused(text));
        }
        Ok(reply)
    }

    /// A question of fence's own. The answer is null if there is no such thing.
    pub async fn ask(&self, target: String, json: Option<&Value>) -> Result<Value, Failure> {
        let method = json.map_or(Method::GET, |_| Method::POST);
        let reply = self.send(method, target, HeaderMap::new(), json).await?;
        let status = reply.status();
        let text = self
            .job
            .memory
            .collect_reply(reply.into_body(), MAX_ANSWER)
            .await?;
        match serde_json::from_slice(&text) {
            _ if status == StatusCode::NOT_FOUND => Ok(Value::Null),
            Ok(answer) if status.is_success() => Ok(answer),
            _ => Err(Failure::Upstream(format!(
                "{} answered {status} when fence asked which repository and branch a call is for; check the token's rights and rate limit",
                self.forge.server.api()
            ))),
        }
    }
}
