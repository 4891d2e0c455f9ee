//! From the bytes of a file to its text.

use std::borrow::Cow;
use std::io::{self, Read};

use super::error::{PolicyError, policy_error};

const MAX_BYTES: u64 = 4 << 20;

/// Reads a whole file, stopping as soon as it is too large to be a policy.
pub(super) fn read_bounded(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(
            "it is larger than 4 MiB; check that it is a policy, and shorten it with wildcards",
        ));
    }
    Ok(bytes)
}

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and makes every line end in LF.
pub(super) fn decode(bytes: &[u8]) -> Result<String, PolicyError> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes)?,
        // Another encoding is harmless in a comment. In a value, the reader refuses U+FFFD.
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    let text = text.trim_start_matches('\u{feff}');
    let text = plain_spaces(&text.replace("\r\n", "\n").replace('\r', "\n"));
    // The YAML parser takes a NUL for the end, which would drop the rules after it.
    match text.find('\0') {
        Some(at) => Err(
            policy_error!("the file holds a NUL byte; save it as UTF-8 text")
                .at(text[..at].matches('\n').count() + 1),
        ),
        None => Ok(text),
    }
}

/// Text pasted from a web page has no-break spaces where YAML needs plain ones. One inside a word
/// is kept, as it may be part of a file's name.
fn plain_spaces(text: &str) -> String {
    let mut previous = '\n';
    let plain = |character| {
        let separates = character == '\u{a0}' && matches!(previous, '\n' | ' ' | ':' | '-' | ',');
        previous = if separates { ' ' } else { character };
        previous
    };
    text.chars().map(plain).collect()
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, PolicyError> {
    let (pairs, rest) = bytes.as_chunks();
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<String, _>>()
        .ok()
        .filter(|_| rest.is_empty())
        .ok_or_else(|| policy_error!("the file is damaged UTF-16; save it as UTF-8"))
}

/// Takes out the `//` and `/* */` comments that editors permit in JSON, keeping line numbers.
/// Text that does not start as JSON does is returned as it is.
pub(super) fn without_json_comments(text: &str) -> Cow<'_, str> {
    let start = text.trim_start();
    let object = start.strip_prefix('{').map_or(start, str::trim_start);
    let is_json = start.starts_with('{') && object.starts_with('"');
    if !(is_json || object.starts_with("//") || object.starts_with("/*")) {
        return text.into();
    }
    let mut kept = String::with_capacity(text.len());
    let (mut rest, mut in_string, mut escaped) = (text, false, false);
    while let Some(character) = rest.chars().next() {
        let comment = match rest.get(..2) {
            Some("//") if !in_string && !kept.ends_with(':') => {
                rest.find('\n').or(Some(rest.len()))
            }
            Some("/*") if !in_string => match rest[2..].find("*/") {
                Some(end) => Some(end + 4),
                None => return text.into(),
            },
            _ => None,
        };
        if let Some(length) = comment {
            kept.extend(rest[..length].matches('\n'));
        } else {
            in_string ^= character == '"' && !escaped;
            escaped = in_string && character == '\\' && !escaped;
            // JSON takes a tab wherever it takes a space. YAML does not.
            kept.push(if character == '\t' && !in_string {
                ' '
            } else {
                character
            });
        }
        rest = &rest[comment.unwrap_or(character.len_utf8())..];
    }
    kept.into()
}
