//! The report as one page that loads nothing else.

use std::fmt::{Display, Formatter, Result, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::overview::{Note, Overview, Reached, parents, total};
use super::timeline::{Lane, LaneKind, SCALE, Timeline};
use super::words::{bytes, duration, grouped};
use fence_core::printable::{printable, shorten};
use fence_core::receipt::Denial;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

pub(super) struct Page<'a>(pub &'a Overview<'a>);

/// Escapes a string for HTML. Every string from the record must go through this.
struct Text<T>(T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        printable(&self.0.to_string())
            .chars()
            .try_for_each(|c| match c {
                '&' => f.write_str("&amp;"),
                '<' => f.write_str("&lt;"),
                '>' => f.write_str("&gt;"),
                '"' => f.write_str("&quot;"),
                '\'' => f.write_str("&#39;"),
                _ => f.write_char(c),
            })
    }
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.head(f)?;
        f.write_str("<body><main>\n")?;
        self.header(f)?;
        self.timeline(f)?;
        notes(f, "By origin", &self.0.origins())?;
        self.denied(f)?;
        self.refused_paths(f)?;
        self.reached(f)?;
        notes(f, "Commands", &self.0.commands())?;
        notes(f, "During the run", &self.0.changes())?;
        notes(f, "Policy", &self.0.policy())?;
        self.limits(f)?;
        writeln!(f, "</main><script>{SCRIPT}</script></body></html>")
    }
}

