//! Chooses the protected paths of which the job gets a writable copy, and what the warden must mount
//! again on each restricted path when the user replaces it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fence_wire::mount_plan::Action;
use fence_wire::warden::Cover;

use super::extent::Size;
pub use super::extent::{Survey, is_left_out};
use super::followed::{Copy, Followed, Holdings, Protection};
use super::requests::{By, MountRequest, MountRequests};
use super::watch::FileWatch;
use crate::git;

/// Past this many copies, the deeper protected paths are only read-only.
pub const MAX_COPIES: usize = 200;
/// Past this many watches, the deeper ones are followed only by their names.
pub const MAX_WATCHES: usize = 500;

/// A path to copy into the store.
pub struct Holding<'a> {
    pub path: &'a Path,
    pub left_out: &'a BTreeSet<PathBuf>,
}

/// Makes a copy, and returns where it is.
pub type Copier<'a> = &'a mut dyn FnMut(&Holding) -> Option<PathBuf>;

struct Chooser<'a> {
    requests: &'a mut MountRequests,
    holdings: Holdings,
    copier: Copier<'a>,
    copies: usize,
    used: Size,
}

/// Call it once every other restriction has been requested, so that no copy gets round one.
pub fn arrange(requests: &mut MountRequests, watch: &mut FileWatch, copier: Copier) {
    // A repository's guard looks after the configuration that it has moved.
    watch
        .paths
        .retain(|path, _| !git::is_relocated(path) && !path.ends_with(git::RELOCATED_CONFIG));
    let mut chooser = Chooser {
        holdings: Holdings::default(),
        requests,
        copier,
        copies: 0,
        used: Size::default(),
    };
    let mut left_out = chooser.requests.with_mount_of_another_kind();
    left_out.extend(watch.hidden.iter().cloned());
    // An agent's directory, for one, has parts that the job shares with the user.
    let is_in_protected = |path: &&PathBuf| path.ancestors().any(|it| watch.paths.contains_key(it));
    let shared = left_out.iter().filter(is_in_protected);
    let shared = Vec::from_iter(
        shared
            .filter(|it| chooser.requests.is_writable(it))
            .cloned(),
    );
    watch.opened.extend(shared);
    chooser.holdings.left_out = left_out;

    let mut paths = Vec::from_iter(watch.paths.iter());
    paths.sort_by_cached_key(|(path, _)| path.iter().count());
    let mut in_copies = Vec::new();
    for (path, protection) in paths {
        if chooser.is_in_copy(path) {
            in_copies.push(path.clone());
        } else {
            chooser.choose(path, protection);
        }
    }
    for path in &in_copies {
        if watch.paths[path] != Protection::Hidden {
            watch.paths.remove(path);
        }
    }
    chooser.follow_missing(watch);
    chooser.follow_written_files(watch);
    watch.holdings = chooser.holdings;
}

