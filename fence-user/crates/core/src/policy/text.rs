//! From the bytes of a file to its text.

use std::borrow::Cow;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use super::error::{PolicyError, policy_error};

/// Decodes UTF-8 or UTF-16, and makes every line end in LF.
pub fn decode(bytes: &[u8]) -> Result<String, PolicyError> {
    // Policy version 1 takes UTF-16 with no byte order mark, as YAML does. A mark overrides this.
    let encoding = match bytes {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ => UTF_8,
    };
    // Another encoding is harmless in a comment. In a value, the reader refuses U+FFFD.
    let (text, ..) = encoding.decode(bytes);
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

/// Takes out the `//` and `/* */` comments that editors permit in JSON, keeping line numbers.
/// Text that does not start as JSON does is returned as it is.
pub(super) fn without_json_comments(text: &str) -> Cow<'_, str> {
    let start = text.trim_start();
    let object = start.strip_prefix('{').map_or(start, str::trim_start);
    let is_json = start.starts_with('{') && object.starts_with('"');
    if !(is_json || object.starts_with("//") || object.starts_with("/*")) {
        return text.into();
    }
    // JSON takes a tab wherever it takes a space, and nowhere else. YAML does not.
    let mut json = text.replace('\t', " ");
    match json_strip_comments::strip(&mut json) {
        Ok(()) => json.into(),
        // The parser will say what is wrong, and where.
        Err(_) => text.into(),
    }
}
