//! The part of a forge's API that `pull_requests` opens: reading the repository's pull requests, issues and
//! CI runs, and opening and editing the job's own pull requests.
//!
//! [`rest`] and [`graphql`] read a call, and do no I/O. What only the forge knows, such as whose an id is, they
//! leave as a claim for [`verify`]. The forge gets a request that is built anew from what was read.

mod call;
mod clients;
mod dialect;
mod forward;
mod graphql;
mod rest;
mod upstream;
mod verify;

pub use clients::variables;
pub use forward::{answer, answer_by_host, is_asked};

/// The query that would be sent on for `request`, and the repositories that it was found to name.
#[cfg(feature = "fuzzing")]
pub fn fuzz_graphql(request: &[u8]) -> Option<(serde_json::Value, Vec<String>)> {
    let call = graphql::read(request).ok()?;
    let names = call.claims.into_iter().filter_map(|claim| match claim {
        call::Claim::Repository(name) => Some(name),
        _ => None,
    });
    Some((call.body?, names.collect()))
}