impl Page<'_> {
    /// Should escaping ever fail, the content security policy still lets nothing run or load.
    fn head(&self, f: &mut Formatter<'_>) -> Result {
        let [style, script] = [STYLE, SCRIPT].map(|s| BASE64_STANDARD.encode(Sha256::digest(s)));
        let verdict = self.0.verdict();
        writeln!(
            f,
            r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>fence: {verdict}</title>
<style>{STYLE}</style></head>"#
        )
    }

    fn header(&self, f: &mut Formatter<'_>) -> Result {
        let (overview, receipt) = (self.0, self.0.receipt);
        let platform = &receipt.platform;
        writeln!(
            f,
            r#"<header class="{tone}"><p class="brand">fence receipt, run {id}</p><h1>{verdict}</h1>
<p class="subject"><code>{subject}</code></p>
<dl><div><dt>Result<dd>{outcome}</div><div><dt>Started<dd>{started}</div>
<div><dt>Traffic<dd>{sent} sent, {received} received</div><div><dt>Mode<dd>{mode}</div>
<div><dt>Platform<dd>{os} {kernel}, DNS {dns}</div></dl></header>"#,
            tone = if overview.is_clean() {
                "reached"
            } else {
                "denied"
            },
            verdict = overview.verdict(),
            subject = Text(overview.subject()),
            outcome = overview.outcome(),
            started = receipt.run.started.calendar(),
            sent = bytes(total(overview.reached.iter().map(Reached::sent))),
            received = bytes(total(overview.reached.iter().map(Reached::received))),
            mode = receipt.mode,
            os = Text(&platform.os),
            kernel = Text(&platform.kernel),
            dns = Text(&platform.dns),
            id = Text(&receipt.run.id),
        )?;
        for line in overview.pushes() {
            writeln!(f, "<p><strong>{}</strong></p>", Text(line))?;
        }
        for alert in overview.alerts() {
            writeln!(f, r#"<p class="alert">{}</p>"#, note(&alert))?;
        }
        Ok(())
    }

    fn timeline(&self, f: &mut Formatter<'_>) -> Result {
        let timeline = Timeline::of(self.0);
        f.write_str("<section><h2>Timeline</h2>")?;
        if timeline.lanes.is_empty() {
            return empty(f, "The run used no network.");
        }
        f.write_str(
            r#"<p class="tools"><span class="key denied">denied</span>
<span class="key reached">reached</span> first to last time seen</p><div class="card timeline">"#,
        )?;
        timeline.lanes.iter().try_for_each(|each| lane(f, each))?;
        let [middle, end] = [timeline.millis / 2, timeline.millis].map(duration);
        writeln!(
            f,
            r#"<span></span><div class="axis"><span>0</span><span>{middle}</span><span>{end}</span></div></div></section>"#
        )
    }

    fn denied(&self, f: &mut Formatter<'_>) -> Result {
        write!(
            f,
            r#"<section id="denied"><h2>{}</h2>"#,
            self.0.denied_heading()
        )?;
        if self.0.refused.is_empty() {
            return empty(f, "No denial was recorded.");
        }
        let headings = r#"<th>Target<th>Command<th>Why, and what would allow it<th class="number">Attempts<th class="number">First at"#;
        table(f, headings, |f| {
            let mut rows = self.0.refused.iter().flat_map(|refused| &refused.rows);
            rows.try_for_each(|denial| self.denial(f, denial))
        })
    }

    fn denial(&self, f: &mut Formatter<'_>, denial: &Denial) -> Result {
        let (tone, quiet) = if denial.quiet {
            ("quiet", ", quiet")
        } else {
            ("denied", "")
        };
        let address = denial.address.filter(|_| denial.host.is_some());
        let fix = match &denial.fix {
            Some(fix) => format!(r#"<code class="fix">{}</code>"#, Text(fix)),
            None => "<small>No rule can allow this.</small>".to_owned(),
        };
        writeln!(
            f,
            r#"<tr><td><code class="{tone}">{target}</code> <small>{kind}{at}{quiet}, pid {pid}</small> <td><div class="command"><code class="parents">{parents}</code><code>{command}</code></div> <td>{why} {fix} <td class="number">{count} <td class="number" title="{first} to {last}">{offset}"#,
            target = Text(denial.target()),
            kind = Text(&denial.kind),
            at = address.map_or(String::new(), |address| format!(" at {address}")),
            pid = denial.pid,
            parents = Text(parents(denial)),
            command = Text(&denial.command),
            why = Text(&denial.why),
            count = grouped(denial.count),
            first = denial.first_seen,
            last = denial.last_seen,
            offset = self.0.offset(denial.first_seen),
        )
    }

    fn refused_paths(&self, f: &mut Formatter<'_>) -> Result {
        let rows = &self.0.receipt.refused_paths;
        if rows.is_empty() {
            return Ok(());
        }
        f.write_str(r#"<section id="paths"><h2>Refused paths</h2>"#)?;
        table(
            f,
            r#"<th>Path<th>Command<th class="number">Attempts"#,
            |f| {
                rows.iter().try_for_each(|row| {
                writeln!(
                    f,
                    r#"<tr><td><code>{}</code> <small>{}</small> <td><div class="command"><code>{}</code></div> <td class="number">{}"#,
                    Text(&row.path),
                    Text(row.label()),
                    Text(&row.command),
                    grouped(row.count),
                )
            })
            },
        )
    }

    fn reached(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(r#"<section id="reached"><h2>Reached</h2>"#)?;
        if self.0.reached.is_empty() {
            return empty(f, "No host was reached.");
        }
        let headings = r#"<th>Host<th>Commands<th class="number">Connections<th class="number">Sent<th class="number">Received"#;
        table(f, headings, |f| {
            self.0.reached.iter().try_for_each(|each| host(f, each))
        })
    }

    fn limits(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(r#"<section><h2>Limits</h2><ul class="card">"#)?;
        for limit in &self.0.receipt.limits {
            writeln!(
                f,
                "<li><code>{}</code> {}",
                Text(&limit.id),
                Text(&limit.text)
            )?;
        }
        f.write_str("</ul></section>\n")
    }
}

fn host(f: &mut Formatter<'_>, reached: &Reached) -> Result {
    let addresses: Vec<_> = reached.addresses().map(|a| a.to_string()).collect();
    write!(
        f,
        r#"<tr><td><code class="reached">{}</code> <small>{}</small> <td><div class="command">"#,
        Text(&reached.target),
        shorten(&addresses.join(", "), 200),
    )?;
    for command in reached.commands() {
        write!(f, "<div><code>{}</code></div> ", Text(command))?;
    }
    if reached.has_more_commands() {
        f.write_str("<small>and others</small>")?;
    }
    writeln!(
        f,
        r#"</div> <td class="number">{} <td class="number">{} <td class="number">{}"#,
        grouped(reached.connections()),
        bytes(reached.sent()),
        bytes(reached.received()),
    )
}

fn lane(f: &mut Formatter<'_>, lane: &Lane) -> Result {
    let (tone, label) = (css_class(lane.kind), Text(&lane.label));
    write!(
        f,
        r#"<code title="{label}">{label}</code><svg class="{tone}" role="img" aria-label="{tone}">"#
    )?;
    for &(first, last) in &lane.spans {
        let [first, last] = [first, last].map(|position| position as f64 * 100.0 / SCALE as f64);
        write!(f, r#"<line x1="{first}%" x2="{last}%" y1="50%" y2="50%"/>"#)?;
    }
    f.write_str("</svg>\n")
}

fn css_class(kind: LaneKind) -> &'static str {
    match kind {
        LaneKind::Denied => "denied",
        LaneKind::Quiet => "quiet",
        LaneKind::Reached => "reached",
        LaneKind::Reload => "reload",
    }
}

/// Ends a section with a table. Its filter box needs JavaScript, so it is hidden until the script
/// runs.
fn table(
    f: &mut Formatter<'_>,
    headings: &str,
    rows: impl Fn(&mut Formatter<'_>) -> Result,
) -> Result {
    writeln!(
        f,
        r#"<p class="tools" hidden><output></output><input type="search" placeholder="Filter" aria-label="Filter the rows"></p>
<div class="card rows" tabindex="0"><table><thead><tr>{headings}<tbody>"#
    )?;
    rows(f)?;
    f.write_str("</table></div></section>\n")
}

/// Ends a section that has nothing to list.
fn empty(f: &mut Formatter<'_>, text: &str) -> Result {
    writeln!(f, r#"<p class="card empty">{text}</p></section>"#)
}

fn notes(f: &mut Formatter<'_>, heading: &str, notes: &[Note]) -> Result {
    if notes.is_empty() {
        return Ok(());
    }
    write!(f, r#"<section><h2>{heading}</h2><ul class="card">"#)?;
    notes
        .iter()
        .try_for_each(|each| writeln!(f, "<li>{}", note(each)))?;
    f.write_str("</ul></section>\n")
}

fn note(note: &Note) -> String {
    let values = note
        .values
        .iter()
        .map(|value| format!(" <code>{}</code>", Text(value)));
    Text(&note.text).to_string() + &String::from_iter(values)
}
