//! The variables that lead gh, glab and curl to a forge's route.

use fence_core::policy::{FORGE_URL, Policy, Server};
use fence_wire::jail_paths::GH_DIRECTORY;

/// glab wants a token before it sends anything. The route never reads it.
const STAND_IN: &str = "fence-stand-in-for-the-token";

/// `forges` has each with the URL of its route.
pub fn variables(forges: &[(&Server, String)], policy: &Policy) -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    let mut add = |name, value: &str| variables.push((name, value.to_owned()));
    if !policy.forges_for_gh().is_empty() {
        add("GH_CONFIG_DIR", GH_DIRECTORY);
        add("GH_NO_UPDATE_NOTIFIER", "1");
        add("GH_TELEMETRY", "false");
    }
    let repos = &policy.routes().repos;
    let has_api = |forge: &Server| {
        repos
            .iter()
            .any(|it| it.pull_requests && it.url.server == *forge)
    };
    let mut with_api = forges.iter().filter(|(forge, _)| has_api(forge));
    if let Some((_, url)) = with_api.clone().next() {
        add(FORGE_URL, url);
    }
    if let Some((forge, url)) = with_api.find(|(forge, _)| forge.api() == **forge) {
        add("GITLAB_HOST", &forge.authority());
        add("GITLAB_API_HOST", url.trim_start_matches("http://"));
        add("API_PROTOCOL", "http");
        add("GITLAB_TOKEN", STAND_IN);
        add("GLAB_CHECK_UPDATE", "false");
        add("GLAB_SEND_TELEMETRY", "false");
    }
    variables
}
