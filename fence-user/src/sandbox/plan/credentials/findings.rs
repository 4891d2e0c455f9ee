//! The files with a credential that have been found so far, and what the job is to see of each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fence_core::credentials::Format;
use fence_core::policy::{Context, Files, Loaded};
use fence_core::printable::shown;
use fence_core::receipt::Credentials;
use fence_core::warning::Warning;

use super::wildcard::{matches, unlistable_directory};
use crate::git;
use crate::os::directory::Directory;
use crate::os::path_cache::PathCache;
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::plan::requests::{By, MountRequest};

/// A larger file is hidden, and not replaced.
pub const MAX_COPY: usize = 1 << 20;

pub struct Findings<'a> {
    pub loaded: &'a Loaded,
    pub context: &'a Context,
    pub global_git: &'a git::Global,
    paths: PathCache,
    /// The policy's rules, as real paths.
    hide: Vec<PathBuf>,
    unhide: Vec<PathBuf>,
    reveal: Vec<PathBuf>,
    write: Vec<PathBuf>,
    /// What stays visible in the hidden directories of agents.
    kept: Vec<PathBuf>,
    /// By real path: the text that the job sees, or none.
    concealed: BTreeMap<PathBuf, Option<String>>,
    names: Credentials,
    /// The real paths where a credential may yet be saved, each with its format.
    pub expected: BTreeMap<PathBuf, Option<Format>>,
    /// The real paths of the credentials that the job gets.
    pub given: Vec<PathBuf>,
    pub warnings: Vec<Warning>,
}

/// A well-known file or directory that exists.
pub struct Place {
    /// As the user would write it.
    name: String,
    pub real: PathBuf,
}

impl<'a> Findings<'a> {
    pub fn new(
        loaded: &'a Loaded,
        rules: &Files,
        global_git: &'a git::Global,
        context: &'a Context,
    ) -> Self {
        let real = |paths: &[PathBuf]| paths.iter().map(|it| ResolvedPath::of(it).end).collect();
        Self {
            loaded,
            context,
            global_git,
            paths: PathCache::default(),
            hide: real(&rules.hide),
            unhide: real(&rules.unhide),
            reveal: real(&rules.reveal),
            write: real(&rules.write),
            kept: Vec::new(),
            expected: BTreeMap::new(),
            given: Vec::new(),
            concealed: BTreeMap::new(),
            names: Credentials::default(),
            warnings: Vec::new(),
        }
    }

    /// `None` unless `path` is a file with something in it, or a directory that the job does not work in.
    pub fn place(&self, path: &Path) -> Option<Place> {
        let real = self.paths.real_path(path)?;
        let file = real.metadata().ok()?;
        let is_in_use =
            self.context.cwd.starts_with(&real) || self.context.is_at_or_above_home(&real);
        let has_content = file.is_file() && file.len() > 0 || file.is_dir() && !is_in_use;
        let name = self.name(path);
        has_content.then_some(Place { name, real })
    }

    fn name(&self, path: &Path) -> String {
        let home = self.context.home.as_ref();
        match home.and_then(|home| path.strip_prefix(home).ok()) {
            Some(inside) => format!("~/{}", shown(inside)),
            None => shown(path),
        }
    }

    /// Hides another agent's file or directory, except for its entries in `shared` and what the job is given.
    pub fn hide_agent(&mut self, path: &Path, shared: &[String]) {
        let real = self.paths.real_path(path);
        let Some(real) = real.filter(|it| !self.context.is_at_or_above_home(it)) else {
            return self.expect(path, None);
        };
        let is_in_project = self
            .loaded
            .workspace()
            .is_some_and(|project| real.starts_with(project));
        if is_in_project || self.write.contains(&real) {
            return;
        }
        let given = self.write.iter().chain([&self.loaded.project]).cloned();
        let kept = given.chain(shared.iter().map(|name| real.join(name)));
        let kept = Vec::from_iter(kept.filter(|it| it.starts_with(&real)));
        self.kept.extend(kept);
        let name = self.name(path);
        self.hide(&Place { name, real });
    }

    /// Notes that the job must not read a credential that comes to be at `path`.
    pub fn expect(&mut self, path: &Path, format: Option<Format>) {
        if let Some(directory) = unlistable_directory(path).and_then(|it| self.place(it)) {
            self.hide(&directory);
        }
        // A pattern stands for its matches, and for any that is yet to come.
        for path in BTreeSet::from_iter(matches(path).iter().map(PathBuf::as_path).chain([path])) {
            let real = self.paths.resolve(path).end;
            if !self.reveals(&real) {
                self.expected.insert(real, format);
            }
        }
    }

    /// Whether the policy lets the job have `place`, whatever it may reach.
    pub fn is_revealed(&self, place: &Place) -> bool {
        self.reveals(&place.real)
    }

    fn reveals(&self, real: &Path) -> bool {
        self.reveal.iter().any(|it| real.starts_with(it)) || self.unhide.iter().any(|it| it == real)
    }

    /// Whether the policy gives the job the user's own `place` to write.
    pub fn is_written(&self, place: &Place) -> bool {
        self.write.iter().any(|it| place.real.starts_with(it))
    }

    /// Notes that the job gets a credential in `place`, unless the policy hides that.
    pub fn note_visible(&mut self, place: &Place) {
        let is_under = |list: &[PathBuf]| list.iter().any(|it| place.real.starts_with(it));
        if is_under(&self.hide) && !is_under(&self.unhide) {
            self.note_hidden(place);
        } else if !self.names.visible.contains(&place.name) {
            self.names.visible.push(place.name.clone());
            self.given.push(place.real.clone());
        }
    }

    /// Hides `place`, unless the policy reveals it.
    pub fn hide(&mut self, place: &Place) {
        if self.is_revealed(place) {
            self.note_visible(place);
        } else {
            self.note_hidden(place);
            self.conceal(&place.real, None);
        }
    }

    pub fn note_hidden(&mut self, place: &Place) {
        if !self.names.hidden.contains(&place.name) {
            self.names.hidden.push(place.name.clone());
        }
    }

    /// Shows the job `text` at the real path `file`, or else nothing.
    pub fn conceal(&mut self, file: &Path, text: Option<String>) {
        let text = text.filter(|text| text.len() <= MAX_COPY);
        self.concealed.insert(file.into(), text);
    }

    /// What the job would read at the real path `file`. `None` if it is hidden or no regular file.
    pub fn content(&self, file: &Path) -> Option<Vec<u8>> {
        match file.ancestors().find_map(|above| self.concealed.get(above)) {
            Some(text) => text.clone().map(String::into_bytes),
            None => {
                let (directory, name) = Directory::around(file).ok()?;
                directory.read(name).ok()
            }
        }
    }

    pub fn take_names(&mut self) -> Credentials {
        std::mem::take(&mut self.names)
    }

    /// The paths that stay visible inside a directory that only fence hides.
    pub fn revealed_inside_hidden(&self) -> Vec<PathBuf> {
        let is_inside = |path: &&PathBuf| {
            path.ancestors()
                .skip(1)
                .any(|above| self.concealed.contains_key(above))
                && !self.hide.iter().any(|hidden| path.starts_with(hidden))
        };
        let named = self.reveal.iter().chain(&self.unhide).chain(&self.kept);
        named.filter(is_inside).cloned().collect()
    }

    pub fn into_requests(self) -> Vec<(PathBuf, MountRequest)> {
        let request = |text: Option<String>| {
            text.map_or(MountRequest::Hidden(By::Policy), MountRequest::Text)
        };
        let all = self.concealed.into_iter();
        all.map(|(path, text)| (path, request(text))).collect()
    }
}
