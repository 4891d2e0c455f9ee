//! Turns what happens in a live run into events and a receipt. The caller supplies the time, and an
//! [`EventSink`] that does the I/O.

mod journal;
mod ledger;
mod quota;

pub use journal::EventSink;
pub use ledger::{DenialRow, Ledger, Traffic};
pub use quota::SummaryQuota;
