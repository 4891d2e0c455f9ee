//! A policy as the kernel enforces it: what goes into the eBPF maps, and what their events mean.
//!
//! The supervisor runs this, with no privilege. It does no I/O itself, and writes through [`Maps`],
//! which `net/kernel/maps.rs` implements.
//!
//! A flag comes here from `cli/policy_args.rs`, through `policy::load`, which merges it with the files'
//! rules, and `Session::install`, which makes the [`Firewall`].
//!
//! An address rule, such as `--allow-address 192.0.2.0/24`, reaches the kernel at the start:
//!
//! 1. [`Firewall::new`] calls `Tables::set_networks` with the [`Ruleset`](crate::decision::Ruleset).
//! 2. That stores the rule's ports as a class ([`Maps::set_ports`]), and its prefix with the id of
//!    that class ([`Maps::set_network`]).
//!
//! A name rule, such as `--allow example.com`, reaches it when the job looks the name up, which
//! `session/live/lookups.rs` handles:
//!
//! 1. [`List::decide_lookup`] says that the query may go to the host's resolvers.
//! 2. [`Firewall::pin_answer`] asks the ruleset which ports the name opens on each address of
//!    their answer.
//! 3. `Pins::pin` stores those ports for the address ([`Maps::set_pin`]), and the name that a TLS
//!    or HTTP client may ask that address for ([`Maps::set_server_name`]).
//!
//! A pin is an address that a listed name has resolved to, and that is open for a while.
//!
//! A job has one [`List`]. Under `fence attach`, `origins` makes more, each with its own rules and pins.

mod answers;
mod dialing;
mod explain;
mod inherited;
mod lease;
mod lists;
mod lookups;
mod maps;
mod matcher;
mod names;
mod pins;
mod reload;
mod srv;
mod state;
mod tables;

pub use answers::PinnedAnswer;
pub use dialing::Vetted;
pub use inherited::Inherited;
pub use lease::IDLE_LIFE;
pub use lists::{List, check_origins};
pub use lookups::{
    Action, BaseName, Circumstances, Grounds, Lookup, LookupVerdict, RecordKind, Subject,
};
pub use maps::{Maps, NetworkKey, peer_of};
pub use matcher::BUILD_CGROUPS;
pub use pins::pins_needed;
pub use reload::{Describe, PeerInUse};
pub use state::{Firewall, Settings};
