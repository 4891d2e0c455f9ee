//! Which of a job's git settings may reach the user's own git. Whatever is not listed here does not.
//! In a repository of the user's, [`super::Repository`] narrows the list.

use super::config::{Key, Settings};
use crate::os::ssh;

/// `*` stands for any subsection, or at the end for any name.
const HARMLESS: &[&str] = &[
    "advice.*",
    "branch.*.description",
    "branch.*.gh-merge-base",
    "branch.*.merge",
    "branch.*.pushremote",
    "branch.*.rebase",
    "branch.*.remote",
    "branch.*.vscode-merge-base",
    "color.ui",
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.quotepath",
    "fetch.prune",
    "gc.auto",
    "init.defaultbranch",
    "lfs.repositoryformatversion",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "remote.*.fetch",
    "remote.*.gh-resolved",
    "remote.*.glab-resolved-base",
    "remote.*.glab-resolved-head",
    "remote.*.tagopt",
    "remote.*.url",
    "submodule.*.active",
    "submodule.*.url",
    "submodule.active",
];

/// What `git init` and `git clone` also write. These describe how a repository is stored, so they
/// are kept only in one that the job made.
const OF_A_NEW_REPOSITORY: &[&str] = &[
    "core.bare",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sharedrepository",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.*",
    "index.sparse",
    "receive.denynonfastforwards",
    "remote.*.fetch",
    "remote.*.mirror",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
];

/// Any other scheme makes git run a `git-remote-SCHEME` program.
const SCHEMES: [&str; 5] = ["file", "git", "http", "https", "ssh"];

/// Whether `key` belongs to a remote in `job` that leads over ssh to a host where `original` has none.
/// With such a remote, the next job could get the user's ssh keys.
pub fn adds_ssh_host(key: &Key, job: &Settings, original: &Settings) -> bool {
    let servers = |settings: &Settings| {
        let urls = settings
            .remote_urls()
            .into_iter()
            .filter_map(|it| ssh::url_of(&it));
        Vec::from_iter(urls.map(|url| (url.host_str().map(String::from), url.port())))
    };
    if key.section != "remote" {
        return false;
    }
    let mut added = job.clone();
    added
        .0
        .retain(|it, _| it.section == key.section && it.subsection == key.subsection);
    added.extend(original.url_rules());
    let known = servers(original);
    servers(&added).iter().any(|it| !known.contains(it))
}

/// Splits the settings of a repository that the job made into those to keep and the keys of the rest.
/// `is_own_tree` says whether a value of `core.worktree` is in the job's workspace.
pub fn for_new_repository(
    settings: &Settings,
    is_own_tree: impl Fn(&[u8]) -> bool,
) -> (Settings, Vec<Key>) {
    split(settings, |key, values| {
        is_harmless(key, values)
            || is_plain(key, values) && is_among(key, OF_A_NEW_REPOSITORY)
            || is_plain(key, values)
                && is_among(key, &["core.worktree"])
                && values.iter().all(|tree| is_own_tree(tree))
    })
}

pub(super) fn split(
    settings: &Settings,
    keeps: impl Fn(&Key, &[Vec<u8>]) -> bool,
) -> (Settings, Vec<Key>) {
    let (kept, others) = settings
        .0
        .clone()
        .into_iter()
        .partition(|(key, values)| keeps(key, values));
    (Settings(kept), Settings(others).0.into_keys().collect())
}

pub(super) fn is_harmless(key: &Key, values: &[Vec<u8>]) -> bool {
    let is_valid = |value: &Vec<u8>| {
        let value = String::from_utf8_lossy(value);
        match &*key.name {
            "url" | "remote" | "pushremote" => is_ordinary_url(&value),
            // Any other destination would let the next fetch overwrite the user's branches.
            "fetch" => value
                .split_once(':')
                .is_none_or(|(_, to)| to.starts_with("refs/remotes/")),
            _ => true,
        }
    };
    is_among(key, HARMLESS) && is_plain(key, values) && values.iter().all(is_valid)
}

/// Whether git reaches `url`, which may also be a path or a remote's name, with no helper program.
fn is_ordinary_url(url: &str) -> bool {
    let (scheme, rest) = url.split_once("://").unwrap_or(("file", url));
    let is_helper = url
        .split_once("::")
        .is_some_and(|(before, _)| !before.contains(['/', '[']));
    SCHEMES.contains(&scheme) && !is_helper && !rest.starts_with('-')
}

/// Whether the text has nothing that git and the library could read differently.
fn is_plain(key: &Key, values: &[Vec<u8>]) -> bool {
    let is_line_end = |byte: &u8| *byte == b'\n' && key.name == "description";
    let mut bytes = values.iter().flatten().filter(|byte| !is_line_end(byte));
    let mut subsection = key.subsection.iter().flatten();
    !bytes.any(u8::is_ascii_control)
        && !subsection.any(|byte| byte.is_ascii_control() || b"\"\\".contains(byte))
}

fn is_among(key: &Key, patterns: &[&str]) -> bool {
    let middle = if key.subsection.is_some() { ".*" } else { "" };
    [&*key.name, "*"]
        .iter()
        .any(|name| patterns.contains(&&*format!("{}{middle}.{name}", key.section)))
}
