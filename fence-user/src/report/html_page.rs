//! The frame and the parts of a page that loads nothing else.

use std::fmt::{Display, Formatter, Result, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use fence_core::printable::printable;
use sha2::{Digest, Sha256};

use super::overview::Note;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// A box that narrows a table to the rows with its words.
pub(super) struct Filter {
    pub label: &'static str,
    /// Where it looks. `None` is the whole row.
    pub column: Option<usize>,
}

/// Escapes a string for HTML. Every string from the record must go through this.
pub(super) struct Text<T>(pub T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        for c in printable(&self.0.to_string()).chars() {
            match c {
                '&' => f.write_str("&amp;")?,
                '<' => f.write_str("&lt;")?,
                '>' => f.write_str("&gt;")?,
                '"' => f.write_str("&quot;")?,
                '\'' => f.write_str("&#39;")?,
                _ => f.write_char(c)?,
            }
        }
        Ok(())
    }
}

/// Starts the page. Should escaping ever fail, the content security policy still lets nothing run or load.
pub(super) fn begin(f: &mut Formatter<'_>, verdict: &str) -> Result {
    let [style, script] = [STYLE, SCRIPT].map(|s| BASE64_STANDARD.encode(Sha256::digest(s)));
    writeln!(
        f,
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>fence: {verdict}</title>
<style>{STYLE}</style></head>
<body><main>"#
    )
}

pub(super) fn end(f: &mut Formatter<'_>) -> Result {
    writeln!(f, "</main><script>{SCRIPT}</script></body></html>")
}

pub(super) fn alerts(f: &mut Formatter<'_>, alerts: &[Note]) -> Result {
    for alert in alerts {
        writeln!(f, r#"<p class="alert">{}</p>"#, note(alert))?;
    }
    Ok(())
}

/// Ends a section with a table. Its filter boxes need JavaScript, so they are hidden until the script
/// runs.
pub(super) fn table(
    f: &mut Formatter<'_>,
    filters: &[Filter],
    headings: &str,
    rows: impl Fn(&mut Formatter<'_>) -> Result,
) -> Result {
    f.write_str(r#"<p class="tools" hidden><output></output>"#)?;
    for Filter { label, column } in filters {
        let column = column.map_or(String::new(), |index| format!(r#" data-column="{index}""#));
        write!(
            f,
            r#"<input type="search" placeholder="{label}" aria-label="{label}"{column}>"#
        )?;
    }
    writeln!(
        f,
        r#"</p>
<div class="card rows" tabindex="0"><table><thead><tr>{headings}<tbody>"#
    )?;
    rows(f)?;
    f.write_str("</table></div></section>\n")
}

/// Ends a section that has nothing to list.
pub(super) fn empty(f: &mut Formatter<'_>, text: &str) -> Result {
    writeln!(f, r#"<p class="card empty">{text}</p></section>"#)
}

pub(super) fn notes(f: &mut Formatter<'_>, heading: &str, notes: &[Note]) -> Result {
    if notes.is_empty() {
        return Ok(());
    }
    write!(f, r#"<section><h2>{heading}</h2><ul class="card">"#)?;
    for each in notes {
        writeln!(f, "<li>{}", note(each))?;
    }
    f.write_str("</ul></section>\n")
}

fn note(note: &Note) -> String {
    let values = note
        .values
        .iter()
        .map(|value| format!(" <code>{}</code>", Text(value)));
    Text(&note.text).to_string() + &String::from_iter(values)
}
