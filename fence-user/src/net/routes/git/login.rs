//! A repository's token: from a variable, or from the user's credential helper.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use fence_core::credentials::Redactions;
use fence_core::policy::{Context, Repo};
use hyper::header::HeaderValue;

use super::helpers::Helpers;
use crate::net::routes::credential::Credential;

pub struct Login {
    /// The value of `Authorization`. `None` if the user has no login, as for a public repository.
    pub header: Option<HeaderValue>,
    /// The same for the APIs of GitHub and GitLab, which take only a token.
    pub bearer: Option<HeaderValue>,
}

impl Login {
    /// Adds each form of the token to `redactions`.
    pub fn find(
        repo: &Repo,
        helpers: &Helpers,
        context: &Context,
        redactions: &mut Redactions,
    ) -> Result<Self> {
        let found = match &repo.token_env {
            Some(name) => {
                let purpose = format!("token for {}", repo.url);
                let token = Credential::from_variable(name, &purpose, context)?;
                // GitHub wants this user for an app's token, and other forges accept any.
                let user = match name.as_str() {
                    "CI_JOB_TOKEN" => "gitlab-ci-token",
                    _ => "x-access-token",
                };
                let (user, token) = token
                    .expose()
                    .split_once(':')
                    .unwrap_or((user, token.expose()));
                Some((user.into(), Credential::new(token.into())))
            }
            None => helpers.login(repo)?,
        };
        let Some((user, token)) = found else {
            return Ok(Self {
                header: None,
                bearer: None,
            });
        };
        let basic = Credential::new(BASE64_STANDARD.encode(format!("{user}:{}", token.expose())));
        // GitHub also takes the token as the user, with this for a password.
        let is_in_user = matches!(token.expose(), "" | "x-oauth-basic");
        let token = if is_in_user {
            Credential::new(user)
        } else {
            token
        };
        redactions.mask(token.expose());
        redactions.mask(basic.expose());
        Ok(Self {
            header: Some(basic.in_header("Basic ", "")?),
            // A password may have characters that no header can carry.
            bearer: token.in_header("Bearer ", "").ok(),
        })
    }

    /// What to say when the forge answers 401.
    pub fn rejection(&self, repo: &Repo) -> String {
        let url = &repo.url;
        match (&self.header, &repo.token_env) {
            (_, Some(name)) => format!("{url} rejected the token in {name}; correct it"),
            (Some(_), None) => {
                format!(
                    "{url} rejected the login from git's credential helper; renew it outside fence"
                )
            }
            (None, None) => format!(
                "{url} wants a login, and git's credential helper has none; store one with that helper (.netrc is not used), or set `token_env`"
            ),
        }
    }
}
