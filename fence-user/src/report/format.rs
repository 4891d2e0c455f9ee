//! The formats of a report.

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// For the terminal
    Text,
    /// For a pull request or a job summary
    Markdown,
    /// One self-contained page, with a timeline and tables that filter
    Html,
    /// The receipt itself, or the merged report
    Json,
}

/// The formats of a list of runs.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ListFormat {
    Text,
    Json,
}
