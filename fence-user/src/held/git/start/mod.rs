//! Gives the job a copy of each git directory that its project uses. The supervisor runs this before the
//! job starts. It runs no git, since an earlier job may have configured that.

mod catch_up;
mod directory;
mod index;
mod objects;
mod screen;
mod steps;

pub use objects::OBJECTS_IN_JAIL;
pub use screen::Screen;
pub use steps::{copy_repositories, hide, mounts_of};
