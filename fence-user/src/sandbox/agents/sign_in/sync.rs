//! Decides what becomes of each change that the job makes to its sign-in.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fence_core::printable::shown;
use serde_json::Value;

use super::account::{self, Change, Field};
use super::file::{Compared, SignInFile};
use super::renewal::Renewals;
use super::spec::Provider;
use super::vendor::Failure;
use crate::os::directory::Directory;

/// For how long after the job's end a vendor that does not answer is asked again.
const LAST_PATIENCE: Duration = Duration::from_secs(5);

/// The files of one directory. They are judged together, since one may hold the tokens and another
/// name the account.
pub struct SignIn {
    pub files: Vec<SignInFile>,
    renewals: Renewals,
    /// For each provider that the job was the first to sign in to, what it left in the user's files.
    /// While that is still there, the job may go on to change it.
    first_sign_ins: BTreeMap<Provider, Vec<Value>>,
    /// When a vendor is next to be asked about a renewal, if one is waiting for that.
    pub retry_at: Option<Instant>,
}

impl SignIn {
    /// Makes the job's copies. They keep a renewal that an earlier run could not confirm.
    pub fn start(files: Vec<SignInFile>, renewals: Renewals) -> Result<Self> {
        let _lock = lock(&files)?;
        let sign_in = Self {
            files,
            renewals,
            first_sign_ins: BTreeMap::new(),
            retry_at: None,
        };
        let mut files = Vec::new();
        for file in &sign_in.files {
            files.push(file.prepare_copy().with_context(|| {
                format!("cannot read {}; repair it, or remove it", shown(&file.real))
            })?);
        }
        // A run that was killed may have left some.
        sign_in.undo_refused(&files)?;
        if sign_in.renewals.name_accounts(&files)? {
            for file in &sign_in.files {
                file.prepare_copy()?;
            }
        }
        Ok(sign_in)
    }

    /// Passes on each side's changes. The job keeps those that the user does not get, since it may be
    /// using them, or be halfway through signing in again. Blocks while it asks a vendor.
    pub fn sync(&mut self) -> Result<()> {
        self.retry_at = None;
        let _lock = lock(&self.files)?;
        let mut files = compare(&self.files)?;
        for provider in changed_providers(&files) {
            let next_request = self.renewals.next_request(&files, &provider);
            if self.judge(&files, &provider) == Change::UnconfirmedRenewal
                && next_request.is_some_and(|time| time <= Instant::now())
            {
                self.renewals.confirm(&files, &provider)?;
                files = compare(&self.files)?;
            }
            match self.judge(&files, &provider) {
                Change::SameAccount => give_to_user(&files, &provider)?,
                Change::FirstSignIn => {
                    give_to_user(&files, &provider)?;
                    let fields = fields(&files, &provider).into_iter();
                    let values = fields.filter_map(|field| field.new).collect();
                    self.first_sign_ins.insert(provider, values);
                }
                Change::UnconfirmedRenewal => {
                    let next_request = self.renewals.next_request(&files, &provider);
                    self.retry_at = next_request.or(self.retry_at);
                }
                Change::Unneeded | Change::OtherAccount => {}
            }
        }
        Ok(())
    }

    /// Call it once the job is gone. Returns lines for the user.
    pub fn finish(mut self) -> Result<Vec<String>> {
        let deadline = Instant::now() + LAST_PATIENCE;
        self.renewals.end_pause();
        self.sync()?;
        while let Some(time) = self.retry_at.filter(|time| *time < deadline) {
            std::thread::sleep(time.saturating_duration_since(Instant::now()));
            self.sync()?;
        }
        let _lock = lock(&self.files)?;
        let mut lines = self.undo_refused(&compare(&self.files)?)?;
        if !self.first_sign_ins.is_empty() {
            lines.push(
                "the job signed in where you had no sign-in, and the agent will use that account outside the fence too".into(),
            );
        }
        Ok(lines)
    }

    /// Takes out of the job's copies what will never reach the user. An unconfirmed renewal stays, since
    /// it may have the only valid refresh token. Returns lines about what the user did not get.
    fn undo_refused(&self, files: &[Compared]) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for provider in changed_providers(files) {
            let Some(changed) = files
                .iter()
                .rfind(|it| !it.changes_of(&provider).is_empty())
            else {
                continue;
            };
            let path = &changed.file.real;
            match self.judge(files, &provider) {
                Change::SameAccount | Change::FirstSignIn => {}
                Change::Unneeded => undo(files, &provider)?,
                Change::OtherAccount => {
                    undo(files, &provider)?;
                    lines.push(other_account_line(path));
                }
                Change::UnconfirmedRenewal => match self.renewals.failure(files, &provider) {
                    Some(Failure::InvalidToken) => {
                        undo(files, &provider)?;
                        lines.push(invalid_token_line(path));
                    }
                    Some(Failure::Temporary(cause)) => {
                        let fix = "this project's next fenced run tries again";
                        lines.push(unconfirmed_line(path, cause, fix));
                    }
                    Some(Failure::Lasting(cause)) => {
                        let fix = "outside the fence, you may have to sign in again";
                        lines.push(unconfirmed_line(path, cause, fix));
                    }
                    None => {}
                },
            }
        }
        lines.dedup();
        Ok(lines)
    }

    fn judge(&self, files: &[Compared], provider: &Provider) -> Change {
        let fields = fields(files, provider);
        let users = Vec::from_iter(fields.iter().filter_map(|field| field.users.clone()));
        if self.first_sign_ins.get(provider) == Some(&users) {
            return Change::FirstSignIn;
        }
        account::judge(&fields)
    }
}

/// Runs in one project share the copies, so each takes this lock to use them.
fn lock(files: &[SignInFile]) -> Result<Option<Directory>> {
    let Some(file) = files.first() else {
        return Ok(None);
    };
    let (bases, _) = Directory::around(&file.base)?;
    bases.file().lock()?;
    Ok(Some(bases))
}

fn compare(files: &[SignInFile]) -> Result<Vec<Compared<'_>>> {
    files.iter().map(SignInFile::compare).collect()
}

fn changed_providers(files: &[Compared]) -> BTreeSet<Provider> {
    files.iter().flat_map(Compared::changed_providers).collect()
}

fn fields(files: &[Compared], provider: &Provider) -> Vec<Field> {
    files.iter().flat_map(|it| it.fields(provider)).collect()
}

fn give_to_user(files: &[Compared], provider: &Provider) -> Result<()> {
    files.iter().try_for_each(|it| it.give_to_user(provider))
}

fn undo(files: &[Compared], provider: &Provider) -> Result<()> {
    files.iter().try_for_each(|it| it.undo(provider))
}

fn other_account_line(path: &Path) -> String {
    format!(
        "the job signed out, or in with another account or key, and {} was left as it was; to change your sign-in, do so outside the fence",
        shown(path)
    )
}

fn invalid_token_line(path: &Path) -> String {
    format!(
        "the job saved a token that is not valid, and {} was left as it was; if the agent is signed out, sign in again",
        shown(path)
    )
}

fn unconfirmed_line(path: &Path, cause: &str, fix: &str) -> String {
    format!(
        "the job's renewed token is not confirmed as yours, so {} was left as it was ({cause}); {fix}",
        shown(path)
    )
}
