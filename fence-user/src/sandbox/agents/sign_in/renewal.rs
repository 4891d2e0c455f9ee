//! Has the vendor confirm that a renewal is for the user's account.
//!
//! Only the vendor knows whose an opaque token is, and it says so only in exchange for a refresh token.
//! So fence renews once more, with the job's token, and saves the vendor's tokens in place of the job's.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use super::account::{self, Field, Owner, Role};
use super::file::Compared;
use super::shared_file::Leased;
use super::spec::{Provider, TokenEndpoint, key_path};
use super::vendor::{self, Answer, Failure, Transport};
use crate::sandbox::agents::json::Changes;

/// The pause after a request that confirmed nothing. It doubles each time, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Renewals {
    endpoints: Vec<TokenEndpoint>,
    transport: Rc<dyn Transport>,
    /// For each provider, the last refresh token that could not be confirmed, and why.
    failures: BTreeMap<Provider, (Value, Failure)>,
    next_request: Instant,
    pause: Duration,
}

impl Renewals {
    pub fn new(endpoints: Vec<TokenEndpoint>, transport: Rc<dyn Transport>) -> Self {
        Self {
            endpoints,
            transport,
            failures: BTreeMap::new(),
            next_request: Instant::now(),
            pause: FIRST_PAUSE,
        }
    }

    /// Where the user has a refresh token and nothing that names its account, there would be nothing to
    /// compare a renewal with. So this exchanges the user's own token, and saves the account with the new
    /// tokens. Call it before the job starts. Returns whether it changed the user's files.
    pub fn name_accounts(&self, files: &[Compared]) -> Result<bool> {
        let mut has_saved = false;
        for endpoint in &self.endpoints {
            let fields = fields_of_answer(files, endpoint, &Answer::new());
            let mut paths = endpoint.answer.keys().map(|key| key_path(key));
            let can_be_saved = paths.all(|path| files.iter().any(|it| it.file.gives_back(&path)));
            let is_renewed = files.iter().any(|it| has_new_token(it, &endpoint.provider));
            if fields.iter().any(Field::names_the_user) || !can_be_saved || is_renewed {
                continue;
            }
            let Some(token) = refresh_token(files, &endpoint.provider) else {
                continue;
            };
            let mut saved = files.iter().filter(|it| !it.file.is_covered);
            if saved.all(|it| it.file.check_writable().is_ok())
                && let Ok(answer) = self.exchange(files, endpoint, &token)
            {
                for compared in files {
                    compared.file.edit_real(&part_for(compared, &answer))?;
                }
                has_saved = true;
            }
        }
        Ok(has_saved)
    }

    /// Why the job's refresh token was not confirmed. `None` if nobody has asked about it yet.
    pub fn failure(&self, files: &[Compared], provider: &Provider) -> Option<&Failure> {
        let (token, failure) = self.failures.get(provider)?;
        (refresh_token(files, provider).as_ref() == Some(token)).then_some(failure)
    }

    /// When the vendor may be asked about the job's refresh token. `None` if that cannot help.
    pub fn next_request(&self, files: &[Compared], provider: &Provider) -> Option<Instant> {
        match self.failure(files, provider) {
            None | Some(Failure::Temporary(_)) => Some(self.next_request),
            Some(Failure::InvalidToken | Failure::Lasting(_)) => None,
        }
    }

    pub fn end_pause(&mut self) {
        self.next_request = Instant::now();
        self.pause = FIRST_PAUSE;
    }

    /// Asks about the job's refresh token, and saves the answer. Compare the files again afterwards.
    pub fn confirm(&mut self, files: &[Compared], provider: &Provider) -> Result<()> {
        let token = refresh_token(files, provider).unwrap_or_default();
        let endpoint = self.endpoints.iter().find(|it| it.provider == *provider);
        let Some(endpoint) = endpoint.cloned() else {
            let cause = "fence knows no token endpoint for this provider";
            self.note_failure(provider, token, Failure::Lasting(cause.into()));
            return Ok(());
        };
        // The exchange spends the agent's tokens. An agent that is refused then reads its file again, and
        // must find the new ones there: a vendor may revoke all of them if a spent one is used.
        let leases = lease_copies(files, provider)?;
        let exchanged = self.exchange(files, &endpoint, &token);
        self.next_request = Instant::now() + self.pause;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        let answer = match exchanged {
            Ok(answer) => answer,
            Err(failure) => {
                self.note_failure(provider, token, failure);
                return Ok(());
            }
        };
        let saved_for_job = save_for_job(files, leases, &answer);
        let fields = fields_of_answer(files, &endpoint, &answer);
        match account::owner_of_answer(&fields) {
            Owner::User => {
                self.end_pause();
                if let Err(error) = save_for_user(files, provider, &answer) {
                    let cause = format!("cannot save it: {error:#}");
                    self.note_unsaved(provider, fields, cause);
                }
            }
            // The copy then names that account, like any sign-in to another one.
            Owner::Other => {}
            Owner::Unknown => {
                let cause = format!(
                    "your sign-in or the answer of {} names no account",
                    endpoint.host
                );
                self.note_unsaved(provider, fields, cause);
            }
        }
        saved_for_job
    }

