//! Whether a host and port is allowed, and why not.
//!
//! [`Ruleset::decide`] makes every such decision. The kernel's tables are compiled from its
//! results, and the resolver, the proxy, `fence check` and `fence suggest` call it.
//!
//! Nothing here does I/O or needs a privilege. [`crate::firewall`] takes a decision to the kernel.

mod check;
mod destination;
mod environment;
mod expansions;
mod hosts_file;
mod names;
mod networks;
mod ports;
mod proxies;
mod relay;
mod ruleset;
mod scope;
mod search;

pub use check::{Question, Verdict};
pub use destination::{Destination, ListedName};
pub use environment::Environment;
pub use expansions::ExpansionFilter;
pub use hosts_file::HostsFile;
pub use names::NameDecision;
pub use networks::NetworkRules;
pub use ports::{Access, Decision, OpenPorts};
pub use proxies::BlockedProxies;
pub use relay::{NamedBy, Relay};
pub use ruleset::Ruleset;
pub use scope::{Scope, loopback_networks, scope};
pub use search::SearchList;
