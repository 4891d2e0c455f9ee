//! Receipts rendered for people.
//!
//! Any string in a receipt may come from the job. [`overview`] chooses the content, which is the
//! same for every format, and each format does its own escaping.

mod closing;
mod github;
mod html;
mod markdown;
mod notes;
mod overview;
mod text;
mod timeline;
mod words;

pub use closing::print_summary;
pub use github::{error as error_annotation, summary_file};
pub use text::Terminal;

use fence_core::receipt::{Receipt, to_json};
use overview::Overview;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// For the terminal
    Text,
    /// For a pull request or a job summary
    Markdown,
    /// One self-contained page, with a timeline and tables that filter
    Html,
    /// The receipt itself
    Json,
}

pub fn render(receipt: &Receipt, format: Format, terminal: Terminal) -> String {
    match format {
        Format::Text => text::render(&Overview::of(receipt), terminal),
        Format::Markdown => markdown::render(&Overview::of(receipt)),
        Format::Html => html::Page(&Overview::of(receipt)).to_string(),
        Format::Json => to_json(receipt),
    }
}