    fn exchange(
        &self,
        files: &[Compared],
        endpoint: &TokenEndpoint,
        token: &Value,
    ) -> Result<Answer, Failure> {
        let named_client = endpoint.client_id_key.as_deref().and_then(|key| {
            let path = key_path(key);
            files.iter().find_map(|it| it.jobs_value(&path)?.as_str())
        });
        let client_id = named_client.unwrap_or(&endpoint.client_id);
        vendor::exchange(&*self.transport, endpoint, client_id, token)
    }

    fn note_failure(&mut self, provider: &Provider, token: Value, failure: Failure) {
        self.failures.insert(provider.clone(), (token, failure));
    }

    /// Notes that the vendor's own tokens, in `answer`, go to the job alone.
    fn note_unsaved(&mut self, provider: &Provider, answer: Vec<Field>, cause: String) {
        let token = new_refresh_token(answer).unwrap_or_default();
        self.note_failure(provider, token, Failure::Lasting(cause));
    }
}

/// Saves the vendor's tokens, with what the job wrote beside its own, such as their expiry.
fn save_for_user(files: &[Compared], provider: &Provider, answer: &Answer) -> Result<()> {
    for compared in files {
        if !compared.is_current(provider)? {
            // The user has signed in or out while the vendor was answering, and that wins.
            return Ok(());
        }
    }
    for compared in files {
        let mut changes = compared.changes_of(provider);
        changes.retain(|path, _| compared.file.spec.role(path).is_none());
        changes.extend(part_for(compared, answer));
        compared.file.edit_real(&changes)?;
    }
    Ok(())
}

/// For each of `files`, a lease on the job's copy if that has a new refresh token.
fn lease_copies(files: &[Compared], provider: &Provider) -> Result<Vec<Option<Leased>>> {
    let mut leases = Vec::new();
    for compared in files {
        if has_new_token(compared, provider) {
            leases.push(Leased::open(&compared.file.copy)?);
        } else {
            leases.push(None);
        }
    }
    Ok(leases)
}

fn save_for_job(files: &[Compared], leases: Vec<Option<Leased>>, answer: &Answer) -> Result<()> {
    for (compared, lease) in files.iter().zip(leases) {
        let part = part_for(compared, answer);
        match lease {
            Some(copy) => copy.edit(&part)?,
            None => compared.file.edit_copy(&part)?,
        }
    }
    Ok(())
}

/// The values of `answer` that belong in one file.
fn part_for(compared: &Compared, answer: &Answer) -> Changes {
    let own = answer
        .iter()
        .filter(|(path, _)| compared.file.gives_back(path));
    own.map(|(path, value)| (path.clone(), Some(value.clone())))
        .collect()
}

/// The keys that `endpoint` gives values for, with those of `answer` as the new ones.
fn fields_of_answer(files: &[Compared], endpoint: &TokenEndpoint, answer: &Answer) -> Vec<Field> {
    let mut fields = Vec::new();
    for path in endpoint.answer.keys().map(|key| key_path(key)) {
        for compared in files {
            if let Some(role) = compared.file.spec.role(&path) {
                fields.push(compared.field(&path, role, answer.get(&path)));
            }
        }
    }
    fields
}

/// The job's refresh token.
fn refresh_token(files: &[Compared], provider: &Provider) -> Option<Value> {
    new_refresh_token(files.iter().flat_map(|it| it.fields(provider)))
}

fn new_refresh_token(fields: impl IntoIterator<Item = Field>) -> Option<Value> {
    let mut fields = fields.into_iter();
    fields.find(|field| field.role == Role::RefreshToken)?.new
}

/// Whether the job's refresh token is not the user's.
fn has_new_token(compared: &Compared, provider: &Provider) -> bool {
    let fields = compared.fields(provider);
    fields
        .iter()
        .any(|it| it.role == Role::RefreshToken && it.users != it.new)
}
