//! One sign-in file: the user's, the job's copy, and how they differ.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use fence_core::credentials::HIDDEN;
use serde_json::Value;

use super::account::{Field, Role};
use super::shared_file::{Leased, create, edit, read, remove};
use super::spec::{Provider, SignInSpec};
use crate::os::resolved_path::ResolvedPath;
use crate::sandbox::agents::json::{Changes, KeyPath, Leaves, apply, changes, leaves};
use crate::sandbox::agents::sessions::Project;

/// How long an agent may take from reading a file to saving it, and how often fence repeats a change
/// that such a save has undone.
const SAVE_TIME: Duration = Duration::from_millis(50);
const MAX_REPEATS: usize = 20;

/// Returns a file's text without the keys of services that the job may not reach, if it has any.
pub type KeyFilter = Rc<dyn Fn(&str) -> Option<String>>;

pub struct SignInFile {
    /// The user's file.
    pub real: PathBuf,
    /// What the job sees in its place.
    pub copy: PathBuf,
    /// The user's file as it was when last compared.
    pub base: PathBuf,
    /// Stands in for `base` while the disk is too full to save that.
    pub unsaved_base: RefCell<Option<String>>,
    pub spec: SignInSpec,
    pub project: Project,
    pub key_filter: KeyFilter,
    /// Whether a mount covers the copy, which replacing it would remove. Such a file is only read, for
    /// the account that it names.
    pub is_covered: bool,
}

/// A file in which the user's changes have been passed on to the job.
pub struct Compared<'a> {
    pub file: &'a SignInFile,
    users: Leaves,
    /// Only those to keys that may go back to the user.
    from_job: Changes,
}

/// All runs in the project share the job's copy.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The copy must be brought up to date. Keys come back that an earlier run hid and this one may have.
    Start,
    /// Hidden keys stay hidden, or two runs with different lists would undo each other's work without end.
    Running,
}

