//! Finds credentials in a command line.
//!
//! The arguments are scanned as one text, because a secret looks the same in an argument of its own
//! and inside the script of `sh -c`. Each scanner adds the ranges that it would hide. They work on
//! bytes and stop only at ASCII, so every range lies between characters.

mod flags;
mod names;
mod shapes;
#[cfg(test)]
mod tests;

use std::ops::Range;

/// Stands between arguments. No argument can contain it.
pub(super) const SEPARATOR: char = '\0';

const MASK: &str = "***";

type Secrets = Vec<Range<usize>>;

/// `cut` says that the text may end in the middle of a secret.
pub(super) fn mask(text: &str, cut: bool) -> String {
    let mut secrets = Secrets::new();
    shapes::urls(text, cut, &mut secrets);
    shapes::logins(text, &mut secrets);
    shapes::tokens(text, &mut secrets);
    shapes::private_keys(text, &mut secrets);
    names::assignments(text, &mut secrets);
    flags::values(text, &mut secrets);
    secrets.retain(|secret| !secret.is_empty());
    secrets.sort_by_key(|secret| secret.start);

    let mut masked = String::with_capacity(text.len());
    let mut done = 0;
    for secret in secrets {
        if secret.start > done || masked.is_empty() {
            masked.push_str(&text[done..secret.start]);
            masked.push_str(MASK);
        }
        done = done.max(secret.end);
    }
    masked + &text[done..]
}

/// The first position from `start` with a byte that `stops`, or else the end of the argument.
fn until(text: &str, start: usize, stops: impl Fn(u8) -> bool) -> usize {
    let mut rest = text.as_bytes()[start..].iter();
    rest.position(|&byte| byte == 0 || stops(byte))
        .map_or(text.len(), |length| start + length)
}

fn end_of_argument(text: &str, start: usize) -> usize {
    until(text, start, |_| false)
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// The value at `start` in a script: what is inside its quotes, or up to white space, a quote or a
/// byte of `stops`.
fn value_at(text: &str, start: usize, stops: &[u8]) -> Range<usize> {
    let bytes = text.as_bytes();
    match bytes[start..] {
        // JSON inside a quoted script.
        [b'\\', b'"', ..] => {
            let end = until(text, start + 2, |byte| byte == b'"');
            start + 2..end - usize::from(bytes[end - 1] == b'\\')
        }
        [quote, ..] if is_quote(quote) => {
            let mut end = until(text, start + 1, |byte| byte == quote);
            while bytes.get(end) == Some(&quote) && bytes[end - 1] == b'\\' {
                end = until(text, end + 1, |byte| byte == quote);
            }
            start + 1..end
        }
        _ => {
            let stop = |b: u8| b.is_ascii_whitespace() || is_quote(b) || stops.contains(&b);
            start..until(text, start, stop)
        }
    }
}
