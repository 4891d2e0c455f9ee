//! Turns the kernel's events and counters into calls of the recorder.

mod decoder;
mod denial;
mod peers;
mod processes;
mod steps;

pub use decoder::EventDecoder;
pub use steps::Steps;
