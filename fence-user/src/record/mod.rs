//! Writes the record of a run: its events, its receipt, and its lines on standard error.
//!
//! It runs in the supervisor, as the user and outside the jail. `fence exec` uses only the console.
//!
//! A denial goes one way:
//!
//! 1. `decode` reads the kernel's event, and adds the process and the host name. The resolver, the
//!    proxy and the routes know these already, and start at the next step.
//! 2. [`Recorder::deny`] adds the time and the origin.
//! 3. core's `Ledger::deny` finds or makes its row within the caps, and writes the event, which is
//!    also applied to the receipt.
//! 4. `output` has the files for both, and `console` prints the denial's line.

mod attribution;
mod console;
mod decode;
mod execs;
mod origins;
mod output;
mod recorder;
#[cfg(test)]
mod tests;
mod warnings;

pub use console::Console;
pub use decode::{EventDecoder, NewNamespace, Steps};
pub use execs::Message;
pub use origins::{Origins, is_container};
pub use output::{Destinations, Outputs};
pub use recorder::{Recorder, Start};
pub use warnings::HeldWarnings;
