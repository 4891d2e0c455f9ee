//! The job's files and processes. Each directory says which process runs it.

pub mod agents;
mod git;
mod git_guard;
pub mod inside;
pub mod listed_sockets;
pub mod outside;
pub mod plan;
pub mod review;
pub mod search;

pub use fence_wire::jail::git_check;
pub use outside::codex;

/// The names by which `session` and `jail` still know these.
pub mod workspace {
    pub use super::agents::has_agent_with_sandbox;
    pub use super::listed_sockets::ListedSockets;
    pub use super::plan::{Inputs, Layout, MountRequests, bound_names, inspect_host, originals};
    pub use super::review::Keeper;

    impl MountRequests {
        pub fn is_secret(&self, path: &std::path::Path) -> bool {
            self.is_hidden_by_policy(path)
        }

        pub fn is_closed_only_by_mode(
            &self,
            path: &std::path::Path,
            project: &std::path::Path,
        ) -> bool {
            self.is_read_only_by_mode_alone(path, project)
        }

        pub fn plan(&self) -> fence_wire::mount_plan::Plan {
            super::plan::steps::from_requests(self, 0)
        }
    }
}
