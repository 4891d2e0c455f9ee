//! Which of a job's changes to an existing repository's settings leave the user's git doing what it did.
//!
//! A job may describe what it adds: its own branches and remotes. It may not change where the user's
//! branches and remotes lead, nor who the user is.

use std::path::Path;

use super::config::{Key, Settings};
use super::harmless::{adds_ssh_host, is_harmless, split};

const ORIGIN: &[u8] = b"origin";

/// What is known of the repository that a job has changed.
pub struct Repository<'a> {
    /// The user's global settings and the repository's, without the sections that the job added.
    pub users: &'a Settings,
    /// All the settings in the job's file.
    pub job: &'a Settings,
    /// The user's `.gitmodules`.
    pub submodules: &'a Settings,
    /// What a relative URL of a submodule starts from if there is no remote.
    pub tree: &'a Path,
    pub branch: &'a dyn Fn(&[u8]) -> Branch,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Branch {
    /// The job made it, and the user has not touched it.
    Jobs,
    /// Also one whose maker is not known.
    Users,
    Missing,
}

impl Repository<'_> {
    /// Splits a job's `changes` into those to pass on and the keys of the rest.
    pub fn split(&self, changes: &Settings) -> (Settings, Vec<Key>) {
        split(changes, |key, values| {
            is_harmless(key, values) && self.leaves_the_users_alone(key, values)
        })
    }

    fn leaves_the_users_alone(&self, key: &Key, values: &[Vec<u8>]) -> bool {
        match (&*key.section, &key.subsection) {
            ("branch", Some(name)) => self.allows_for_branch(name, key, values),
            ("remote", Some(name)) if key.name.starts_with("glab-resolved") => values
                .iter()
                .all(|value| self.is_only_choice(name, key, value)),
            ("remote", Some(name)) => self.allows_for_remote(name, key, values),
            ("submodule", Some(_)) if key.name == "url" => {
                let mut urls = values.iter().chain(self.users.get(key));
                urls.all(|url| self.is_declared(key, url))
            }
            _ => true,
        }
    }

    /// glab notes which repository it chose, as `head` or as `head:team/app`. That steers nothing if it is the
    /// one of the user's only remote.
    fn is_only_choice(&self, remote: &[u8], key: &Key, value: &[u8]) -> bool {
        let is_at = |path: &[u8]| {
            let ends_there = |url: &Vec<u8>| {
                let start = url.strip_suffix(b".git").unwrap_or(url).strip_suffix(path);
                start.is_some_and(|it| it.ends_with(b"/") || it.ends_with(b":"))
            };
            path.contains(&b'/') && self.users.get(&key.with_name("url")).iter().any(ends_there)
        };
        let mut parts = value.splitn(2, |byte| *byte == b':');
        self.remotes() == [remote]
            && matches!(parts.next(), Some(b"base" | b"head"))
            && parts.next().is_none_or(is_at)
    }

    fn allows_for_branch(&self, name: &[u8], key: &Key, values: &[Vec<u8>]) -> bool {
        let has_upstream = ["remote", "merge", "pushremote"]
            .iter()
            .any(|it| !self.users.get(&key.with_name(it)).is_empty());
        match (self.branch)(name) {
            Branch::Missing => values.is_empty(),
            _ if key.name == "description" => true,
            _ if has_upstream => false,
            Branch::Jobs => true,
            // What `git push -u` sets, and where a push would have gone anyway.
            Branch::Users => {
                let remote = self.default_remote();
                ["remote", "merge"].contains(&&*key.name)
                    && remote.is_some_and(|it| self.job.get(&key.with_name("remote")) == [it])
                    && self.job.get(&key.with_name("merge")) == [[b"refs/heads/", name].concat()]
            }
        }
    }

    fn allows_for_remote(&self, name: &[u8], key: &Key, values: &[Vec<u8>]) -> bool {
        // git looks up a URL or a path among the names of remotes first.
        let is_plain = !name.starts_with(b".")
            && (name.iter()).all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte));
        let remotes = self.remotes();
        let is_named = self.users.0.iter().any(|(key, values)| {
            ["remote", "pushremote", "pushdefault"].contains(&&*key.name)
                && values.iter().any(|it| it == name)
        });
        let is_default = name == ORIGIN && !remotes.is_empty();
        // Any other destination would let the next fetch overwrite the user's refs.
        let own_refs = [b":refs/remotes/", name, b"/"].concat();
        let fetches_into_own = |spec: &Vec<u8>| {
            let colon = spec.iter().position(|byte| *byte == b':');
            colon.is_none_or(|at| spec[at..].starts_with(&own_refs))
        };
        is_plain
            && !(remotes.contains(&name) || is_named || is_default)
            && (key.name != "fetch" || values.iter().all(fetches_into_own))
            && !adds_ssh_host(key, self.job, self.users)
    }

    /// Whether `git submodule init` would set `key` to `url`.
    fn is_declared(&self, key: &Key, url: &[u8]) -> bool {
        let mut bases = self.users.values("remote", "url");
        bases.push(self.tree.to_string_lossy().into());
        let url = String::from_utf8_lossy(url);
        self.submodules.get(key).iter().any(|declared| {
            let declared = String::from_utf8_lossy(declared);
            bases.iter().any(|base| resolved(base, &declared) == url)
        })
    }

    /// The remote of a branch that names none.
    fn default_remote(&self) -> Option<&[u8]> {
        match self.remotes()[..] {
            [only] => Some(only),
            ref all => all.contains(&ORIGIN).then_some(ORIGIN),
        }
    }

    fn remotes(&self) -> Vec<&[u8]> {
        let keys = self.users.0.keys().filter(|key| key.section == "remote");
        let mut names = Vec::from_iter(keys.filter_map(|key| key.subsection.as_deref()));
        names.dedup();
        names
    }
}

