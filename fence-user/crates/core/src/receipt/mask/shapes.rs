//! Secrets known by their form alone.

use std::net::Ipv4Addr;
use std::ops::Range;

use super::scan::{Secrets, end_of_argument, is_quote, until};

/// The prefixes of well-known tokens, each with the minimum length of what follows it.
const TOKENS: &[(&str, usize)] = &[
    ("ghp_", 16),
    ("gho_", 16),
    ("ghu_", 16),
    ("ghs_", 16),
    ("ghr_", 16),
    ("github_pat_", 16),
    ("glpat-", 16),
    ("gldt-", 16),
    ("glrt-", 16),
    ("glcbt-", 16),
    ("glptt-", 16),
    ("sk-", 20),
    ("sk_live_", 10),
    ("sk_test_", 10),
    ("rk_live_", 10),
    ("rk_test_", 10),
    ("whsec_", 16),
    ("xoxa-", 10),
    ("xoxb-", 10),
    ("xoxe-", 10),
    ("xoxp-", 10),
    ("xoxr-", 10),
    ("xoxs-", 10),
    ("xapp-", 10),
    ("AKIA", 16),
    ("ASIA", 16),
    ("AIza", 30),
    ("ya29.", 20),
    ("GOCSPX-", 20),
    ("npm_", 30),
    ("pypi-", 30),
    ("hf_", 30),
    ("dckr_pat_", 16),
    ("dop_v1_", 30),
    ("hvs.", 20),
    ("shpat_", 20),
    ("SG.", 30),
    ("AGE-SECRET-KEY-", 20),
    // A JSON Web Token: `{"` in base64.
    ("eyJ", 24),
];

/// URLs whose path is the credential.
const WEBHOOKS: &[&str] = &[
    "hooks.slack.com/services/",
    "discord.com/api/webhooks/",
    "api.telegram.org/bot",
];

/// A URL's user name of this length is taken for a token.
const LONG_USER: usize = 16;

pub(super) fn urls(text: &str, cut: bool, secrets: &mut Secrets) {
    for (at, mark) in text.match_indices("://") {
        let start = at + mark.len();
        let opener = text[..at]
            .bytes()
            .rfind(|b| !b.is_ascii_alphanumeric() && *b != b'+');
        let closer = opener.filter(|&byte| is_quote(byte)).unwrap_or(b'"');
        let url = &text[start..until(text, start, |b| b.is_ascii_whitespace() || b == closer)];
        let Some(end) = end_of_credentials(url, cut && start + url.len() == text.len()) else {
            continue;
        };
        let user = url[..end].find(':').unwrap_or(end);
        if user >= LONG_USER || user + 1 == end {
            secrets.push(start..start + user);
        }
        if user < end {
            secrets.push(start + user + 1..start + end);
        }
    }
    for webhook in WEBHOOKS {
        for (at, _) in text.match_indices(webhook) {
            let start = at + webhook.len();
            secrets.push(start..until(text, start, |b| b.is_ascii_whitespace() || is_quote(b)));
        }
    }
}

/// Where `user:password` ends in `url`, which is without its scheme. People do not always escape
/// the `/`, `#` and `@` in a password.
fn end_of_credentials(url: &str, is_truncated: bool) -> Option<usize> {
    let authority = &url[..url.find(['/', '?', '#']).unwrap_or(url.len())];
    let is_port = |text: &str| text.starts_with('$') || text.bytes().all(|b| b.is_ascii_digit());
    let has_password = !url.starts_with('[')
        && authority
            .split_once(':')
            .is_some_and(|(_, rest)| !is_port(rest));
    let is_host = |text: &str| text.contains(['.', ':', '[']) || text == "localhost";
    match authority.rfind('@') {
        Some(at) if !has_password || is_host(&authority[at..][1..]) => Some(at),
        Some(_) => url.rfind('@'),
        None if has_password => url.rfind('@').or(is_truncated.then_some(url.len())),
        None => (is_truncated && authority == url).then_some(url.len()),
    }
}

/// `user:password@host` with no scheme, as curl, proxy variables and Go's database drivers take it.
pub(super) fn logins(text: &str, secrets: &mut Secrets) {
    for (at, _) in text.match_indices('@') {
        let word = text[..at].rsplit(['\0', ' ', '"', '\'', '@']).next();
        let Some((user, password)) = word.and_then(|word| word.split_once(':')) else {
            continue;
        };
        let in_host = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-');
        let host = &text[at + 1..until(text, at + 1, |byte| !in_host(byte))];
        // Not the version in `npm:left-pad@1.3`, or the digest in `alpine:3@sha256:…`.
        let is_host = matches!(host, "localhost" | "tcp")
            || host.parse::<Ipv4Addr>().is_ok()
            || (host.contains('.') && host.ends_with(|c: char| c.is_ascii_alphabetic()));
        if is_host && user != "mailto" && !password.starts_with("//") {
            secrets.push(at - password.len()..at);
        }
    }
}

pub(super) fn tokens(text: &str, secrets: &mut Secrets) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        // After `%3D` or `\n`, as well as after punctuation.
        let starts_word = match bytes[..at] {
            [.., b'%', _, _] | [.., b'\\', _] | [] => true,
            [.., last] => !last.is_ascii_alphanumeric(),
        };
        if starts_word && let Some(token) = token_at(text, at) {
            at = token.end;
            secrets.push(token);
        } else {
            at += 1;
        }
    }
}

/// The part after the prefix, which stays to show what kind of token it was.
fn token_at(text: &str, at: usize) -> Option<Range<usize>> {
    let rest = &text.as_bytes()[at..];
    let (prefix, least) = TOKENS
        .iter()
        .find(|(prefix, _)| rest.starts_with(prefix.as_bytes()))?;
    let dotted = prefix.ends_with('.') || *prefix == "eyJ";
    let start = at + prefix.len();
    let end = until(text, start, |byte| {
        !(byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_') || (dotted && byte == b'.'))
    });
    // Skip names like `npm_config_fetch_retry_maxtimeout`: a token is not all short lower-case
    // words.
    let is_words = text[start..end]
        .split(['_', '-'])
        .all(|part| part.len() < 14 && part.bytes().all(|byte| byte.is_ascii_lowercase()));
    (end - start >= *least && !is_words).then_some(start..end)
}

pub(super) fn private_keys(text: &str, secrets: &mut Secrets) {
    for mark in ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"] {
        for (at, _) in text.match_indices(mark) {
            let label = text[..at].rsplit("-----").next().unwrap_or_default();
            if label.starts_with("BEGIN") {
                let start = at + mark.len();
                let body = &text[start..end_of_argument(text, start)];
                secrets.push(start..start + body.find("-----END").unwrap_or(body.len()));
            }
        }
    }
}
