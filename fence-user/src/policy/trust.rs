//! The user's record of which project policies may widen: one file for each, named for its path.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::context::Context;
use super::files::FileMode;
use super::request::Format;
use super::source::{Parsed, PolicyText};
use super::statement::{Layer, Statement, Term, shown};
use crate::owner;

/// The store's place in the state directory.
pub(super) const DIRECTORY: &str = "trust";
const VERSION: u32 = 1;

/// What the user agreed to.
#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// For people who look through the store.
    path: String,
    sha256: String,
    /// What the file said then, to show the difference after an edit.
    pub terms: Vec<String>,
}

impl Record {
    /// The last agreement on the file at this path, whatever it holds now.
    pub fn of(file: &PolicyText, context: &Context) -> anyhow::Result<Option<Self>> {
        let Some(place) = place(&file.path, context) else {
            return Ok(None);
        };
        let bytes = match fs::read(&place) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => {
                read.with_context(|| format!("cannot read the trust record {}", shown(&place)))?
            }
        };
        match serde_json::from_slice::<Self>(&bytes) {
            Ok(record) if record.version == VERSION => Ok(Some(record)),
            _ => bail!(
                "the trust record {} is damaged or from a newer fence",
                shown(&place)
            ),
        }
    }

    /// Whether the file is byte for byte what was agreed to.
    pub fn covers(&self, file: &PolicyText) -> bool {
        self.sha256 == digest(&file.bytes)
    }
}

/// All that a project's file says, whether or not it is trusted.
pub fn statements(file: &PolicyText, context: &Context) -> anyhow::Result<Vec<Statement>> {
    read(file, context).map(|parsed| parsed.statements)
}

/// Whether a project needs trust to say this, under some policy of the other layers.
pub fn can_widen(term: &Term) -> bool {
    match term {
        Term::Deny(rule) => rule.quiet,
        Term::FileMode(mode) => *mode != FileMode::ReadOnly,
        _ => !term.restricts(),
    }
}

/// Records the user's trust in these bytes at this path. A crash leaves the old record or the new.
pub fn grant(file: &PolicyText, terms: Vec<String>, context: &Context) -> anyhow::Result<()> {
    let place = place(&file.path, context)
        .context("there is nowhere to record trust; set HOME or XDG_STATE_HOME")?;
    let record = Record {
        version: VERSION,
        path: shown(&file.path),
        sha256: digest(&file.bytes),
        terms,
    };
    let draft = place.with_extension(format!("{:016x}.tmp", fastrand::u64(..)));
    let write = || {
        if let Some(store) = place.parent() {
            owner::create_dir_all(store)?;
        }
        let mut out = owner::create_new(&draft)?;
        out.write_all(&serde_json::to_vec_pretty(&record)?)?;
        out.sync_all()?;
        fs::rename(&draft, &place)
    };
    write()
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .with_context(|| {
            format!(
                "cannot write the trust record {} (inside a fence, it is read-only)",
                shown(&place)
            )
        })
}

/// Reads a project's file, whose relative paths start in its own directory.
pub(super) fn read(file: &PolicyText, context: &Context) -> anyhow::Result<Parsed> {
    let base = file.path.parent().unwrap_or(&context.cwd);
    file.read(Layer::Project, Some(Format::Fence), base, context)
}

fn place(policy: &Path, context: &Context) -> Option<PathBuf> {
    let name = format!("{}.json", digest(policy.as_os_str().as_bytes()));
    Some(context.state_dir()?.join(DIRECTORY).join(name))
}

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
