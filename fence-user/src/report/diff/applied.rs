//! What `fence apply` says.

use std::collections::BTreeMap;

use fence_core::printable::printable;

use super::names::Place;
use crate::held::{Applied, Cause, Class, Conflict, Extent, IGNORED_DAYS, Mode, Rest};
use crate::report::words::counted;

/// The most commands that are offered for ignored files.
const LISTED: usize = 10;

pub fn conflict_lines(conflicts: &[Conflict], mode: Mode, place: Place) -> Vec<String> {
    let mut lines = Vec::new();
    for Conflict { path, cause } in conflicts {
        let why = match cause {
            Cause::BothChanged => "you have changed it too".into(),
            Cause::UserDeleted => "you have deleted it".into(),
            Cause::NoDirectory(above) => format!("your {} is not a directory", place.name(above)),
            Cause::InTheWay(inner) => format!(
                "the job replaced this directory, and {} would be lost",
                place.name(inner)
            ),
            Cause::Setting(key) => format!("you have changed {} too", printable(key)),
        };
        lines.push(format!("conflict: {}: {why}", place.name(path)));
    }
    let id = place.id;
    let way_out = match mode {
        Mode::Copy => format!("`fence apply {id} --branch NAME` puts the work on a new branch"),
        Mode::Workspace => format!("`fence diff {id}` shows the job's changes to merge by hand"),
    };
    lines.push(format!(
        "nothing was changed; {way_out}, and `fence apply {id} -- PATH...` applies only some paths"
    ));
    lines
}

pub fn applied_lines(applied: &Applied, place: Place) -> Vec<String> {
    let mut lines = applied.git.lines.clone();
    let taken = applied
        .taken
        .iter()
        .filter(|it| it.extent != Extent::Implied);
    match taken.count() {
        0 if lines.is_empty() => lines.push("Nothing was applied.".into()),
        0 => {}
        count => lines.push(format!("Applied {}.", counted(count, "changed file"))),
    }

    let mut ordinary = 0;
    let mut protected = BTreeMap::new();
    let mut ignored = Vec::new();
    for change in &applied.left {
        match &change.class {
            Class::Ordinary => ordinary += 1,
            Class::Protected { root, reason } => drop(protected.insert(root, reason)),
            Class::Ignored { root } => ignored.push(root),
        }
    }
    ignored.dedup();
    let id = place.id;
    if ordinary > 0 {
        lines.push(format!(
            "Still held, {}:",
            counted(ordinary, "changed file")
        ));
        lines.push(format!("  fence apply {id}"));
    }
    if !applied.git.left.is_empty() {
        lines.push("Still held, the job's commits in these repositories:".into());
    }
    for tree in &applied.git.left {
        lines.push(format!("  {}", place.apply_command(tree)));
    }
    if !protected.is_empty() {
        lines.push("Still held, since a protected path is applied only when named:".into());
    }
    for (root, reason) in protected {
        lines.push(format!(
            "  {}  # {}",
            place.apply_command(root),
            printable(reason)
        ));
    }
    if !ignored.is_empty() {
        lines.push("Still held, since an ignored file is applied only when named:".into());
    }
    for root in ignored.iter().take(LISTED) {
        lines.push(format!("  {}", place.apply_command(root)));
    }
    if let Some(more @ 1..) = ignored.len().checked_sub(LISTED) {
        lines.push(format!("  and {more} more, which `fence diff {id}` lists"));
    }
    match applied.rest {
        Rest::Nothing => {}
        Rest::Ignored => lines.push(format!(
            "These are kept for {IGNORED_DAYS} days; `fence discard {id}` drops them now."
        )),
        Rest::Work => lines.push(format!(
            "`fence diff {id}` shows what is still held, and `fence discard {id}` drops it."
        )),
    }
    lines
}
