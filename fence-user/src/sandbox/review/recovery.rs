//! Finishes the work of a keeper that was killed, from its journal.
//!
//! The run's supervisor does that if it is left. Otherwise the next fence command in the project does.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use fence_core::policy::{Context, Project};
use fence_core::warning::Warning;
use fence_wire::warden::{Actor, Change, Event, Request, ToWarden};

use super::account::Account;
use super::journal::{Fact, FileId};
use super::ledger::Ledger;
use super::outcome::{ChangedPaths, Outcome};
use super::taking::take_all;
use super::undo::LastVersions;
use super::warden::Warden;
use crate::git;
use crate::held::Held;
use crate::os::{clock, privilege};
use crate::sandbox::git_guard;
use crate::sandbox::search::protected_paths::Search;

/// How long a jail may take to die after its supervisor.
const LAST_MOMENTS: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(10);

/// Finishes each killed run that could write in the current project. Returns lines for the user.
pub fn finish_killed_runs(context: &Context) -> Vec<String> {
    let Some(state) = context.state_dir() else {
        return Vec::new();
    };
    let mut lines = Vec::new();
    for held in Held::all(&state).filter(|held| !held.is_live()) {
        let Some(mut account) = Account::resume(held) else {
            continue;
        };
        let project = Project::around(&context.cwd, context).root;
        let renamed = note_renamed_project(&mut account, &project);
        let Some(held) = &account.held else { continue };
        let is_here =
            |place: &PathBuf| place.starts_with(&project) || context.cwd.starts_with(place);
        if !is_here(&held.about.project) && !account.ledger.roots.keys().any(is_here) {
            continue;
        }
        lines.push(format!(
            "run {} was killed, so fence has now finished looking after its files",
            held.id
        ));
        let id = held.id.clone();
        let mut renames = Vec::from_iter(renamed);
        renames.extend(note_renamed_repositories(&mut account, context));
        let changed = finish(account, context, Outcome::default(), &renames);
        for warning in changed.warnings {
            if let Warning::Problem(text) = warning {
                lines.push(text);
            }
        }
        if !changed.held.is_empty() {
            lines.push(format!("run {id} waits for review: fence diff {id}"));
        }
    }
    lines
}

/// For the supervisor, once the jail is gone. The warden still has what the keeper did not read. `None`
/// if this process may not change the user's files.
pub fn take_over(
    mut account: Account,
    warden: ToWarden,
    context: &Context,
) -> Option<ChangedPaths> {
    if let Some(held) = &account.held {
        account.ledger = Ledger::of(held);
    }
    let mut warden = Warden::new(warden);
    warden.read_to_end(&mut account);
    warden.ask(&Request::default(), &mut account);
    if privilege::has_given_up_root() || account.ledger.started.is_none() {
        return None;
    }
    let mut outcome = Outcome::default();
    outcome.note_unwatched(
        &context.cwd,
        "the process that looks after files was killed",
    );
    Some(finish(account, context, outcome, &warden.events))
}

/// `unread` are events that are in the account, and that the keeper did not get.
fn finish(
    mut account: Account,
    context: &Context,
    mut outcome: Outcome,
    unread: &[Event],
) -> ChangedPaths {
    if let Some(started) = account.ledger.started {
        account.ledger.is_blind = true;
        account.ledger.ended = end_of(&account, started);
        let search = search_of(&account.ledger, context);
        let last = LastVersions::of(&account);
        take_all(
            &mut account,
            search.as_ref(),
            None,
            &last,
            &mut |_| {},
            &mut outcome,
        );
    }
    let died = account.ledger.ended.unwrap_or_else(SystemTime::now);
    let of_guards = account
        .held
        .as_ref()
        .map(|held| git_guard::recover(held, died, unread));
    account.held.iter().for_each(Held::remove_temporary);
    let mut changed = outcome.finish(&account);
    changed.warnings.extend(of_guards.into_iter().flatten());
    changed.close(account, context)
}

/// The user may have renamed it since.
fn note_renamed_project(account: &mut Account, project: &Path) -> Option<Event> {
    let id = FileId::at(project);
    let mut roots = account.ledger.roots.iter();
    let (from, _) = roots.find(|(root, it)| id.is_some() && **it == id && *root != project)?;
    let from = from.clone();
    Some(note_rename(account, from, project))
}

/// The same for the repositories in it.
fn note_renamed_repositories(account: &mut Account, context: &Context) -> Vec<Event> {
    let mut missing = account.ledger.git_dirs.clone();
    missing.retain(|path, id| FileId::at(path) != Some(*id));
    let search = search_of(&account.ledger, context).filter(|_| !missing.is_empty());
    let found = search.map(|it| it.run(&git::Config::global(context)));
    let mut events = Vec::new();
    // The outer ones come first, and take the inner ones along.
    for git_dir in found.unwrap_or_default().git_dirs {
        let id = FileId::at(&git_dir).filter(|id| missing.values().any(|it| it == id));
        let mut known = account.ledger.git_dirs.iter();
        if let Some((from, _)) = known.find(|(path, it)| Some(**it) == id && **path != git_dir) {
            let from = top_of(from).to_owned();
            events.push(note_rename(account, from, top_of(&git_dir)));
        }
    }
    events
}

fn top_of(git_dir: &Path) -> &Path {
    let tree = git_dir.parent().filter(|_| git_dir.ends_with(".git"));
    tree.unwrap_or(git_dir)
}

/// Returns the event that the warden would have sent.
fn note_rename(account: &mut Account, from: PathBuf, to: &Path) -> Event {
    let by = Actor::Outside;
    let event = Event {
        path: to.into(),
        change: Change::Moved {
            from: from.clone().into(),
        },
        by,
        is_directory: true,
        file: None,
    };
    account.note(to, Fact::Moved { from, by });
    event
}

/// `None` if the job may have lasted until now.
fn end_of(account: &Account, started: SystemTime) -> Option<SystemTime> {
    let booted = clock::time_of_boot();
    let deadline = Instant::now() + LAST_MOMENTS;
    loop {
        match account.time_of_death() {
            Some(time) => return Some(time),
            None if booted > started => return Some(booted),
            None if Instant::now() > deadline => return None,
            None => std::thread::sleep(RETRY),
        }
    }
}

fn search_of(ledger: &Ledger, context: &Context) -> Option<Search> {
    Some(Search {
        project: ledger.project.clone()?,
        roots: ledger.roots.keys().cloned().collect(),
        exempt: ledger.exempt.clone(),
        executed: ledger.executed.clone(),
        to_be_made: Default::default(),
        protect_git: ledger.protect_git,
        context: context.clone(),
        indexes: Default::default(),
    })
}
