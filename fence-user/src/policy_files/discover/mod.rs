//! Finds the hosts that a user's package managers and git remotes use.
//!
//! No registry is built in, since many users are on mirrors. If a tool's configuration has no
//! answer, the tool is run to get its default. A project's own configuration, such as its `.npmrc`,
//! is not read, since it could name any host.
//!
//! This runs in `fence init`, as the user and with no fence around it.

mod cargo;
mod tools;
mod url_rule;
mod user_tools;

use std::path::Path;
use std::thread;

use fence_core::policy::{Context, Rule};
use url_rule::rule_for;
use user_tools::{Urls, UserTools};

/// What one tool is set up to reach.
pub struct Finding {
    pub tool: &'static str,
    /// Each rule with the setting that it comes from.
    pub hosts: Vec<(Rule, String)>,
}

type Finder = fn(&UserTools) -> Urls;

/// Checks all tools in parallel. Runs no code from the project.
pub fn discover(project: &Path, context: &Context) -> Vec<Finding> {
    let finders: [(&str, Finder); 6] = [
        ("npm", tools::npm),
        ("pip", tools::pip),
        ("cargo", cargo::registries),
        ("go", tools::go),
        ("apt", tools::apt),
        ("git", tools::git),
    ];
    let tools = &UserTools { project, context };
    thread::scope(|scope| {
        let running = finders.map(|(tool, find)| (tool, scope.spawn(move || find(tools))));
        let finish = |(tool, thread): (_, thread::ScopedJoinHandle<Urls>)| {
            let urls = thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            let hosts = urls
                .into_iter()
                .filter_map(|(url, why)| Some((rule_for(&url)?, why)));
            Finding {
                tool,
                hosts: hosts.collect(),
            }
        };
        running.into_iter().map(finish).collect()
    })
}
