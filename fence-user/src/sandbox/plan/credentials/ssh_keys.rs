//! The user's private ssh keys, which a job gets only if it has somewhere to use them.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use fence_core::credentials::{Reach, ServiceHost};
use fence_core::policy::Context;
use url::Url;

use super::findings::Findings;
use super::git_files;
use super::wildcard::matches;
use crate::git::Settings;
use crate::os::ssh;
use crate::sandbox::search::walk::Walk;

const CONFIG: &str = ".ssh/config";
/// How many files of ssh's configuration are read.
const MAX_CONFIG_FILES: usize = 200;
/// How many entries of `~/.ssh` are looked at.
const MAX_ENTRIES: usize = 5_000;
/// A key says what it is within this many bytes, even after a few lines of attributes.
const HEAD_BYTES: u64 = 1024;

pub fn find(findings: &mut Findings, reach: &Reach) {
    let context = findings.context;
    let git = git_files::settings(findings);
    let mut commands = git.values("core", "sshcommand");
    if let Some(command) = context.variable("GIT_SSH_COMMAND") {
        commands.push(command.to_string_lossy().into());
    }
    let mut files = Vec::new();
    for home in context.homes() {
        Walk::new(&home.join(".ssh"), MAX_ENTRIES).each(|directory, entry| {
            files.push(directory.join(&entry.name));
        });
        files.extend(identity_files(home, context));
        let words = commands.iter().filter_map(|it| shlex::split(it)).flatten();
        for word in words {
            let value = word.rsplit('=').next().unwrap_or_default();
            files.extend(paths(value.trim_start_matches("-i"), home, home, context));
        }
    }
    files.sort();
    files.retain(|file| is_private_key(file));
    let is_open = reach.opens_ssh(|| {
        let mut urls = remote_urls(&git);
        // Resolving an alias runs ssh, which is worth its time only if there is a key to decide on.
        if !files.is_empty() && context.homes().any(|it| it.join(CONFIG).exists()) {
            for url in &mut urls {
                if let Some(resolved) = ssh::without_alias(url) {
                    *url = resolved;
                }
            }
        }
        urls.iter()
            .filter_map(|url| ServiceHost::parse(url.as_str()))
            .collect()
    });
    for file in files {
        match findings.place(&file) {
            Some(place) if is_open => findings.note_visible(&place),
            Some(place) => findings.hide(&place),
            None => {}
        }
    }
    if !is_open {
        for home in context.homes() {
            findings.expect(&home.join(".ssh/id_*"), None);
        }
    }
}

/// The keys that the user's ssh configuration names, which may be anywhere.
fn identity_files(home: &Path, context: &Context) -> Vec<PathBuf> {
    let mut keys = Vec::new();
    let mut ahead = vec![home.join(CONFIG)];
    for _ in 0..MAX_CONFIG_FILES {
        let Some(file) = ahead.pop() else { break };
        if !file.is_file() {
            continue;
        }
        let text = fs::read(&file).unwrap_or_default();
        for line in String::from_utf8_lossy(&text).lines() {
            let (key, rest) = line.trim().split_once([' ', '\t', '=']).unwrap_or_default();
            let values =
                shlex::split(rest.trim_start_matches([' ', '\t', '='])).unwrap_or_default();
            let named = |base: &Path| {
                Vec::from_iter(values.iter().flat_map(|it| paths(it, base, home, context)))
            };
            match key.to_lowercase().as_str() {
                "identityfile" => keys.extend(named(home)),
                "include" => ahead.extend(named(&home.join(".ssh"))),
                _ => {}
            }
        }
    }
    keys
}

/// The files that `written` may stand for, for any host and user. A relative path starts at `base`.
fn paths(written: &str, base: &Path, home: &Path, context: &Context) -> Vec<PathBuf> {
    let mut pattern = context.expand_variables(written);
    for token in ["%h", "%n", "%r", "%u"] {
        pattern = pattern.replace(token, "*");
    }
    let inside = pattern.strip_prefix("~/").or(pattern.strip_prefix("%d/"));
    matches(&inside.map_or_else(|| base.join(&pattern), |it| home.join(it)))
}

fn is_private_key(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_named_so = name.starts_with("id_") && !name.contains(".pub");
    let mut head = Vec::new();
    file.is_file()
        && File::open(file).is_ok_and(|file| file.take(HEAD_BYTES).read_to_end(&mut head).is_ok())
        && (is_named_so || head.contains_str("PRIVATE KEY") || head.starts_with(b"PuTTY-User-Key"))
}

/// The URLs of the project's remotes that lead over ssh.
fn remote_urls(settings: &Settings) -> Vec<Url> {
    let written = settings.remote_urls();
    let mut urls = Vec::from_iter(written.iter().filter_map(|it| ssh::url_of(it)));
    urls.dedup();
    urls
}
