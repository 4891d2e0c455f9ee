//! DNS: the stub that the job talks to, the host's resolvers behind it, and what may be believed.
//! What to answer is decided by the supervisor.

mod config;
mod message;
mod recent;
mod resolver;
mod search;
mod stub;
pub mod trial;
mod upstream;
mod vet;

pub use config::{HostFiles, HostsFile, ResolvConf, host_sources};
pub use message::{Answer, Question, Subject, wire_name};
pub use resolver::Resolver;
pub use search::SearchList;
pub use stub::{Answerer, Outcome, Stub};
pub use vet::{Scope, address_changes, embedded, own_networks, scope};
