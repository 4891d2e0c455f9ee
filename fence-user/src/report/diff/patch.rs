//! One file's patch, in git's format.

use std::io;
use std::ops::Range;

use bstr::ByteSlice;
use fence_core::printable::needs_escape;
use gix_hash::{Kind, ObjectId};
use similar::{DiffOp, DiffTag};

use super::binary;
use super::names::Place;
use super::output::{ADDED, Form, Output, REMOVED};
use super::pair::{Lines, Pair, Side, Texts};
use crate::git::blob_id;
use crate::held::{Sides, Version};
use crate::report::text_page::{BOLD, FIX, PLAIN, WARNING};

const CONTEXT: usize = 3;
const SHORT_ID: usize = 7;

pub struct Patcher<'a> {
    pub sides: &'a Sides<'a>,
    pub place: Place<'a>,
    pub hash: Kind,
}

/// How much of an object's id a header has. `git apply` needs all of it for a binary patch.
#[derive(Clone, Copy, PartialEq)]
enum Ids {
    Short,
    Whole,
}

impl Patcher<'_> {
    pub fn write(&self, output: &mut Output, pair: &Pair, form: Form) -> io::Result<()> {
        let name = self.place.name(pair.new_path());
        let texts = match pair.texts(self.sides) {
            Ok(texts) => texts,
            Err(error) => {
                return output.comment(
                    WARNING,
                    &format!("{name} differs, and is not shown: {error}"),
                );
            }
        };
        let modes = pair.old.zip(pair.new);
        if let Some((old, new)) = modes
            && let (Version::File { mode: was, .. }, Version::File { mode, .. }) =
                (old.version, new.version)
            && old.git_mode() == new.git_mode()
            && was != mode
        {
            output.comment(BOLD, &format!("mode {was:o} => {mode:o}: {name}"))?;
            if texts.old == texts.new && !pair.is_rename() {
                return Ok(());
            }
        }
        if texts.old == texts.new {
            return self.headers(output, pair, &texts, form, Ids::Short);
        }

        let is_for_git = form == Form::Patch && !output.terminal.is_screen();
        let Some(lines) = texts.lines() else {
            let [old, new] = self.labels(pair);
            let differ = format!("Binary files {old} and {new} differ");
            if is_for_git {
                output.comment(PLAIN, &differ)?;
                return self.as_binary(output, pair, &texts);
            }
            self.headers(output, pair, &texts, form, Ids::Short)?;
            return output.comment(PLAIN, &differ);
        };
        let hunks = similar::group_diff_ops(lines.operations.clone(), CONTEXT);
        // A pipe may end at a terminal too. So the reader gets such lines escaped, and git encoded.
        let is_encoded = is_for_git && has_control(&lines, &hunks);
        let shown = if is_encoded { Form::Quoted } else { form };
        self.headers(output, pair, &texts, shown, Ids::Short)?;
        for (mark, label) in ["---", "+++"].into_iter().zip(self.labels(pair)) {
            let end = if label.contains(' ') { "\t" } else { "" };
            output.header(shown, BOLD, &format!("{mark} {label}{end}"))?;
        }
        for hunk in &hunks {
            write_hunk(output, shown, &lines, hunk)?;
        }
        if is_encoded {
            self.as_binary(output, pair, &texts)?;
        }
        Ok(())
    }

    fn as_binary(&self, output: &mut Output, pair: &Pair, texts: &Texts) -> io::Result<()> {
        self.headers(output, pair, texts, Form::Patch, Ids::Whole)?;
        binary::write(output.writer, &texts.new)
    }

    fn headers(
        &self,
        output: &mut Output,
        pair: &Pair,
        texts: &Texts,
        form: Form,
        ids: Ids,
    ) -> io::Result<()> {
        let place = self.place;
        let old = place.prefixed("a/", pair.old_path());
        let new = place.prefixed("b/", pair.new_path());
        let mut lines = vec![format!("diff --git {old} {new}")];
        let mut same_mode = String::new();
        match [pair.old, pair.new].map(|side| side.as_ref().map(Side::git_mode)) {
            [None, Some(new)] => lines.push(format!("new file mode {new}")),
            [Some(old), None] => lines.push(format!("deleted file mode {old}")),
            [Some(old), Some(new)] if old != new => {
                lines.extend([format!("old mode {old}"), format!("new mode {new}")]);
            }
            [_, mode] => same_mode = format!(" {}", mode.unwrap_or_default()),
        }
        if pair.is_rename() {
            lines.push("similarity index 100%".into());
            lines.push(format!("rename from {}", place.name(pair.old_path())));
            lines.push(format!("rename to {}", place.name(pair.new_path())));
        } else if texts.old != texts.new || pair.old.is_none() || pair.new.is_none() {
            let old = self.id(pair.old.map(|_| &texts.old[..]), ids);
            let new = self.id(pair.new.map(|_| &texts.new[..]), ids);
            lines.push(format!("index {old}..{new}{same_mode}"));
        }
        for line in lines {
            output.header(form, BOLD, &line)?;
        }
        Ok(())
    }

    fn labels(&self, pair: &Pair) -> [String; 2] {
        [("a/", pair.old), ("b/", pair.new)].map(|(prefix, side)| match side {
            Some(side) => self.place.prefixed(prefix, side.path),
            None => "/dev/null".into(),
        })
    }

    fn id(&self, content: Option<&[u8]>, ids: Ids) -> String {
        let id = content.and_then(|content| blob_id(content, self.hash));
        let mut id = id.unwrap_or(ObjectId::null(self.hash)).to_string();
        if ids == Ids::Short {
            id.truncate(SHORT_ID);
        }
        id
    }
}

