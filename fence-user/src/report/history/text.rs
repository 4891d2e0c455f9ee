//! The merged report for a terminal.

use fence_core::receipt::Usage;

use super::summary::{Summary, outcome};
use crate::report::text_page::{
    BAD, DIM, GOOD, PLAIN, Page, SCREEN_COMMANDS, SCREEN_TARGETS, Terminal,
};

pub(super) fn render(summary: &Summary, terminal: Terminal) -> String {
    let style = |is_bad| if is_bad { BAD } else { GOOD };
    let mut page = Page::new(terminal);
    page.line(
        0,
        style(summary.is_bad()),
        &format!("fence: {}", summary.verdict()),
    );
    page.line(2, DIM, &summary.period());
    page.alerts(&summary.alerts());
    page.notes("By machine", &summary.machines());
    for section in summary.sections() {
        page.heading(section.heading);
        page.list(2, &section.rows, SCREEN_TARGETS, |page, usage| {
            page.titled(
                style(section.is_bad),
                &usage.destination.to_string(),
                &outcome(usage),
            );
            details(page, usage, summary.has_machines());
        });
    }
    page.text
}

fn details(page: &mut Page, usage: &Usage, has_machines: bool) {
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
    if has_machines && !usage.machines.is_empty() {
        let machines = Vec::from_iter(usage.machines.keys().map(String::as_str));
        page.line(4, PLAIN, &format!("on: {}", machines.join(", ")));
    }
}
