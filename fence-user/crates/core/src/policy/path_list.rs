//! Reads a list of paths and patterns into statements.

use std::path::Path;

use super::error::{PolicyError, policy_error, quoted};
use super::policy_path::{PathSyntax, PolicyPath};
use super::reader::Reader;
use super::statement::Term;
use super::table::{At, Many};

/// One entry of a list of paths.
pub(super) struct PathEntry<'a> {
    pub line: usize,
    pub written: String,
    /// Where it starts if it is relative.
    pub base: &'a Path,
    pub syntax: PathSyntax,
    /// Whether a `!` entry can apply to it, or it can be one.
    pub has_negation: bool,
}

impl Reader<'_> {
    /// Reads a list in fence's own syntax.
    pub fn paths(
        &mut self,
        paths: Many<String>,
        base: &Path,
        term: fn(PolicyPath) -> Term,
    ) -> Result<(), PolicyError> {
        let entries = paths.into_iter().map(|At { line, value }| PathEntry {
            line,
            written: value,
            base,
            syntax: PathSyntax::Gitignore,
            has_negation: true,
        });
        self.path_entries(entries, term)
    }

    /// An entry that starts with `!` takes its matches out of the patterns before it. It cannot
    /// reach another list, so it never undoes a rule of another layer.
    pub fn path_entries<'e>(
        &mut self,
        entries: impl IntoIterator<Item = PathEntry<'e>>,
        term: fn(PolicyPath) -> Term,
    ) -> Result<(), PolicyError> {
        let mut places: Vec<(PathEntry, PolicyPath)> = Vec::new();
        for entry in entries {
            let line = entry.line;
            if entry.has_negation
                && let Some(negated) = entry.written.strip_prefix('!')
            {
                let patterns =
                    Vec::from_iter(places.iter_mut().filter(|(earlier, place)| {
                        earlier.has_negation && place.pattern.is_some()
                    }));
                if !patterns.is_empty() {
                    let exception = PolicyPath::exception(negated, entry.base, self.context)
                        .map_err(|error| error.at(line))?;
                    for (_, place) in patterns {
                        place.except.push(exception.clone());
                    }
                    continue;
                }
                let shown = quoted(&entry.written);
                self.warn(line, &format!("{shown} follows no pattern that it could be an exception to, so it is taken as a file's name"));
            }
            let place = self.place(&entry, term).map_err(|error| error.at(line))?;
            if let Some(place) = place {
                places.push((entry, place));
            }
        }
        for (entry, place) in places {
            self.add(entry.line, term(place));
        }
        Ok(())
    }

    /// The path or pattern of `entry`, or `None` if it is skipped.
    fn place(
        &mut self,
        entry: &PathEntry,
        term: fn(PolicyPath) -> Term,
    ) -> Result<Option<PolicyPath>, PolicyError> {
        let mut place = PolicyPath::parse(&entry.written, entry.base, entry.syntax, self.context)?;
        let kind = term(place.clone());
        let shown = quoted(&place.written);
        // A restriction that matched nothing would leave open what it was meant to close.
        if kind.restricts() && place.path.is_none() {
            if entry.syntax == PathSyntax::Gitignore {
                return Err(policy_error!(
                    "{shown} uses a variable that is not set; set it, or write the path in full"
                ));
            }
            self.warn(
                entry.line,
                &format!("{shown} names no variable that is set, so its `$` is taken as text"),
            );
            let syntax = PathSyntax::AnchoredWithoutVariables;
            place = PolicyPath::parse(&entry.written, entry.base, syntax, self.context)?;
            if place.path.is_none() {
                return Err(policy_error!(
                    "{shown} needs a home directory; set HOME, or write the path in full"
                ));
            }
        }
        // A restriction stays a pattern even if a file has that very name. Otherwise a job could
        // switch it off for the next run by creating that file.
        let exists = |path: &Path| self.context.files.exists(path);
        let is_socket = matches!(kind, Term::Socket(_));
        if !kind.restricts() && place.path.as_deref().is_some_and(exists)
            || is_socket && place.written.starts_with('@')
        {
            place.pattern = None;
        }
        if is_socket && place.pattern.is_some() {
            self.warn(
                entry.line,
                &format!("{shown} is a pattern and is skipped; list each socket"),
            );
            return Ok(None);
        }
        Ok(Some(place))
    }
}
