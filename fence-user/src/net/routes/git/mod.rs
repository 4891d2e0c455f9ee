//! The route to one forge of `repos`: git's smart HTTP protocol and Git LFS, for the listed
//! repositories only. The supervisor runs this, as the user.

mod commands;
mod config;
mod endpoint;
mod forge;
mod forward;
mod helpers;
mod lfs;
mod login;
mod push;
mod report;
mod transfers;

pub use config::GitConfig;
pub use forge::{Forge, Remote};
pub use helpers::Helpers;

/// Parses `input` as the start of a push and as a forge's report. Returns the refs of a complete
/// list of commands, and the bytes that would be sent on for them.
#[cfg(feature = "fuzzing")]
pub fn fuzz_push(input: &[u8]) -> Option<(Vec<String>, Vec<u8>)> {
    let mut reader = commands::Reader::default();
    let _ = report::accepted(input, &commands::Commands::default());
    let commands = input
        .chunks(7)
        .find_map(|it| reader.push(it).transpose())?
        .ok()?;
    let _ = report::accepted(&input[commands.length..], &commands);
    let _ = report::refusal(&commands, |update| update.name.clone());
    let names = commands.updates.iter().map(|update| update.name.clone());
    Some((names.collect(), input[..commands.length].into()))
}