impl SignInFile {
    /// Gives the job a copy that is up to date. One that an earlier job has spoilt is made anew.
    pub fn prepare_copy(&self) -> Result<Compared<'_>> {
        self.update_copy(Stage::Start).or_else(|_| {
            remove(&self.copy)?;
            self.update_copy(Stage::Start)
        })
    }

    /// Sets the top-level `key` to true in the job's copy.
    pub fn turn_on(&self, key: &str) -> Result<()> {
        self.edit_copy(&[(vec![key.into()], Some(true.into()))].into())
    }

    pub fn compare(&self) -> Result<Compared<'_>> {
        if self.is_covered {
            return Ok(Compared {
                file: self,
                users: self.users()?,
                from_job: Changes::new(),
            });
        }
        self.update_copy(Stage::Running)
    }

    /// The values in the user's file.
    pub fn users(&self) -> Result<Leaves> {
        leaves(&read(&self.resolved_real())?.unwrap_or_default())
    }

    /// Whether the key at `path` of the user's file may be changed.
    pub fn gives_back(&self, path: &[String]) -> bool {
        !self.is_covered && self.spec.keys.matches(path)
    }

    /// The next comparison passes `changes` on to the job, as it does the user's own.
    pub fn edit_real(&self, changes: &Changes) -> Result<()> {
        let real = self.resolved_real();
        for _ in 0..MAX_REPEATS {
            let before = self.users()?;
            let mut missing = changes.clone();
            missing.retain(|path, value| before.get(path) != value.as_ref());
            if missing.is_empty() {
                return Ok(());
            }
            edit(&real, &missing)?;
            // An agent that read the file before this edit saves the old values back.
            std::thread::sleep(SAVE_TIME);
            let after = self.users()?;
            if missing
                .keys()
                .any(|path| after.get(path) != before.get(path))
            {
                return Ok(());
            }
        }
        bail!("another program keeps saving it")
    }

    pub fn edit_copy(&self, changes: &Changes) -> Result<()> {
        edit(&self.copy, changes)
    }

    pub fn check_writable(&self) -> Result<()> {
        Leased::open(&self.resolved_real())?;
        Ok(())
    }

    fn resolved_real(&self) -> PathBuf {
        ResolvedPath::of(&self.real).end
    }

    /// Passes the user's changes on to the job.
    fn update_copy(&self, stage: Stage) -> Result<Compared<'_>> {
        let real = read(&self.resolved_real())?;
        let mut base = self.read_base()?;
        if real.is_none() && base.is_some() {
            // The user has signed out.
            remove(&self.copy)?;
            remove(&self.base)?;
            self.unsaved_base.take();
            base = None;
        }
        let real_text = real.unwrap_or_default();
        let base = base.unwrap_or_default();
        let users = leaves(&real_text)?;
        let copy = read(&self.copy)?;
        let mut copy_text = copy.clone().unwrap_or_else(|| real_text.clone());

        let mut jobs = leaves(&copy_text)?;
        let mut from_user = Changes::new();
        if real_text != base {
            from_user = changes(&leaves(&base)?, &users);
        }
        from_user.retain(|path, value| jobs.get(path) != value.as_ref());
        if !from_user.is_empty() {
            copy_text = apply(&copy_text, &from_user)?;
            jobs = leaves(&copy_text)?;
        }
        let removals = self.of_other_projects(&jobs);
        if !removals.is_empty() {
            copy_text = apply(&copy_text, &removals)?;
            jobs = leaves(&copy_text)?;
        }
        let filtered = (self.key_filter)(&real_text)
            .map(|text| leaves(&text))
            .transpose()?;
        let mut of_keys = changes(&jobs, filtered.as_ref().unwrap_or(&users));
        of_keys.retain(|path, _| match jobs.get(path) {
            Some(value) if is_hidden(value) => stage == Stage::Start,
            Some(value) => users.get(path) == Some(value),
            None => false,
        });
        if !of_keys.is_empty() {
            copy_text = apply(&copy_text, &of_keys)?;
            jobs = leaves(&copy_text)?;
        }
        // Until the copy has the user's changes, the base stays, and the next comparison finds them again.
        if self.save_copy(copy.as_deref(), &copy_text, stage)? && real_text != base {
            self.save_base(real_text)?;
        }
        let mut from_job = changes(&users, &jobs);
        from_job
            .retain(|path, value| self.gives_back(path) && !value.as_ref().is_some_and(is_hidden));
        // fence itself may have turned these on, for another run in the project.
        let names_account = |path: &KeyPath| self.spec.role(path) == Some(Role::Account);
        if !jobs.keys().any(names_account) {
            for key in self.spec.with_route.values() {
                from_job.remove(std::slice::from_ref(key));
            }
        }
        Ok(Compared {
            file: self,
            users,
            from_job,
        })
    }

    /// Returns whether the copy now has the text `new`. During the run it may not, if the job has saved
    /// it since it had the text `old`, or the disk is full.
    fn save_copy(&self, old: Option<&str>, new: &str, stage: Stage) -> Result<bool> {
        if old.unwrap_or_default() == new {
            return Ok(true);
        }
        let is_start = stage == Stage::Start;
        let saved = match Leased::open(&self.copy)? {
            None => create(&self.copy, new),
            Some(file) if is_start || old == Some(file.text()) => file.save(new),
            Some(_) => return Ok(false),
        };
        match saved {
            Err(error) if is_disk_full(&error) && !is_start => Ok(false),
            saved => saved.map(|()| true),
        }
    }

    fn read_base(&self) -> Result<Option<String>> {
        match &*self.unsaved_base.borrow() {
            Some(text) => Ok(Some(text.clone())),
            None => read(&self.base),
        }
    }

    fn save_base(&self, text: String) -> Result<()> {
        let saved = match Leased::open(&self.base)? {
            Some(file) => file.save(&text),
            None => create(&self.base, &text),
        };
        match saved {
            Err(error) if is_disk_full(&error) => self.unsaved_base.replace(Some(text)),
            saved => saved.map(|()| self.unsaved_base.take())?,
        };
        Ok(())
    }

    /// The changes that remove the settings of other projects, which can hold their keys.
    fn of_other_projects(&self, leaves: &Leaves) -> Changes {
        let is_foreign = |directory: &Path| {
            !self.project.contains(directory)
                && self.project.main_checkout.as_deref() != Some(directory)
        };
        let mut removals = Changes::new();
        for (path, value) in leaves {
            let [key, directory, setting, ..] = &path[..] else {
                continue;
            };
            if self.spec.by_project.as_ref() != Some(key) || !is_foreign(directory.as_ref()) {
                continue;
            }
            // The user's trust in a directory holds for those below it, so its switches stay.
            if !self.project.top().starts_with(directory) {
                removals.insert(vec![key.clone(), directory.clone()], None);
            } else if !value.is_boolean() {
                removals.insert(vec![key.clone(), directory.clone(), setting.clone()], None);
            }
        }
        removals
    }
}

