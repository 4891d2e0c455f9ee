//! Moves aside the protected paths that appeared during a run, so that nothing executes them.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use fence_core::printable::{printable, shown};
use fence_core::receipt::limits;
use fence_core::warning::Warning;

use super::changes::{self, Change};
use crate::os::directory::{Directory, unlock};
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::git::{self, Settings, harmless};
use crate::sandbox::git_guard;
use crate::sandbox::plan::watch::FileWatch;
use crate::sandbox::search::dotenv;
use crate::sandbox::search::protected_list::SUBMODULES;
use crate::sandbox::search::protected_paths::{INSIDE_BUDGET, Kind};
use crate::sandbox::search::walk::Walk;

/// Dealing with one path can uncover others, as unlocking a directory does.
const MAX_PASSES: usize = 16;
/// How many moves get a line of their own.
const MAX_LINES: usize = 20;
/// The commands that put everything back, in the directory of the moved paths.
const RESTORE_FILE: &str = "restore.txt";
/// What a path gets added to its name if it cannot be moved out of its directory.
const SUFFIX: &str = ".moved-by-fence";

/// What became of the protected paths.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct ChangedPaths {
    /// Those that appeared or changed.
    pub paths: BTreeSet<OsString>,
    pub warnings: Vec<Warning>,
}

struct Quarantine<'a> {
    watch: &'a FileWatch,
    /// Where moved paths go. It is made when it is needed.
    store: Option<&'a Path>,
    moved: usize,
    result: ChangedPaths,
}

/// Call it after the job's last process has exited.
pub fn finish(watch: &FileWatch, store: Option<&Path>) -> ChangedPaths {
    let mut quarantine = Quarantine {
        watch,
        store,
        moved: 0,
        result: ChangedPaths::default(),
    };
    let mut seen = BTreeSet::new();
    for pass in 1..=MAX_PASSES {
        let (changes, unfinished) = changes::find(watch);
        let mut new = Vec::new();
        for change in changes {
            match change {
                Change::Altered(path) => _ = quarantine.result.paths.insert(path.into()),
                Change::Dotenv(file, lines) => quarantine.disable_lines(&file, &lines),
                Change::Appeared(path, kind)
                    if !seen.contains(&(path.clone(), kind == Kind::Locked)) =>
                {
                    new.push((path, kind))
                }
                Change::Appeared(..) => {}
            }
        }
        // A new configuration can name any of the user's files as its hooks. Deal with it first, and
        // then look again, so that those stay where they are.
        let has_causes = new
            .iter()
            .any(|(path, kind)| *kind != Kind::Referenced && !quarantine.is_harmless(path, kind));
        let is_last = pass == MAX_PASSES || !has_causes;
        for (path, kind) in new
            .iter()
            .filter(|(_, kind)| is_last || *kind != Kind::Referenced)
        {
            seen.insert((path.clone(), *kind == Kind::Locked));
            if let Err(error) = quarantine.handle(path, kind, is_last) {
                quarantine.result.paths.insert(path.into());
                let line = format!(
                    "cannot move {} aside, so check it before anything executes it: {error:#}",
                    shown(path)
                );
                quarantine
                    .result
                    .warnings
                    .push(Warning::Problem(printable(&line).to_string()));
            }
        }
        if is_last {
            if let Some(limit) = unfinished {
                quarantine.result.warnings.push(Warning::Limit(limit));
            }
            break;
        }
    }
    quarantine.summarize()
}

