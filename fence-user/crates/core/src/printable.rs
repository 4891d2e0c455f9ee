//! Text from a job or a project, made safe to show.

use std::borrow::Cow;
use std::fmt::Write;
use std::path::Path;

/// Escapes `text` to one inert line: nothing in it moves a cursor, reorders or hides text, or is a
/// command to a CI runner. Idempotent.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.char_indices().any(|(at, c)| acts(c, &text[at..])) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for (at, c) in text.char_indices() {
        let _ = match c {
            _ if !acts(c, &text[at..]) => safe.write_char(c),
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

/// The first `chars` characters of `text`, the last of them `…` if there were more.
pub fn shorten(text: &str, chars: usize) -> Cow<'_, str> {
    let mut rest = text.char_indices().skip(chars.saturating_sub(1));
    match (rest.next(), rest.next()) {
        (Some((end, _)), Some(_)) => format!("{}…", &text[..end]).into(),
        _ => text.into(),
    }
}

/// Whether `c`, the first character of `rest`, must be escaped: it is invisible, controls the
/// terminal, or starts a CI runner's command.
pub fn acts(c: char, rest: &str) -> bool {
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
        assert_eq!(shorten("ééé", 3), "ééé");
        assert_eq!(shorten("éééé", 3), "éé…");
    }
}
