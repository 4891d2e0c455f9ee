//! The report for a terminal.

use fence_core::printable::printable;
use fence_core::receipt::RefusedPath;

use super::overview::{Overview, Reached, Refused, parents};
use super::text_page::{
    BAD, BOLD, DIM, FIX, GOOD, PLAIN, Page, SCREEN_COMMANDS, SCREEN_TARGETS, Terminal, WARNING,
};
use super::words::{bytes, counted};

pub(super) fn render(overview: &Overview, terminal: Terminal) -> String {
    let mut page = Page::new(terminal);
    let receipt = overview.receipt;
    let style = if receipt.is_clean() { GOOD } else { BAD };
    page.line(0, style, &format!("fence: {}", overview.verdict()));
    page.line(2, BOLD, &receipt.run.subject());
    let started = receipt.run.started.calendar();
    let id = &receipt.run.id;
    page.line(
        2,
        DIM,
        &format!("{}, started {started}, run {id}", overview.outcome()),
    );
    if let Some(project) = overview.project() {
        page.line(2, DIM, &format!("in {project}"));
    }
    page.alerts(&overview.alerts());
    let at_forges = overview.at_forges();
    if !at_forges.is_empty() {
        page.heading("Pull requests and pushes");
    }
    page.list(2, &at_forges, SCREEN_TARGETS, |page, line| {
        page.line(2, BOLD, line)
    });
    page.notes("Held for review", &overview.held());

    page.notes("By origin", &overview.origins());
    if !overview.refused.is_empty() {
        page.heading(overview.denied_heading());
        page.list(2, &overview.refused, SCREEN_TARGETS, Page::refused);
    }
    if !receipt.refused_paths.is_empty() {
        page.heading("Refused paths");
        page.list(2, &receipt.refused_paths, SCREEN_TARGETS, Page::path);
    }
    for (heading, targets) in overview.allowed() {
        page.heading(heading);
        page.list(2, targets, SCREEN_TARGETS, Page::reached);
    }
    page.notes("Only looked up", &overview.lookups());
    page.notes("Commands", &overview.commands());
    page.notes("During the run", &overview.changes());
    page.notes("Credentials", &overview.credentials());
    page.notes("Policy", &overview.policy());
    if !receipt.limits.is_empty() {
        let ids = Vec::from_iter(receipt.limits.iter().map(|limit| limit.id.as_str())).join(", ");
        page.text.push('\n');
        page.line(
            0,
            DIM,
            &format!("Limits, in full with --format json: {ids}"),
        );
    }
    page.text
}

impl Page {
    fn refused(&mut self, refused: &Refused) {
        let first = refused.first();
        let (style, mark) = if first.quiet {
            (DIM, " (quiet)")
        } else {
            (BAD, "")
        };
        let attempts = counted(refused.attempts(), "attempt");
        self.titled(style, &refused.target, &format!("{attempts}{mark}"));
        self.line(4, PLAIN, &format!("why: {}", first.why));
        self.list(4, &refused.by_process(), SCREEN_COMMANDS, |page, row| {
            let by = format!("by: {}{} (pid {})", parents(row), row.command, row.pid);
            page.line(4, PLAIN, &by);
        });
        match &first.fix {
            Some(fix) => self.line(4, FIX, &format!("to allow: {fix}")),
            None => self.line(4, DIM, "no rule can allow this"),
        }
    }

    fn path(&mut self, row: &RefusedPath) {
        let figures = format!(
            "{}, {}",
            printable(&row.label()),
            counted(row.count, "attempt")
        );
        self.titled(WARNING, &row.path, &figures);
        self.line(4, PLAIN, &format!("by: {}", row.command));
    }

    fn reached(&mut self, reached: &Reached) {
        let traffic = format!(
            "{}{}, {} sent, {} received",
            counted(reached.connections(), "connection"),
            reached.unanswered_note(),
            bytes(reached.sent()),
            bytes(reached.received()),
        );
        self.titled(GOOD, &reached.target, &traffic);
        self.list(4, &reached.commands(), SCREEN_COMMANDS, |page, command| {
            page.line(4, PLAIN, &format!("by: {command}"));
        });
        if reached.has_more_commands() {
            self.line(4, DIM, "and by commands that were not recorded");
        }
    }
}
