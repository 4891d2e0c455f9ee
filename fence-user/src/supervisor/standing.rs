//! How a name stands with the policy, given that resolvers append search domains to what is typed,
//! and that SRV records lead from one name to another.

use std::time::Instant;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;

use super::fence::Fence;
use super::reach::Names;
use crate::dns::wire_name;
use crate::policy::{Cause, HostName, NameAccess, Refusal};

pub(super) struct Standing {
    pub asked: HostName,
    /// The name that the rules are about: the one asked for, the stem that it expands, or the host
    /// whose SRV record names it.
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
                .filter(|stem| {
                    stem.is_short() || Some(stem) == dead_stem && policy.lists_exactly(stem)
                })
                .find_map(|stem| Some((policy.access_by_way_of(&stem, name).ok()?, stem)));
            if let Some((access, stem)) = listed {
                (standing.access, standing.listed_as) = (Ok(access), stem);
            }
        }
        if standing.is_unlisted() {
            // An audit lets the target of an unlisted host through too, and credits that host.
            let audit = self.rules.borrow().audit;
            let served = self.as_service_target(name).into_iter();
            let served = served.filter(|served| audit || served.access.is_ok());
            standing = served
                .min_by_key(|served| served.access.is_err())
                .unwrap_or(standing);
        }
        standing
    }

    /// How `name` stands by each host whose SRV record has named it.
    pub(super) fn as_service_target(&self, name: &HostName) -> Vec<Standing> {
        let (policy, targets) = (&self.rules.borrow().policy, self.service_targets.borrow());
        let standing = |host: &HostName| Standing {
            asked: name.clone(),
            listed_as: host.clone(),
            access: policy.access_by_way_of(host, name),
        };
        targets
            .hosts_of(name, Instant::now())
            .map(standing)
            .collect()
    }

    /// The stem of an unlisted name, if a rule names it. A wildcard would let the job choose labels
    /// that go to the search domain's servers.
    pub(super) fn listed_stem(&self, standing: &Standing) -> Option<HostName> {
        if !standing.is_unlisted() {
            return None;
        }
        let policy = &self.rules.borrow().policy;
        let mut stems = self.stems(&standing.asked).into_iter();
        stems.find(|stem| policy.lists_exactly(stem))
    }

    /// The listed stem of `name`, if there is no such host, as with `db.namespace` in Kubernetes.
    pub(super) async fn dead_stem(&self, name: &HostName, kind: RecordType) -> Option<HostName> {
        let stem = self.listed_stem(&self.standing(name))?;
        let answer = self.resolver.resolve(&wire_name(&stem)?, kind).await?;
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
            stem.is_short() || policy.lists_exactly(stem) || standing.is_exact() && !is_public(stem)
        });
        for name in [&standing.listed_as, &standing.asked] {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        names
    }

    pub(super) fn stems(&self, name: &HostName) -> Vec<HostName> {
        self.peek(|log| log.search.stems(name))
    }
}
