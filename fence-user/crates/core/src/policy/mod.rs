//! Policies: what a run may reach, and where each rule came from.
//!
//! Every source (flags, fence's own YAML, another tool's file) is parsed into [`Statement`]s.
//! [`load`] decides which of them each layer may contribute, and merges those into a [`Policy`].
//!
//! Nothing here does I/O. It reads files through its caller's [`FileSystem`], with the caller's rights.

mod compare;
mod context;
mod document;
mod draft;
mod env;
mod error;
mod file_system;
mod files;
mod format;
mod grants;
mod host;
mod host_pattern;
mod import;
mod index;
mod layers;
mod merged;
mod name;
mod narrowing;
mod native;
mod origins;
mod parse;
mod path_list;
mod path_pattern;
mod policy_path;
mod ports;
pub mod presets;
mod project;
mod reader;
mod request;
mod reserved;
mod route_conflicts;
mod routes;
mod rule;
#[cfg(test)]
mod schema;
mod selector;
mod source;
mod statement;
mod summary;
mod table;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod toml_document;
pub mod trust;
mod warnings;
mod worktrees;

pub use compare::Changes;
pub use context::Context;
pub use draft::{Draft, comment};
pub use file_system::{FileInfo, FileKind, FileSystem, Open};
pub use files::{FileMode, FilePattern, Files, PathAccess, SocketRule};
pub use format::Format;
pub use grants::{Addition, Additions, Grants, parse_grant, user_policy_path, with_rules_added};
pub use host::Host;
#[cfg(test)]
pub use host_pattern::matches_slowly;
pub use index::{MatchedPorts, NameAccess};
pub use layers::{Loaded, Managed, load, load_under};
pub use merged::{AddressRule, Policy, is_loopback};
pub use name::HostName;
pub use native::parse_rule;
pub use parse::{parse_alone, parse_alone_as};
pub use path_pattern::PathPattern;
pub use ports::Ports;
pub use project::{PROJECT_FILE, Project};
pub use request::{Request, Scope};
pub use reserved::SSH_PORTS;
pub use routes::{RefUpdate, Repo, RequestPath, RouteUrl, Routes, Secret, Server, Variable};
pub use rule::Rule;
pub use selector::{OriginTerm, Selection, Selector, UNIT_SUFFIXES};
pub use source::PolicyText;
pub use statement::{Layer, Statement, Term};
pub use summary::{ADD_PULL_REQUESTS, FORGE_URL, OriginSummary, PolicySummary, RouteSummary};
pub use target::Target;
pub use text::decode;
pub use warnings::{is_container_engine, overruled_by_route, overruled_by_routes, warning};
