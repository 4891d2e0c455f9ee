//! What the scanners share.

use std::ops::Range;

/// Stands between arguments. No argument can contain it.
pub const SEPARATOR: char = '\0';

pub type Secrets = Vec<Range<usize>>;

/// The first position from `start` with a byte that `stops`, or else the end of the argument.
pub fn until(text: &str, start: usize, stops: impl Fn(u8) -> bool) -> usize {
    let mut rest = text.as_bytes()[start..].iter();
    rest.position(|&byte| byte == 0 || stops(byte))
        .map_or(text.len(), |length| start + length)
}

pub fn end_of_argument(text: &str, start: usize) -> usize {
    until(text, start, |_| false)
}

pub fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// The value at `start` in a script: what is inside its quotes, or up to white space, a quote or a
/// byte of `stops`.
pub fn value_at(text: &str, start: usize, stops: &[u8]) -> Range<usize> {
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