impl Quarantine<'_> {
    fn handle(&mut self, path: &Path, kind: &Kind, is_last: bool) -> Result<()> {
        let file = path.symlink_metadata();
        match kind {
            _ if file.is_err() => Ok(()),
            Kind::GitConfig => self.clean_config(path),
            _ if self.is_harmless(path, kind) => Ok(()),
            Kind::Locked if !is_last => Ok(unlock(path)?),
            Kind::GitHooks
                if !path.is_symlink()
                    && let Some(hooks) = active_hooks(path) =>
            {
                for hook in &hooks {
                    self.move_aside(hook)?;
                }
                Ok(())
            }
            _ => self.move_aside(path),
        }
    }

    fn disable_lines(&mut self, file: &Path, lines: &dotenv::Lines) {
        self.result.paths.insert(file.into());
        let unlocked = file.parent().map_or(Ok(()), unlock);
        let disabled = unlocked.and_then(|()| disable(file, lines));
        let line = match disabled {
            Ok(()) => format!(
                "disabled new lines in {}, since aider would run what they name; to restore one, remove its {}",
                shown(file),
                dotenv::DISABLED
            ),
            // It is a symlink, and what that leads to is not fence's to edit.
            Err(_) => match self.move_aside(file) {
                Ok(()) => return,
                Err(error) => format!(
                    "cannot move {} aside, so check it before you run aider: {error:#}",
                    shown(file)
                ),
            },
        };
        self.result
            .warnings
            .push(Warning::Problem(printable(&line).to_string()));
    }

    fn is_harmless(&self, path: &Path, kind: &Kind) -> bool {
        match kind {
            // git reads no command from it, and a clone needs it.
            Kind::Listed(SUBMODULES) => !path.is_symlink(),
            // A new worktree has copies of the project's own.
            Kind::Listed(name) => self.watch.search.as_ref().is_some_and(|search| {
                let original = search.project.join(name);
                self.watch.found.paths.contains_key(&original) && is_copy_of(path, &original)
            }),
            Kind::GitConfig => self
                .split_config(path)
                .is_some_and(|(_, others)| others == 0),
            Kind::GitHooks => {
                !path.is_symlink() && active_hooks(path).is_some_and(|hooks| hooks.is_empty())
            }
            // What it leads to is searched like any other repository.
            Kind::GitLink(git_dir) => {
                let is_old =
                    self.watch.found.git_dirs.contains(git_dir) && path.starts_with(git_dir);
                let targets = [git_dir.clone(), git::common_dir(git_dir)];
                !is_old
                    && targets
                        .iter()
                        .all(|target| self.is_searched(target) || !self.watch.is_exposed(target))
            }
            Kind::Referenced | Kind::Locked => false,
        }
    }

    fn is_searched(&self, path: &Path) -> bool {
        let path = ResolvedPath::of(path).end;
        let search = self.watch.search.as_ref();
        search.is_some_and(|search| search.roots.iter().any(|root| path.starts_with(root)))
    }

    /// The harmless settings of a new configuration file, and how many others it has.
    fn split_config(&self, path: &Path) -> Option<(Settings, usize)> {
        let real = real_config(path);
        let (directory, name) = Directory::around(&real).ok()?;
        let settings = Settings::parse(&directory.read(name).ok()?).ok()?;
        let is_own_tree =
            |tree: &[u8]| self.is_searched(&path.with_file_name("").join(OsStr::from_bytes(tree)));
        let (mut kept, _) = harmless::for_new_repository(&settings, is_own_tree);
        if let Some(search) = self.watch.search.as_ref()
            && git::git_dir(&search.project).is_some_and(|git_dir| path.starts_with(git_dir))
        {
            let users = git::Config::global(&search.context).settings().url_rules();
            kept.0
                .retain(|key, _| !harmless::adds_ssh_host(key, &settings, &users));
        }
        let others = settings.0.len() - kept.0.len();
        Some((kept, others))
    }

    /// Leaves a new configuration file with only its harmless settings.
    fn clean_config(&mut self, path: &Path) -> Result<()> {
        let Some((kept, others)) = self.split_config(path) else {
            // git reads no settings from a directory.
            return if path.is_dir() {
                Ok(())
            } else {
                self.move_aside(path)
            };
        };
        let real = real_config(path);
        let text = kept.apply_to(b"")?;
        if others > 0 {
            self.move_aside(&real)?;
        }
        // Written anew in any case: git could find a setting in the job's text that the library missed.
        let (directory, name) = Directory::around(&real)?;
        unlock(&directory.join("."))?;
        Ok(directory.replace(name, &text)?)
    }

    fn move_aside(&mut self, path: &Path) -> Result<()> {
        unlock(path.parent().context("it has no directory")?)?;
        let (directory, name) = Directory::around(path)?;
        unlock(&directory.join(name))?;
        self.moved += 1;
        let new = self.move_to_store(&directory, name).or_else(|_| {
            let mut new = path.as_os_str().to_owned();
            new.push(format!("{SUFFIX}-{:08x}", fastrand::u32(..)));
            let new = PathBuf::from(new);
            fs::rename(
                directory.join(name),
                directory.join(new.file_name().unwrap_or_default()),
            )
            .map(|()| new)
        })?;
        self.result.paths.insert(path.into());
        let quoted = |path: &Path| {
            let text = printable(&path.to_string_lossy()).to_string();
            shlex::try_quote(&text)
                .map(String::from)
                .unwrap_or_default()
        };
        let mut command = format!("mv -T {} {}", quoted(&new), quoted(path));
        if self.hide_deletion(path) == Some(true) {
            let git = format!("git -C {}", quoted(&path.with_file_name("")));
            let name = quoted(name);
            command += &format!(
                " && {git} ls-files -z -- {name} | {git} update-index -z --no-skip-worktree --stdin"
            );
        }
        if let Some(store) = self.store {
            let list = File::options()
                .append(true)
                .create(true)
                .open(store.join(RESTORE_FILE));
            let _ = list.and_then(|mut list| writeln!(list, "{command}"));
        }
        if self.moved <= MAX_LINES {
            self.result.warnings.push(Warning::Problem(format!(
                "moved {} aside, since other programs execute it; to put it back: {command}",
                shown(path)
            )));
        }
        Ok(())
    }

    /// Keeps the next commit from deleting `path`. Returns whether git tracks it.
    fn hide_deletion(&self, path: &Path) -> Option<bool> {
        let tree = git::tree_of(path)?;
        // A job's `.git` file can name any of the user's repositories.
        let git_dir = git::git_dir(tree)?
            .canonicalize()
            .ok()
            .filter(|dir| self.is_searched(dir))?;
        git_guard::mark_absent(&git_dir, path.strip_prefix(tree).ok()?).ok()
    }

    fn move_to_store(&self, directory: &Directory, name: &Path) -> Result<PathBuf> {
        let store = self.store.context("there is no state directory")?;
        crate::os::owner::create_dir_all(store)?;
        let mut numbered = OsString::from(format!("{}-", self.moved));
        numbered.push(name);
        let new = store.join(numbered);
        // `mv` also copies, if the state directory is on another filesystem.
        let mut mv = fence_sys::program::command("mv")?;
        mv.current_dir(directory.join("")).stderr(Stdio::null());
        ensure!(
            mv.arg("--").arg(name).arg(&new).status()?.success(),
            "mv failed"
        );
        Ok(new)
    }

    fn summarize(mut self) -> ChangedPaths {
        if let Some(list) = self
            .store
            .map(|store| store.join(RESTORE_FILE))
            .filter(|list| list.exists())
        {
            let list = shown(&list);
            if self.moved > MAX_LINES {
                self.result.warnings.push(Warning::Problem(format!(
                    "moved {} more aside; {list} has the commands that put them back",
                    self.moved - MAX_LINES
                )));
            }
            self.result
                .warnings
                .push(Warning::Limit(limits::moved_aside(list)));
        }
        self.result
    }
}

