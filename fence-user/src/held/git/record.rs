//! What the store notes about each repository that the job has a copy of.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::state::State;
use crate::git::Settings;
use crate::held::base::path_text;
use crate::held::store::Held;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hash {
    Sha1,
    Sha256,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub number: usize,
    /// The real path of the git directory that its worktrees share.
    #[serde(with = "path_text")]
    pub common: PathBuf,
    pub hash: Hash,
    /// Its working trees in the project, outermost first.
    pub checkouts: Vec<Checkout>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    #[serde(with = "path_text")]
    pub tree: PathBuf,
    /// Its own git directory, relative to the common one.
    #[serde(with = "path_text")]
    pub worktree: PathBuf,
}

impl Record {
    /// In the order of their numbers.
    pub fn all(held: &Held) -> io::Result<Vec<Self>> {
        let entries = match fs::read_dir(directory(held)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut records: Vec<Self> = Vec::new();
        for entry in entries {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == "json") {
                records.push(serde_json::from_slice(&fs::read(path)?)?);
            }
        }
        records.sort_by_key(|record| record.number);
        Ok(records)
    }

    /// Notes that the job's work is whatever differs from `start`.
    pub fn save(&self, held: &Held, start: &State) -> io::Result<()> {
        fs::create_dir_all(directory(held))?;
        let draft = self.file(held, "new");
        fs::write(&draft, start.encode())?;
        fs::rename(&draft, self.file(held, "state"))?;
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(&draft, self.file(held, "json"))
    }

    pub fn start(&self, held: &Held) -> io::Result<State> {
        let encoded = fs::read(self.file(held, "state"))?;
        State::decode(&encoded).ok_or_else(|| ErrorKind::InvalidData.into())
    }

    pub fn file(&self, held: &Held, extension: &str) -> PathBuf {
        directory(held).join(format!("{}.{extension}", self.number))
    }

    /// Where the user's objects are pinned: `0/objects`, and one more such for each alternate.
    pub fn pinned(&self, held: &Held) -> PathBuf {
        objects(held).join(self.number.to_string())
    }
}

impl Hash {
    pub fn of(config: &Settings) -> Self {
        let formats = config.values("extensions", "objectformat");
        if formats.last().is_some_and(|it| it == "sha256") {
            Self::Sha256
        } else {
            Self::Sha1
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
        }
    }

    pub fn kind(self) -> gix_index::hash::Kind {
        match self {
            Self::Sha1 => gix_index::hash::Kind::Sha1,
            Self::Sha256 => gix_index::hash::Kind::Sha256,
        }
    }
}

pub fn directory(held: &Held) -> PathBuf {
    held.directory().join("git")
}

pub fn objects(held: &Held) -> PathBuf {
    held.directory().join("objects")
}

/// The directories of objects in `pinned`, which is a repository's [`Record::pinned`].
pub fn object_directories(pinned: &Path) -> Vec<PathBuf> {
    let all = (0..).map(|number| pinned.join(format!("{number}/objects")));
    all.take_while(|path| path.is_dir()).collect()
}
