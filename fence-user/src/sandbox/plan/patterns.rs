//! Replaces the policy's path patterns with the paths that match them when the run starts.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use fence_core::policy::{Context, FilePattern, Files, PathAccess, PathPattern};
use fence_core::printable::shown;
use fence_core::warning::Warning;
use globset::{GlobMatcher, GlobSet};

use crate::git;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::search::protected_paths::{Search, TreeIndexes};
use crate::sandbox::search::walk::Walk;

/// How many directory entries are searched below each directory that patterns start in.
const BUDGET: usize = 3_000_000;
/// Each match takes a mount, and each directory above it another. Linux allows 100,000.
const MAX_MATCHES: usize = 20_000;

/// File rules that have only plain paths.
pub struct Expanded {
    pub files: Files,
    /// Printed to standard error at the start.
    pub warnings: Vec<Warning>,
    /// What the search for protected paths among the matches has listed.
    pub indexes: TreeIndexes,
}

/// A rule, and one way to read its pattern.
type Reading<'a> = (&'a FilePattern, PathPattern);

#[derive(Default)]
struct Matches<'a> {
    found: Vec<(&'a FilePattern, PathBuf)>,
    warnings: Vec<Warning>,
}

pub fn expand(
    rules: &Files,
    project: &Path,
    global_git: &git::Config,
    context: &Context,
) -> Result<Expanded> {
    let Matches { found, warnings } = find(rules, BUDGET)?;
    let mut files = Files {
        patterns: Vec::new(),
        ..rules.clone()
    };
    let mut writable = Vec::new();
    for (rule, path) in found {
        match rule.access {
            PathAccess::Write => writable.push(path),
            access => files.list_mut(access).push(path),
        }
    }
    let indexes = remove_protected(&mut writable, rules, project, global_git, context);
    files.write.extend(writable);
    Ok(Expanded {
        files,
        warnings,
        indexes,
    })
}

fn find(rules: &Files, budget: usize) -> Result<Matches<'_>> {
    let mut matches = Matches::default();
    let mut by_base: BTreeMap<PathBuf, Vec<Reading>> = BTreeMap::new();
    for rule in &rules.patterns {
        if rule.access == PathAccess::Write && !rules.mode.is_confined() {
            continue;
        }
        // A name may really have brackets in it. A restriction covers that reading too.
        let restricts = rule.access.restricts();
        let literally = |pattern: &PathPattern| {
            pattern
                .below_literal_name()
                .filter(|below| restricts && below.base.is_dir())
        };
        for pattern in successors(Some(rule.pattern.clone()), literally) {
            by_base
                .entry(pattern.base.clone())
                .or_default()
                .push((rule, pattern));
        }
        if restricts && rule.literal.symlink_metadata().is_ok() {
            matches.found.push((rule, rule.literal.clone()));
        }
    }
    for (base, readings) in &by_base {
        matches.search(base, readings, budget)?;
    }
    Ok(matches)
}

impl<'a> Matches<'a> {
    fn search(&mut self, base: &Path, readings: &[Reading<'a>], budget: usize) -> Result<()> {
        let patterns = || readings.iter().map(|(_, pattern)| pattern);
        let too_complex = || {
            format!(
                "the patterns in {} are too complex; use fewer or shorter ones",
                shown(base)
            )
        };
        let globs = GlobSet::new(patterns().map(|it| &it.glob)).with_context(too_complex)?;
        let directories = GlobSet::new(patterns().flat_map(PathPattern::directories))
            .with_context(too_complex)?;
        let exceptions = Vec::from_iter(readings.iter().map(|(rule, _)| Exceptions::of(rule)));
        let enters_git = patterns().any(names_git);
        // The directories that each rule has matched. A rule on one covers all that is in it.
        let mut covered: BTreeSet<(usize, PathBuf)> = BTreeSet::new();

        let mut walk = Walk::new(base, budget);
        while let Some((directory, entries)) = walk.next_directory() {
            let inside = directory.strip_prefix(base).unwrap_or(&directory);
            let is_in_git = inside.iter().any(|part| part == ".git");
            for entry in &entries {
                for index in globs.matches(inside.join(&entry.name)) {
                    let (rule, pattern) = &readings[index];
                    let path = directory.join(&entry.name);
                    let is_skipped = is_in_git && !names_git(pattern)
                        || pattern.only_directories && !path.is_dir()
                        // A job could have made the symlink, to be given its target in this run.
                        || entry.kind.is_symlink() && !rule.access.restricts()
                        || exceptions[index].cover(&path)
                        || directory.ancestors().any(|above| covered.contains(&(index, above.into())));
                    if is_skipped {
                        continue;
                    }
                    if entry.kind.is_dir() {
                        covered.insert((index, path.clone()));
                    }
                    self.add(rule, path)?;
                }
            }
            walk.descend(&directory, &entries, |name| {
                directories.is_match(inside.join(name)) && (enters_git || name != ".git")
            });
        }

        for (rule, pattern) in readings.iter().filter(|(rule, _)| rule.access.restricts()) {
            if walk.incomplete {
                bail!(
                    "cannot find every match of `{}`: {} is too big to search, or could not be read; start the pattern in a deeper directory, or list the paths",
                    rule.shown,
                    shown(base)
                );
            }
            // A job could make such a directory readable again, so the rule covers all of it.
            let leads_to_match = GlobSet::new(pattern.directories()).with_context(too_complex)?;
            for locked in &walk.locked {
                if locked
                    .strip_prefix(base)
                    .is_ok_and(|inside| locked == base || leads_to_match.is_match(inside))
                {
                    self.add(rule, locked.clone())?;
                }
            }
        }
        if walk.incomplete {
            self.warnings.push(Warning::Notice(format!(
                "{} is too big to search, so the deepest matches of its patterns stay closed",
                shown(base)
            )));
        }
        Ok(())
    }

    fn add(&mut self, rule: &'a FilePattern, path: PathBuf) -> Result<()> {
        ensure!(
            self.found.len() < MAX_MATCHES,
            "the path patterns match more than {MAX_MATCHES} files, `{}` among them; name their directories instead",
            rule.shown
        );
        self.found.push((rule, path));
        Ok(())
    }
}

/// As in `.gitignore`, a pattern does not reach into `.git`, where `*secret*` could hide a branch,
/// unless it names that directory.
fn names_git(pattern: &PathPattern) -> bool {
    pattern.glob.glob().split('/').any(|part| part == ".git")
}

/// The `!` entries of one rule.
struct Exceptions<'a>(Vec<(&'a PathPattern, GlobMatcher)>);

