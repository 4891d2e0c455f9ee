//! Finds the repositories behind the working trees, and copies each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::shown;

use super::catch_up::CatchUp;
use super::index::Occasion;
use super::screen::Screen;
use super::{directory, index, objects};
use crate::git;
use crate::held::git::record::{self, Checkout, Hash, Record};
use crate::held::git::repository::{config_in, has_head};
use crate::held::git::state::{INDEX, STASH_LOG, State, WORKTREES, write_file};
use crate::held::recorder::Recorder;
use crate::held::store::Held;
use crate::held::tree::Tree;

/// How often the refs are read before a user's git that keeps changing them is no longer waited for.
const ATTEMPTS: usize = 5;

/// What must be mounted for the job's git to work.
pub struct CopiedGit {
    /// The git directories outside the project. Each needs its copy mounted at its own path.
    pub outside: Vec<PathBuf>,
    /// To be mounted read-only at [`objects::OBJECTS_IN_JAIL`].
    pub objects: Option<PathBuf>,
}

/// `trees` are the directories of the project that have a `.git`. Their files must have been copied.
pub fn copy_repositories(held: &Held, trees: &[PathBuf], screen: &Screen) -> Result<CopiedGit> {
    let users = Tree::real()?;
    let mut recorder = held.recorder();
    let mut ahead = BTreeMap::<PathBuf, Vec<Checkout>>::new();
    let mut trees = trees.to_vec();
    trees.sort();
    for tree in trees {
        let dot_git = tree.join(".git");
        if let Some((common, checkout)) = locate(&users, &tree, screen) {
            let checkouts = ahead.entry(common).or_default();
            if checkouts.iter().all(|it| it.worktree != checkout.worktree) {
                checkouts.push(checkout);
            }
        } else if users.entry(&dot_git)?.is_directory() {
            recorder.hold(&dot_git, screen.is_hidden)?;
        }
    }
    // A submodule's git directory sorts after the one that it is in.
    let mut number = 0;
    while let Some((common, checkouts)) = ahead.pop_first() {
        let mut record = Record {
            number,
            common,
            hash: Hash::Sha1,
            checkouts,
        };
        let modules = copy(held, &mut recorder, &mut record, screen)
            .with_context(|| format!("cannot copy {}", shown(&record.common)))?;
        for module in modules {
            ahead.entry(module).or_default();
        }
        number += 1;
    }
    recorder.finish()?;
    mounts_of(held)
}

pub fn mounts_of(held: &Held) -> Result<CopiedGit> {
    let mut outside = Vec::<PathBuf>::new();
    for Record { common, .. } in Record::all(held)? {
        let is_mounted = outside.iter().any(|it| common.starts_with(it));
        if !is_mounted && !common.starts_with(&held.about.project) {
            outside.push(common);
        }
    }
    Ok(CopiedGit {
        outside,
        objects: Some(record::objects(held)).filter(|it| it.is_dir()),
    })
}

/// Has git overlook the substitutes in a copy that an earlier run left.
pub fn hide(held: &Held, screen: &Screen) -> Result<()> {
    for record in Record::all(held)? {
        let mut state = State::read(held.files(), &record.common)?;
        if has_head(held.files(), &record.common) {
            overlook_hidden(held, &record, &mut state, screen, Occasion::Resume)?;
        }
    }
    Ok(())
}

/// The common git directory of `tree`, if that is a repository which the job may read.
fn locate(users: &Tree, tree: &Path, screen: &Screen) -> Option<(PathBuf, Checkout)> {
    let own = git::git_dir(tree)?.canonicalize().ok()?;
    let common = git::common_dir(&own).canonicalize().ok()?;
    let is_part = own == common || own.parent() == Some(&common.join(WORKTREES));
    let is_hidden = [&own, &common, &tree.join(".git")].map(|it| (screen.is_hidden)(it));
    let is_repository = has_head(users, &own) && common.join("objects").is_dir();
    if !is_part || !is_repository || is_hidden.contains(&true) || common == tree {
        return None;
    }
    let checkout = Checkout {
        tree: tree.into(),
        worktree: own.strip_prefix(&common).ok()?.into(),
    };
    Some((common, checkout))
}

/// Returns the git directories of its submodules, which are yet to be copied.
///
/// git writes an object before anything that names it. So the logs are copied first, then the refs and
/// indexes, and the objects last.
fn copy(
    held: &Held,
    recorder: &mut Recorder,
    record: &mut Record,
    screen: &Screen,
) -> Result<Vec<PathBuf>> {
    let users = Tree::real()?;
    let common = &record.common;
    let modules = directory::copy(held, recorder, common, screen)?;
    record.hash = Hash::of(&config_in(held.files(), common));

    let mut files = CatchUp::new(held, record, screen);
    let mut state = State::read(&users, common)?;
    for attempt in 1..=ATTEMPTS {
        objects::pin(common, &record.pinned(held), screen)?;
        files.follow_git()?;
        let now = State::read(&users, common)?;
        if now == state || attempt == ATTEMPTS {
            break;
        }
        state = now;
    }
    objects::share(held, record)?;

    let is_shown = |path: &PathBuf| !(screen.is_hidden)(&common.join(path));
    state.0.retain(|path, _| is_shown(path));
    if let Some(log) = state.0.get_mut(Path::new(STASH_LOG)) {
        *log = (screen.log)(&common.join(STASH_LOG), log);
    }
    state.write(held.files(), common)?;
    overlook_hidden(held, record, &mut state, screen, Occasion::Start)?;
    record.save(held, &state)?;
    Ok(modules)
}

fn overlook_hidden(
    held: &Held,
    record: &Record,
    state: &mut State,
    screen: &Screen,
    occasion: Occasion,
) -> Result<()> {
    for checkout in &record.checkouts {
        let hidden = screen.hidden.iter();
        let hidden = Vec::from_iter(hidden.filter_map(|it| it.strip_prefix(&checkout.tree).ok()));
        index::exclude(held.files(), &record.common, &hidden)?;
        let adapted =
            index::adapt(held, record, checkout, state, &hidden, occasion).with_context(|| {
                format!(
                    "cannot keep git from committing the hidden files in {} as empty",
                    shown(&checkout.tree)
                )
            })?;
        if let Some(bytes) = adapted {
            let path = checkout.worktree.join(INDEX);
            write_file(held.files(), &record.common.join(&path), &bytes)?;
            state.0.insert(path, bytes);
        }
    }
    Ok(())
}
