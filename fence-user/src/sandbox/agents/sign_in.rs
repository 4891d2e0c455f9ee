//! Keeps the job's copies of an agent's sign-in files in step with the user's.
//!
//! Every change that the user makes reaches the job. Of the job's changes, only those to the listed keys
//! reach the user, and only for the same account. That must happen at once: a refresh makes the old
//! token useless.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::shown;
use serde_json::Value;

use super::account::{self, Change, Field};
use super::json::{Changes, Leaves, apply, changes, leaves};
use super::sessions::Project;
use super::spec::SignInSpec;
use crate::os::directory::Directory;
use crate::os::resolved_path::ResolvedPath;

pub struct SignInFile {
    pub real: PathBuf,
    pub copy: PathBuf,
    /// The user's file as it was when last compared.
    pub base: PathBuf,
    pub spec: SignInSpec,
    pub project: Project,
}

/// The files of one directory. They are judged together, since one may hold the tokens and another
/// name the account.
pub struct SignIn {
    pub files: Vec<SignInFile>,
    /// For each provider that the job was the first to sign in to, what it left in the user's files.
    /// While that is still there, the job may go on to change it.
    made: BTreeMap<Provider, Vec<Value>>,
}

/// A file may hold a sign-in for each of several providers, under its name. If not, this is `None`.
type Provider = Option<String>;

/// What becomes of the job's changes that may not reach the user.
#[derive(Clone, Copy, PartialEq)]
enum Refused {
    /// They stay in its copy, since it may be using them, or halfway through signing in again.
    Keep,
    Undo,
}

/// One file, in which the user's changes have been passed on to the job.
struct Compared<'a> {
    file: &'a SignInFile,
    users: Leaves,
    /// Only those to listed keys.
    from_job: Changes,
    real_text: String,
    copy_text: String,
}

impl SignIn {
    /// A copy that a job has spoilt is replaced with the user's file.
    pub fn start(files: Vec<SignInFile>) -> Result<Self> {
        let mut sign_in = Self {
            files,
            made: BTreeMap::new(),
        };
        let lock = sign_in.lock()?;
        for file in &sign_in.files {
            let repaired = file.compare().or_else(|_| {
                remove(&file.copy)?;
                file.compare()
            });
            repaired.with_context(|| {
                format!("cannot read {}; repair it, or remove it", shown(&file.real))
            })?;
        }
        drop(lock);
        sign_in.pass_on(Refused::Undo)?;
        Ok(sign_in)
    }

    pub fn sync(&mut self) -> Result<()> {
        self.pass_on(Refused::Keep).map(drop)
    }

    /// Call it once the job is gone. Returns lines for the user.
    pub fn finish(mut self) -> Result<Vec<String>> {
        let refused = self.pass_on(Refused::Undo)?;
        let mut lines = Vec::new();
        if let Some(path) = refused {
            lines.push(format!(
                "the job signed out, or in with another account or key, and {} was left as it was; to change your sign-in, do so outside the fence",
                shown(&path)
            ));
        }
        if !self.made.is_empty() {
            lines.push(
                "the job signed in where you had no sign-in, and the agent will use that account outside the fence too".into(),
            );
        }
        Ok(lines)
    }

    /// Runs in one project share the copies.
    fn lock(&self) -> Result<Option<Directory>> {
        let Some(file) = self.files.first() else {
            return Ok(None);
        };
        let (bases, _) = Directory::around(&file.base)?;
        bases.file().lock()?;
        Ok(Some(bases))
    }

    /// Returns one of the user's files that a change was kept from, if there is any.
    fn pass_on(&mut self, refused: Refused) -> Result<Option<PathBuf>> {
        let _lock = self.lock()?;
        let compared = self.files.iter().map(SignInFile::compare);
        let mut compared = compared.collect::<Result<Vec<_>>>()?;
        let providers = BTreeSet::from_iter(compared.iter().flat_map(Compared::changed_providers));
        let mut kept_from = None;
        for provider in providers {
            let fields = Vec::from_iter(compared.iter().flat_map(|it| it.fields(&provider)));
            let users = Vec::from_iter(fields.iter().filter_map(|field| field.users.cloned()));
            let jobs = Vec::from_iter(fields.iter().filter_map(|field| field.jobs.cloned()));
            let mut change = account::judge(&fields);
            if self.made.get(&provider) == Some(&users) {
                change = Change::FirstSignIn;
            }
            for file in &mut compared {
                let from_job = file.changes_of(&provider);
                if from_job.is_empty() {
                    continue;
                }
                if change != Change::Other {
                    file.give_to_user(&from_job)?;
                    continue;
                }
                kept_from = Some(file.file.real.clone());
                if refused == Refused::Undo {
                    file.undo(&from_job)?;
                }
            }
            if change == Change::FirstSignIn {
                self.made.insert(provider, jobs);
            }
        }
        Ok(kept_from)
    }
}

