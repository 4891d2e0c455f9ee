//! The domains that a resolver appends to what a program asks for.

use crate::policy::HostName;

#[derive(Clone, Debug, Default)]
pub struct SearchList(pub Vec<HostName>);

impl SearchList {
    /// The names that could have been expanded to `name`: `db` for `db.corp.test`.
    pub fn base_names(&self, name: &HostName) -> Vec<HostName> {
        let base_name = |domain: &HostName| {
            let rest = name.as_str().strip_suffix(domain.as_str())?;
            rest.strip_suffix('.')?.parse().ok()
        };
        self.0.iter().filter_map(base_name).collect()
    }

    /// What a resolver tries for a name of one label, in order. Longer names have none.
    pub fn expansions(&self, name: &HostName) -> impl Iterator<Item = HostName> {
        let is_short = name.is_short() && !name.is_localhost();
        let domains = self.0.iter().filter(move |_| is_short);
        domains.filter_map(move |domain| format!("{name}.{domain}").parse().ok())
    }
}
