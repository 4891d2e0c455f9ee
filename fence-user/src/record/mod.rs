//! Writes the record of a run: its events, its receipt, and its lines on standard error.
//!
//! It runs in the supervisor, outside the jail and with no privilege, except that root opens its files
//! before it gives up its capabilities. `fence exec` uses only the console.
//!
//! A denial goes one way:
//!
//! 1. The task in `session/live/recording.rs` hands each of the kernel's events to `decode`, which adds
//!    the process and the host name. The resolver, the
//!    proxy and the routes know these already, and start at the next step.
//! 2. [`Recorder::deny`] adds the time and the origin.
//! 3. core's `Ledger::deny` finds or makes its row within the caps, and `Journal::write` writes the
//!    event, which `receipt/builder.rs` also applies to the receipt.
//! 4. `output` has the files for both, and `console` prints the denial's line.

mod attribution;
mod ci;
mod console;
mod decode;
pub mod dual_stack;
mod execs;
mod inner_runs;
mod origins;
mod output;
mod recorder;
mod tally;
#[cfg(test)]
mod tests;
mod warnings;

pub use ci::CiMachine;
pub use console::Console;
pub use decode::{EventDecoder, NewNamespace, Steps};
pub use execs::Message;
pub use inner_runs::{DenialOwner, OuterDenial};
pub use origins::{Origins, id_of, is_container};
pub use output::{OutputOptions, Outputs, append_detached};
pub use recorder::{Recorder, Start};
pub use tally::Tally;
pub use warnings::HeldWarnings;
