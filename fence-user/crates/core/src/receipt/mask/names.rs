//! Secrets known by their name: `NAME=value`, `?name=value`, `Name: value`, `"name": "value"`.

use std::ops::Range;

use super::scan::{SEPARATOR, Secrets, end_of_argument, is_quote, until, value_at};

/// A name that ends with one of these holds a secret.
const ENDINGS: &[&str] = &[
    "token",
    "apikey",
    "accesskey",
    "privatekey",
    "authkey",
    "credential",
    "credentials",
    "authorization",
    "cookie",
    "signature",
    "sessionid",
    "storepass",
    "keypass",
    "sshpass",
];

/// So does a name whose last word is one of these.
const LAST_WORDS: &[&str] = &[
    "auth", "bearer", "creds", "jwt", "key", "otp", "pass", "passin", "passout", "pat", "pw",
    "pwd", "sig",
];

/// So does a name with one of these anywhere, unless it ends with one of `ABOUT`.
const ANYWHERE: &[&str] = &["password", "passwd", "passphrase", "secret", "token_"];
const ABOUT: &[&str] = &[
    "dir", "env", "fd", "file", "id", "length", "limit", "name", "path", "stdin", "type", "url",
];

/// The first word of an `Authorization` value, which is worth keeping.
const SCHEMES: &[&str] = &["basic ", "bearer ", "digest ", "token "];

pub(super) fn is_secret(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    if lower.starts_with("--no-") || lower.starts_with("--ask-") || name == "PWD" {
        return false;
    }
    let last_word = last_word(name);
    let is_last = |word: &&str| word.eq_ignore_ascii_case(last_word);
    ENDINGS.iter().any(|ending| lower.ends_with(ending))
        || LAST_WORDS.iter().any(is_last)
        || (ANYWHERE.iter().any(|part| lower.contains(part)) && !ABOUT.iter().any(is_last))
}

/// The last word of `name`. Words are separated by punctuation or by camel case.
fn last_word(name: &str) -> &str {
    let starts_word = |pair: &[u8]| {
        matches!(pair[0], b'-' | b'_' | b'.' | b':' | b'/')
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let start = name.as_bytes().windows(2).rposition(starts_word);
    &name[start.map_or(0, |at| at + 1)..]
}

pub(super) fn assignments(text: &str, secrets: &mut Secrets) {
    // A URL that is itself a parameter of another.
    for (at, sign) in text.match_indices("%3D").chain(text.match_indices("%3d")) {
        let name = text[..at]
            .rsplit(|c| !is_in_name(c))
            .next()
            .unwrap_or_default();
        if is_secret(name) {
            secrets.push(value_at(text, at + sign.len(), b"&#"));
        }
    }
    let mut done = 0;
    for (at, sign) in text.match_indices(['=', ':']) {
        if at < done {
            continue;
        }
        let closed = text[..at].trim_end_matches(' ');
        let unquoted = closed.trim_end_matches(['"', '\'', '\\', ']']);
        let before = unquoted.trim_end_matches(is_in_name);
        let name = &unquoted[before.len()..];
        let in_query = before.ends_with(['?', '&']);
        if !(is_secret(name) || (in_query && matches!(name, "code" | "session"))) {
            continue;
        }
        let start = until(text, at + 1, |byte| byte != b' ');
        let is_spaced = start > at + 1;
        let secret = match sign {
            "=" if in_query => value_at(text, at + 1, b"&#"),
            "=" if is_whole_argument(before) => at + 1..end_of_argument(text, at),
            "=" if closed.len() < at => value_at(text, start, b";"),
            "=" => value_at(text, at + 1, b";"),
            _ if unquoted.len() < closed.len() => {
                without_scheme(text, value_at(text, start, b",}"))
            }
            _ if is_header(name, before, is_spaced) => header_value(text, start, before),
            _ => continue,
        };
        done = secret.end;
        secrets.push(secret);
    }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

/// Whether what follows `before` is an argument that is one value, and not a script.
fn is_whole_argument(before: &str) -> bool {
    before.strip_suffix(SEPARATOR).is_some_and(|before| {
        let previous = before.rsplit(SEPARATOR).next().unwrap_or(before);
        !(previous.starts_with('-') && !previous.starts_with("--") && previous.ends_with('c'))
    })
}

/// Tells `X-Api-Key:value` from `auth:8080` and `npm run token:refresh`.
fn is_header(name: &str, before: &str, is_spaced: bool) -> bool {
    let known = ["authorization", "cookie", "pass"];
    !before.ends_with(['/', '@'])
        && (is_spaced
            || (name.contains('-') && !name.contains('.'))
            || known.iter().any(|known| name.eq_ignore_ascii_case(known))
            || before
                .trim_end_matches([SEPARATOR, ' ', '"', '\''])
                .ends_with("-H"))
}

fn header_value(text: &str, start: usize, before: &str) -> Range<usize> {
    let rest = &text.as_bytes()[start..];
    if rest.first().is_some_and(|&byte| is_quote(byte)) {
        return without_scheme(text, value_at(text, start, b""));
    }
    let end = match before.bytes().last() {
        Some(0) => end_of_argument(text, start),
        Some(quote) if is_quote(quote) => until(text, start, |byte| byte == quote),
        _ => until(text, start, |byte| byte == b'\n' || is_quote(byte)),
    };
    without_scheme(text, start..end)
}

fn without_scheme(text: &str, value: Range<usize>) -> Range<usize> {
    let has_scheme = |scheme: &&&str| {
        let word = text[value.clone()].get(..scheme.len());
        word.is_some_and(|word| word.eq_ignore_ascii_case(scheme))
    };
    value.start + SCHEMES.iter().find(has_scheme).map_or(0, |s| s.len())..value.end
}