impl<'a> Exceptions<'a> {
    fn of(rule: &'a FilePattern) -> Self {
        Self(Vec::from_iter(
            rule.except.iter().map(|it| (it, it.glob.compile_matcher())),
        ))
    }

    /// Whether one matches `path`, or a directory above it.
    fn cover(&self, path: &Path) -> bool {
        self.0.iter().any(|(pattern, matcher)| {
            let matches = |path: &Path| {
                path.strip_prefix(&pattern.base)
                    .is_ok_and(|inside| matcher.is_match(inside))
                    && (!pattern.only_directories || path.is_dir())
            };
            path.ancestors()
                .take_while(|above| *above != pattern.base)
                .any(matches)
        })
    }
}

/// Removes the matches that are writable already, and those that are on the protected list or inside
/// something that is. Listed under `write`, they would lose their protection.
fn remove_protected(
    matches: &mut Vec<PathBuf>,
    rules: &Files,
    project: &Path,
    global_git: &git::Config,
    context: &Context,
) -> TreeIndexes {
    let mut open = Vec::from_iter(rules.write.iter().map(PathBuf::as_path));
    if rules.mode.is_for_project_work() && !context.is_at_or_above_home(project) {
        open.push(project);
    }
    matches.retain(|path| !open.iter().any(|open| path.starts_with(open)));
    if matches.is_empty() {
        return TreeIndexes::new();
    }
    let real = |path: &PathBuf| ResolvedPath::of(path).end;
    let search = Search {
        project: project.into(),
        roots: matches.iter().map(real).chain([project.into()]).collect(),
        exempt: BTreeSet::new(),
        executed: Vec::new(),
        to_be_made: BTreeSet::new(),
        protect_git: rules.protect_git,
        context: context.clone(),
        indexes: Default::default(),
    };
    let protected = BTreeSet::from_iter(search.run(global_git).paths.keys().map(real));
    matches.retain(|path| {
        !real(path)
            .ancestors()
            .any(|above| protected.contains(above))
    });
    std::mem::take(&mut search.indexes())
}

#[cfg(test)]
mod tests {
    use fence_core::policy::parse_alone;

    use super::*;

    #[test]
    fn a_search_over_budget_fails_for_a_restriction_and_warns_for_a_grant() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("a/b/c/x.key")).unwrap();
        let search = |key: &str, pattern: &str, budget| {
            let text = format!(
                "files: {{ mode: read-only, {key}: '{}/{pattern}' }}",
                root.path().display()
            );
            let policy =
                parse_alone(text.as_bytes(), &Context::without_files(BTreeMap::new())).unwrap();
            find(policy.files(), budget).map(|it| (it.found.len(), it.warnings.len()))
        };
        assert_eq!(search("hide", "**/*.key", 1000).unwrap(), (1, 0));
        for key in ["hide", "read_only"] {
            let error = search(key, "**/*.key", 20).unwrap_err();
            assert!(error.to_string().contains("too big to search"));
        }
        assert_eq!(search("write", "**/*.key", 20).unwrap(), (0, 1));
        // A pattern without `**` is not searched for below its own depth.
        assert_eq!(search("hide", "*/*.key", 20).unwrap(), (0, 0));
    }
}
