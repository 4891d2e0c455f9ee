//! Holds each warning whose time to be shown has not come.

use fence_core::warning::Warning;

use crate::os::streams;

#[derive(Default)]
pub struct HeldWarnings(Vec<Warning>);

impl HeldWarnings {
    /// A warning about the set-up waits for nothing, so it is printed here.
    pub fn print_or_hold(&mut self, warning: Warning) {
        match warning {
            Warning::SetUp(text) => streams::warn(&text),
            Warning::Notice(_) | Warning::Limit(_) | Warning::Problem(_) => self.0.push(warning),
        }
    }

    /// Returns the warnings, oldest first.
    pub fn release(self) -> Vec<Warning> {
        self.0
    }
}
