//! Finds the hosts that npm, pip, go, apt and git use.

use std::collections::BTreeMap;
use std::path::PathBuf;

use url::Url;

use super::url_rule::rule_for;
use super::user_tools::{Urls, UserTools, text_of};
use crate::os::{ssh, tool};

/// Prints pip's built-in index, and the host that serves that index's files.
const PIP_DEFAULTS: &str =
    "from pip._internal.models.index import PyPI as i; print(i.simple_url, i.file_storage_domain)";

pub(super) fn npm(tools: &UserTools) -> Urls {
    let file = tools.variable("npm_config_userconfig").map(PathBuf::from);
    let mut settings = settings(&text_of(
        file.or_else(|| tools.path_from("NPM_CONFIG_USERCONFIG", ".npmrc")),
    ));
    settings
        .retain(|key, _| key == "registry" || key.starts_with('@') && key.ends_with(":registry"));
    let variable = tools
        .variable("npm_config_registry")
        .or_else(|| tools.variable("NPM_CONFIG_REGISTRY"));
    // Only npm can expand the variables in its file, so ask it if the value has any.
    let written = settings.remove("registry");
    let used = tool::variables_in(written.as_deref().unwrap_or_default());
    let main = variable
        .or(written.clone().filter(|_| used.is_empty()))
        .or_else(|| tools.output_with("npm", &["config", "get", "registry"], &used));
    if let Some(url) = main {
        settings.insert("registry".into(), url.trim().into());
    }
    settings.into_iter().map(|(key, url)| (url, key)).collect()
}

pub(super) fn pip(tools: &UserTools) -> Urls {
    let files = [
        Some("/etc/xdg/pip/pip.conf".into()),
        Some("/etc/pip.conf".into()),
        tools.in_home(".pip/pip.conf"),
        tools
            .path_from("XDG_CONFIG_HOME", ".config")
            .map(|dir| dir.join("pip/pip.conf")),
        tools.variable("PIP_CONFIG_FILE").map(PathBuf::from),
    ];
    let written = files.into_iter().flat_map(|file| settings(&text_of(file)));
    let written: BTreeMap<_, _> = written
        .map(|(key, value)| (key.replace('_', "-"), value))
        .collect();
    let mut urls = Urls::new();
    for (key, variable) in [
        ("index-url", "PIP_INDEX_URL"),
        ("extra-index-url", "PIP_EXTRA_INDEX_URL"),
        ("find-links", "PIP_FIND_LINKS"),
    ] {
        let value = tools
            .variable(variable)
            .or_else(|| written.get(key).cloned())
            .unwrap_or_default();
        urls.extend(
            value
                .split_whitespace()
                .map(|url| (url.to_owned(), key.to_owned())),
        );
    }
    let defaults = tools
        .output_of("python3", &["-I", "-c", PIP_DEFAULTS])
        .unwrap_or_default();
    if let Some((index, files)) = defaults.trim().split_once(' ') {
        if !urls.iter().any(|(_, key)| key == "index-url") {
            urls.push((index.into(), "its default index".into()));
        }
        if urls.iter().any(|(url, _)| rule_for(url) == rule_for(index)) {
            urls.push((
                format!("https://{files}"),
                "the files of its default index".into(),
            ));
        }
    }
    urls
}

pub(super) fn go(tools: &UserTools) -> Urls {
    let default_file = || {
        Some(
            tools
                .path_from("XDG_CONFIG_HOME", ".config")?
                .join("go/env"),
        )
    };
    let written = settings(&text_of(
        tools
            .variable("GOENV")
            .map(PathBuf::from)
            .or_else(default_file),
    ));
    let setting = |name: &str| {
        let value = tools.variable(name).or_else(|| written.get(name).cloned());
        value
            .or_else(|| tools.output_of("go", &["env", name]))
            .unwrap_or_default()
    };
    // Go takes an entry with no scheme as HTTPS. `direct` and `off` have no dot.
    let url = |entry: &str| match entry {
        _ if entry.contains("://") => Some(entry.to_owned()),
        _ => entry.contains('.').then(|| format!("https://{entry}")),
    };
    let proxies = setting("GOPROXY");
    let mut urls: Urls = proxies
        .split([',', '|'])
        .filter_map(|entry| Some((url(entry.trim())?, "GOPROXY".into())))
        .collect();
    // NAME[+KEY] [URL]
    let database = setting("GOSUMDB");
    let database = database
        .split_whitespace()
        .last()
        .and_then(|word| url(word.split('+').next()?));
    if let Some(url) = database {
        urls.push((url, "GOSUMDB".into()));
    }
    urls
}

pub(super) fn apt(tools: &UserTools) -> Urls {
    let sources = tools.output_of(
        "apt-get",
        &[
            "indextargets",
            "--no-release-info",
            "--format",
            "$(REPO_URI)",
        ],
    );
    let mut urls = Urls::new();
    for source in sources.unwrap_or_default().lines() {
        match source.strip_prefix("mirror+file:") {
            Some(list) => {
                let list = text_of(Some(list.trim_end_matches('/').into()));
                let mirrors = list
                    .lines()
                    .filter_map(|line| line.split_whitespace().next());
                urls.extend(mirrors.map(|url| (url.into(), "a mirror".into())));
            }
            None => urls.push((source.into(), "a source".into())),
        }
    }
    urls
}

pub(super) fn git(tools: &UserTools) -> Urls {
    // Listing remotes reads configuration, `insteadOf` included, and runs no hook or helper.
    let remotes = tools
        .project
        .to_str()
        .and_then(|project| tools.output_of("git", &["-C", project, "remote", "--verbose"]));
    let remotes = remotes.unwrap_or_default();
    let mut remotes: Vec<_> = remotes
        .lines()
        .filter_map(|line| {
            let mut words = line.split_whitespace();
            words.next().zip(words.next())
        })
        .collect();
    remotes.dedup();
    let resolve = |(name, remote): (&str, &str)| {
        let url = match ssh::url_of(remote) {
            Some(url) => ssh::without_alias(&url).unwrap_or(url),
            None => Url::parse(remote).ok()?,
        };
        Some((url.into(), format!("remote {name}")))
    };
    remotes.into_iter().filter_map(resolve).collect()
}

/// The `key = value` lines of an INI-like file, whatever their section. A line with a URL and no
/// key continues the value above it.
fn settings(text: &str) -> BTreeMap<String, String> {
    let mut pairs: Vec<(String, String)> = Vec::new();
    for line in text
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with(['#', ';', '[']))
    {
        let pair = line
            .split_once('=')
            .filter(|(key, _)| !key.contains("://"))
            .or_else(|| line.split_once(": "));
        match (pair, pairs.last_mut()) {
            (Some((key, value)), _) => pairs.push((
                key.trim().into(),
                value.trim().trim_matches(['"', '\'']).into(),
            )),
            (None, Some((_, value))) if line.contains("://") => *value = format!("{value} {line}"),
            (None, _) => {}
        }
    }
    pairs.into_iter().collect()
}
