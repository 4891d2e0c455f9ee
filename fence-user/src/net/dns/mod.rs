//! DNS: the stub that the job talks to, and the host's resolvers behind it. A [`Handler`] decides
//! what the stub answers.
//!
//! The supervisor runs this, as the user.

mod config;
mod followed;
mod message;
mod reply_cache;
mod resolver;
mod server;
mod stub;
pub mod trial;
mod upstream;

pub use config::{HostFiles, ResolvConf, own_name};
pub use followed::{Change, FollowedFiles};
pub use message::{Answer, Question, wire_name};
pub use resolver::Resolver;
pub use server::{Handler, Handling};
pub use stub::Stub;
pub use upstream::ask_from;
