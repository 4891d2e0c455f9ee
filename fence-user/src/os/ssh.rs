//! Where ssh goes for a git remote.

use fence_core::policy::HostName;
use url::Url;

/// `remote` as a URL, if git reaches it over ssh. `HOST:PATH` is such a remote too.
pub fn url_of(remote: &str) -> Option<Url> {
    let (start, rest) = remote.split_once(':')?;
    if rest.starts_with("//") {
        Url::parse(remote)
            .ok()
            .filter(|url| url.scheme().contains("ssh"))
    } else if start.contains('/') {
        None
    } else {
        Url::parse(&format!("ssh://{start}")).ok()
    }
}

/// The real host and port of `url`, whose host may be an alias in the user's configuration.
pub fn without_alias(url: &Url) -> Option<Url> {
    let alias: HostName = url.host_str()?.parse().ok()?;
    let mut ssh = fence_sys::program::command("ssh").ok()?;
    let output = ssh.args(["-G", "--", alias.as_str()]).output().ok()?;
    let answer = String::from_utf8_lossy(&output.stdout);
    let value = |key: &str| answer.lines().find_map(|line| line.strip_prefix(key));
    let port = url.port().or_else(|| value("port ")?.parse().ok())?;
    let host = value("hostname ")?;
    let text = if host.contains(':') {
        format!("ssh://[{host}]:{port}")
    } else {
        format!("ssh://{host}:{port}")
    };
    Url::parse(&text).ok()
}
