//! The report as one page that loads nothing else.

use std::fmt::{Display, Formatter, Result};

use fence_core::printable::{Length, shorten};
use fence_core::receipt::Denial;

use super::html_page::{Filter, Text, alerts, begin, empty, end, notes, table};
use super::overview::{Note, Overview, Reached, parents, total};
use super::timeline::{Lane, LaneKind, SCALE, Timeline};
use super::words::{bytes, duration, grouped};

const ANY_WORD: &[Filter] = &[Filter {
    label: "Filter",
    column: None,
}];

pub(super) struct Page<'a>(pub &'a Overview<'a>);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        begin(f, &self.0.verdict())?;
        self.header(f)?;
        notes(f, "Held for review", &self.0.held())?;
        self.timeline(f)?;
        notes(f, "By origin", &self.0.origins())?;
        self.denied(f)?;
        self.refused_paths(f)?;
        self.reached(f)?;
        self.unanswered(f)?;
        notes(f, "Only looked up", &self.0.lookups())?;
        notes(f, "Commands", &self.0.commands())?;
        notes(f, "During the run", &self.0.changes())?;
        notes(f, "Credentials", &self.0.credentials())?;
        notes(f, "Policy", &self.0.policy())?;
        self.limits(f)?;
        end(f)
    }
}

impl Page<'_> {
    fn header(&self, f: &mut Formatter<'_>) -> Result {
        let overview = self.0;
        let receipt = overview.receipt;
        let platform = &receipt.platform;
        writeln!(
            f,
            r#"<header class="{tone}"><p class="brand">fence receipt, run {id}</p><h1>{verdict}</h1>
<p class="subject"><code>{subject}</code></p>
<dl>{project}<div><dt>Result<dd>{outcome}</div><div><dt>Started<dd>{started}</div>
<div><dt>Traffic<dd>{sent} sent, {received} received</div><div><dt>Mode<dd>{mode}</div>
<div><dt>Platform<dd>{os} {kernel}, DNS {dns}</div></dl></header>"#,
            tone = if receipt.is_clean() {
                "reached"
            } else {
                "denied"
            },
            verdict = overview.verdict(),
            subject = Text(receipt.run.subject()),
            project = overview.project().map_or(String::new(), |it| format!(
                "<div><dt>Project<dd>{}</div>",
                Text(it)
            )),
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
        alerts(f, &overview.alerts())?;
        let at_forges = Vec::from_iter(overview.at_forges().into_iter().map(Note::plain));
        notes(f, "Pull requests and pushes", &at_forges)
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
        for each in &timeline.lanes {
            lane(f, each)?;
        }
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
        table(f, ANY_WORD, headings, |f| {
            for denial in self.0.refused.iter().flat_map(|refused| &refused.rows) {
                self.denial(f, denial)?;
            }
            Ok(())
        })
    }

    fn denial(&self, f: &mut Formatter<'_>, denial: &Denial) -> Result {
        let (tone, quiet) = if denial.quiet {
            ("quiet", ", quiet")
        } else {
            ("denied", "")
        };
        let address = denial
            .attempt
            .address
            .filter(|_| denial.attempt.host.is_some());
        let fix = match &denial.fix {
            Some(fix) => format!(r#"<code class="fix">{}</code>"#, Text(fix)),
            None => "<small>No rule can allow this.</small>".to_owned(),
        };
        writeln!(
            f,
            r#"<tr><td><code class="{tone}">{target}</code> <small>{kind}{at}{quiet}, pid {pid}</small> <td><div class="command"><code class="parents">{parents}</code><code>{command}</code></div> <td>{why} {fix} <td class="number">{count} <td class="number" title="{first} to {last}">{offset}"#,
            target = Text(denial.target()),
            kind = Text(&denial.attempt.kind),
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
        let headings = r#"<th>Path<th>Command<th class="number">Attempts"#;
        table(f, ANY_WORD, headings, |f| {
            for row in rows {
                writeln!(
                    f,
                    r#"<tr><td><code>{}</code> <small>{}</small> <td><div class="command"><code>{}</code></div> <td class="number">{}"#,
                    Text(&row.path),
                    Text(row.label()),
                    Text(&row.command),
                    grouped(row.count),
                )?;
            }
            Ok(())
        })
    }

    fn reached(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(r#"<section id="reached"><h2>Reached</h2>"#)?;
        if self.0.reached.is_empty() {
            return empty(f, "No host was reached.");
        }
        hosts(f, &self.0.reached)
    }

    fn unanswered(&self, f: &mut Formatter<'_>) -> Result {
        if self.0.unanswered.is_empty() {
            return Ok(());
        }
        write!(
            f,
            r#"<section id="unanswered"><h2>{}</h2>"#,
            Overview::NO_ANSWER
        )?;
        hosts(f, &self.0.unanswered)
    }

    fn limits(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(r#"<details><summary>Limits</summary><ul class="card">"#)?;
        for limit in &self.0.receipt.limits {
            writeln!(
                f,
                "<li><code>{}</code> {}",
                Text(limit.id.as_str()),
                Text(&limit.text)
            )?;
        }
        f.write_str("</ul></details>\n")
    }
}

fn hosts(f: &mut Formatter<'_>, targets: &[Reached]) -> Result {
    let headings = r#"<th>Host<th>Commands<th class="number">Connections<th class="number">Sent<th class="number">Received"#;
    table(f, ANY_WORD, headings, |f| {
        for target in targets {
            host(f, target)?;
        }
        Ok(())
    })
}

fn host(f: &mut Formatter<'_>, reached: &Reached) -> Result {
    let addresses: Vec<_> = reached.addresses().map(|a| a.to_string()).collect();
    write!(
        f,
        r#"<tr><td><code class="reached">{}</code> <small>{}</small> <td><div class="command">"#,
        Text(&reached.target),
        shorten(&addresses.join(", "), Length::Chars(200)),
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
        grouped(reached.connections()) + &reached.unanswered_note(),
        bytes(reached.sent()),
        bytes(reached.received()),
    )
}

fn lane(f: &mut Formatter<'_>, lane: &Lane) -> Result {
    let tone = css_class(lane.kind);
    let label = Text(&lane.label);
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
        LaneKind::Quiet | LaneKind::Unanswered => "quiet",
        LaneKind::Reached => "reached",
        LaneKind::Reload => "reload",
    }
}
