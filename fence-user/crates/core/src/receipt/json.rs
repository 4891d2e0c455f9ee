//! JSON that is also safe to `cat` into a terminal or a CI log.

use std::fmt::Write;

use serde::Serialize;

use crate::printable::needs_escape;

/// `value` indented, with a final newline.
pub fn to_json(value: &impl Serialize) -> String {
    escaped(serde_json::to_string_pretty(value))
}

/// `value` on one line, with a final newline.
pub fn to_json_line(value: &impl Serialize) -> String {
    escaped(serde_json::to_string(value))
}

/// serde_json escapes the C0 controls only. The rest can occur only inside strings, where `\uXXXX`
/// means the same to a parser.
fn escaped(json: serde_json::Result<String>) -> String {
    let mut json = json.expect("records have string keys and infallible fields");
    json.push('\n');
    if json.is_ascii() && !json.contains('\x7f') && !json.contains("##") {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for (at, c) in json.char_indices() {
        if c != '\n' && needs_escape(c, &json[at..]) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(safe, "\\u{unit:04x}");
            }
        } else {
            safe.push(c);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_change_the_bytes_but_not_the_value() {
        let text = "\u{202e}\u{9b}\x7f\x1b\u{e0041}\\##[error]";
        let json = to_json_line(&text);
        assert!(json.trim_end().bytes().all(|byte| byte.is_ascii_graphic()));
        assert!(!json.contains("##["));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