impl Compared<'_> {
    pub fn changed_providers(&self) -> impl Iterator<Item = Provider> {
        let paths = self.from_job.keys();
        paths.map(|path| self.file.spec.provider(path))
    }

    pub fn changes_of(&self, provider: &Provider) -> Changes {
        let mut changes = self.from_job.clone();
        changes.retain(|path, _| self.file.spec.provider(path) == *provider);
        changes
    }

    /// The keys that say whose the sign-in is, with the job's values as the new ones.
    pub fn fields(&self, provider: &Provider) -> Vec<Field> {
        let spec = &self.file.spec;
        let mut fields = Vec::new();
        for path in BTreeSet::from_iter(self.users.keys().chain(self.from_job.keys())) {
            if let Some(role) = spec.role(path)
                && spec.provider(path) == *provider
            {
                fields.push(self.field(path, role, self.jobs_value(path)));
            }
        }
        fields
    }

    /// The key at `path`, with `new` in place of the user's value.
    pub fn field(&self, path: &KeyPath, role: Role, new: Option<&Value>) -> Field {
        let is_set = |value: &&Value| {
            !value.is_null() && *value != "" && value.as_array().is_none_or(|all| !all.is_empty())
        };
        Field {
            role,
            users: self.users.get(path).filter(is_set).cloned(),
            new: new.filter(is_set).cloned(),
        }
    }

    /// What the job has at a key that may go back to the user.
    pub fn jobs_value(&self, path: &KeyPath) -> Option<&Value> {
        match self.from_job.get(path) {
            Some(changed) => changed.as_ref(),
            None => self.users.get(path),
        }
    }

    /// Whether the user's file still has the sign-in that it had when it was compared.
    pub fn is_current(&self, provider: &Provider) -> Result<bool> {
        let spec = &self.file.spec;
        let since = changes(&self.users, &self.file.users()?);
        let mut paths = since.keys();
        Ok(!paths.any(|path| spec.role(path).is_some() && spec.provider(path) == *provider))
    }

    pub fn give_to_user(&self, provider: &Provider) -> Result<()> {
        let from_job = self.changes_of(provider);
        if from_job.is_empty() {
            return Ok(());
        }
        // With the base changed too, this does not come back to undo a later change of the job's.
        self.file.edit_real(&from_job)?;
        let base = self.file.read_base()?.unwrap_or_default();
        self.file.save_base(apply(&base, &from_job)?)
    }

    /// Puts the user's values back in the job's copy.
    pub fn undo(&self, provider: &Provider) -> Result<()> {
        let mut changes = self.changes_of(provider);
        for (path, value) in &mut changes {
            *value = self.users.get(path).cloned();
        }
        self.file.edit_copy(&changes)
    }
}

/// Whether fence has hidden a key in `value`.
fn is_hidden(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(HIDDEN),
        Value::Array(items) => items.iter().any(is_hidden),
        Value::Object(object) => object.values().any(is_hidden),
        _ => false,
    }
}

fn is_disk_full(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(
        kind,
        Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
    )
}
