//! The reply to a request that can fail.

use serde::de::DeserializeOwned;

use crate::channel::Channel;

/// An error is the text for the user, with its causes.
pub type Outcome<T = ()> = Result<T, String>;

/// What to tell the other process about `result`.
pub fn of<T>(result: anyhow::Result<T>) -> Outcome<T> {
    result.map_err(|error| format!("{error:#}"))
}

/// Tells the other process whether `step` has worked, and returns `step`.
pub fn report<T>(
    to: &Channel<Outcome, impl DeserializeOwned>,
    step: anyhow::Result<T>,
) -> anyhow::Result<T> {
    match &step {
        Ok(_) => to.send(&Ok(()))?,
        Err(error) => to.send(&Err(format!("{error:#}")))?,
    }
    step
}
