//! Turns the kernel's events and counters into calls of the recorder.

mod decoder;
mod denial;
mod local_servers;
mod peers;
mod processes;
mod steps;

pub use decoder::{EventDecoder, NewNamespace};
pub use steps::Steps;