/// Renames the variable in each of the `new` lines of the regular file `file`.
fn disable(file: &Path, new: &dotenv::Lines) -> io::Result<()> {
    let (directory, name) = Directory::around(file)?;
    directory.replace(name, &dotenv::with_disabled(&directory.read(name)?, new))
}

/// Another run may be using a repository that this job made.
fn real_config(path: &Path) -> PathBuf {
    if git::is_relocated(path) {
        path.with_file_name(git::RELOCATED_CONFIG)
    } else {
        path.into()
    }
}

/// The entries of a hooks directory that are not git's samples. `None` if it cannot be listed.
fn active_hooks(hooks: &Path) -> Option<Vec<PathBuf>> {
    let paths = fs::read_dir(hooks)
        .ok()?
        .map(|entry| Some(entry.ok()?.path()));
    let mut paths = Option::<Vec<_>>::from_iter(paths)?;
    paths.retain(|path| path.extension() != Some("sample".as_ref()));
    Some(paths)
}

/// Whether `path` holds nothing that `original` does not have too.
fn is_copy_of(path: &Path, original: &Path) -> bool {
    let content = |path: &Path| {
        Directory::around(path)
            .and_then(|(directory, name)| directory.read(name))
            .ok()
    };
    let is_same = |new: &Path, old: &Path| match new.symlink_metadata() {
        Ok(file) if file.is_dir() => true,
        Ok(file) if file.is_symlink() => fs::read_link(new).ok() == fs::read_link(old).ok(),
        _ => content(new).is_some_and(|bytes| Some(bytes) == content(old)),
    };
    let mut same = is_same(path, original);
    let mut walk = Walk::new(path, INSIDE_BUDGET);
    walk.each(|directory, entry| {
        let new = directory.join(&entry.name);
        same &= new
            .strip_prefix(path)
            .is_ok_and(|inside| is_same(&new, &original.join(inside)));
    });
    same && !walk.incomplete && walk.locked.is_empty()
}
