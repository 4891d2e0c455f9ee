//! The rule for a URL in a tool's configuration.

use fence_core::policy::{Rule, parse_rule};
use url::Url;

/// A rule with only the scheme, host and port of `url`, since the rest may hold a password.
pub(super) fn rule_for(url: &str) -> Option<Rule> {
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
