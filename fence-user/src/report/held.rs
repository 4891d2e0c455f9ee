//! What a report and the end of a run say of the changes that are held.

use fence_core::receipt::{HeldChange, Receipt, Waiting};

use super::overview::{Note, Overview};
use super::words::counted;

/// The most protected paths that the end of a run names.
const NAMED: usize = 5;

impl Overview<'_> {
    pub fn held(&self) -> Vec<Note> {
        let receipt = self.receipt;
        let note = |text: &str, is_wanted: fn(&HeldChange) -> bool| {
            let changes = receipt.held.iter().filter(|it| is_wanted(it));
            Note::new(text, changes.map(|it| described(it, receipt)))
        };
        let mut notes = vec![
            note("Protected:", |it| it.protected),
            note("Files:", |it| !it.protected && !it.ignored),
            note("Ignored:", |it| !it.protected && it.ignored),
        ];
        notes.retain(|note| !note.values.is_empty());
        if !notes.is_empty() {
            let command = format!("fence diff {}", receipt.run.id);
            notes.push(Note::new("To see what is still held:", [command]));
        }
        notes
    }
}

/// Under `--quiet` a copy needs no word, since the user asked for it. Elsewhere the job's writes seemed
/// to work and did not reach the user's files, which is worth one line.
pub fn closing_lines(waiting: &Waiting, receipt: &Receipt, quiet: bool) -> Vec<String> {
    if waiting.is_empty() || quiet && waiting.is_copy {
        return Vec::new();
    }
    let id = &receipt.run.id;
    let mut names = Vec::new();
    for change in waiting.first.iter().filter(|it| it.protected).take(NAMED) {
        names.push(described(change, receipt));
    }
    if waiting.protected > names.len() {
        names.push(format!("and {} more", waiting.protected - names.len()));
    }
    let count = counted(waiting.protected, "change");
    let protected = format!("{count} to protected paths: {}", names.join(", "));
    if !waiting.is_copy {
        return vec![format!("held {protected}; review with `fence diff {id}`")];
    }

    let mut held = format!(
        "held {} in the job's copy",
        counted(waiting.paths, "change")
    );
    if waiting.ignored > 0 {
        held += &format!(", {} of them to ignored files", waiting.ignored);
    }
    let mut lines = vec![held];
    if waiting.protected > 0 {
        lines.push(format!("with {protected}"));
    }
    lines.push(format!(
        "review with `fence diff {id}`, then `fence apply {id}` or `fence discard {id}`"
    ));
    lines
}

/// `src/main.rs (modified)`
fn described(change: &HeldChange, receipt: &Receipt) -> String {
    let project = receipt.run.project.as_deref();
    let inner = project.and_then(|it| change.path.strip_prefix(it)?.strip_prefix('/'));
    format!("{} ({})", inner.unwrap_or(&change.path), change.change)
}
