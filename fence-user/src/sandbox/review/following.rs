//! Follows the user's work while the job runs, from the warden's events.
//!
//! Between a save by rename and the new mount, the job can write to the real file. So nothing that is read
//! of the user's files counts as theirs until the warden has confirmed that the job did not touch it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fence_core::policy::Context;
use fence_wire::warden::{Actor, Change, Event, Failure, Request};

use super::account::Account;
use super::adoption::{self, Leads};
use super::authors::PARTS_OF_GIT_DIR;
use super::copies::Copies;
use super::journal::Fact;
use super::ledger::Ledger;
use super::statements;
use super::undo::{LastVersions, undo};
use super::warden::Warden;
use crate::git;
use crate::held::dotenv;
use crate::held::protected_list::{self, IN_GIT_DIR};
use crate::os::clock;
use crate::os::path_map;
use crate::os::resolved_path::location;
use crate::sandbox::plan::followed::{Copy, Followed};
use crate::sandbox::plan::holdings::MAX_WATCHES;
use crate::sandbox::plan::watch::FileWatch;
use crate::sandbox::search::protected_paths::Search;
use crate::sandbox::search::walk::Walk;

pub struct Following {
    pub warden: Warden,
    pub search: Option<Search>,
    pub context: Context,
    /// A time before the copies were made.
    planned: SystemTime,
    copies: Copies,
    leads: Leads,
    /// `None` until it is needed.
    last: Option<LastVersions>,
    /// The user's paths that the job has changed.
    overwritten: BTreeSet<PathBuf>,
    /// The files of statements that have been written, and by whom. If by both, that is the job.
    unread: BTreeMap<PathBuf, Actor>,
    /// The paths that the job could use although they should be covered.
    pub uncovered: Vec<Failure>,
}

impl Following {
    /// Tells the warden what to follow.
    pub fn begin(
        warden: Warden,
        watch: FileWatch,
        context: Context,
        mut more: Request,
        account: &Account,
    ) -> Self {
        let mut following = Self {
            warden,
            search: watch.search,
            context,
            planned: watch.planned,
            copies: Copies::new(watch.holdings),
            leads: Leads::default(),
            last: None,
            overwritten: BTreeSet::new(),
            unread: BTreeMap::new(),
            uncovered: Vec::new(),
        };
        for file in watch.found.dotenvs.keys() {
            following.watch_statements(&location(file), &account.ledger);
        }
        following.unread.clear();
        more.watches.append(&mut following.copies.request.watches);
        if let Some(search) = &following.search {
            list_names(search, &mut more);
        }
        following.warden.send(&more);
        following
    }

    /// Returns once the warden follows all that it should. The job must not start before.
    pub fn await_start(&mut self, account: &mut Account) {
        self.warden.await_answer(account);
        account.note(Path::new("/"), Fact::Started(clock::for_files()));
    }

    /// No event tells of what the user did between the plan and the warden's first watch.
    pub fn look_for_early_changes(&mut self, account: &Account) {
        let planned = self.planned;
        let is_recent = |path: &Path| {
            let file = path.symlink_metadata();
            file.is_ok_and(|file| clock::ctime(&file) >= planned)
        };
        for (path, followed) in &self.copies.followed {
            let mut has_changed = is_recent(path);
            if followed.copy != Copy::None {
                let mut walk = Walk::whole(path);
                has_changed |= path.symlink_metadata().is_err();
                while let Some((directory, entries)) = walk.next_directory() {
                    let mut names = entries.iter().map(|entry| &entry.name);
                    has_changed |= names.any(|name| is_recent(&directory.join(name)));
                    walk.descend(&directory, &entries, |name| {
                        !self.copies.left_out.contains(&directory.join(name))
                    });
                }
            }
            if has_changed && followed.protection.is_some() && account.held.is_some() {
                self.copies.stale.insert(path.clone());
            }
        }
    }

    pub fn has_work(&self) -> bool {
        self.has_changes() || !self.warden.events.is_empty() || self.warden.has_news()
    }

    fn has_changes(&self) -> bool {
        !self.copies.stale.is_empty() || !self.leads.is_empty() || !self.unread.is_empty()
    }

    /// Acts on the events so far, and hands each to `also`.
    pub fn step(&mut self, account: &mut Account, also: &mut dyn FnMut(&Event)) {
        self.warden.read_news(account);
        self.sort_events(account, also);
        if !self.has_changes() && self.copies.request.watches.is_empty() {
            return;
        }
        self.last.get_or_insert_with(|| LastVersions::of(account));
        if let Some(search) = &mut self.search
            && !self.leads.is_empty()
        {
            account.ledger.update(search);
            let leads = std::mem::take(&mut self.leads);
            self.leads = adoption::adopt(leads, search, account, &mut self.copies);
        }
        self.copies.refresh(account);
        let mut read = Vec::new();
        for (file, by) in std::mem::take(&mut self.unread) {
            read.push((statements::of(&file, &self.context), by, file.clone()));
            self.watch_statements(&file, &account.ledger);
        }
        let newly_watched = std::mem::take(&mut self.unread);

        let request = std::mem::take(&mut self.copies.request);
        self.warden.ask(&request, account);
        self.sort_events(account, also);
        for (statements, mut by, file) in read {
            if self.unread.get(&file) == Some(&Actor::Job) {
                by = Actor::Job;
            }
            // It may have been written again before it was watched.
            if newly_watched.contains_key(&file) {
                self.note_unread(file.clone(), by);
            }
            if !statements.is_empty() || account.ledger.statements.contains_key(&file) {
                account.note(&file, Fact::Says { statements, by });
            }
        }
        self.last = Some(LastVersions {
            saves: self.copies.saves.clone(),
            ..LastVersions::of(account)
        });
    }

