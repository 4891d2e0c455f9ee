//! Gives the job's gh the settings that lead it to the routes of `repos`.

use std::path::Path;

use fence_core::policy::{Policy, Server};
use fence_wire::jail_paths::{GH_DIRECTORY, GH_SOCKET};
use fence_wire::mount_plan::Action;

use super::requests::MountRequests;

/// Returns whether the jail needs [`GH_SOCKET`].
pub fn provide_settings(requests: &mut MountRequests, policy: &Policy) -> bool {
    let forges = policy.forges_for_gh();
    if forges.is_empty() {
        return false;
    }
    // gh wants a token before it sends anything. The route never reads it.
    let host = |forge: &&Server| {
        format!(
            "\"{}\":\n  oauth_token: fence-stand-in-for-the-token\n",
            forge.host
        )
    };
    let config = format!("version: \"1\"\nhttp_unix_socket: {GH_SOCKET}\n");
    let directory = Path::new(GH_DIRECTORY);
    requests.provide(directory.join("config.yml"), Action::Text(config));
    requests.provide(
        directory.join("hosts.yml"),
        Action::Text(forges.iter().map(host).collect()),
    );
    true
}
