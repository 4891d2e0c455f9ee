//! The merged report of many runs.

mod closing;
mod html;
mod markdown;
mod summary;
mod text;

pub use closing::print_comparison;
use fence_core::receipt::{History, to_json};
use summary::Summary;

use super::format::Format;
use super::text_page::Terminal;

pub fn render(history: &History, format: Format, terminal: Terminal) -> String {
    match format {
        Format::Text => text::render(&Summary(history), terminal),
        Format::Markdown => markdown::render(&Summary(history)),
        Format::Html => html::Page(&Summary(history)).to_string(),
        Format::Json => to_json(history),
    }
}
