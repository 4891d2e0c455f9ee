//! The job's own copy of the project, for `--files copy`.
//!
//! The supervisor makes it before the job starts, and the keeper settles it when the job has ended.
//! Both have only the user's rights.
//!
//! What git tracks, or could, is really copied, so nothing that the user does later reaches it. A big
//! ignored directory is *shared*: the copy has an empty *stub*, through which an overlay shows the
//! user's directory, and which takes the job's changes. A file that the job must not read is a
//! read-only *substitute*, which is never a change.

mod fill;
mod ignore;
mod notes;
mod settle;
mod space;
mod stores;
pub(super) mod substitute;
mod survey;
mod temporary;

pub(super) use fill::fill;
pub(super) use notes::Notes;
pub(super) use settle::{CopyInUse, unsettle};
pub use settle::{is_settled, settle_through};
pub(super) use space::{ensure_room, explaining_full_disk};
pub use stores::{Resumable, StartGuard};
pub(super) use substitute::Substitute;
pub(super) use survey::{Sharing, Survey, Surveyor};
pub(super) use temporary::{make_mount_points, make_temporary};
