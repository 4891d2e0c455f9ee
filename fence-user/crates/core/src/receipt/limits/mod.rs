//! The limits that a receipt lists: what a run leaves open or unmonitored.
//!
//! `table.rs` defines each one. The code that finds a limit calls the function that is named after
//! its id, such as [`fence_removed`].

mod class;
mod table;
#[cfg(test)]
mod tests;

pub use class::LimitClass;
pub use table::*;

use super::types::Mode;
use crate::decision::Ruleset;

/// The limits of `fence attach`.
pub fn of_attachment(ruleset: &Ruleset, mode: Mode) -> Vec<Limit> {
    let mut limits = common(ruleset, mode);
    limits.push(attached());
    limits
}

/// The limits of every run with these rules.
pub fn common(ruleset: &Ruleset, mode: Mode) -> Vec<Limit> {
    let mut limits = vec![allowed_hosts(), platform(), server_name()];
    if mode == Mode::Audit {
        limits.push(audit());
    }
    if ruleset.policy().allows_every_name() {
        limits.push(open_list());
    }
    if ruleset.opens_this_host() {
        limits.push(host_services());
    }
    limits
}
