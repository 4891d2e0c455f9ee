//! The answer to `fence report --host`.

use std::fmt::{self, Display, Formatter};

use fence_core::receipt::{Outcome, Sighting, to_json};

use super::columns::{self, or_dash};
use super::format::Format;
use super::html_page::{self, Filter, Text};
use super::markdown_page::{cell, row, within};
use super::words::counted;

const HEADER: [&str; 7] = [
    "Last seen",
    "Target",
    "Outcome",
    "Machine",
    "Origin",
    "Run",
    "Command",
];
/// With the heading, it fits in a comment's 65,536 characters.
const MAX_MARKDOWN_BYTES: usize = 60_000;
const NOTHING: &str = "No run tried a host that matches.";

pub fn render(rows: &[Sighting], format: Format) -> String {
    match format {
        Format::Json => to_json(&rows),
        Format::Html => Page(rows).to_string(),
        _ if rows.is_empty() => format!("{NOTHING}\n"),
        Format::Text => {
            let header = HEADER.map(str::to_uppercase);
            columns::table(
                header.each_ref().map(String::as_str),
                rows.iter().map(cells),
            )
        }
        Format::Markdown => {
            let lines = rows.iter().map(|it| row(cells(it).map(|text| cell(&text))));
            let rule = "---|".repeat(HEADER.len());
            format!(
                "| {} |\n|{rule}\n{}",
                HEADER.join(" | "),
                within(MAX_MARKDOWN_BYTES, lines)
            )
        }
    }
}

fn cells(Sighting { who, seen }: &Sighting) -> [String; 7] {
    let outcome = match who.outcome {
        Outcome::Denied => "denied",
        Outcome::WouldBeDenied => "would be denied",
        Outcome::Reached => "reached",
        Outcome::NoAnswer => "no answer",
        Outcome::LookedUp => "looked up",
    };
    let origins = Vec::from_iter(who.origins.iter().map(ToString::to_string)).join(" or ");
    [
        seen.last_seen.calendar(),
        who.destination.to_string(),
        outcome.into(),
        or_dash(who.machine.as_ref()),
        or_dash(Some(origins).filter(|it| !it.is_empty())),
        seen.last_run_id.clone(),
        who.command.clone(),
    ]
}

struct Page<'a>(&'a [Sighting]);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let title = counted(self.0.len(), "match");
        html_page::begin(f, &title)?;
        write!(f, r#"<section id="sightings"><h2>{title}</h2>"#)?;
        let filter = Filter {
            label: "Filter",
            column: None,
        };
        let headings = String::from_iter(HEADER.map(|heading| format!("<th>{heading}")));
        html_page::table(f, &[filter], &headings, |f| {
            for sighting in self.0 {
                f.write_str("<tr>")?;
                for text in cells(sighting) {
                    write!(f, "<td><code>{}</code> ", Text(text))?;
                }
            }
            Ok(())
        })?;
        html_page::end(f)
    }
}
