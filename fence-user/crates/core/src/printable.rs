//! Text from a job or a project, made safe to show.

use std::borrow::Cow;
use std::fmt::Write;
use std::path::Path;

/// Escapes `text` to one inert line: nothing in it moves a cursor, reorders or hides text, or is a
/// command to a CI runner. Idempotent.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text
        .char_indices()
        .any(|(at, c)| needs_escape(c, &text[at..]))
    {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for (at, c) in text.char_indices() {
        let _ = match c {
            _ if !needs_escape(c, &text[at..]) => safe.write_char(c),
            '\n' | '\r' | '\t' => write!(safe, "{}", c.escape_default()),
            _ if c.is_ascii() => write!(safe, "\\x{:02x}", u32::from(c)),
            _ => write!(safe, "{}", c.escape_unicode()),
        };
    }
    safe.into()
}

/// A path, safe to print.
pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// How much of a text [`shorten`] keeps.
#[derive(Clone, Copy)]
pub enum Length {
    /// For display: this many characters at most, counting the `…`.
    Chars(usize),
    /// For storage: this many bytes of the text at most, and then the `…`.
    Bytes(usize),
}

/// Returns `text` if it fits in `length`, and otherwise its start followed by `…`.
pub fn shorten(text: &str, length: Length) -> Cow<'_, str> {
    let kept = match length {
        Length::Bytes(bytes) if text.len() > bytes => &text[..text.floor_char_boundary(bytes)],
        Length::Chars(chars) if text.chars().nth(chars).is_some() => {
            let start = text.chars().take(chars.saturating_sub(1));
            &text[..start.map(char::len_utf8).sum()]
        }
        _ => return text.into(),
    };
    format!("{kept}…").into()
}

/// Whether `c`, the first character of `rest`, must be escaped: it is invisible, controls the
/// terminal, or starts a CI runner's command.
pub fn needs_escape(c: char, rest: &str) -> bool {
    match c {
        // Runners obey `##[error]`, `##vso[…]` and `##teamcity[…]` anywhere in a line.
        '#' => rest.strip_prefix("##").is_some_and(|tail| {
            tail.trim_start_matches(|c: char| c.is_ascii_alphabetic())
                .starts_with('[')
        }),
        // Bidirectional controls, line separators and characters with no width.
        '\u{ad}'
        | '\u{34f}'
        | '\u{61c}'
        | '\u{115f}'..='\u{1160}'
        | '\u{180e}'
        | '\u{200b}'..='\u{200f}'
        | '\u{2028}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}'
        | '\u{3164}'
        | '\u{feff}'
        | '\u{ffa0}'
        | '\u{fff9}'..='\u{fffb}'
        | '\u{e0000}'..='\u{e0fff}' => true,
        _ => c.is_control(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_sequences_are_escaped() {
        let hostile = "a\x1b[2J\r\n\u{9b}\u{202e}###[error]é # b";
        let safe = printable(hostile);
        assert_eq!(safe, r"a\x1b[2J\r\n\u{9b}\u{202e}#\x23#[error]é # b");
        assert_eq!(printable(&safe), safe);
    }

    #[test]
    fn only_longer_text_is_shortened() {
        assert_eq!(shorten("ééé", Length::Chars(3)), "ééé");
        assert_eq!(shorten("éééé", Length::Chars(3)), "éé…");
        assert_eq!(shorten("ééé", Length::Bytes(6)), "ééé");
        assert_eq!(shorten("ééé", Length::Bytes(5)), "éé…");
    }
}
