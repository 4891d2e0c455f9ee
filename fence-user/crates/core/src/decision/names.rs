//! Maps a lookup to a name in the policy, allowing for the search domains that resolvers append.

use super::destination::{Destination, ListedName};
use super::ruleset::Ruleset;
use crate::net::{LOOPBACK, Protocol};
use crate::policy::{HostName, NameAccess};
use crate::reason::{Reason, Refusal};

/// Whether a name may be looked up, and under which listed name.
pub struct NameDecision {
    pub name: ListedName,
    pub access: Result<NameAccess, Refusal>,
}

impl NameDecision {
    /// Whether it may resolve to private addresses, as a name with an exact rule may.
    pub fn is_exact(&self) -> bool {
        self.access
            .as_ref()
            .is_ok_and(|access| !access.private.is_empty())
    }

    /// Whether no rule matches it, neither to allow nor to deny.
    pub fn is_unlisted(&self) -> bool {
        self.access
            .as_ref()
            .is_err_and(|refusal| refusal.reason == Reason::NotListed)
    }
}

impl Ruleset {
    /// The decision on a lookup of `asked`, treated as an alias of `listed_as`.
    pub fn decide_alias(&self, listed_as: &HostName, asked: &HostName) -> NameDecision {
        NameDecision {
            name: ListedName {
                asked: asked.clone(),
                listed_as: listed_as.clone(),
            },
            access: self.policy().matches(listed_as, asked).access(),
        }
    }

    /// The decision on a lookup of `name`.
    ///
    /// A rule for a base name also covers its search-domain expansions if the base name cannot
    /// resolve by itself: either it has a single label, like `db`, or it is
    /// `nonexistent_base_name`.
    pub fn decide_name(
        &self,
        name: &HostName,
        nonexistent_base_name: Option<&HostName>,
    ) -> NameDecision {
        let own = self.decide_alias(name, name);
        if !own.is_unlisted() {
            return own;
        }
        let needs_search = |base: &HostName| {
            base.is_short()
                || Some(base) == nonexistent_base_name && self.policy().lists_exactly(base)
        };
        let base_names = self.base_names(name).into_iter().filter(needs_search);
        base_names
            .map(|base| self.decide_alias(&base, name))
            .find(|decision| decision.access.is_ok())
            .unwrap_or(own)
    }

    /// The destination for a name as a program would be given it, before any search domain is appended.
    pub fn destination_of_name(&self, name: &HostName) -> Destination {
        if name.is_localhost() {
            let destination = Destination::by_name(name.clone().into());
            let address = Some(LOOPBACK[0]);
            return Destination {
                address,
                ..destination
            };
        }
        let own = self.decide_name(name, None);
        let expansions = self.environment().search.expansions(name);
        let listed = expansions
            .filter(|_| own.is_unlisted())
            .find(|expansion| self.policy().name_access(expansion).is_ok());
        Destination::by_name(listed.map_or(own.name, Into::into))
    }

    /// The names to look up for `name`, in order, leaving out expansions that are denied on `port`.
    pub fn lookup_order(&self, name: &HostName, port: Option<u16>) -> Vec<HostName> {
        let is_denied = |expansion: &HostName| {
            let decision = self.decide(&Destination::by_name(expansion.clone().into()));
            let on_port = port.and_then(|port| decision.on(Protocol::Tcp, port).err());
            let on_lookup = self.policy().name_access(expansion).err();
            on_lookup
                .iter()
                .chain(&on_port)
                .any(|refusal| refusal.reason == Reason::Denied)
        };
        let expansions = self.environment().search.expansions(name);
        let tried = expansions.filter(|expansion| !is_denied(expansion));
        tried.chain([name.clone()]).collect()
    }

    /// The base name of `name`, if an exact rule lists it. A wildcard does not count,
    /// because the job could then send data in labels of its choice to the search domain's name
    /// servers.
    pub fn listed_base_name(&self, name: &HostName) -> Option<HostName> {
        let mut base_names = self.base_names(name).into_iter();
        base_names.find(|base| self.policy().lists_exactly(base))
    }

    /// Whether `name` is an expansion of an allowed name, of `localhost` or of this host's name.
    /// Resolvers try those automatically, so refusing one is not reported as a denial.
    pub fn is_expected_expansion(&self, name: &HostName, own_name: Option<&HostName>) -> bool {
        self.base_names(name).iter().any(|base| {
            base.is_localhost() || Some(base) == own_name || self.policy().name_access(base).is_ok()
        })
    }

    /// Whether `decision` allows a name that no rule spells out. The job chose its labels, which can
    /// carry data to the domain's name servers.
    pub fn is_under_wildcard(&self, decision: &NameDecision) -> bool {
        decision.access.is_ok() && !self.policy().lists_exactly(&decision.name.listed_as)
    }

    /// The names that a client may put in its TLS SNI or `Host` after this lookup. A client that
    /// went through the search list sends the base name. Under a wildcard that is not accepted,
    /// since the job could choose a base name that is another virtual host on the same address.
    pub fn server_names(&self, decision: &NameDecision) -> Vec<HostName> {
        let is_public = |base: &HostName| {
            psl::suffix(base.as_str().as_bytes()).is_some_and(|suffix| suffix.is_known())
        };
        let mut names = self.base_names(&decision.name.asked);
        names.retain(|base| {
            base.is_short()
                || self.policy().lists_exactly(base)
                || decision.is_exact() && !is_public(base)
        });
        for name in [&decision.name.listed_as, &decision.name.asked] {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        names
    }

    fn base_names(&self, name: &HostName) -> Vec<HostName> {
        self.environment().search.base_names(name)
    }
}