/// A submodule's `url`, which is relative to `base` if it starts with `./` or `../`.
fn resolved(base: &str, url: &str) -> String {
    let mut start = format!("{}/", base.trim_end_matches('/'));
    let mut rest = url;
    loop {
        if let Some(after) = rest.strip_prefix("./") {
            rest = after;
        } else if let Some(after) = rest.strip_prefix("../") {
            start.pop();
            start.truncate(start.rfind(['/', ':']).map_or(0, |at| at + 1));
            rest = after;
        } else if rest == url {
            return url.into();
        } else {
            return start + rest.trim_end_matches('/');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(lines: &str) -> Settings {
        Settings::parse(lines.replace("] ", "]\n").replace(", ", "\n").as_bytes()).unwrap()
    }

    fn is_passed_on(lines: &str) -> bool {
        let users = settings(
            "[remote \"origin\"] url = git@example.com:a/b
             [url \"git@short.test:\"] insteadOf = https://short.test/
             [branch \"main\"] remote = origin, merge = refs/heads/main, pushRemote = later",
        );
        let changes = settings(lines);
        let repository = Repository {
            users: &users,
            job: &changes,
            submodules: &settings("[submodule \"lib\"] url = ../../c/lib"),
            tree: "/project".as_ref(),
            branch: &|name| match name {
                b"own" => Branch::Jobs,
                b"future" => Branch::Missing,
                _ => Branch::Users,
            },
        };
        repository.split(&changes).1.is_empty()
    }

    #[test]
    fn what_executes_or_redirects_is_not_passed_on() {
        for line in [
            "[core] fsmonitor = x",
            "[CORE] HooksPath = x",
            "[alias] st = !x",
            "[include] path = x",
            "[credential] helper = x",
            "[filter \"a\"] clean = x",
            "[url \"https://other.test\"] insteadOf = https://example.com",
            "[remote] pushDefault = new",
            "[remote \"origin\"] url = https://other.test/a",
            "[remote \"origin\"] pushurl = https://other.test/a",
            "[remote \"origin\"] fetch = +refs/heads/x:refs/remotes/origin/main",
            "[remote \"later\"] url = https://other.test/a",
            "[remote \"https://example.com/a\"] url = https://other.test/a",
            "[remote \"new\"] fetch = +refs/*:refs/*",
            "[remote \"new\"] fetch = +refs/heads/*:refs/remotes/origin/*",
            "[remote \"new\"] url = ext::sh -c x",
            "[remote \"new\"] url = x://example.com",
            "[remote \"new\"] url = ssh://-oProxyCommand=x/a",
            "[remote \"new\"] url = git@other.test:a",
            "[remote \"new\"] url = ssh://example.com:443/a",
            "[remote \"new\"] url = https://short.test/a",
            "[remote \"new\"] uploadpack = x",
            "[branch \"own\"] remote = ext::x",
            "[branch \"own\"] description = \"a\\b\"",
            "[branch \"main\"] pushRemote = origin",
            "[branch \"main\"] merge = refs/heads/own",
            "[branch \"side\"] pushRemote = new",
            "[branch \"side\"] remote = new, merge = refs/heads/side",
            "[branch \"side\"] remote = origin, merge = refs/heads/own",
            "[branch \"future\"] remote = new",
            "[submodule \"lib\"] update = !x",
            "[submodule \"lib\"] url = https://other.test/lib",
            "[user] name = Job",
            "[user] email = job@example.com",
            "[extensions] worktreeConfig = true",
        ] {
            assert!(!is_passed_on(line), "{line}");
        }
    }

    #[test]
    fn what_describes_the_jobs_own_work_is_passed_on() {
        for line in [
            "[remote \"new\"] url = git@example.com:a/b.git",
            "[remote \"new\"] url = https://[2001:db8::1]/a",
            "[remote \"new\"] fetch = +refs/heads/*:refs/remotes/new/*",
            "[branch \"own\"] remote = new, merge = refs/heads/fix/a.b",
            "[branch \"side\"] remote = origin, merge = refs/heads/side",
            "[branch \"main\"] description = Zo\u{eb}'s",
            "[submodule \"lib\"] url = git@example.com:c/lib, active = true",
            "[advice] detachedHead = false",
        ] {
            assert!(is_passed_on(line), "{line}");
        }
    }
}
