//! Finding the hosts that a user's package managers and git remotes lead to.
//!
//! No registry is built in: many users are on mirrors. What a tool's configuration does not say is
//! asked of the tool. A project's own configuration, such as its `.npmrc`, is not read, since it
//! could name any host.

mod ask;
mod cargo;
mod tools;

use std::path::Path;
use std::thread;

use url::Url;

use ask::{Asker, Urls};
use fence_core::policy::{Context, Rule, parse_rule};

/// What one tool is set up to reach.
pub struct Finding {
    pub tool: &'static str,
    /// Each rule with the setting that it comes from.
    pub hosts: Vec<(Rule, String)>,
}

type Finder = fn(&Asker) -> Urls;

/// Looks at every tool, side by side. Nothing of the project is run.
pub fn discover(project: &Path, context: &Context) -> Vec<Finding> {
    let finders: [(&str, Finder); 6] = [
        ("npm", tools::npm),
        ("pip", tools::pip),
        ("cargo", cargo::registries),
        ("go", tools::go),
        ("apt", tools::apt),
        ("git", tools::git),
    ];
    let asker = &Asker::new(project, context);
    thread::scope(|scope| {
        let running = finders.map(|(tool, find)| (tool, scope.spawn(move || find(asker))));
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

/// The host and port of a URL, and nothing else of it: it may hold a password.
fn rule_for(url: &str) -> Option<Rule> {
    let url = Url::parse(url).ok()?;
    // As in `sparse+https` and `git+ssh`.
    let scheme = url.scheme().rsplit('+').next()?;
    let port = url
        .port()
        .map(|port| format!(":{port}"))
        .unwrap_or_default();
    let host = url.host_str().filter(|host| !host.contains('*'))?;
    parse_rule(&format!("{scheme}://{host}{port}")).ok()
}
