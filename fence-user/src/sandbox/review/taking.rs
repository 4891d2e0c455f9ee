//! Takes what the job made at protected paths out of the user's tree and into the store, so that
//! nothing executes it. Call it after the job's last process has exited. It can be repeated after a kill.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_wire::warden::Changed;

use super::account::Account;
use super::journal::Fact;
use super::ledger::Ledger;
use super::new_config::NewConfig;
use super::outcome::Outcome;
use super::planted;
use super::statements;
use super::undo::{LastVersions, take_as_new, undo_all};
use crate::git;
use crate::held::protected_list::SUBMODULES;
use crate::held::{Held, Tree, dotenv};
use crate::os::directory::{Directory, unlock};
use crate::os::path_map;
use crate::os::resolved_path::{ResolvedPath, location};
use crate::sandbox::search::protected_paths::{Kind, Search};

/// Dealing with one path can uncover others, as unlocking a directory does.
const MAX_PASSES: usize = 16;
/// What a path gets added to its name if it cannot be moved into the store.
const SUFFIX: &str = ".moved-by-fence";
const HELD_LINES: &str = "aider runs commands that it sets";

struct Taking<'a> {
    account: &'a mut Account,
    search: Option<&'a Search>,
    /// Read only if the job has touched anything.
    others: Vec<Ledger>,
    /// The modes that directories had before they were opened for the search.
    unlocked: BTreeMap<PathBuf, Permissions>,
    outcome: &'a mut Outcome,
}

/// `catch_up` adds to the account what the user has done meanwhile. `changed` is the warden's last report.
pub fn take_all(
    account: &mut Account,
    search: Option<&Search>,
    mut changed: Option<Changed>,
    last: &LastVersions,
    catch_up: &mut dyn FnMut(&mut Account),
    outcome: &mut Outcome,
) {
    let mut taking = Taking {
        others: Vec::new(),
        account,
        search,
        unlocked: BTreeMap::new(),
        outcome,
    };
    taking.claim_contested();
    undo_all(taking.account, last);
    let mut seen = BTreeSet::new();
    for pass in 1..=MAX_PASSES {
        // The user may have changed their git configuration during the run.
        let found = search.map(|search| {
            let global = git::Config::global(&search.context);
            // Each pass changes more, so the report holds only for the first.
            search.run_given(changed.take().as_ref(), &global)
        });
        let found = found.unwrap_or_default();
        catch_up(taking.account);
        let mut new = planted::among(&found, &taking.account.ledger);
        new.retain(|path, kind| !seen.contains(&(path.clone(), *kind == Kind::Locked)));
        // A new configuration can name any of the user's files as its hooks. Deal with it first, and
        // then look again, so that those stay where they are.
        let mut has_changed = false;
        for (path, kind) in new.iter().filter(|(_, kind)| **kind != Kind::Referenced) {
            seen.insert((path.clone(), *kind == Kind::Locked));
            has_changed |= taking.deal_with(path, kind, pass == MAX_PASSES);
        }
        if !has_changed || pass == MAX_PASSES {
            for (path, kind) in new.iter().filter(|(_, kind)| **kind == Kind::Referenced) {
                taking.deal_with(path, kind, true);
            }
            for (file, lines) in &found.dotenvs {
                taking.take_lines(&location(file), lines);
            }
            taking.outcome.note_search(&found, &taking.account.ledger);
            break;
        }
    }
    taking.lock_again();
}