fn write_hunk(output: &mut Output, form: Form, lines: &Lines, hunk: &[DiffOp]) -> io::Result<()> {
    let old = span(hunk.iter().map(DiffOp::old_range));
    let new = span(hunk.iter().map(DiffOp::new_range));
    output.header(form, FIX, &format!("@@ -{old} +{new} @@"))?;
    let mut write = |style, sign, lines: &[&[u8]]| -> io::Result<()> {
        for line in lines {
            let ended = line.strip_suffix(b"\n");
            output.content(form, style, sign, ended.unwrap_or(line))?;
            if ended.is_none() {
                output.text(PLAIN, "\\ No newline at end of file")?;
            }
        }
        Ok(())
    };
    for operation in hunk {
        if operation.tag() == DiffTag::Equal {
            write(PLAIN, b' ', &lines.old[operation.old_range()])?;
        } else {
            write(REMOVED, b'-', &lines.old[operation.old_range()])?;
            write(ADDED, b'+', &lines.new[operation.new_range()])?;
        }
    }
    Ok(())
}

/// The first line and the count, as in `3,7`.
fn span(ranges: impl Iterator<Item = Range<usize>> + Clone) -> String {
    let first = ranges.clone().find(|range| !range.is_empty());
    match (first, ranges.map(|range| range.len()).sum::<usize>()) {
        // With context, only an empty file has a hunk with no line.
        (None, _) => "0,0".into(),
        (Some(first), 1) => format!("{}", first.start + 1),
        (Some(first), count) => format!("{},{count}", first.start + 1),
    }
}

/// Whether a terminal or a CI runner would act on a line of the hunks.
fn has_control(lines: &Lines, hunks: &[Vec<DiffOp>]) -> bool {
    let mut shown = hunks.iter().flatten().flat_map(|operation| {
        lines.old[operation.old_range()]
            .iter()
            .chain(&lines.new[operation.new_range()])
    });
    shown.any(|line| {
        let line = line
            .strip_suffix(b"\r\n")
            .or(line.strip_suffix(b"\n"))
            .unwrap_or(line);
        let text = line.to_str_lossy();
        text.char_indices().any(|(at, letter)| match letter {
            '\t' => false,
            '#' => needs_escape(letter, &text[at..]),
            _ => letter.is_control(),
        })
    })
}
