//! The merged report as one page.

use std::fmt::{Display, Formatter, Result};

use fence_core::receipt::Usage;

use super::summary::{Summary, Tone};
use crate::report::html_page::{Filter, Text, alerts, begin, end, notes, table};
use crate::report::words::grouped;

const HEADINGS: &str = r#"<th>Host<th>Commands<th>Origins and machines<th class="number">Runs reached<th class="number">Runs denied<th>First and last seen"#;
const FILTERS: [Filter; 3] = [
    Filter {
        label: "Host",
        column: Some(0),
    },
    Filter {
        label: "Command",
        column: Some(1),
    },
    Filter {
        label: "Origin or machine",
        column: Some(2),
    },
];

pub(super) struct Page<'a>(pub &'a Summary<'a>);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let summary = self.0;
        let verdict = summary.verdict();
        begin(f, &verdict)?;
        writeln!(
            f,
            r#"<header class="{}"><p class="brand">fence, merged report</p><h1>{verdict}</h1><p class="subject">The runs {}.</p></header>"#,
            css_class(summary.tone()),
            summary.period(),
        )?;
        alerts(f, &summary.alerts())?;
        notes(f, "What happened", &summary.happenings())?;
        for section in summary.sections() {
            write!(f, r#"<section class="hosts"><h2>{}</h2>"#, section.heading)?;
            table(f, &FILTERS, HEADINGS, |f| {
                for usage in &section.rows {
                    host(f, usage, section.tone)?;
                }
                Ok(())
            })?;
        }
        notes(f, "By machine", &summary.machines())?;
        end(f)
    }
}

fn host(f: &mut Formatter<'_>, usage: &Usage, tone: Tone) -> Result {
    write!(
        f,
        r#"<tr><td><code class="{}">{}</code> <td><div class="command">"#,
        css_class(tone),
        Text(&usage.destination)
    )?;
    for command in &usage.commands {
        item(f, command)?;
    }
    if usage.more_commands {
        f.write_str("<small>and others</small>")?;
    }
    f.write_str(r#"</div> <td><div class="command">"#)?;
    for origin in &usage.origins {
        item(f, origin)?;
    }
    for machine in usage.machines.keys() {
        item(f, machine)?;
    }
    writeln!(
        f,
        r#"</div> <td class="number">{} <td class="number">{} <td><small>{}</small> <small>{}</small> <small>run {}</small>"#,
        grouped(usage.counts.runs_reached),
        grouped(usage.counts.runs_denied),
        usage.first_seen.calendar(),
        usage.last_seen.calendar(),
        Text(&usage.last_run_id),
    )
}

fn item(f: &mut Formatter<'_>, text: impl Display) -> Result {
    write!(f, "<div><code>{}</code></div> ", Text(text))
}

fn css_class(tone: Tone) -> &'static str {
    match tone {
        Tone::Bad => "denied",
        Tone::Good => "reached",
    }
}