    /// The user's versions, for undoing what the job did last.
    pub fn last_versions(&mut self, account: &Account) -> LastVersions {
        let last = self.last.take();
        last.unwrap_or_else(|| LastVersions::of(account))
    }

    fn sort_events(&mut self, account: &mut Account, also: &mut dyn FnMut(&Event)) {
        for event in std::mem::take(&mut self.warden.events) {
            also(&event);
            self.sort(&event, account);
        }
        for failure in std::mem::take(&mut self.warden.failures) {
            let path = Path::new(&failure.path);
            let is_mounted = |at: &Path| {
                let followed = self.copies.followed.get(at);
                followed.is_some_and(|it| it.copy == Copy::Mounted)
            };
            if is_mounted(path) {
                self.copies.note_read_only(path);
            } else if path.exists() && !path.ancestors().any(is_mounted) {
                self.uncovered.push(failure);
            }
        }
        for path in std::mem::take(&mut self.overwritten) {
            self.copies.saves.remove(&path);
            let last = self.last.get_or_insert_with(|| LastVersions::of(account));
            undo(account, last, &path);
            if let Some(save) = last.saves.get(&path) {
                self.copies.saves.insert(path, save.clone());
            }
        }
    }

    fn sort(&mut self, event: &Event, account: &Account) {
        let ledger = &account.ledger;
        let path = Path::new(&event.path);
        let mut paths = vec![path];
        if let Change::Moved { from } = &event.change {
            let from = Path::new(from);
            paths.push(from);
            if event.by == Actor::Outside || !ledger.is_overwritten(from) {
                self.copies.note_move(from, path, account.held.as_ref());
            }
            if event.by == Actor::Outside && ledger.is_searched(path) {
                self.leads.trees.insert(path.into());
            }
        }
        for path in paths {
            if event.by == Actor::Outside {
                self.copies.note_change(path);
            } else if ledger
                .protection_of(path)
                .is_some_and(|it| it.worktree().is_none())
            {
                self.overwritten.insert(path.into());
            }
        }
        if matches!(event.change, Change::Removed | Change::Opened) {
            return;
        }
        if event.by == Actor::Outside
            && (ledger.is_searched(path) || ledger.reserved.contains(path))
        {
            self.leads.names.insert(path.into());
        }
        if let Some(file) = file_of_statements(path, ledger).filter(|_| !event.is_directory) {
            self.note_unread(file, event.by);
        }
    }

    fn note_unread(&mut self, file: PathBuf, by: Actor) {
        let known = self.unread.entry(file).or_insert(by);
        if by == Actor::Job {
            *known = by;
        }
    }

    /// A write in place is reported only for a file that is watched.
    fn watch_statements(&mut self, file: &Path, ledger: &Ledger) {
        let is_watched = path_map::below(&self.copies.followed, file)
            .next()
            .is_some();
        let has_room = self.copies.followed.len() < 2 * MAX_WATCHES;
        let is_wanted = file.ends_with(dotenv::NAME) || file.with_file_name("objects").is_dir();
        if !is_watched && has_room && is_wanted && ledger.is_exposed(file) && file.is_file() {
            self.copies.follow(file.into(), Followed::WATCHED);
            self.unread.insert(file.into(), Actor::Outside);
        }
    }
}

fn file_of_statements(path: &Path, ledger: &Ledger) -> Option<PathBuf> {
    if path.ends_with(dotenv::NAME) {
        return Some(path.into());
    }
    let config = if path.ends_with(git::RELOCATED_CONFIG) {
        path.parent()?.with_file_name("config")
    } else {
        path.into()
    };
    (statements::is_git_config(&config) && ledger.is_claimed_by_job(&config)).then_some(config)
}

fn list_names(search: &Search, request: &mut Request) {
    let roots = search.roots.iter().filter(|root| root.is_dir());
    request.roots.extend(roots.map(Into::into));
    let mut names = BTreeSet::from([dotenv::NAME]);
    for (name, _) in protected_list::entries(search.protect_git) {
        request.trees.push(name.into());
        // A symlink with that name would bring the rest along.
        names.extend(name.split_once('/').map(|(first, _)| first));
    }
    if search.protect_git {
        request.trees.push("hooks".into());
        names.insert(".git");
        names.extend(IN_GIT_DIR.iter().map(|(name, _)| name));
        names.extend(PARTS_OF_GIT_DIR);
    }
    request.names.extend(names.into_iter().map(Into::into));
}

impl Ledger {
    /// Has `search` look where the project and the other roots are now.
    pub fn update(&self, search: &mut Search) {
        search.roots = self.roots.keys().cloned().collect();
        search.exempt.clone_from(&self.exempt);
        if let Some(project) = &self.project {
            search.project.clone_from(project);
        }
    }
}
