//! Finds past runs, and renders their receipts for people.
//!
//! It runs in `fence` as the user who typed the command, which can be root, and at the end of a run in
//! the supervisor. A job can run it too, on the copy of its own events in the jail.
//!
//! Any string in a receipt may come from the job. [`overview`] chooses the content, which is the
//! same for every format, and each format does its own escaping.

mod alerts;
mod closing;
pub mod columns;
pub mod diff;
mod failure;
mod format;
mod github;
mod held;
mod history;
mod html;
mod html_page;
mod in_toto;
mod markdown;
mod markdown_page;
mod notes;
mod overview;
mod progress;
mod runs;
mod sightings;
mod store;
mod text;
mod text_page;
mod timeline;
mod words;

pub use closing::print_summary;
pub use failure::{Writable, advice, advice_on_exec};
use fence_core::receipt::{Receipt, to_json};
pub use format::{Format, ListFormat};
pub use github::{error as error_annotation, summary_file};
pub use history::{print_comparison, render as render_history};
pub use in_toto::statement;
use overview::Overview;
pub use progress::line as progress_line;
pub use runs::{RunSummary, table as runs_table};
pub use sightings::render as render_sightings;
pub use store::{
    Record, Retention, Setting, StoredRuns, current_run, merge, prune_runs, read_all, read_receipt,
};
pub use text_page::Terminal;
pub use words::duration;

/// `is_live` says whether the run is known to be still going.
pub fn render(receipt: &Receipt, is_live: bool, format: Format, terminal: Terminal) -> String {
    let overview = || Overview {
        is_live,
        ..Overview::of(receipt)
    };
    match format {
        Format::Text => text::render(&overview(), terminal),
        Format::Markdown => markdown::render(&overview()),
        Format::Html => html::Page(&overview()).to_string(),
        Format::Json => to_json(receipt),
    }
}