impl Taking<'_> {
    /// To each run, the other's job looks like the user. What both jobs wrote to is neither's user's.
    fn claim_contested(&mut self) {
        if self.account.ledger.touched.is_empty() && !self.account.ledger.is_blind {
            return;
        }
        self.others = self.account.others();
        let ledger = &mut self.account.ledger;
        let mut contested = ledger.touched.clone();
        contested.retain(|path| {
            self.others.iter().any(|other| {
                other.planted.contains(path)
                    || other.touched.contains(path) && ledger.planted.contains(path)
            })
        });
        for path in contested {
            ledger.give_to_job(&path);
        }
    }

    /// Returns whether that may have changed what a search finds.
    fn deal_with(&mut self, path: &Path, kind: &Kind, is_last: bool) -> bool {
        let Ok(file) = path.symlink_metadata() else {
            return false;
        };
        let dealt = match kind {
            Kind::Locked if !is_last => {
                self.unlocked.insert(path.into(), file.permissions());
                unlock(path).map(|()| true).map_err(Into::into)
            }
            Kind::GitConfig => self.clean_config(path),
            // git reads no command from it, and a clone needs it.
            Kind::Listed(SUBMODULES) if !file.is_symlink() => Ok(false),
            Kind::GitLink(git_dir)
                if planted::is_harmless_pointer(path, git_dir, &self.account.ledger) =>
            {
                Ok(false)
            }
            _ => {
                let kept = planted::kept_in(path, kind, &self.account.ledger, &self.others);
                self.take_except(path, &kept)
            }
        };
        dealt.unwrap_or_else(|error| {
            self.outcome.note_failure(path, &error);
            false
        })
    }

    /// Returns whether it took anything.
    fn take_except(&mut self, path: &Path, kept: &BTreeSet<PathBuf>) -> Result<bool> {
        let mut has_taken = false;
        let mut ahead = vec![path.to_owned()];
        while let Some(path) = ahead.pop() {
            if path_map::paths_below(kept, &path).next().is_none() {
                self.take(&path)?;
                has_taken = true;
            } else if path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                unlock(&path)?;
                let names = Tree::real()?.list(&path)?;
                ahead.extend(names.iter().map(|name| path.join(name)));
            }
        }
        Ok(has_taken)
    }

    fn take(&mut self, path: &Path) -> Result<()> {
        unlock(path.parent().context("it has no directory")?)?;
        unlock(path)?;
        self.outcome.note_taking(path, &self.account.ledger);
        let held = self.account.held.as_ref();
        if held.is_some_and(|held| take_as_new(held, path).is_ok()) {
            self.account.note(path, Fact::Taken);
            return Ok(());
        }
        let (directory, name) = Directory::around(path)?;
        let mut new = name.as_os_str().to_owned();
        new.push(format!("{SUFFIX}-{:08x}", fastrand::u32(..)));
        fs::rename(directory.join(name), directory.join(&new))?;
        self.outcome.note_renamed(path, &path.with_file_name(new));
        Ok(())
    }

    /// Leaves a new configuration file with only its harmless settings, and the user's.
    fn clean_config(&mut self, path: &Path) -> Result<bool> {
        let ledger = &self.account.ledger;
        let config = self.search.and_then(|it| NewConfig::read(path, it, ledger));
        let Some(config) = config else {
            // git reads no settings from a directory.
            return self.take_except(
                path,
                &BTreeSet::from_iter(path.is_dir().then(|| path.into())),
            );
        };
        let kept = config.kept.apply_to(b"")?;
        if config.has_others {
            self.hold_text(
                path,
                &config.text,
                &kept,
                "git runs the programs that it names",
            )?;
        }
        // Written anew in any case: git could find a setting in the job's text that the library missed.
        replace(&statements::real_config(path), &kept)?;
        Ok(config.has_others)
    }

    /// Takes the job's own among the executed `lines` of a `.env`.
    fn take_lines(&mut self, file: &Path, lines: &dotenv::Lines) {
        let jobs = self.account.ledger.jobs_lines(file, lines);
        if jobs.is_empty() {
            return;
        }
        let is_jobs_link = file.is_symlink() && self.account.ledger.is_jobs(file, &Kind::Locked);
        let real = ResolvedPath::of(file).end;
        let mut take = || {
            if is_jobs_link {
                return self.take(file);
            }
            let (directory, name) = Directory::around(&real)?;
            let text = directory.read(name)?;
            let kept = dotenv::without(&text, &jobs);
            self.hold_text(&real, &text, &kept, HELD_LINES)?;
            replace(&real, &kept)
        };
        if let Err(error) = take() {
            self.outcome.note_failure(file, &error);
        }
    }

    /// Holds the job's `text` of a file in which the user is left with `kept`.
    fn hold_text(&mut self, path: &Path, text: &[u8], kept: &[u8], reason: &str) -> Result<()> {
        let mode = path.metadata()?.mode() & 0o777;
        let hold = |held: &Held| {
            let mut recorder = held.recorder();
            recorder.hold_as(path, text, mode)?;
            recorder.record_bytes(path, kept, mode)?;
            recorder.protect(path, reason);
            recorder.finish()
        };
        if self
            .account
            .held
            .as_ref()
            .is_some_and(|it| hold(it).is_ok())
        {
            self.account.note(path, Fact::Taken);
        } else {
            let mut beside = path.as_os_str().to_owned();
            beside.push(SUFFIX);
            // The user must not be left with it, even if there is no room for a copy.
            let _ = replace(beside.as_ref(), text);
            self.outcome.note_renamed(path, beside.as_ref());
        }
        Ok(())
    }

    /// A directory that held nothing of the job's may have been closed by the user.
    fn lock_again(&self) {
        for (directory, mode) in self.unlocked.iter().rev() {
            let mut taken = path_map::paths_below(&self.account.ledger.taken, directory);
            if taken.next().is_none() {
                let mode = mode.mode() & 0o7777;
                let _ = Tree::real().and_then(|tree| tree.set_mode(directory, mode));
            }
        }
    }
}

fn replace(file: &Path, text: &[u8]) -> Result<()> {
    unlock(file.parent().context("it has no directory")?)?;
    let (directory, name) = Directory::around(file)?;
    Ok(directory.replace(name, text)?)
}
