//! Fetching packages from conda-forge, with micromamba.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

/// Whether a package comes with those that it depends on.
#[derive(Clone, Copy, PartialEq)]
pub enum Dependencies {
    Include,
    Skip,
}

pub fn is_available() -> bool {
    micromamba().arg("--version").output().is_ok()
}

/// Installs `package`, given as `NAME=VERSION`, in the new directory `prefix`.
pub fn install(package: &str, dependencies: Dependencies, prefix: &Path) -> Result<()> {
    let mut create = micromamba();
    create.args(["create", "--quiet", "--yes", "--channel=conda-forge"]);
    if dependencies == Dependencies::Skip {
        create.arg("--no-deps");
    }
    create.arg(package).arg("--prefix").arg(prefix);
    shell::read(&mut create).with_context(|| {
        format!("cannot fetch {package} from conda-forge, which takes micromamba on PATH")
    })?;
    Ok(())
}

fn micromamba() -> Command {
    Command::new("micromamba")
}
