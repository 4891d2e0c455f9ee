//! Where a route meets the policy's other statements.

use anyhow::{bail, ensure};

use super::host::Host;
use super::merged::Policy;
use super::ports::Ports;
use super::reserved::Reserved;
use super::routes::{Routes, Secret, Server};
use super::statement::{Layer, Statement, Term};
use super::target::Target;
use crate::net::Protocol;

/// Each URL of `secrets`, and each forge, takes a port.
const MAX_PORTS: usize = 64;

impl Policy {
    /// Whether `term` is a well-known secret or a repository whose servers a job could reach directly. Its
    /// route then leads nowhere new.
    pub(super) fn already_opens_route(&self, term: &Term) -> bool {
        let servers = match term {
            Term::Secret(secret) if secret.known().is_some() => vec![secret.url.server.clone()],
            Term::Repo(repo) => repo.servers().collect(),
            _ => return false,
        };
        let reserved = Reserved::of(self.routes(), self.statements());
        servers.iter().all(|server| {
            let port = Ports::one(Protocol::Tcp, server.port);
            port.is_within(&self.listed_ports(&server.host))
                && !port.overlaps(&reserved.at(&server.host))
        })
    }

    /// The forges whose route gh is led to. Without `pull_requests`, it is led there to be told why it is
    /// refused, unless the policy lets it reach GitHub by itself.
    pub fn forges_for_gh(&self) -> Vec<&Server> {
        let routes = self.routes();
        let https = Ports::one(Protocol::Tcp, 443);
        let is_listed = |host| https.is_within(&self.listed_ports(&host));
        let is_direct = Host::parse("api.github.com").is_some_and(is_listed);
        let mut forges = routes.forges();
        forges.retain(|forge| forge.is_tls && forge.port == 443);
        let has_api = routes
            .repos
            .iter()
            .any(|it| it.pull_requests && forges.contains(&&it.url.server));
        if is_direct && !has_api {
            Vec::new()
        } else {
            forges
        }
    }

    /// The routes that need no allow rule. Under a lock those are only the lock's own, and the others
    /// reach no more than its rules do.
    pub fn self_opening_routes(&self) -> Routes {
        let statements = self.statements().iter();
        Routes::among(statements.filter(|it| !self.locked() || it.origin.layer == Layer::Managed))
    }
}

impl Routes {
    pub(super) fn among<'a>(statements: impl IntoIterator<Item = &'a Statement>) -> Self {
        let mut routes = Self::default();
        for statement in statements {
            match &statement.term {
                Term::Secret(secret) => routes.secrets.push(secret.clone()),
                Term::Repo(repo) => routes.add_repo(repo),
                _ => {}
            }
        }
        routes
    }

    /// Whether `statement` is a preset's rule for an API that a well-known secret now leads to.
    pub(super) fn replaces(&self, statement: &Statement) -> bool {
        let (Term::Allow(rule), Some(_)) = (&statement.term, statement.origin.preset) else {
            return false;
        };
        let known = self.secrets.iter().filter_map(Secret::known);
        matches!(&rule.target, Target::Name(name) if known.map(|it| it.host).any(|it| it == name.as_str()))
    }

    /// Fails if two of the routes among `statements` contradict each other.
    pub(super) fn check(&self, statements: &[Statement]) -> anyhow::Result<()> {
        ensure!(
            self.apis().len() + self.forges().len() <= MAX_PORTS,
            "`secrets` and `repos` lead to more than {MAX_PORTS} URLs and forges; remove some"
        );
        let is_route = |it: &&Statement| matches!(it.term, Term::Secret(_) | Term::Repo(_));
        let routes = Vec::from_iter(statements.iter().filter(is_route));
        for (index, first) in routes.iter().enumerate() {
            for second in &routes[index + 1..] {
                if let Some(conflict) = conflict(&first.term, &second.term) {
                    let mut origins = vec![first.origin.to_string(), second.origin.to_string()];
                    origins.dedup();
                    bail!("{}: {conflict}", origins.join(" and "));
                }
            }
        }
        Ok(())
    }
}

fn conflict(first: &Term, second: &Term) -> Option<String> {
    match (first, second) {
        (Term::Secret(first), Term::Secret(second)) => first.conflict_with(second),
        (Term::Repo(first), Term::Repo(second)) => {
            let one = first.token_env.as_ref()?;
            let other = second.token_env.as_ref()?;
            (first.is_at(&second.url) && one != other)
                .then(|| format!("{} has two tokens, {one} and {other}; keep one", first.url))
        }
        _ => None,
    }
}
