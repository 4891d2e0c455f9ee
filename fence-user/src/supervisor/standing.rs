//! How a name stands with the policy, given that resolvers append search domains to what is typed.

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::{Name, RecordType};

use super::fence::Fence;
use super::reach::Names;
use crate::policy::{Cause, HostName, NameAccess, Refusal};

pub(super) struct Standing {
    pub asked: HostName,
    /// The name that the rules are about: the one asked for, or the stem that it expands.
    pub listed_as: HostName,
    pub access: Result<NameAccess, Refusal>,
}

impl Standing {
    pub fn names(&self) -> Names<'_> {
        Names {
            listed_as: &self.listed_as,
            asked: &self.asked,
        }
    }

    /// Whether it is listed as closely as an exact rule would, which lets private addresses pass.
    pub fn is_exact(&self) -> bool {
        (self.access.as_ref()).is_ok_and(|access| !access.private.is_empty())
    }

    fn is_unlisted(&self) -> bool {
        (self.access.as_ref()).is_err_and(|refusal| refusal.cause == Cause::NotListed)
    }
}

impl Fence {
    pub(super) fn standing(&self, name: &HostName) -> Standing {
        self.standing_by(name, None)
    }

    /// A listed stem covers its expansions if it exists only by way of the search list: if it has
    /// one label, as `db` has, or is `dead_stem`.
    pub(super) fn standing_by(&self, name: &HostName, dead_stem: Option<&HostName>) -> Standing {
        let policy = &self.rules.borrow().policy;
        let mut standing = Standing {
            asked: name.clone(),
            listed_as: name.clone(),
            access: policy.name_access(name),
        };
        if standing.is_unlisted() {
            let stems = self.stems(name).into_iter();
            let listed = stems
                .filter(|stem| is_short(stem) || Some(stem) == dead_stem)
                .find_map(|stem| Some((policy.access_by_way_of(&stem, name).ok()?, stem)));
            if let Some((access, stem)) = listed {
                (standing.access, standing.listed_as) = (Ok(access), stem);
            }
        }
        standing
    }

    /// The stem of an unlisted name, if a rule names it. A wildcard would let the job choose labels
    /// that go to the search domain's servers.
    pub(super) fn listed_stem(&self, standing: &Standing) -> Option<HostName> {
        let policy = &self.rules.borrow().policy;
        let mut stems = self.stems(&standing.asked).into_iter();
        stems.find(|stem| standing.is_unlisted() && policy.lists_exactly(stem))
    }

    /// The listed stem of `name`, if there is no such host, as with `db.namespace` in Kubernetes.
    pub(super) async fn dead_stem(&self, name: &HostName, kind: RecordType) -> Option<HostName> {
        let stem = self.listed_stem(&self.standing(name))?;
        let mut absolute = Name::from_labels(stem.as_str().split('.').map(str::as_bytes)).ok()?;
        absolute.set_fqdn(true);
        let answer = self.resolver.resolve(&absolute, kind).await?;
        (answer.code == ResponseCode::NXDomain).then_some(stem)
    }

    /// The names that a client may give the server. One that went through the search list gives the
    /// stem, but under a wildcard the job could choose a stem that is another tenant's name.
    pub(super) fn server_names(&self, standing: &Standing) -> Vec<HostName> {
        let policy = &self.rules.borrow().policy;
        let is_public = |stem: &HostName| {
            psl::suffix(stem.as_str().as_bytes()).is_some_and(|suffix| suffix.is_known())
        };
        let mut names = self.stems(&standing.asked);
        names.retain(|stem| {
            is_short(stem) || policy.lists_exactly(stem) || standing.is_exact() && !is_public(stem)
        });
        names.push(standing.asked.clone());
        names
    }

    fn stems(&self, name: &HostName) -> Vec<HostName> {
        self.peek(|log| log.search.stems(name))
    }
}

fn is_short(name: &HostName) -> bool {
    !name.as_str().contains('.')
}
