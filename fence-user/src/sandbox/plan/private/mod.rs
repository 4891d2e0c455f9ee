//! The directories of which the job gets its own version: the home's dot-directories, the package
//! caches and an agent's state. No unfenced program reads what the job writes there.

mod agent;
mod choice;
mod directories;
mod home;
mod places;
mod roles;
mod shadow;

pub use agent::{Agent, cannot_replace};
pub use choice::Choice;
pub use directories::{PrivateDirectories, home_stays_read_only};
pub use home::HomeRules;
pub use roles::{Role, Roles, Shape};
pub use shadow::{Entry, ShadowContents};