impl Chooser<'_> {
    fn is_in_copy(&self, path: &Path) -> bool {
        let is_mounted = |above: &Path| {
            let followed = self.holdings.followed.get(above);
            followed.is_some_and(|it| it.copy == Copy::Mounted)
        };
        let mut above = path.ancestors().skip(1);
        let nearest = above.find(|it| is_mounted(it) || self.holdings.left_out.contains(*it));
        nearest.is_some_and(is_mounted)
    }

    fn choose(&mut self, path: &Path, protection: &Protection) {
        let has_room = self.holdings.followed.len() < MAX_WATCHES;
        // A mount in one of the job's own directories outlasts what the user does in theirs.
        let is_in_hosts = path.parent().is_some_and(|it| self.requests.shows_host(it));
        let is_by_rule = matches!(protection, Protection::Ruled | Protection::Hidden);
        if !is_in_hosts || !has_room && !is_by_rule && protection.worktree().is_none() {
            return;
        }
        let mut followed = Followed {
            protection: Some(protection.clone()),
            cover: self.requests.cover_of(path),
            copy: Copy::None,
        };
        if *protection == Protection::Hidden && path.is_symlink() {
            // A save by rename puts the secret where the symlink was.
            followed.cover = Some(Cover::Hide);
        } else if self.requests.shows_host(path) && !self.requests.has_replacement_at(path) {
            let may_mount = *protection == Protection::Executed
                && !self.requests.is_restricted(path)
                && !path.is_symlink();
            let needs_spare = protection.worktree().is_some()
                || *protection != Protection::Own
                    && path.symlink_metadata().is_ok_and(|it| it.is_file());
            if (may_mount || needs_spare)
                && let Some((source, survey)) = self.copy(path)
            {
                followed.copy = Copy::Spare;
                if may_mount {
                    self.mount(path, &source, survey);
                    followed.copy = Copy::Mounted;
                    followed.cover = Some(bind(&source));
                }
            }
        }
        self.holdings.followed.insert(path.into(), followed);
    }

    fn copy(&mut self, path: &Path) -> Option<(PathBuf, Survey)> {
        if self.copies == MAX_COPIES {
            return None;
        }
        let survey = Survey::of(path, &self.holdings.left_out)?;
        let used = Size {
            entries: self.used.entries + survey.size.entries,
            bytes: self.used.bytes + survey.size.bytes,
        };
        if !used.fits() {
            return None;
        }
        let left_out = &mut self.holdings.left_out;
        left_out.extend(survey.bulk.iter().cloned());
        let source = (self.copier)(&Holding { path, left_out })?;
        self.used = used;
        self.copies += 1;
        Some((source, survey))
    }

    fn mount(&mut self, path: &Path, source: &Path, survey: Survey) {
        for inner in survey.bulk {
            self.requests.add(inner, MountRequest::Visible(By::Jail));
        }
        // The job may replace its own copy of a symlink.
        for link in &survey.links {
            self.requests.remove(link, &MountRequest::AlwaysReadOnly);
        }
        let action = Action::Bind {
            source: source.into(),
            read_only: false,
        };
        self.requests.add(path, MountRequest::Replaced(action));
    }

    /// A path that a rule names is covered as soon as the user makes it.
    fn follow_missing(&mut self, watch: &FileWatch) {
        let hidden = watch
            .hidden
            .iter()
            .map(|it| (it, Protection::Hidden, Cover::Hide));
        let ruled = watch
            .ruled
            .iter()
            .map(|it| (it, Protection::Ruled, Cover::ReadOnly));
        for (path, protection, cover) in hidden.chain(ruled) {
            if self.requests.shows_host(path) && path.symlink_metadata().is_err() {
                self.holdings
                    .followed
                    .entry(path.clone())
                    .or_insert(Followed {
                        protection: Some(protection),
                        cover: Some(cover),
                        copy: Copy::None,
                    });
            }
        }
        for path in watch.reserved.iter().take(MAX_WATCHES) {
            if !self.is_in_copy(path) {
                let followed = self.holdings.followed.entry(path.clone());
                followed.or_insert(Followed::WATCHED);
            }
        }
    }

    /// A file that a `write` rule names has a mount of its own, which must lead to the user's newest.
    fn follow_written_files(&mut self, watch: &FileWatch) {
        for path in watch.opened.iter().filter(|path| path.is_file()) {
            let is_mounted = path
                .parent()
                .is_some_and(|it| !self.requests.is_writable(it));
            if is_mounted && self.requests.is_writable(path) {
                let cover = Some(bind(path));
                let followed = Followed {
                    cover,
                    ..Followed::WATCHED
                };
                self.holdings.followed.insert(path.clone(), followed);
            }
        }
    }
}

pub fn bind(source: &Path) -> Cover {
    Cover::Bind {
        source: source.into(),
        read_only: false,
    }
}

impl MountRequests {
    /// The paths at which the job gets anything but a read-only view of the user's file.
    fn with_mount_of_another_kind(&self) -> BTreeSet<PathBuf> {
        let is_other = |request: &MountRequest| {
            !matches!(
                request,
                MountRequest::ReadOnly(_) | MountRequest::AlwaysReadOnly
            )
        };
        let paths = self
            .paths
            .iter()
            .filter(|(_, all)| all.iter().any(is_other));
        paths.map(|(path, _)| path.clone()).collect()
    }

    /// What the job has on `path`, if a restriction has put that there.
    fn cover_of(&self, path: &Path) -> Option<Cover> {
        if self.is_hidden_by_policy(path) {
            Some(Cover::Hide)
        } else if let Some(MountRequest::Text(text)) = self.text_at(path) {
            Some(Cover::Text(text))
        } else if let Some(Action::Bind { source, read_only }) = self.replacement_at(path) {
            Some(Cover::Bind { source, read_only })
        } else {
            let is_in_writable = path.parent().is_some_and(|it| self.is_writable(it));
            (is_in_writable && self.is_hosts_read_only(path)).then_some(Cover::ReadOnly)
        }
    }

    fn replacement_at(&self, path: &Path) -> Option<Action> {
        self.paths
            .get(path)?
            .iter()
            .find_map(|request| match request {
                MountRequest::Replaced(action) => Some(action.clone()),
                _ => None,
            })
    }

    /// Whether the job could write at each path that has a request, and so below it.
    pub fn writable_by_path(&self) -> impl Iterator<Item = (&Path, bool)> {
        let paths = self.paths.keys().map(PathBuf::as_path);
        paths.map(|path| (path, self.is_writable(path)))
    }
}