impl SignInFile {
    /// Sets the top-level `key` to true in the job's copy.
    pub fn turn_on(&self, key: &str) -> Result<()> {
        let text = read(&self.copy)?.unwrap_or_default();
        let new = apply(&text, &[(vec![key.into()], Some(true.into()))].into())?;
        if new != text {
            write(&self.copy, &new)?;
        }
        Ok(())
    }

    fn compare(&self) -> Result<Compared<'_>> {
        let real = read(&ResolvedPath::of(&self.real).end)?;
        let mut base = read(&self.base)?;
        if real.is_none() && base.take().is_some() {
            // The user has signed out.
            remove(&self.copy)?;
            remove(&self.base)?;
        }
        let real_text = real.unwrap_or_default();
        let base = base.unwrap_or_default();
        let users = leaves(&real_text)?;
        let copy = read(&self.copy)?;
        let mut copy_text = copy.clone().unwrap_or_else(|| real_text.clone());

        let jobs = leaves(&copy_text)?;
        let mut from_user = changes(&leaves(&base)?, &users);
        from_user.retain(|path, value| jobs.get(path) != value.as_ref());
        if !from_user.is_empty() {
            copy_text = apply(&copy_text, &from_user)?;
        }
        let foreign = self.of_other_projects(&leaves(&copy_text)?);
        if !foreign.is_empty() {
            copy_text = apply(&copy_text, &foreign)?;
        }
        if copy_text != copy.unwrap_or_default() {
            write(&self.copy, &copy_text)?;
        }
        if real_text != base {
            write(&self.base, &real_text)?;
        }
        let mut from_job = changes(&users, &leaves(&copy_text)?);
        from_job.retain(|path, _| self.spec.keys.matches(path));
        Ok(Compared {
            file: self,
            users,
            from_job,
            real_text,
            copy_text,
        })
    }

    /// The changes that remove the settings of other projects, which can hold their keys.
    fn of_other_projects(&self, leaves: &Leaves) -> Changes {
        let is_foreign = |directory: &Path| {
            !self.project.contains(directory)
                && self.project.main_checkout.as_deref() != Some(directory)
        };
        let removal = |path: &Vec<String>| {
            let [key, directory, setting, ..] = &path[..] else {
                return None;
            };
            if self.spec.by_project.as_ref() != Some(key) || !is_foreign(directory.as_ref()) {
                return None;
            }
            // The user's trust in a directory holds for those below it.
            let is_above = self.project.top().starts_with(directory);
            match is_above {
                true if leaves[path].is_boolean() => None,
                true => Some(vec![key.clone(), directory.clone(), setting.clone()]),
                false => Some(vec![key.clone(), directory.clone()]),
            }
        };
        leaves
            .keys()
            .filter_map(removal)
            .map(|path| (path, None))
            .collect()
    }

    fn provider(&self, path: &[String]) -> Provider {
        (path.first().cloned()).filter(|_| self.spec.keys.start_with_any_name())
    }
}

impl Compared<'_> {
    fn changed_providers(&self) -> impl Iterator<Item = Provider> {
        self.from_job.keys().map(|path| self.file.provider(path))
    }

    fn changes_of(&self, provider: &Provider) -> Changes {
        let mut changes = self.from_job.clone();
        changes.retain(|path, _| self.file.provider(path) == *provider);
        changes
    }

    /// The keys that say whose the sign-in is, as the user has them and as the job would have them be.
    fn fields(&self, provider: &Provider) -> Vec<Field<'_>> {
        let is_set = |value: &&Value| {
            !value.is_null() && *value != "" && value.as_array().is_none_or(|all| !all.is_empty())
        };
        let mut fields = Vec::new();
        for path in BTreeSet::from_iter(self.users.keys().chain(self.from_job.keys())) {
            if let Some(role) = self.file.spec.role(path)
                && self.file.provider(path) == *provider
            {
                let users = self.users.get(path);
                let jobs = self.from_job.get(path).map_or(users, Option::as_ref);
                fields.push(Field {
                    role,
                    users: users.filter(is_set),
                    jobs: jobs.filter(is_set),
                });
            }
        }
        fields
    }

    fn give_to_user(&mut self, from_job: &Changes) -> Result<()> {
        self.real_text = apply(&self.real_text, from_job)?;
        write(&ResolvedPath::of(&self.file.real).end, &self.real_text)?;
        write(&self.file.base, &self.real_text)
    }

    fn undo(&mut self, from_job: &Changes) -> Result<()> {
        let users = |path: &Vec<String>| (path.clone(), self.users.get(path).cloned());
        self.copy_text = apply(&self.copy_text, &from_job.keys().map(users).collect())?;
        write(&self.file.copy, &self.copy_text)
    }
}

