//! Plans `--files copy`: where the job gets a copy, what the copy leaves out, and the job's own
//! temporary directories. The supervisor runs this code, and it only reads.

mod hard_links;
mod project;
mod temporary;

pub use project::{ProjectCopy, request_copy, withdraw_copy};
pub use temporary::TemporaryDirectory;
