//! git's lines in `fence diff`.

use std::io;

use anstyle::AnsiColor;

use super::output::{ADDED, Output, REMOVED};
use crate::held::git::{Kind, Line};
use crate::report::text_page::{BOLD, PLAIN, WARNING};

/// `git apply` passes over them all, as it does over the text of a commit before its patch.
pub fn write(output: &mut Output, lines: &[Line]) -> io::Result<()> {
    for Line { kind, text } in lines {
        match kind {
            Kind::Heading => output.comment(BOLD, text)?,
            Kind::Warning => output.comment(WARNING.bold(), text)?,
            Kind::Commit => output.text(AnsiColor::Yellow.on_default(), text)?,
            Kind::Added => output.text(ADDED, text)?,
            Kind::Removed => output.text(REMOVED, text)?,
            Kind::Plain => output.text(PLAIN, text)?,
        }
    }
    Ok(())
}