fn read(path: &Path) -> Result<Option<String>> {
    match Directory::around(path).and_then(|(directory, name)| directory.read(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => {
            let text = String::from_utf8(bytes?)?;
            // A program that saves in place empties the file first.
            anyhow::ensure!(!text.trim().is_empty(), "it is empty");
            Ok(Some(text))
        }
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    let (directory, name) = Directory::around(path)?;
    Ok(directory.replace(name, text.as_bytes())?)
}

fn remove(path: &Path) -> Result<()> {
    let (directory, name) = Directory::around(path)?;
    Ok(directory.remove(name)?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;

    const ONE_ACCOUNT: &str =
        "keys = ['account', 'token']\naccount = ['account.id']\ntokens = ['token']";
    const BY_PROVIDER: &str = "keys = ['*.key']\nfixed = ['*.key']";

    struct Files {
        real: PathBuf,
        copy: PathBuf,
        spec: &'static str,
        top: tempfile::TempDir,
    }

    impl Files {
        fn new(spec: &'static str, real: &str) -> Self {
            let top = tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
            fs::write(top.path().join("real"), real).unwrap();
            Self {
                real: top.path().join("real"),
                copy: top.path().join("copy"),
                spec,
                top,
            }
        }

        fn start(&self) -> SignIn {
            let file = SignInFile {
                real: self.real.clone(),
                copy: self.copy.clone(),
                base: self.top.path().join("base"),
                spec: toml::from_str(self.spec).unwrap(),
                project: Project::at(
                    self.top.path(),
                    &fence_core::policy::Context::without_files(Default::default()),
                ),
            };
            SignIn::start(vec![file]).unwrap()
        }
    }

    fn json(path: &Path) -> Value {
        jsonc_parser::parse_to_serde_value(&fs::read_to_string(path).unwrap(), &Default::default())
            .unwrap()
    }

    #[test]
    fn only_listed_keys_reach_the_user_whose_comments_stay() {
        let files = Files::new(BY_PROVIDER, "{\n  // mine\n  \"theme\": \"dark\"\n}");
        let mut sign_in = files.start();
        let forged = "a\\\", \"hooks\": \"x";
        let job =
            json!({"hooks": ["x"], "a": {"key": forged, "run": "x"}, "https://b.test": {"key": 2}});
        fs::write(&files.copy, job.to_string()).unwrap();
        sign_in.sync().unwrap();
        assert_eq!(
            json(&files.real),
            json!({"theme": "dark", "a": {"key": forged}})
        );
        assert!(fs::read_to_string(&files.real).unwrap().contains("// mine"));
    }

    #[test]
    fn the_users_changes_reach_the_job_and_win() {
        let files = Files::new(ONE_ACCOUNT, r#"{"token": 1}"#);
        let mut sign_in = files.start();
        fs::write(&files.copy, r#"{"token": 2, "trusted": true}"#).unwrap();
        fs::write(&files.real, r#"{"token": 3, "theme": "dark"}"#).unwrap();
        sign_in.sync().unwrap();
        assert_eq!(
            json(&files.copy),
            json!({"token": 3, "theme": "dark", "trusted": true})
        );
        fs::remove_file(&files.real).unwrap();
        sign_in.sync().unwrap();
        assert!(!files.copy.exists() && !files.real.exists());
    }

    #[test]
    fn a_half_written_copy_changes_nothing() {
        for half in ["", "{\"tok"] {
            let files = Files::new(ONE_ACCOUNT, r#"{"token": 1}"#);
            let mut sign_in = files.start();
            fs::write(&files.copy, half).unwrap();
            sign_in.sync().unwrap_err();
            files.start();
            assert_eq!(json(&files.real), json!({"token": 1}));
            assert_eq!(json(&files.copy), json!({"token": 1}));
        }
    }

    #[test]
    fn signing_out_first_does_not_make_another_account_a_first_sign_in() {
        let mine = json!({"account": {"id": "me"}, "token": 1});
        let files = Files::new(ONE_ACCOUNT, &mine.to_string());
        let mut sign_in = files.start();
        for step in [json!({}), json!({"account": {"id": "them"}, "token": 2})] {
            fs::write(&files.copy, step.to_string()).unwrap();
            sign_in.sync().unwrap();
            assert_eq!(json(&files.copy), step);
        }
        assert!(sign_in.finish().unwrap()[0].contains("another account"));
        assert_eq!(json(&files.real), mine);
        assert_eq!(json(&files.copy), mine);
    }

    #[test]
    fn a_first_sign_in_is_the_jobs_to_change_until_the_user_makes_one() {
        let files = Files::new(BY_PROVIDER, r#"{"a": {"key": "mine"}}"#);
        let mut sign_in = files.start();
        let mut save = |path: &Path, a: &str, b: &str| {
            fs::write(path, json!({"a": {"key": a}, "b": {"key": b}}).to_string()).unwrap();
            sign_in.sync().unwrap();
            let real = json(&files.real);
            assert_eq!(real["a"]["key"], "mine");
            real["b"]["key"].clone()
        };
        assert_eq!(save(&files.copy, "theirs", "first"), "first");
        assert_eq!(save(&files.copy, "theirs", "second"), "second");
        assert_eq!(save(&files.real, "mine", "users"), "users");
        assert_eq!(save(&files.copy, "theirs", "third"), "users");
    }
}
