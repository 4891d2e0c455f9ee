//! Finding runs in the default location.

use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fence_core::printable::shown;
use fence_core::receipt::{Body, Event, Receipt};
use fence_wire::RunId;

use super::store;

/// A user's runs.
pub struct StoredRuns(PathBuf);

impl StoredRuns {
    pub fn of(state_dir: &Path) -> Self {
        Self(store::runs_dir(state_dir))
    }

    pub fn directory(&self) -> &Path {
        &self.0
    }

    /// Newest first.
    pub fn ids(&self) -> Result<impl Iterator<Item = RunId>> {
        let list = match store::list(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            list => Some(list.with_context(|| format!("cannot list {}", shown(&self.0)))?),
        };
        let ids = list.into_iter().flatten().map(|(id, _)| id);
        Ok(ids.filter(|id| store::has_record(&self.0, id)))
    }

    /// The run that has the id `typed`, or else the newest with that name, or else the one whose id
    /// starts with it.
    pub fn find(&self, typed: &str) -> Result<Option<RunId>> {
        if let Some(id) = typed
            .parse()
            .ok()
            .filter(|id| store::has_record(&self.0, id))
        {
            return Ok(Some(id));
        }
        let ids = || self.ids().into_iter().flatten();
        match ids().find(|id| self.name_of(id).as_deref() == Some(typed)) {
            Some(id) => Ok(Some(id)),
            None => super::id::by_prefix(typed, ids()),
        }
    }

    pub fn read(&self, id: &RunId) -> Result<Receipt> {
        store::read(&self.0, id)
    }

    pub fn is_live(&self, id: &RunId) -> bool {
        store::is_live(&self.0, id)
    }

    /// Its receipt, then its events.
    pub(super) fn files(&self, id: &RunId) -> [PathBuf; 2] {
        [store::RECEIPT, store::EVENTS].map(|extension| store::path(&self.0, id, extension))
    }

    fn name_of(&self, id: &RunId) -> Option<String> {
        let events = BufReader::new(store::open(&store::path(&self.0, id, store::EVENTS)).ok()?);
        let first: Event = serde_json::Deserializer::from_reader(events)
            .into_iter()
            .next()?
            .ok()?;
        match first.body {
            Body::Started(started) => started.name,
            _ => None,
        }
    }
}
