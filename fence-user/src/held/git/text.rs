//! Lines for `fence diff`, with nothing in them that a terminal would act on.

use bstr::ByteSlice;
use fence_core::printable::printable;

/// What a line is, for its colour.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Heading,
    Commit,
    Warning,
    Added,
    Removed,
    Plain,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub kind: Kind,
    /// Safe to print. A tab is the only control character that it can have.
    pub text: String,
}

impl Line {
    pub fn new(kind: Kind, text: impl AsRef<[u8]>) -> Self {
        let text = text.as_ref().to_str_lossy();
        let text = Vec::from_iter(text.split('\t').map(printable)).join("\t");
        Self { kind, text }
    }
}
