//! git's lines in `fence diff`.

use std::io;

use anstyle::AnsiColor;

use super::output::{ADDED, Output, REMOVED};
use crate::held::git::{Kind, Line};
use crate::report::text_page::{BOLD, PLAIN, WARNING};

/// All are comments, so that no message or patch of a commit is taken for a change to the files.
pub fn write(output: &mut Output, lines: &[Line]) -> io::Result<()> {
    for Line { kind, text } in lines {
        let style = match kind {
            Kind::Heading => BOLD,
            Kind::Warning => WARNING.bold(),
            Kind::Commit => AnsiColor::Yellow.on_default(),
            Kind::Added => ADDED,
            Kind::Removed => REMOVED,
            Kind::Plain => PLAIN,
        };
        output.comment(style, text)?;
    }
    Ok(())
}
