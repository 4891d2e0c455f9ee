//! The trust store: records which project policies the user has allowed to widen the policy. Each
//! has one file, named by the hash of its path.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::context::Context;
use super::file_system::Open;
use super::files::FileMode;
use super::format::Format;
use super::parse::read_file;
use super::reader::Parsed;
use super::source::PolicyText;
use super::statement::{Layer, Statement, Term};
use super::worktrees;
use crate::printable::shown;

/// The store's place in the state directory.
pub(super) const DIRECTORY: &str = "trust";
const VERSION: u32 = 1;

/// The user's approval of one version of a policy file.
#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// For people who look through the store.
    path: String,
    sha256: String,
    /// The file's terms when it was trusted, to show the difference after an edit.
    pub terms: Vec<String>,
    /// The URL that each remote in `repos` had then.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    remotes: BTreeMap<String, String>,
}

impl Record {
    /// Trust in these bytes at this path.
    pub fn new(file: &PolicyText, statements: &[Statement]) -> Self {
        Self {
            version: VERSION,
            path: shown(&file.path),
            sha256: sha256(&file.bytes),
            terms: statements.iter().map(|it| it.term.to_string()).collect(),
            remotes: remotes(statements).collect(),
        }
    }

    /// The record for the file's path, even if the file has changed since.
    pub fn of(file: &PolicyText, context: &Context) -> anyhow::Result<Option<Self>> {
        Self::at(&file.path, context)
    }

    fn at(policy: &Path, context: &Context) -> anyhow::Result<Option<Self>> {
        let Some(record_path) = record_path(policy, context) else {
            return Ok(None);
        };
        let (_, bytes) = match context.files.read(&record_path, Open::Regular, u64::MAX) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read
                .with_context(|| format!("cannot read the trust record {}", shown(&record_path)))?,
        };
        match serde_json::from_slice::<Self>(&bytes) {
            Ok(record) if record.version == VERSION => Ok(Some(record)),
            _ => bail!(
                "the trust record {} is damaged or from a newer fence",
                shown(&record_path)
            ),
        }
    }

    /// Whether the file is byte for byte the one that was trusted, and the remotes among its
    /// `statements` lead where they did.
    pub fn covers(&self, file: &PolicyText, statements: &[Statement]) -> bool {
        self.sha256 == sha256(&file.bytes)
            && remotes(statements).all(|(name, url)| self.remotes.get(&name) == Some(&url))
    }
}

/// Whether the user has trusted `file`, or the same file in its repository's main worktree.
pub fn is_trusted(file: &PolicyText, statements: &[Statement], context: &Context) -> bool {
    let covering = |path: &Path| {
        let record = Record::at(path, context).ok().flatten();
        record.filter(|record| record.covers(file, statements))
    };
    if covering(&file.path).is_some() {
        return true;
    }
    // A path such as `../data` leads somewhere else from here, where the user has not looked.
    let stays_inside = |statement: &Statement| !statement.term.to_string().contains("..");
    worktrees::in_main_worktree(&file.path, context).is_some_and(|main| {
        covering(&main).is_some_and(|record| {
            let [here, there] = [&file.path, &main]
                .map(|it| it.parent().unwrap_or(it).to_string_lossy().into_owned());
            let as_there =
                |statement: &Statement| statement.term.to_string().replace(&here, &there);
            statements.iter().all(stays_inside) && statements.iter().map(as_there).eq(record.terms)
        })
    })
}

/// The name and the URL of each.
fn remotes(statements: &[Statement]) -> impl Iterator<Item = (String, String)> {
    statements
        .iter()
        .filter_map(|statement| match &statement.term {
            Term::Repo(repo) => Some((
                repo.remote.clone()?,
                format!("{}{}", repo.url.server, repo.stem()),
            )),
            _ => None,
        })
}

/// All the statements of a project's file, whether or not it is trusted.
pub fn statements(file: &PolicyText, context: &Context) -> anyhow::Result<Vec<Statement>> {
    read(file, context).map(|parsed| parsed.statements)
}

/// Whether `term` could widen some policy, in which case a project needs trust to use it.
pub fn can_widen(term: &Term) -> bool {
    match term {
        Term::Deny(rule) => rule.quiet,
        Term::FileMode(mode) => *mode != FileMode::ReadOnly,
        _ => !term.restricts(),
    }
}

/// Reads a project's file, whose relative paths start in its own directory.
pub(super) fn read(file: &PolicyText, context: &Context) -> anyhow::Result<Parsed> {
    let base = file.path.parent().unwrap_or(&context.cwd);
    read_file(file, Layer::Project, Some(Format::Fence), base, context)
}

/// Where the record for the file `policy` is kept.
pub fn record_path(policy: &Path, context: &Context) -> Option<PathBuf> {
    let name = format!("{}.json", sha256(policy.as_os_str().as_encoded_bytes()));
    Some(context.state_dir()?.join(DIRECTORY).join(name))
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
