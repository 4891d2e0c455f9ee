//! The caller's terminal, and the job's pty. This runs in the supervisor and in `fence exec`, with no
//! capability. A monitor in the jail uses only [`open`].

mod controlling;
mod copier;
mod modes;
mod output;
mod pty;
mod relay;

pub use controlling::{is_in_foreground, open};
pub use copier::Input;
pub use modes::SavedModes;
pub use pty::Pty;
pub use relay::PtyRelay;
