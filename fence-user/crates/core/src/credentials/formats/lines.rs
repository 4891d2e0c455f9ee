//! Formats with one setting on a line. A credential that is commented out is still a credential.

use crate::credentials::headers::is_credential_header;
use crate::credentials::sieve::{Owner, Sieve};

/// One line, read as `key = value` or `key: value` under a `[section]`.
#[derive(Clone, Copy)]
struct Line<'a> {
    /// As it is in the file, with its line end.
    raw: &'a str,
    /// Without white space and comment signs around it.
    text: &'a str,
    is_comment: bool,
    section: &'a str,
}

impl<'a> Line<'a> {
    /// The key and the value on either side of the first of `signs`, without quotes.
    fn split(&self, signs: &[char]) -> (&'a str, &'a str) {
        let (key, value) = self.text.split_once(signs).unwrap_or((self.text, ""));
        (unquoted(key), unquoted(value))
    }
}

pub fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

fn lines(text: &str) -> Vec<Line<'_>> {
    let mut section = "";
    let mut lines = Vec::new();
    for raw in text.split_inclusive('\n') {
        let is_comment = raw.trim_start().starts_with(['#', ';']);
        let text = raw.trim().trim_start_matches(['#', ';']).trim();
        if let Some((name, _)) = text
            .strip_prefix('[')
            .and_then(|rest| rest.rsplit_once(']'))
            && !is_comment
        {
            section = name.trim();
        }
        lines.push(Line {
            raw,
            text,
            is_comment,
            section,
        });
    }
    lines
}

/// `text` without the lines whose `owner` the job may not reach. A line with no owner is a setting.
fn sift<'a>(
    text: &'a str,
    sieve: &mut Sieve,
    mut owner: impl FnMut(Line<'a>) -> Option<Owner<'a>>,
) -> String {
    let mut left = String::new();
    for line in lines(text) {
        let is_kept = match owner(line) {
            // It may be for another host than the section that it is in.
            Some(_) if line.is_comment => sieve.keeps(Owner::Unknown),
            Some(owner) => sieve.keeps(owner),
            None => true,
        };
        if is_kept {
            left.push_str(line.raw);
        }
    }
    left
}

/// The last value of `key` in `section`.
fn setting<'a>(text: &'a str, section: &str, key: &str) -> Option<&'a str> {
    let in_section = |line: &Line| line.section == section && !line.is_comment;
    let last_first = lines(text).into_iter().rev().filter(in_section);
    let mut pairs = last_first.map(|line| line.split(&['=', ':', ' ']));
    let (_, value) = pairs.find(|(name, _)| name.eq_ignore_ascii_case(key))?;
    Some(unquoted(value.trim_start_matches(['=', ':'])))
}

pub fn aws_config(text: &str, sieve: &mut Sieve) -> String {
    const KEYS: [&str; 4] = [
        "aws_access_key_id",
        "aws_secret_access_key",
        "aws_security_token",
        "aws_session_token",
    ];
    sift(text, sieve, |line| {
        let key = line.split(&['=', ':']).0.to_lowercase();
        KEYS.contains(&key.as_str())
            .then_some(Owner::Service("aws"))
    })
}

/// Bundler writes `gems.example.com` as `BUNDLE_GEMS__EXAMPLE__COM`, and a dash as three underscores.
pub fn bundler(text: &str, sieve: &mut Sieve) -> String {
    /// Settings such as `build.nokogiri` have dots too.
    const SETTINGS: [&str; 7] = [
        "build",
        "fallback",
        "gem",
        "github.https",
        "local",
        "mirror",
        "override",
    ];
    let mut left = String::new();
    for line in lines(text) {
        let (key, _) = line.text.split_once(": ").unwrap_or_default();
        let name = key.strip_prefix("BUNDLE_").unwrap_or_default();
        let name = name.replace("___", "-").replace("__", ".").to_lowercase();
        let is_setting = !name.contains('.')
            || SETTINGS
                .iter()
                .any(|it| name == *it || name.starts_with(&format!("{it}.")));
        if is_setting || sieve.keeps(Owner::At(&name)) {
            left.push_str(line.raw);
        }
    }
    left
}

