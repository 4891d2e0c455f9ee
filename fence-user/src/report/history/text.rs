//! The merged report for a terminal.

use fence_core::receipt::Usage;

use super::summary::{Summary, Tone, outcome};
use crate::report::text_page::{
    BAD, DIM, GOOD, PLAIN, Page, SCREEN_COMMANDS, SCREEN_TARGETS, Terminal,
};

pub(super) fn render(summary: &Summary, terminal: Terminal) -> String {
    let style = |tone| match tone {
        Tone::Bad => BAD,
        Tone::Good => GOOD,
    };
    let mut page = Page::new(terminal);
    page.line(
        0,
        style(summary.tone()),
        &format!("fence: {}", summary.verdict()),
    );
    page.line(2, DIM, &summary.period());
    page.alerts(&summary.alerts());
    page.notes("What happened", &summary.happenings());
    page.notes("By machine", &summary.machines());
    for section in summary.sections() {
        page.heading(section.heading);
        page.list(2, &section.rows, SCREEN_TARGETS, |page, usage| {
            page.titled(
                style(section.tone),
                &usage.destination.to_string(),
                &outcome(usage),
            );
            details(page, usage, summary);
        });
    }
    page.text
}

fn details(page: &mut Page, usage: &Usage, summary: &Summary) {
    let [first, last] = [usage.first_seen, usage.last_seen].map(|it| it.calendar());
    page.line(
        4,
        DIM,
        &format!("first {first}, last {last} in run {}", usage.last_run_id),
    );
    page.list(4, &usage.commands, SCREEN_COMMANDS, |page, command| {
        page.line(4, PLAIN, &format!("by: {command}"));
    });
    if usage.more_commands {
        page.line(4, DIM, "and by other commands");
    }
    page.list(4, &usage.origins, SCREEN_COMMANDS, |page, origin| {
        page.line(4, PLAIN, &format!("from: {origin}"));
    });
    if summary.has_machines() && !usage.machines.is_empty() {
        let machines = Vec::from_iter(usage.machines.keys().map(String::as_str));
        page.line(4, PLAIN, &format!("on: {}", machines.join(", ")));
    }
}
