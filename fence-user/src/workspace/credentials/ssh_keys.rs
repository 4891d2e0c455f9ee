//! The user's private ssh keys, which a job gets only if it has somewhere to use them.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use fence_core::credentials::{Destination, Reach};

use super::findings::Findings;
use super::git_files;
use crate::os::ssh;
use crate::workspace::git::Settings;
use crate::workspace::walk::Walk;

/// How many entries of `~/.ssh` are looked at.
const MAX_ENTRIES: usize = 5_000;
/// A key says what it is within this many bytes, even after a few lines of attributes.
const HEAD_BYTES: u64 = 1024;

pub fn find(findings: &mut Findings, reach: &Reach) {
    let mut files = Vec::new();
    let mut configuration = String::new();
    for home in findings.context.homes() {
        Walk::new(&home.join(".ssh"), MAX_ENTRIES).each(|directory, entry| {
            files.push(directory.join(&entry.name));
        });
        let text = fs::read_to_string(home.join(".ssh/config")).unwrap_or_default();
        files.extend(identity_files(&text, home));
        configuration += &text;
    }
    files.sort();
    files.retain(|file| is_private_key(file));
    if files.is_empty() {
        return;
    }
    let is_open = reach.opens_ssh(|| remotes(findings, !configuration.is_empty()));
    for file in files {
        match findings.place(&file) {
            Some(place) if is_open => findings.leave(&place),
            Some(place) => findings.hide(&place),
            None => {}
        }
    }
}

/// The keys that an ssh configuration names, which may be anywhere.
fn identity_files(configuration: &str, home: &Path) -> Vec<PathBuf> {
    let file = |line: &str| {
        let (key, value) = line.trim().split_once([' ', '\t', '='])?;
        let value = value.trim_matches([' ', '\t', '=', '"']);
        let inside = value.strip_prefix("~/").or(value.strip_prefix("%d/"));
        (key.eq_ignore_ascii_case("IdentityFile")).then(|| home.join(inside.unwrap_or(value)))
    };
    configuration.lines().filter_map(file).collect()
}

fn is_private_key(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_named_so = name.starts_with("id_") && !name.contains(".pub");
    let mut head = Vec::new();
    file.is_file()
        && File::open(file).is_ok_and(|file| file.take(HEAD_BYTES).read_to_end(&mut head).is_ok())
        && (is_named_so || head.contains_str("PRIVATE KEY") || head.starts_with(b"PuTTY-User-Key"))
}

/// Where the project's remotes lead over ssh.
fn remotes(findings: &Findings, may_be_aliases: bool) -> Vec<Destination> {
    let mut settings = Settings::default();
    for file in git_files::of_user(findings)
        .iter()
        .chain(&git_files::of_project(findings))
    {
        let text = findings.content(file).unwrap_or_default();
        for (key, values) in Settings::parse(&text).unwrap_or_default().0 {
            settings.0.entry(key).or_default().extend(values);
        }
    }
    let mut urls = Vec::from_iter(
        settings
            .remote_urls()
            .iter()
            .filter_map(|it| ssh::url_of(it)),
    );
    urls.dedup();
    if may_be_aliases {
        urls = (urls.into_iter())
            .map(|url| ssh::without_alias(&url).unwrap_or(url))
            .collect();
    }
    (urls.iter())
        .filter_map(|url| Destination::parse(url.as_str()))
        .collect()
}