/// `config` is the text of cargo's `config.toml`.
pub fn cargo(text: &str, config: &str, sieve: &mut Sieve) -> String {
    let config = toml::from_str::<serde_json::Value>(config).unwrap_or_default();
    let context = sieve.context;
    sift(text, sieve, |line| {
        let (key, value) = line.split(&['=']);
        let is_token = |key: &str| key.ends_with("token") || key.ends_with("secret-key");
        let mut inline_keys = value
            .split(['{', ','])
            .skip(1)
            .filter_map(|it| it.split_once('='));
        if !is_token(key) && !inline_keys.any(|(key, _)| is_token(unquoted(key))) {
            return None;
        }
        let mut path = line
            .section
            .split('.')
            .chain(key.split('.'))
            .map(unquoted)
            .filter(|part| !part.is_empty());
        match path.next()? {
            "registry" => Some(Owner::Service("cargo")),
            "registries" => {
                let name = path.next()?;
                let variable = format!(
                    "CARGO_REGISTRIES_{}_INDEX",
                    name.to_uppercase().replace('-', "_")
                );
                let index = context
                    .variable(&variable)
                    .and_then(|it| it.to_str())
                    .or(config["registries"][name]["index"].as_str());
                Some(index.map_or(Owner::Unknown, Owner::At))
            }
            _ => None,
        }
    })
}

/// CI systems put their token in an `extraHeader` for the forge's URL, and some tools keep theirs here.
pub fn git_config(text: &str, sieve: &mut Sieve) -> String {
    let of_bare_header = owner_of_bare_header(text, sieve);
    sift(text, sieve, |line| {
        let (kind, url) = line.section.split_once(' ').unwrap_or((line.section, ""));
        let (key, value) = line.split(&['=']);
        match format!("{kind}.{key}").to_lowercase().as_str() {
            "http.extraheader" if !url.is_empty() => Some(Owner::At(unquoted(url))),
            "http.extraheader" if is_credential_header(value) => Some(of_bare_header),
            "github.token" | "github.oauth-token" => Some(Owner::Service("github")),
            "gitlab.token" => Some(Owner::Service("gitlab")),
            "sendemail.smtppass" => {
                Some(setting(text, line.section, "smtpserver").map_or(Owner::Unknown, Owner::At))
            }
            _ => None,
        }
    })
}

/// Whom an `extraHeader` with no URL is for. git sends it to every server, so the job gets it only if it
/// may reach all the remotes in the same file.
fn owner_of_bare_header<'a>(text: &'a str, sieve: &Sieve) -> Owner<'a> {
    let mut owner = Owner::Unknown;
    for line in lines(text) {
        let (key, url) = line.split(&['=']);
        if line.section.starts_with("remote ") && key == "url" && !line.is_comment {
            owner = Owner::At(url);
            if !sieve.is_open(owner) {
                break;
            }
        }
    }
    owner
}

pub fn git_credentials(text: &str, sieve: &mut Sieve) -> String {
    sift(text, sieve, |line| {
        (!line.text.is_empty()).then_some(Owner::At(line.text))
    })
}

/// Also reads `.yarnrc`, which has a space in place of the `=`.
pub fn npmrc(text: &str, sieve: &mut Sieve) -> String {
    const KEYS: [&str; 4] = ["_auth", "_authtoken", "_password", "key"];
    let registry = setting(text, "", "registry").map_or(Owner::Service("npm"), Owner::At);
    sift(text, sieve, |line| {
        let key = line.split(&['=', ' ']).0;
        let (scope, name) = key.rsplit_once(':').unwrap_or(("", key));
        if !KEYS.contains(&name.to_lowercase().as_str()) {
            return None;
        }
        Some(if scope.is_empty() {
            registry
        } else {
            Owner::At(scope)
        })
    })
}

/// Each line is `HOST:PORT:DATABASE:USER:PASSWORD`, where `*` means any.
pub fn pgpass(text: &str, sieve: &mut Sieve) -> String {
    sift(text, sieve, |line| {
        let [host, port, _, _, _, ..] = Vec::from_iter(line.text.split(':'))[..] else {
            return None;
        };
        Some(match port {
            "*" => Owner::At(host),
            _ => Owner::At(&line.text[..host.len() + 1 + port.len()]),
        })
    })
}

pub fn pypirc(text: &str, sieve: &mut Sieve) -> String {
    sift(text, sieve, |line| {
        let is_password = line.split(&['=', ':']).0.eq_ignore_ascii_case("password");
        let repository = || setting(text, line.section, "repository");
        is_password.then(|| repository().map_or(Owner::Service("pypi"), Owner::At))
    })
}

/// Each token is in a block `credentials "HOST" { … }`.
pub fn terraformrc(text: &str, sieve: &mut Sieve) -> String {
    let mut owner = Owner::Unknown;
    sift(text, sieve, |line| {
        let block = line.text.strip_prefix("credentials ");
        if let Some(rest) = block {
            owner = Owner::At(unquoted(rest.split('{').next()?));
        }
        let has_token =
            line.text.starts_with("token") || block.is_some() && line.text.contains('=');
        has_token.then_some(owner)
    })
}
