//! Reads the credentials of a run's routes, and works out what the job gets in their place.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};
use fence_core::credentials::Redactions;
use fence_core::policy::{Context, Loaded, RouteSummary, RouteUrl, Routes, Server, Variable};
use fence_core::warning::Warning;
use tokio_rustls::rustls::ClientConfig;

use super::api::{Api, Key};
use super::client::{Roots, tls_config};
use super::credential::{Credential, stand_in};
use super::exchange::local_url;
use super::forge_api;
use super::git::{Forge, GitConfig, Helpers};
use crate::git::routes::{GitRoutes, PARAMETERS};

type Variables = Vec<(OsString, OsString)>;

pub struct Setup {
    /// Each has a port, in this order.
    pub(super) services: Vec<Rc<Service>>,
    pub(super) tls: ClientConfig,
    /// Every credential of the run, with what the job sees in its place.
    pub redactions: Redactions,
    /// The files that git's credential helpers name.
    pub helper_files: Vec<PathBuf>,
    /// For standard error.
    pub warnings: Vec<Warning>,
    tokens: Vec<Variable>,
    git: GitConfig,
}

pub(super) enum Service {
    Api(Api),
    Forge(Rc<Forge>),
}

impl Service {
    pub fn server(&self) -> &Server {
        match self {
            Self::Api(api) => &api.url.server,
            Self::Forge(forge) => &forge.server,
        }
    }
}

impl Setup {
    /// `None` if the policy has no route. This may run git and its credential helper.
    pub fn new(loaded: &Loaded, context: &Context) -> Result<Option<Self>> {
        let routes = loaded.policy.routes();
        if routes.is_empty() {
            return Ok(None);
        }
        let mut services = Vec::new();
        let mut warnings = Vec::new();
        let mut redactions = Redactions::default();
        let is_in_use = |url: &&RouteUrl| routes.secrets_in_use().any(|it| it.url == **url);
        for url in routes.apis().into_iter().filter(is_in_use) {
            let (api, own) = api(url, routes, context, &mut warnings)?;
            services.push(Service::Api(api));
            redactions.extend(&own);
        }
        let helpers = Helpers::read(loaded, context);
        for server in routes.forges() {
            let forge = Forge::new(server, loaded, &helpers, context, &mut warnings)?;
            redactions.extend(&forge.redactions);
            services.push(Service::Forge(forge.into()));
        }
        ensure!(
            !RouteSummary::all(routes)
                .iter()
                .any(|route| redactions.occurs_in(route.text.as_bytes())),
            "a route's `url` has its credential in it, which the receipt would show; a route can send one only in a header"
        );
        let git = GitConfig::read(loaded, context);
        let tokens = routes.repos.iter().flat_map(|repo| repo.token_env.clone());
        Ok(Some(Self {
            tls: tls_config(if services.iter().any(|it| it.server().is_tls) {
                Roots::OfSystem
            } else {
                Roots::None
            })?,
            services: services.into_iter().map(Rc::new).collect(),
            helper_files: helpers.files(),
            redactions,
            warnings,
            tokens: tokens.collect(),
            git,
        }))
    }

    pub fn ports(&self) -> usize {
        self.services.len()
    }

    pub(super) fn forges(&self) -> impl Iterator<Item = &Rc<Forge>> {
        self.services.iter().filter_map(|service| match &**service {
            Service::Forge(forge) => Some(forge),
            Service::Api(_) => None,
        })
    }

    /// `text` with a stand-in or a mask in place of each credential.
    pub fn redact(&self, text: &OsStr) -> OsString {
        OsString::from_vec(self.redactions.apply(text.as_bytes()))
    }

    /// Turns fence's environment into the job's. The routes' ports start at `first_port`.
    pub fn adapt_environment(&self, variables: &mut Variables, first_port: u16, loaded: &Loaded) {
        variables.retain(|(name, _)| !self.tokens.iter().any(|token| name == token.as_str()));
        let mut forges = Vec::new();
        for (service, port) in self.services.iter().zip(first_port..) {
            match &**service {
                Service::Api(api) => {
                    let url = local_url(port) + &api.url.path;
                    for Key {
                        secret, stand_in, ..
                    } in api.keys()
                    {
                        set(variables, secret.env.as_str(), stand_in);
                        for name in &secret.url_env {
                            set(variables, name.as_str(), &url);
                        }
                        for (name, value) in secret.defaults() {
                            set_default(variables, name, value);
                        }
                    }
                }
                Service::Forge(forge) => forges.push((&forge.server, local_url(port))),
            }
        }
        if !forges.is_empty() {
            // cargo's own git library reads no settings from the environment.
            set_default(variables, "CARGO_NET_GIT_FETCH_WITH_CLI", "true");
            let routes = self.git.routes(&forges, &loaded.policy);
            let own = variables.iter().find(|(name, _)| name == PARAMETERS);
            let parameters = routes.added_to(own.map(|(_, value)| &**value));
            set(variables, PARAMETERS, parameters);
            set(variables, GitRoutes::VARIABLE, routes.to_json());
            for (name, value) in forge_api::variables(&forges, &loaded.policy) {
                set(variables, name, value);
            }
        }
        for (_, value) in &mut *variables {
            *value = self.redact(value);
        }
    }
}

fn api(
    url: &RouteUrl,
    routes: &Routes,
    context: &Context,
    warnings: &mut Vec<Warning>,
) -> Result<(Api, Redactions)> {
    let mut keys = Vec::new();
    let mut redactions = Redactions::default();
    for secret in routes.secrets_in_use().filter(|secret| secret.url == *url) {
        let value = Credential::from_variable(&secret.env, &format!("key for {url}"), context)?;
        let stand_in = stand_in()?;
        if !redactions.add(value.expose(), &stand_in) {
            warnings.push(Warning::SetUp(format!(
                "{} has fewer than {} characters, so fence does not search replies or files for it",
                secret.env,
                Redactions::MIN_LENGTH
            )));
        }
        keys.push(Key::new(secret, &value, stand_in)?);
    }
    Ok((Api::new(url.clone(), keys, redactions.clone()), redactions))
}

fn set_default(variables: &mut Variables, name: &str, value: &str) {
    if !variables.iter().any(|(known, _)| known == name) {
        set(variables, name, value);
    }
}

fn set(variables: &mut Variables, name: &str, value: impl Into<OsString>) {
    variables.retain(|(known, _)| known != name);
    variables.push((name.into(), value.into()));
}
